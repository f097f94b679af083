//! One connection, which is given up when it breaks or falls silent.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use redis::aio::MultiplexedConnection;
use redis::cluster::{ClusterClient, NodeAddress};
use redis::{AsyncConnectionConfig, Cmd, ConnectionInfo, ProtocolVersion, PushInfo, PushKind, RedisResult, Value, cmd};
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;

use super::link::LinkThread;
use super::{Source, cluster_settings};
use crate::error::timed_out;
use crate::runtime::{before, locked};

/// How long the server may keep a poll. It is short because a redirected poll waits behind its new node's own.
pub(crate) const POLL_SPAN: Duration = Duration::from_secs(1);
const MIN_AGE: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Channel {
    Commands,
    Polls,
}

/// What all of a client's connections share.
#[derive(Clone)]
pub struct Context {
    pub(crate) silence_limit: Duration,
    /// Changes whenever a connection ends.
    pub(crate) disconnects: watch::Sender<()>,
}

#[derive(Clone)]
pub(super) enum Endpoint {
    Server(Arc<ConnectionInfo>),
    ClusterNode(Arc<ClusterClient>, NodeAddress),
    Source(Arc<dyn Source>),
}

enum Transport {
    Multiplexed(MultiplexedConnection),
    Link(LinkThread),
}

pub(super) struct Connection {
    transport: Transport,
    state: State,
    silence_limit: Duration,
    opened_at: Instant,
    last_reply: Mutex<Instant>,
    has_served: AtomicBool,
}

#[derive(Clone)]
struct State {
    closed: CancellationToken,
    disconnects: watch::Sender<()>,
}

impl State {
    fn close(&self) {
        if !self.closed.is_cancelled() {
            self.closed.cancel();
            self.disconnects.send_replace(());
        }
    }
}

impl Connection {
    pub async fn open(endpoint: Endpoint, channel: Channel, context: Context) -> RedisResult<Arc<Self>> {
        let Context { silence_limit: connect_limit, disconnects } = context;
        let silence_limit = connect_limit + if channel == Channel::Polls { POLL_SPAN } else { Duration::ZERO };
        let state = State { closed: CancellationToken::new(), disconnects };
        let connect = async {
            let (info, config) = match endpoint {
                Endpoint::Server(info) => (Arc::unwrap_or_clone(info), AsyncConnectionConfig::new()),
                Endpoint::ClusterNode(client, address) => cluster_settings::of_node(client, address).await?,
                Endpoint::Source(source) => {
                    return LinkThread::start(source, connect_limit, silence_limit).await.map(Transport::Link);
                }
            };
            multiplexed(info, config, state.clone()).await.map(Transport::Multiplexed)
        };
        let transport = before(Instant::now() + connect_limit, connect).await.ok_or_else(timed_out)??;
        let (opened_at, has_served) = (Instant::now(), AtomicBool::new(false));
        Ok(Arc::new(Self { transport, state, silence_limit, opened_at, last_reply: Mutex::new(opened_at), has_served }))
    }

    pub fn check(&self) -> RedisResult<()> {
        if self.state.closed.is_cancelled() { Err(closed()) } else { Ok(()) }
    }

    /// Has the next command open a new one. A server that stays a replica must cause no storm of that, or of renewals.
    pub fn retire(&self) {
        if self.has_served.load(Relaxed) {
            self.state.close();
        } else if self.opened_at.elapsed() > MIN_AGE {
            self.state.closed.cancel();
        }
    }

    /// An error from the server is a value here.
    pub async fn send(&self, command: &Cmd, is_asking: bool) -> RedisResult<Value> {
        let reply = tokio::select! {
            biased;
            reply = self.exchange(command, is_asking) => reply,
            () = self.state.closed.cancelled() => Err(closed()),
            () = self.silence() => Err(timed_out()),
        };
        match &reply {
            Ok(value) => {
                *locked(&self.last_reply) = Instant::now();
                self.has_served.fetch_or(!matches!(value, Value::ServerError(_)), Relaxed);
            }
            Err(_) => self.state.close(),
        }
        reply
    }

    async fn exchange(&self, command: &Cmd, is_asking: bool) -> RedisResult<Value> {
        match &self.transport {
            Transport::Multiplexed(connection) if is_asking => {
                let mut both = redis::pipe();
                both.cmd("ASKING").add_command(command.clone());
                Ok(Box::pin(connection.clone().send_packed_commands(&both, 1, 1)).await?.pop().unwrap_or_default())
            }
            Transport::Multiplexed(connection) => connection.clone().send_packed_command(command).await,
            Transport::Link(thread) => thread.send(command.clone()).await.ok_or_else(closed)?,
        }
    }

    /// A call at the end of a long pipeline may take longer than the limit, as long as replies keep coming.
    async fn silence(&self) {
        let mut since = Instant::now();
        while since.elapsed() < self.silence_limit {
            tokio::time::sleep_until((since + self.silence_limit).into()).await;
            since = since.max(*locked(&self.last_reply));
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.state.close();
    }
}

fn closed() -> redis::RedisError {
    io::Error::new(io::ErrorKind::BrokenPipe, "the connection was closed").into()
}

async fn multiplexed(
    info: ConnectionInfo,
    config: AsyncConnectionConfig,
    state: State,
) -> RedisResult<MultiplexedConnection> {
    let on_push = move |push: PushInfo| (push.kind == PushKind::Disconnection).then(|| state.close()).ok_or(());
    let config = config.set_connection_timeout(None).set_response_timeout(None).set_push_sender(on_push);
    // `redis` reports the end of an idle connection only if it opened it with RESP3. Guarded calls must have the
    // replies of the user's protocol, so it then goes back to that.
    let (login, tcp) = (info.redis_settings().clone(), info.tcp_settings().clone());
    let wants_resp2 = !login.protocol().supports_resp3();
    let info =
        info.set_redis_settings(login.set_protocol(ProtocolVersion::RESP3)).set_tcp_settings(tcp.set_nodelay(true));
    // With no limit on the queue, commands are written in the order of their calls.
    let config = config.set_pipeline_buffer_size(Semaphore::MAX_PERMITS);
    let mut connection = redis::Client::open(info)?.get_multiplexed_async_connection_with_config(&config).await?;
    if wants_resp2 {
        // Its reply is not awaited, which saves a round trip.
        connection.send_packed_command(cmd("HELLO").arg(2).set_no_response(true)).await?;
    }
    Ok(connection)
}
