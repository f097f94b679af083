//! The driver of the Rust client. Its argument is `blocking` or `async`, and the suite's README has its protocol.

mod blocking;
mod protocol;
mod tasks;

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs, io};

use protocol::{Op, Outcome, Request, Warnings, emit, reply};
use redis_lock_client::redis::cluster::ClusterClient;
use redis_lock_client::redis::sentinel::SentinelNodeConnectionInfo;
use redis_lock_client::redis::{self, ConnectionInfo, IntoConnectionInfo, RedisConnectionInfo, RedisResult, cmd};
use redis_lock_client::{Link, Sentinel, Source};
use serde_json::{Value, json};

trait Face {
    fn lacks(&self) -> Value;
    fn open(&mut self, source: impl Source, request: &Request);
    fn open_redlock(&mut self, nodes: Vec<redis::Client>, request: &Request);
    fn hand_to_owner(&mut self, request: Request);
    fn cancel(&mut self, id: u64);
    fn is_locked(&self, key: &str) -> redis_lock_client::Result<bool>;
    /// This and `burst` reply by themselves, later.
    fn shut_down(&self, id: u64);
    fn burst(&self, request: Request);
    fn close(&mut self);
}

fn main() {
    log::set_logger(&Warnings).expect("it is the first logger");
    log::set_max_level(log::LevelFilter::Warn);
    match env::args().nth(1).as_deref() {
        Some("blocking") => serve(blocking::Threads::default()),
        Some("async") => serve(tasks::Tasks::new()),
        _ => panic!("the argument is `blocking` or `async`"),
    }
}

fn serve(mut face: impl Face) {
    let mut lacks = face.lacks();
    lacks["fail"] = "a guard does not wrap the work".into();
    lacks["wrong_client"] = "only a Source compiles".into();
    lacks["abandon"] = "a guard that is dropped releases, and nothing can notice one that is leaked".into();
    lacks["throw_on_loss"] = "the work waits for a loss, and the client calls no listener".into();
    lacks["discovery"] = "redis-rs asks only the Sentinels that it was given".into();
    emit(json!({"lacks": lacks}));
    let mut own_client: Option<Box<dyn Source>> = None;
    for line in io::stdin().lines() {
        let request: Request = serde_json::from_str(&line.expect("the input is text")).expect("a request");
        let outcome = match request.op {
            Op::Open => open(&mut face, &request).map(|source| own_client = Some(source)).map(|()| json!({})),
            Op::Cancel => {
                face.cancel(request.request.expect("a request to cancel"));
                Ok(json!({}))
            }
            Op::Census => Ok(json!({"running": census()})),
            Op::IsLocked => {
                face.is_locked(request.key.as_ref().expect("a key")).map(|is_locked| json!({"locked": is_locked}))
            }
            Op::Collect => Ok(json!({})),
            Op::Shutdown => {
                face.shut_down(request.id);
                continue;
            }
            Op::Burst => {
                face.burst(request);
                continue;
            }
            Op::Close => {
                face.close();
                own_client.as_deref().map_or(Ok(json!({})), ping)
            }
            Op::Disconnect => {
                own_client = None;
                Ok(json!({}))
            }
            _ => {
                face.hand_to_owner(request);
                continue;
            }
        };
        reply(request.id, outcome);
    }
}

fn open(face: &mut impl Face, request: &Request) -> redis_lock_client::Result<Box<dyn Source>> {
    fn with(face: &mut impl Face, source: impl Source + Clone, request: &Request) -> Box<dyn Source> {
        face.open(source.clone(), request);
        Box::new(source)
    }

    let credentials = request.username.as_ref().zip(request.password.as_ref());
    let login = credentials.map(|(username, password)| format!("{username}:{password}@")).unwrap_or_default();
    let urls = |login: &str| request.ports.iter().map(|port| format!("redis://{login}127.0.0.1:{port}")).collect();
    let (urls, open_urls): (Vec<String>, Vec<String>) = (urls(&login), urls(""));
    Ok(match &*request.topology {
        "single" => match request.password_file.clone().zip(request.username.clone()) {
            Some((file, user)) => with(face, Rotating((*urls[0]).into_connection_info()?, user, file), request),
            None => with(face, redis::Client::open(&*urls[0])?, request),
        },
        "cluster" => with(face, ClusterClient::new(urls)?, request),
        "sentinel" => {
            let mut primary = RedisConnectionInfo::default();
            if let Some((username, password)) = credentials {
                primary = primary.set_username(username).set_password(password);
            }
            let primary = SentinelNodeConnectionInfo::default().set_redis_connection_info(primary);
            with(face, Sentinel::new(open_urls, "locks")?.with_primary_settings(primary), request)
        }
        "redlock" => {
            let nodes = urls.into_iter().map(redis::Client::open).collect::<Result<Vec<_>, _>>()?;
            face.open_redlock(nodes.clone(), request);
            Box::new(nodes[0].clone())
        }
        other => panic!("no topology {other}"),
    })
}

/// A `redis::Client` has one password for good, so a user whose password changes writes a source like this.
#[derive(Clone)]
struct Rotating(ConnectionInfo, String, PathBuf);

impl Source for Rotating {
    fn connect(&self, timeout: Duration) -> RedisResult<Box<dyn Link>> {
        let Self(server, user, file) = self.clone();
        let login = RedisConnectionInfo::default().set_username(user).set_password(fs::read_to_string(file)?);
        redis::Client::open(server.set_redis_settings(login))?.connect(timeout)
    }
}

fn ping(source: &dyn Source) -> Outcome {
    cmd("PING").exec(&mut *source.connect(Duration::from_secs(2))?)?;
    Ok(json!({}))
}

/// The client's tasks and timers all run on its threads, which it names.
fn census() -> usize {
    let threads = fs::read_dir("/proc/self/task").expect("Linux lists a process's threads").flatten();
    threads.filter(|thread| fs::read(thread.path().join("comm")).is_ok_and(|name| name == b"redis-lock\n")).count()
}
