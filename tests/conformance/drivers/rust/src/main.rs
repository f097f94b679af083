//! The driver of the Rust client. Its argument is `blocking` or `async`, and the suite's README has its protocol.

mod blocking;
mod protocol;
mod tasks;

use std::{env, fs, io};

use protocol::{Op, Outcome, Request, emit, reply};
use redis_lock_client::redis::cluster::ClusterClient;
use redis_lock_client::redis::sentinel::SentinelNodeConnectionInfo;
use redis_lock_client::redis::{self, RedisConnectionInfo, cmd};
use redis_lock_client::{Options, Sentinel, Source};
use serde_json::{Value, json};

trait Face {
    fn lacks(&self) -> Value;
    fn open(&mut self, source: impl Source, options: Options, label: Option<&str>);
    fn open_redlock(&mut self, nodes: Vec<redis::Client>, request: &Request);
    fn hand_to_owner(&mut self, request: Request);
    fn cancel(&mut self, id: u64);
    fn close(&mut self);
}

fn main() {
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
        face.open(source.clone(), request.options(), request.label.as_deref());
        Box::new(source)
    }

    let credentials = request.username.as_ref().zip(request.password.as_ref());
    let login = credentials.map(|(username, password)| format!("{username}:{password}@")).unwrap_or_default();
    let urls = |login: &str| request.ports.iter().map(|port| format!("redis://{login}127.0.0.1:{port}")).collect();
    let (urls, open_urls): (Vec<String>, Vec<String>) = (urls(&login), urls(""));
    Ok(match &*request.topology {
        "single" => with(face, redis::Client::open(&*urls[0])?, request),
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

fn ping(source: &dyn Source) -> Outcome {
    cmd("PING").exec(&mut *source.connect(std::time::Duration::from_secs(2))?)?;
    Ok(json!({}))
}

/// The client's tasks and timers all run on its threads, which it names.
fn census() -> usize {
    let threads = fs::read_dir("/proc/self/task").expect("Linux lists a process's threads").flatten();
    threads.filter(|thread| fs::read(thread.path().join("comm")).is_ok_and(|name| name == b"redis-lock\n")).count()
}
