//! Which node has a key, and each node's two connections.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use redis::{ErrorKind, RedisError, RedisResult};

use super::connection::{Channel, Connection, Context, Endpoint};
use super::single_flight::{Attempt, SingleFlight};
use crate::error::is_transient;

const CONNECT_INTERVAL: Duration = Duration::from_millis(20);
/// How long one server gets to answer a look-up before the next is asked too.
const HEAD_START: Duration = Duration::from_millis(100);

pub trait Topology: Send + Sync {
    /// `None` until a refresh has found it.
    fn node(&self, key: &[u8]) -> Option<Arc<Node>>;

    fn refresh(self: Arc<Self>, _: Context) -> BoxFuture<'static, RedisResult<()>> {
        async { Ok(()) }.boxed()
    }

    /// The node that a MOVED or an ASK names.
    fn redirect(&self, _from: &Node, _address: &str) -> Option<Arc<Node>> {
        None
    }

    fn notices_disconnects(&self) -> bool {
        true
    }
}

/// One server.
impl Topology for Arc<Node> {
    fn node(&self, _: &[u8]) -> Option<Arc<Node>> {
        Some(self.clone())
    }

    fn notices_disconnects(&self) -> bool {
        !matches!(self.endpoint, Endpoint::Source(_))
    }
}

pub struct Node {
    pub(super) endpoint: Endpoint,
    /// By channel. Each is opened at its first use, and again after it broke.
    connections: [SingleFlight<Arc<Connection>>; 2],
    /// By its latest reply to a poll.
    lacks_box: AtomicBool,
}

impl Node {
    pub(super) fn new(endpoint: Endpoint) -> Arc<Self> {
        Arc::new(Self { endpoint, connections: [CONNECT_INTERVAL; 2].map(SingleFlight::new), lacks_box: false.into() })
    }

    /// It goes on if the result is dropped.
    pub(super) fn connect(&self, channel: Channel, context: &Context) -> Attempt<Arc<Connection>> {
        let open = || Connection::open(self.endpoint.clone(), channel, context.clone());
        self.connections[channel as usize].get(|open| open.check().is_ok(), open)
    }

    pub(super) async fn connection(&self, channel: Channel, context: &Context) -> RedisResult<Arc<Connection>> {
        let connection = self.connect(channel, context).await.0?;
        connection.check().map(|()| connection)
    }

    /// Reconnects if an error's code shows that the address may lead to another server by now.
    pub(super) fn note_reply(&self, channel: Channel, code: Option<&str>, context: &Context) {
        let lacks_box = code == Some("NOMAILBOX");
        // Once, it is more likely that the box has lapsed.
        let lacked_box = channel == Channel::Polls && self.lacks_box.swap(lacks_box, Relaxed);
        let has_moved = (lacks_box && lacked_box) || matches!(code, Some("READONLY" | "MASTERDOWN" | "UNBLOCKED"));
        // A Cluster redirects instead.
        if !has_moved || matches!(self.endpoint, Endpoint::ClusterNode(..)) {
            return;
        }
        for channel in [Channel::Commands, Channel::Polls] {
            if let Some((Ok(connection), _)) = self.connect(channel, context).peek() {
                connection.retire();
            }
        }
    }
}

/// Starts the look-ups one after another, so that a frozen server costs little, and takes the first that succeeds.
pub(super) async fn first_success<T>(look_ups: Vec<impl Future<Output = RedisResult<T>>>) -> RedisResult<T> {
    let staggered = look_ups.into_iter().zip(0..).map(|(look_up, turn)| async move {
        tokio::time::sleep(HEAD_START * turn).await;
        look_up.await
    });
    let (mut running, mut errors) = (staggered.collect::<FuturesUnordered<_>>(), Vec::<RedisError>::new());
    while let Some(result) = running.next().await {
        match result {
            Ok(found) => return Ok(found),
            Err(error) => errors.push(error),
        }
    }
    // A refusal says more than a silence.
    let error = errors.into_iter().min_by_key(|error| (error.is_io_error(), is_transient(error)));
    Err(error.unwrap_or_else(|| (ErrorKind::InvalidClientConfig, "no address was given").into()))
}
