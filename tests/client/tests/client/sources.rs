//! Sources of the user's own, and how the client connects.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::thread;
use std::time::{Duration, Instant};

use lock_harness::{Cluster, PATIENCE, Proxy, Server, wait_until};
use redis::cluster::ClusterClient;
use redis::{Cmd, Connection, ConnectionLike, RedisResult, Value};
use redis_lock_client::{Client, Error, Link, Lock, Options, Redlock, RedlockGuard, Source, Terms, Validity};

use crate::{ms, renewed};

fn all_are_served_in_order(client: Client, server: &Server) {
    let (lock, mut c) = (client.handle("lock:k"), server.conn());
    let guard = lock.lock().unwrap();
    assert_eq!(guard.call::<i64>(&Cmd::incr("lock:{lock:k}", 1)).unwrap(), 1);
    let join = |turn| {
        let lock = client.handle("lock:k");
        let waiter = thread::spawn(move || lock.lock().unwrap().fence());
        c.wait_for_info("lock_waiters", turn);
        waiter
    };
    let waiters: Vec<_> = (1..=25).map(join).collect();
    // The client's two, and this one.
    c.wait_for_info("connected_clients", 3);
    guard.release().unwrap();
    assert!(waiters.into_iter().map(|waiter| waiter.join().unwrap()).is_sorted());
}

#[test]
fn it_needs_only_the_lock_commands_in_either_protocol() {
    let server = Server::start();
    let commands = ["acquire", "release", "renew", "cancel", "poll", "call"].map(|name| format!("+lock.{name}"));
    server.conn().ok(&format!("ACL SETUSER locker on >change-me ~lock:* +incrby {}", commands.join(" ")));
    for protocol in ["resp2", "resp3"] {
        let url = format!("redis://locker:change-me@127.0.0.1:{}/?protocol={protocol}", server.port);
        all_are_served_in_order(Client::new(redis::Client::open(url).unwrap()), &server);
        server.conn().ok("FLUSHALL");
    }
}

#[test]
fn a_wait_that_may_not_poll_fails_and_leaves_no_place() {
    let server = Server::start();
    let mut c = server.conn();
    c.int("LOCK.ACQUIRE k other 600000");
    c.ok("ACL SETUSER default -lock.poll");
    let client = Client::new(server.client());
    let error = client.acquire("k", Terms::exclusive()).err().unwrap();
    assert!(error.to_string().contains("lock.poll"), "{error}");
    wait_until("it has cancelled", || !c.info("cmdstat_lock.cancel").is_empty());
    assert_eq!(c.info_int("lock_waiters"), 0);
}

#[test]
fn a_guarded_call_replies_in_the_user_s_protocol() {
    let server = Server::start();
    server.conn().expect("HSET h field value", "1");
    for (protocol, is_map) in [("resp2", false), ("resp3", true)] {
        let client = Client::new(redis::Client::open(format!("{}/?protocol={protocol}", server.url())).unwrap());
        let reply: Value = client.acquire("k", Terms::exclusive()).unwrap().call(&Cmd::hgetall("h")).unwrap();
        assert_eq!(matches!(reply, Value::Map(_)), is_map, "{reply:?}");
    }
}

struct Own(redis::Client);
struct Wrapped(Connection);

impl Source for Own {
    fn connect(&self, timeout: Duration) -> RedisResult<Box<dyn Link>> {
        Ok(Box::new(Wrapped(self.0.get_connection_with_timeout(timeout)?)))
    }
}

impl Link for Wrapped {
    fn set_timeout(&mut self, timeout: Duration) -> RedisResult<()> {
        self.0.set_timeout(timeout)
    }
}

impl ConnectionLike for Wrapped {
    fn req_packed_command(&mut self, command: &[u8]) -> RedisResult<Value> {
        self.0.req_packed_command(command)
    }

    fn req_packed_commands(&mut self, commands: &[u8], offset: usize, count: usize) -> RedisResult<Vec<Value>> {
        self.0.req_packed_commands(commands, offset, count)
    }

    fn get_db(&self) -> i64 {
        self.0.get_db()
    }

    fn check_connection(&mut self) -> bool {
        self.0.check_connection()
    }

    fn is_open(&self) -> bool {
        self.0.is_open()
    }
}

#[test]
fn it_waits_through_a_link_of_the_user_s_own() {
    let server = Server::start();
    all_are_served_in_order(Client::new(Own(server.client())), &server);
}

struct Plain(redis::Client);

impl Source for Plain {
    fn connect(&self, timeout: Duration) -> RedisResult<Box<dyn Link>> {
        self.0.connect(timeout)
    }
}

#[test]
fn a_plain_connection_of_the_user_s_own_is_pipelined() {
    let server = Server::start();
    let proxy = Proxy::to(server.port);
    let client = Client::with_options(Plain(proxy.client()), Options::default().timeout(ms(10_000)));
    // One after another, these would take 20 s.
    proxy.delay_replies(ms(100));
    let guards = client.acquire_all((0..200).map(|key| key.to_string()), Terms::exclusive().wait(ms(0))).unwrap();
    proxy.delay_replies(ms(0));
    assert_eq!(guards.len(), 200);
}

#[test]
fn a_guarded_call_runs_once_after_such_a_link_was_closed() {
    let server = Server::start();
    let proxy = Proxy::to(server.port);
    let guard = Client::new(Own(proxy.client())).acquire("k", Terms::exclusive()).unwrap();
    proxy.cut_connections();
    assert_eq!(guard.call::<i64>(&Cmd::incr("t", 1)).unwrap(), 1);
    assert!(matches!(guard.call::<i64>(&Cmd::lpop("t", None)), Err(Error::WrongType)) && guard.is_valid());
}

#[test]
fn such_a_link_renews_and_waits_for_replicas() {
    let primary = Server::start();
    let replica = primary.replica("");
    let client = Client::with_options(Own(primary.client()), renewed(2400).replicas(1).timeout(ms(800)));
    let guards = client.acquire_all(["a", "b", "c"], Terms::exclusive()).unwrap();
    assert!(!guards[0].validity().wait_for_end(ms(2500)) && guards.iter().all(|guard| guard.is_valid()));
    replica.process.freeze();
    assert!(guards[0].validity().wait_for_end(PATIENCE));
}

struct OwnCluster(ClusterClient);

impl Source for OwnCluster {
    fn connect(&self, _: Duration) -> RedisResult<Box<dyn Link>> {
        Ok(Box::new(self.0.get_connection()?))
    }
}

#[test]
fn a_cluster_connection_of_the_user_s_own_works_and_cannot_stretch_a_wait() {
    let cluster = Cluster::start(2, false, "");
    let source = OwnCluster(ClusterClient::new(cluster.urls()).unwrap());
    let client = Client::with_options(source, Options::default().timeout(ms(1000)));
    let guards = client.acquire_all(["a", "b"], Terms::exclusive()).unwrap();
    cluster.nodes.iter().for_each(|node| node.conn().expect("DBSIZE", "1"));
    drop(guards);
    cluster.nodes[0].process.freeze();
    let started = Instant::now();
    assert!(matches!(client.acquire("b", Terms::exclusive().wait(ms(0))), Err(Error::Unavailable(_))));
    assert!(started.elapsed() < ms(5000));
}

#[test]
fn a_handle_s_try_ends_in_an_outage_and_its_lock_outlasts_it() {
    let server = Server::start();
    let proxy = Proxy::to(server.port);
    proxy.refuse_connections(true);
    let client = Client::with_options(proxy.client(), Options::default().timeout(ms(500)));
    let lock = client.handle("k");
    let waiting = thread::spawn(move || lock.lock().map(drop));
    assert!(matches!(client.handle("k").try_lock(), Err(Error::Unavailable(_))));
    assert!(!waiting.is_finished());
    proxy.refuse_connections(false);
    waiting.join().unwrap().unwrap();
}

#[test]
fn a_holder_that_never_waited_is_ready_to_poll_and_a_dropped_client_has_no_connection() {
    // So that no grant has to wait for the disk.
    let server = Server::with("lock.restart-guard no");
    let proxy = Proxy::to(server.port);
    let lock = Client::new(proxy.client()).handle("k");
    let guard = lock.lock().unwrap();
    wait_until("it has both", || proxy.connections() == 2);
    drop(guard);
    drop(lock);
    wait_until("they are closed", || proxy.connections() == 0);
}

/// It is enough that this compiles.
const _: () = {
    const fn is_shareable<T: Send + Sync>() {}
    const fn is_sendable<T: Send>() {}
    const fn is_unwind_safe<T: UnwindSafe + RefUnwindSafe>() {}
    is_shareable::<(Client, Error, Options, Redlock, RedlockGuard, Validity)>();
    is_sendable::<Lock>();
    is_unwind_safe::<(Options, Redlock, RedlockGuard, Validity)>();
};
