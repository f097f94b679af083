//! All that knows the `redis` crate's connections. It gets one command to the node that has its key, and never resends.

mod cluster;
mod cluster_settings;
mod connection;
mod link;
mod sentinel;
mod single_flight;
mod source;
mod topology;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use connection::{Channel, Context, POLL_SPAN};
pub use link::Link;
use redis::{Cmd, ErrorKind, RedisError, RedisResult, Value};
pub use sentinel::Sentinel;
use single_flight::SingleFlight;
pub use source::Source;
use topology::Topology;

/// More than this means that the nodes disagree, and the caller had better pause.
const MAX_REDIRECTIONS: usize = 4;
const REFRESH_INTERVAL: Duration = Duration::from_millis(200);

pub(crate) struct Adapter {
    topology: Arc<dyn Topology>,
    context: Context,
    refreshing: SingleFlight<()>,
}

impl Adapter {
    pub fn new(source: impl Source, context: Context) -> Self {
        Self { topology: source.into_topology(), context, refreshing: SingleFlight::new(REFRESH_INTERVAL) }
    }

    /// Sets `in_doubt` if the command is sent and not answered, also when this future is dropped.
    pub async fn send(&self, key: &[u8], command: &Cmd, channel: Channel, in_doubt: &mut bool) -> RedisResult<Value> {
        if self.topology.node(key).is_none() {
            self.refresh().await?;
        }
        let mut node = self.topology.node(key).ok_or((ErrorKind::ClusterConnectionNotFound, "no node has the slot"))?;
        let (mut is_asking, mut redirections) = (false, 0..MAX_REDIRECTIONS);
        loop {
            let connection = node.connection(channel, &self.context).await?;
            // In the background, so that a call that is told LATER, such as a renewal, needs no new connection.
            drop(node.connect(Channel::Polls, &self.context));
            let was_in_doubt = std::mem::replace(in_doubt, true);
            let reply = connection.send(command, is_asking).await?.extract_error();
            *in_doubt = was_in_doubt;
            node.note_reply(channel, reply.as_ref().err().and_then(RedisError::code), &self.context);
            let Err(error) = &reply else { return reply };
            let target = error.redirect_node().and_then(|(address, _)| self.topology.redirect(&node, address));
            let Some(target) = redirections.next().and(target) else { return reply };
            (node, is_asking) = (target, error.code() == Some("ASK"));
            if !is_asking {
                drop(self.refresh());
            }
        }
    }

    /// Asks Sentinel or Cluster for the primaries, unless that was just done. It goes on if the future is dropped.
    pub fn refresh(&self) -> impl Future<Output = RedisResult<()>> + use<> {
        let attempt = self.refreshing.get(|()| false, || self.topology.clone().refresh(self.context.clone()));
        async { attempt.await.0 }
    }

    /// Whether it hears that an idle connection was closed, before it sends on it.
    pub fn notices_disconnects(&self) -> bool {
        self.topology.notices_disconnects()
    }
}
