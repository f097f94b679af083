//! Waiting without NOTIFY, sources of the user's own, and how handles resend and connect.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::thread;
use std::time::{Duration, Instant};

use lock_harness::{Cluster, Direction, PATIENCE, Proxy, Server, wait_until};
use redis::cluster::ClusterClient;
use redis::{Cmd, Connection, ConnectionLike, RedisResult, Value};
use redis_lock_client::{Client, Error, Link, Lock, Options, Redlock, RedlockGuard, Source, Terms, Validity};

use crate::{LONG, ms, renewed};

/// More than could block within the limit of connections. They all do, as they have no other way to be told.
fn all_block_and_are_served_in_order(client: Client, server: &Server) {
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
    c.wait_for_info("blocked_clients", 25);
    guard.release().unwrap();
    assert!(waiters.into_iter().map(|waiter| waiter.join().unwrap()).is_sorted());
}

#[test]
fn it_waits_under_an_acl_without_the_channel() {
    let server = Server::start();
    let commands = ["acquire", "release", "renew", "cancel", "held", "info", "token", "downgrade", "call"];
    let commands = commands.map(|name| format!("+lock.{name}")).join(" ");
    server.conn().ok(&format!("ACL SETUSER locker on >change-me ~lock:* +incrby {commands}"));
    for protocol in ["resp2", "resp3"] {
        let url = format!("redis://locker:change-me@127.0.0.1:{}/?protocol={protocol}", server.port);
        all_block_and_are_served_in_order(Client::new(redis::Client::open(url).unwrap()), &server);
        server.conn().ok("FLUSHALL");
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
    all_block_and_are_served_in_order(Client::new(Own(server.client())), &server);
}

#[test]
fn such_a_link_renews_and_waits_for_replicas() {
    let primary = Server::start();
    let (replica, mut c) = (primary.replica(""), primary.conn());
    c.ok("SET warm-up 1");
    c.expect("WAIT 1 0", "1");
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
fn waiters_that_all_block_leave_the_holder_its_connection() {
    let server = Server::with("maxclients 20");
    server.conn().ok("ACL SETUSER default resetchannels");
    let (client, mut c) = (Client::with_options(server.client(), renewed(2400)), server.conn());
    let lock = client.handle("k");
    let guard = lock.lock().unwrap();
    let wait = |_| {
        let lock = client.handle("k");
        thread::spawn(move || lock.lock().unwrap().release().unwrap())
    };
    let waiters: Vec<_> = (0..30).map(wait).collect();
    c.wait_for_info("lock_waiters", 30);
    assert!(!guard.validity().wait_for_end(ms(2500)));
    guard.release().unwrap();
    waiters.into_iter().for_each(|waiter| waiter.join().unwrap());
}

#[test]
fn a_module_that_lacks_an_option_is_named() {
    let server = Server::start();
    let proxy = Proxy::to(server.port);
    proxy.rewrite(Direction::Requests, "PERMITS", "UNKNOWN");
    let refusal = Client::new(proxy.client()).acquire("k", Terms::permits(1, 2));
    assert!(matches!(refusal, Err(Error::ModuleTooOld(_))));
    server.conn().expect("EXISTS k", "0");
}

#[test]
fn a_handle_resends_for_retry_for_unless_waits_are_bounded() {
    let server = Server::start();
    let (proxy, options) = (Proxy::to(server.port), Options::default().timeout(ms(300)).retry_for(PATIENCE));
    proxy.refuse_connections(true);
    let patient = Client::with_options(proxy.client(), options);
    let lock = patient.handle("k");
    let trying = thread::spawn(move || lock.try_lock_for(ms(0), LONG).map(|guard| guard.is_some()));
    let bounded = Client::with_options(proxy.client(), options.bounded_waits(true)).handle("k");
    assert!(matches!(bounded.try_lock_for(ms(300), LONG), Err(Error::Unavailable(_))));
    assert!(matches!(patient.acquire("k", Terms::exclusive().wait(ms(300))), Err(Error::Unavailable(_))));
    assert!(!trying.is_finished());
    let unbounded = Client::with_options(proxy.client(), options.bounded_waits(false).retry_for(ms(50)));
    assert!(matches!(unbounded.acquire("k", Terms::exclusive()), Err(Error::Unavailable(_))));
    proxy.refuse_connections(false);
    assert!(trying.join().unwrap().unwrap());
}

#[test]
fn a_client_with_one_user_has_one_connection_and_none_once_it_is_dropped() {
    let server = Server::start();
    let (proxy, mut c) = (Proxy::to(server.port), server.conn());
    let lock = Client::new(proxy.client()).handle("k");
    c.int("LOCK.ACQUIRE k other 100");
    for _ in 0..3 {
        lock.lock().unwrap().release().unwrap();
    }
    assert_eq!(proxy.connections(), 1);
    drop(lock);
    wait_until("it is closed", || proxy.connections() == 0);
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
