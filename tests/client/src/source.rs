//! Where connections come from: one server, Sentinel or Cluster.

use std::time::Duration;

use redis::cluster::{ClusterClient, ClusterConfig, ClusterConnection};
use redis::{Connection, ConnectionLike, RedisResult};

/// Makes connections to the primary. Implemented for `redis::Client`, `ClusterClient` and [`Sentinel`](crate::Sentinel).
pub trait Source: Send + Sync + 'static {
    /// Opens a new connection.
    fn connect(&self, timeout: Duration) -> RedisResult<Box<dyn Link>>;
}

/// A connection whose replies can be given a time limit.
pub trait Link: ConnectionLike + Send {
    /// Limits each later read and write.
    fn set_timeout(&mut self, timeout: Duration) -> RedisResult<()>;

    /// The plain connection inside, if the client may use it directly. Only then can it pipeline and subscribe.
    fn as_connection(&mut self) -> Option<&mut Connection> {
        None
    }
}

impl Link for Connection {
    fn set_timeout(&mut self, timeout: Duration) -> RedisResult<()> {
        self.set_read_timeout(Some(timeout)).and(self.set_write_timeout(Some(timeout)))
    }

    fn as_connection(&mut self) -> Option<&mut Connection> {
        Some(self)
    }
}

impl Link for ClusterConnection {
    fn set_timeout(&mut self, timeout: Duration) -> RedisResult<()> {
        self.set_read_timeout(Some(timeout)).and(self.set_write_timeout(Some(timeout)))
    }
}

impl Source for redis::Client {
    fn connect(&self, timeout: Duration) -> RedisResult<Box<dyn Link>> {
        Ok(Box::new(self.get_connection_with_timeout(timeout)?))
    }
}

/// The client takes only the seeds, credentials, TLS settings and address map from it. It connects to each node and
/// follows the slots itself, so that its own time limits hold, whatever the `ClusterClient`'s retries are.
impl Source for ClusterClient {
    fn connect(&self, timeout: Duration) -> RedisResult<Box<dyn Link>> {
        let config = ClusterConfig::new().set_connection_timeout(timeout).set_response_timeout(timeout);
        Ok(Box::new(self.get_connection_with_config(config)?))
    }
}
