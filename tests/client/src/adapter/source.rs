//! Where connections come from: one server, Sentinel or Cluster.

use std::sync::Arc;
use std::time::Duration;

use redis::RedisResult;
use redis::cluster::{ClusterClient, ClusterConfig};

use super::cluster::Cluster;
use super::connection::Endpoint;
use super::link::Link;
use super::topology::{Node, Topology};

/// Makes connections to the primary. Implemented for `redis::Client`, `ClusterClient` and [`Sentinel`](crate::Sentinel).
///
/// The client opens async connections from those three. Each connection from a source of your own gets a thread.
pub trait Source: Send + Sync + 'static {
    /// Opens a new blocking connection.
    fn connect(&self, timeout: Duration) -> RedisResult<Box<dyn Link>>;

    #[doc(hidden)]
    fn into_topology(self) -> Arc<dyn Topology>
    where
        Self: Sized,
    {
        Arc::new(Node::new(Endpoint::Source(Arc::new(self))))
    }
}

impl Source for redis::Client {
    fn connect(&self, timeout: Duration) -> RedisResult<Box<dyn Link>> {
        Ok(Box::new(self.get_connection_with_timeout(timeout)?))
    }

    fn into_topology(self) -> Arc<dyn Topology> {
        Arc::new(Node::new(Endpoint::Server(self.get_connection_info().clone().into())))
    }
}

/// The client takes its seeds, credentials, TLS settings and address map, but not its retries.
impl Source for ClusterClient {
    fn connect(&self, timeout: Duration) -> RedisResult<Box<dyn Link>> {
        let config = ClusterConfig::new().set_connection_timeout(timeout).set_response_timeout(timeout);
        Ok(Box::new(self.get_connection_with_config(config)?))
    }

    fn into_topology(self) -> Arc<dyn Topology> {
        Arc::new(Cluster::new(self))
    }
}
