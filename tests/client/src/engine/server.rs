//! The server, as one client sees it: calls that are resent, in the foreground or behind the caller's back.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use redis::{Cmd, FromRedisValue, RedisError, Value};

use crate::claim::{Claim, Key};
use crate::lines::Lines;
use crate::retry::{Backoff, Patience, Retry};
use crate::runtime::{Runtime, locked};
use crate::transport::{Call, Failure, Limits, Manner, Outcome, Transport};
use crate::{Error, Options, Result, Source};

pub(crate) struct Server {
    pub options: Options,
    pub runtime: Arc<Runtime>,
    pub transport: Transport,
    pub lines: Arc<Lines>,
    /// Holds, and attempts to get one.
    pub users: AtomicUsize,
    /// The attempts alone.
    pub attempts: AtomicUsize,
    pub is_closed: AtomicBool,
    /// How many releases and cancellations of each lock are under way in the background.
    leaving: Mutex<HashMap<Key, usize>>,
}

impl Server {
    pub fn new(source: impl Source, options: Options) -> Self {
        let (runtime, users, attempts, is_closed, leaving): (Arc<Runtime>, _, _, _, _) = Default::default();
        let limits = Limits::within(options.connections);
        let transport = Transport::new(source, options, limits, runtime.clone());
        let lines = Arc::new(Lines::new(limits.blocking_on_one_lock()));
        Self { options, runtime, transport, lines, users, attempts, is_closed, leaving }
    }

    pub async fn send(&self, key: &[u8], command: &Cmd, manner: Manner, deadline: Option<Instant>) -> Outcome {
        self.transport.send(key, deadline, |_| (Call::new(command.clone(), manner.clone()), None)).await
    }

    /// For commands that are safe to repeat.
    pub async fn send_until_answered(&self, key: &[u8], command: &Cmd, patience: Patience) -> Result<Value> {
        let mut retry = Retry::new(&self.runtime, patience);
        loop {
            match self.send(key, command, Manner::Quick, patience.deadline).await {
                Ok(reply) => return Ok(reply),
                Err(failure) => retry.after(failure.error).await?,
            }
        }
    }

    /// Sends a RELEASE or CANCEL in the background, until one is answered that no ACQUIRE can follow, or for `span`.
    pub fn see_to(self: &Arc<Self>, claim: &Arc<Claim>, command: Cmd, span: Duration) {
        let (server, claim, started) = (self.clone(), claim.clone(), Instant::now());
        self.runtime.spawn(async move {
            let (mut leaving, mut backoff) = (Some(Leaving::new(&server, &claim.key)), Backoff::up_to(Backoff::CROWD));
            loop {
                let is_last = claim.is_quiet();
                match server.send(&claim.key, &command, Manner::Quick, None).await {
                    Err(Failure { error: Error::Unavailable(_), .. }) => drop(leaving.take()),
                    _ if is_last => return,
                    _ => {}
                }
                if started.elapsed() >= if server.is_closed.load(SeqCst) { server.options.timeout } else { span } {
                    return;
                }
                server.runtime.sleep_until(backoff.next_try()).await;
            }
        });
    }

    /// So that a try does not find the lock taken by a guard that this client has already dropped.
    pub async fn let_leavers_leave(&self, key: &[u8]) {
        let (started, mut backoff) = (Instant::now(), Backoff::default());
        while locked(&self.leaving).contains_key(key) && started.elapsed() < self.options.timeout / 4 {
            self.runtime.sleep_until(backoff.next_try()).await;
        }
    }
}

struct Leaving<'a>(&'a Server, &'a Key);

impl<'a> Leaving<'a> {
    fn new(server: &'a Server, key: &'a Key) -> Self {
        *locked(&server.leaving).entry(key.clone()).or_default() += 1;
        Self(server, key)
    }
}

impl Drop for Leaving<'_> {
    fn drop(&mut self) {
        let mut leaving = locked(&self.0.leaving);
        match leaving.get_mut(self.1) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(leaving.remove(self.1)),
        }
    }
}

/// Counts in [`Server::users`] while it lives.
pub(super) struct User(pub Arc<Server>);

impl User {
    pub fn new(server: &Arc<Server>) -> Self {
        server.users.fetch_add(1, SeqCst);
        Self(server.clone())
    }
}

impl Drop for User {
    fn drop(&mut self) {
        self.0.users.fetch_sub(1, SeqCst);
    }
}

pub(super) fn parse<T: FromRedisValue>(reply: Value) -> Result<T> {
    Ok(redis::from_redis_value(reply).map_err(RedisError::from)?)
}
