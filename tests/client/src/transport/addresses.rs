//! How a `ClusterClient` would connect to each node: with which credentials, TLS settings and mapped address.
//!
//! It has no getters, and its own connections retry for minutes with no way to stop them. But it can be given a type
//! of connection to use, so it is given one that only notes what it is asked to connect to.

use std::cell::RefCell;
use std::time::Duration;

use redis::cluster::{ClusterClient, Connect};
use redis::cluster_routing::{RoutingInfo, SingleNodeRoutingInfo};
use redis::{ConnectionInfo, ConnectionLike, ErrorKind, IntoConnectionInfo, RedisResult, Value, cmd};

thread_local! {
    static NOTED: RefCell<Vec<ConnectionInfo>> = const { RefCell::new(Vec::new()) };
}

pub(super) fn seeds(client: &ClusterClient) -> Vec<ConnectionInfo> {
    // It tries each in turn, and then fails.
    let _ = client.get_generic_connection::<StandIn<false>>();
    NOTED.take()
}

pub(super) fn node(client: &ClusterClient, host: &str, port: u16) -> Option<ConnectionInfo> {
    let route = RoutingInfo::SingleNode(SingleNodeRoutingInfo::ByAddress { host: host.into(), port });
    let routed =
        client.get_generic_connection::<StandIn<true>>().and_then(|mut c| c.route_command(&cmd("PING"), route));
    NOTED.take().pop().filter(|_| routed.is_ok())
}

/// If it opens, it answers everything with an empty list.
struct StandIn<const OPENS: bool>;

impl<const OPENS: bool> Connect for StandIn<OPENS> {
    fn connect<T: IntoConnectionInfo>(info: T, _: Option<Duration>) -> RedisResult<Self> {
        let info = info.into_connection_info()?;
        NOTED.with_borrow_mut(|noted| noted.push(info));
        if OPENS { Ok(Self) } else { Err((ErrorKind::Client, "not a real connection").into()) }
    }

    fn send_packed_command(&mut self, _: &[u8]) -> RedisResult<()> {
        Ok(())
    }

    fn set_write_timeout(&self, _: Option<Duration>) -> RedisResult<()> {
        Ok(())
    }

    fn set_read_timeout(&self, _: Option<Duration>) -> RedisResult<()> {
        Ok(())
    }

    fn recv_response(&mut self) -> RedisResult<Value> {
        Ok(Value::Array(Vec::new()))
    }
}

impl<const OPENS: bool> ConnectionLike for StandIn<OPENS> {
    fn req_packed_command(&mut self, _: &[u8]) -> RedisResult<Value> {
        self.recv_response()
    }

    fn req_packed_commands(&mut self, _: &[u8], _: usize, _: usize) -> RedisResult<Vec<Value>> {
        Ok(Vec::new())
    }

    fn get_db(&self) -> i64 {
        0
    }

    fn check_connection(&mut self) -> bool {
        true
    }

    fn is_open(&self) -> bool {
        true
    }
}
