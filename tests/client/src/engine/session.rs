//! A client's life, and the way from a caller's thread or task into the engine.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use redis::{FromRedisValue, RedisError, Value, cmd};

use super::call::Server;
use super::hold::{Key, command};
use super::owner::{Level, Owner};
use super::request::{Names, Request};
use super::several::Several;
use crate::options::millis;
use crate::runtime::locked;
use crate::terms::Settings;
use crate::{Error, Options, Result, Source};

/// What a client and its owners share.
#[derive(Clone)]
pub(crate) struct Session {
    server: Weak<Server>,
    /// Emptied by closing. The server then ends with its last hold.
    keep_alive: Arc<Mutex<Option<Arc<Server>>>>,
    pub options: Options,
    pub names: Names,
}

impl Session {
    pub fn new(source: impl Source, options: Options) -> Self {
        let server = Arc::new(Server::new(source, options, Arc::default(), Default::default()));
        let names = Names::default().with_label(None);
        Self { server: Arc::downgrade(&server), keep_alive: Arc::new(Mutex::new(Some(server))), options, names }
    }

    pub async fn acquire(&self, owner: &Owner, key: Key, settings: Settings) -> Result<Level> {
        let (request, owner, names) = (Request::new(settings, &self.options)?, owner.clone(), self.names.clone());
        // Here, which keeps its system call off the thread that all callers share.
        let token = names.token();
        let task = move |server: Arc<Server>| async move {
            check_min_hold(&server, &key, &names, &request).await?;
            owner.enter(&server, &key, token, &request).await
        };
        self.run(task).await.inspect(|level| level.set_min_hold(request.min_hold))
    }

    pub async fn acquire_all(&self, owner: &Owner, keys: Vec<Key>, settings: Settings) -> Result<Vec<Level>> {
        let (request, owner, names) = (Request::new(settings, &self.options)?, owner.clone(), self.names.clone());
        let task = move |server: Arc<Server>| async move {
            if let Some(key) = keys.first() {
                check_min_hold(&server, key, &names, &request).await?;
            }
            Several { server, owner, names, request }.acquire(keys).await
        };
        self.run(task).await.inspect(|levels| levels.iter().for_each(|level| level.set_min_hold(request.min_hold)))
    }

    /// The tokens, oldest first.
    pub async fn holders(&self, key: Key) -> Result<Vec<String>> {
        let holders: Vec<Value> = field(self.info(key, None).await?, "holders")?;
        let token = |holder| Ok(String::from_utf8_lossy(&field::<Vec<u8>>(holder, "token")?).into_owned());
        holders.into_iter().map(token).collect()
    }

    pub async fn is_locked(&self, key: Key) -> Result<bool> {
        Ok(field::<u64>(self.info(key, Some(0)).await?, "holder_count")? > 0)
    }

    async fn info(&self, key: Key, count: Option<u32>) -> Result<Value> {
        let info = cmd("LOCK.INFO").arg(&*key).arg(count.map(|count| ("COUNT", count))).take();
        self.run(|server| async move { server.call(&key, server.deadline()).send(&info).await }).await
    }

    /// Runs a task on the client's thread, until it ends, this future is dropped, or the client is closed.
    async fn run<T: Send + 'static, Task: Future<Output = Result<T>> + Send + 'static>(
        &self,
        task: impl FnOnce(Arc<Server>) -> Task,
    ) -> Result<T> {
        let server = self.server.upgrade().ok_or(Error::Closed)?;
        let (runtime, closing) = (server.runtime.clone(), server.runtime.closing.clone());
        runtime.start().map_err(|error| Error::Unavailable(error.into()))?;
        let task = Box::pin(task(server));
        let unless_closed = async move {
            tokio::select! {
                biased;
                () = closing.cancelled() => Err(Error::Closed),
                outcome = task => outcome,
            }
        };
        runtime.run(runtime.pending.track_future(unless_closed)).await
    }

    /// Takes up to one timeout.
    pub async fn close(&self) {
        let Some(runtime) = self.server.upgrade().map(|server| server.runtime.clone()) else { return };
        runtime.closing.cancel();
        runtime.pending.close();
        locked(&self.keep_alive).take();
        let (pending, timeout) = (runtime.pending.clone(), self.options.timeout);
        if !pending.is_empty() {
            runtime.run(async move { drop(tokio::time::timeout(timeout, pending.wait()).await) }).await;
        }
    }
}

/// The server checks MINHOLD before it looks for the hold. So the release of a token that holds nothing tells the caller
/// before the work, rather than after it, that the minimum is too long. The token is used for nothing else, since a copy
/// that arrives late would release its hold.
async fn check_min_hold(server: &Server, key: &Key, names: &Names, request: &Request) -> Result<()> {
    let Some(min_hold) = request.min_hold else { return Ok(()) };
    let release = command("LOCK.RELEASE", key, &names.token()).arg("MINHOLD").arg(millis(min_hold)).take();
    match Box::pin(server.call(key, request.deadline).send(&release)).await {
        Err(Error::Lost) => Ok(()),
        outcome => outcome.map(drop),
    }
}

fn field<T: FromRedisValue>(map: Value, name: &str) -> Result<T> {
    let map = redis::from_redis_value::<HashMap<String, Value>>(map);
    let value = map.and_then(|mut map| redis::from_redis_value(map.remove(name).unwrap_or_default()));
    Ok(value.map_err(RedisError::from)?)
}
