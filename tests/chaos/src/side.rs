//! A connection for what does not go through a library.

use std::time::Duration;

use lock_harness::Sentinels;
use redis::{Client, Cmd, Connection, FromRedisValue, RedisError, RedisResult, cmd};

use crate::setup::Setup;

pub struct Side {
    setup: Setup,
    /// Any will do. In a Cluster they are plain nodes, since a `ClusterConnection` hides errors behind its retries.
    ports: Vec<u16>,
    link: Option<Connection>,
}

pub fn node(port: u16) -> Client {
    Client::open(("127.0.0.1", port)).expect("a valid address")
}

impl Side {
    pub fn new(setup: Setup, ports: &[u16]) -> Self {
        Self { setup, ports: ports.into(), link: None }
    }

    pub fn send<T: FromRedisValue>(&mut self, command: &Cmd) -> RedisResult<T> {
        self.send_within(command, self.setup.timeout())
    }

    pub fn send_within<T: FromRedisValue>(&mut self, command: &Cmd, timeout: Duration) -> RedisResult<T> {
        let mut link = self.link.take().map_or_else(|| self.connect_to_any(), Ok)?;
        link.set_read_timeout(Some(timeout))?;
        let mut reply = command.query(&mut link);
        if let Some((address, _)) = reply.as_ref().err().and_then(RedisError::redirect_node) {
            link = self.connect(&Client::open(format!("redis://{address}"))?)?;
            cmd("ASKING").exec(&mut link)?;
            link.set_read_timeout(Some(timeout))?;
            reply = command.query(&mut link);
        }
        self.link = reply.is_ok().then_some(link);
        reply
    }

    fn connect_to_any(&self) -> RedisResult<Connection> {
        let mut link = self.connect(&node(*fastrand::choice(&self.ports).expect("there are ports")))?;
        if self.setup != Setup::Sentinel {
            return Ok(link);
        }
        let primary: (String, u16) =
            cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(Sentinels::SERVICE).query(&mut link)?;
        self.connect(&Client::open(primary)?)
    }

    fn connect(&self, client: &Client) -> RedisResult<Connection> {
        let link = client.get_connection_with_timeout(self.setup.timeout())?;
        link.set_read_timeout(Some(self.setup.timeout()))?;
        Ok(link)
    }
}
