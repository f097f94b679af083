//! A connection for what does not go through a library.

use std::time::Duration;

use lock_harness::Sentinels;
use redis_lock_client::redis::{self, Cmd, FromRedisValue, RedisError, RedisResult, cmd};
use redis_lock_client::{Link, Sentinel, Source};

use crate::setup::Setup;

pub struct Side {
    /// Any will do. In a Cluster they are plain nodes, since a `ClusterConnection` hides errors behind its retries.
    sources: Vec<Box<dyn Source>>,
    link: Option<Box<dyn Link>>,
    timeout: Duration,
}

pub fn node(port: u16) -> redis::Client {
    redis::Client::open(("127.0.0.1", port)).expect("a valid address")
}

impl Side {
    pub fn new(setup: Setup, ports: &[u16]) -> Self {
        let sources: Vec<Box<dyn Source>> = if setup == Setup::Sentinel {
            let sentinels = ports.iter().map(|port| ("127.0.0.1", *port));
            vec![Box::new(Sentinel::new(sentinels, Sentinels::SERVICE).expect("valid addresses"))]
        } else {
            ports.iter().map(|port| Box::new(node(*port)) as _).collect()
        };
        Self { sources, link: None, timeout: setup.timeout() }
    }

    pub fn send<T: FromRedisValue>(&mut self, command: &Cmd) -> RedisResult<T> {
        self.send_within(command, self.timeout)
    }

    pub fn send_within<T: FromRedisValue>(&mut self, command: &Cmd, timeout: Duration) -> RedisResult<T> {
        let connect = || fastrand::choice(&self.sources).expect("there are nodes").connect(self.timeout);
        let mut link = self.link.take().map_or_else(connect, Ok)?;
        link.set_timeout(timeout)?;
        let mut reply = command.query(&mut *link);
        if let Some((address, _)) = reply.as_ref().err().and_then(RedisError::redirect_node) {
            link = redis::Client::open(format!("redis://{address}"))?.connect(self.timeout)?;
            link.set_timeout(timeout)?;
            cmd("ASKING").exec(&mut *link)?;
            reply = command.query(&mut *link);
        }
        self.link = reply.is_ok().then_some(link);
        reply
    }
}
