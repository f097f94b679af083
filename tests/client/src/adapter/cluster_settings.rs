//! How a `ClusterClient` would connect to a node: with which credentials, TLS settings and mapped address.
//!
//! It has no getters. But it can be given a type of connection to use, so it is given one that only notes its settings.

use std::cell::RefCell;
use std::io;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::ready;
use redis::aio::ConnectionLike;
use redis::cluster::{ClusterClient, NodeAddress};
use redis::cluster_async::Connect;
use redis::{
    AsyncConnectionConfig, Cmd, ConnectionInfo, ErrorKind, IntoConnectionInfo, Pipeline, RedisFuture, RedisResult,
    Value,
};

type Settings = (ConnectionInfo, AsyncConnectionConfig);

thread_local! {
    static WANTED: RefCell<Option<NodeAddress>> = const { RefCell::new(None) };
    static NOTED: RefCell<Vec<Settings>> = const { RefCell::new(Vec::new()) };
}

pub(super) async fn seeds(client: Arc<ClusterClient>) -> RedisResult<Vec<NodeAddress>> {
    dry_run(client, None).await?.iter().map(|(info, _)| info.addr().try_into()).collect()
}

pub(super) async fn of_node(client: Arc<ClusterClient>, address: NodeAddress) -> RedisResult<Settings> {
    dry_run(client, Some(address)).await?.pop().ok_or((ErrorKind::Client, "the Cluster client has no seed").into())
}

/// The client connects to its seeds, is told that `wanted` has every slot, and connects to that.
async fn dry_run(client: Arc<ClusterClient>, wanted: Option<NodeAddress>) -> io::Result<Vec<Settings>> {
    // On a runtime of its own, so that nothing else uses the thread's variables meanwhile.
    let run = move || {
        WANTED.set(wanted);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
        drop(runtime.block_on(client.get_async_generic_connection::<Recorder>()));
        Ok(NOTED.take())
    };
    tokio::task::spawn_blocking(run).await?
}

#[derive(Clone)]
struct Recorder;

impl Connect for Recorder {
    fn connect_with_config<'a, T>(info: T, config: AsyncConnectionConfig) -> RedisFuture<'a, Self>
    where
        T: IntoConnectionInfo + Send + 'a,
    {
        let noted = info.into_connection_info().map(|info| NOTED.with_borrow_mut(|noted| noted.push((info, config))));
        ready(noted.map(|()| Self)).boxed()
    }
}

impl ConnectionLike for Recorder {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        let reply = match WANTED.with_borrow(Clone::clone) {
            None => Err((ErrorKind::Client, "only the seeds are wanted").into()),
            // A refused PING makes it connect again, in case the wanted node is a seed.
            Some(_) if command.args_iter().count() == 1 => redis::parse_redis_value(b"-ERR\r\n"),
            Some(node) => {
                let node = Value::Array(vec![Value::BulkString(node.host().into()), Value::Int(node.port().into())]);
                Ok(Value::Array(vec![Value::Array(vec![Value::Int(0), Value::Int(16383), node])]))
            }
        };
        ready(reply).boxed()
    }

    fn req_packed_commands<'a>(&'a mut self, _: &'a Pipeline, _: usize, _: usize) -> RedisFuture<'a, Vec<Value>> {
        ready(Ok(Vec::new())).boxed()
    }

    fn get_db(&self) -> i64 {
        0
    }
}
