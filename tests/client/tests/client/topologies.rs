use std::thread;
use std::time::Instant;

use lock_harness::{Cluster, PATIENCE, Proxy, Sentinels, Server, wait_until};
use redis::Cmd;
use redis::cluster::{ClusterClient, NodeAddress};
use redis_lock_client::{Client, Error, Lease, Options, Sentinel, Source};

use crate::{LONG, ms, renewed};

#[test]
fn a_grant_counts_only_once_replicas_have_it() {
    let primary = Server::start();
    let (replica, mut c) = (primary.replica(""), primary.conn());
    let client = Client::with_options(primary.client(), renewed(3000).replicas(1));
    let lock = client.handle("k");
    let guard = lock.lock().unwrap();
    replica.conn().expect(&format!("LOCK.HELD k {}", guard.token()), "1");
    replica.process.freeze();
    assert!(matches!(client.handle("j").try_lock(), Err(Error::NotReplicated(_))));
    c.eventually("EXISTS j", "0");
    assert!(guard.validity().wait_for_end(PATIENCE), "nor does a renewal count");
}

fn through(sentinels: &Sentinels, options: Options) -> Client {
    Client::with_options(Sentinel::new(sentinels.urls(), Sentinels::SERVICE).unwrap(), options)
}

#[test]
fn a_guard_outlives_its_frozen_primary_and_a_frozen_sentinel() {
    let sentinels = Sentinels::start("");
    let client = through(&sentinels, Options::default().lease(LONG));
    let (lock, rival) = (client.handle("k"), client.handle("k"));
    let guard = lock.lock().unwrap();
    sentinels.servers[1].catch_up_with(&sentinels.servers[0]);
    sentinels.sentinels[0].process.freeze();
    sentinels.servers[0].process.freeze();
    wait_until("it is renewed", || guard.renew(ms(600_000)).is_ok());
    assert!(rival.try_lock().unwrap().is_none());
    let fence = guard.fence();
    guard.release().unwrap();
    assert!(rival.lock().unwrap().fence() > fence);
}

#[test]
fn a_planned_sentinel_failover_gives_no_second_holder_and_moves_the_waiter() {
    let sentinels = Sentinels::start("min-replicas-to-write 1");
    let old = &sentinels.servers[0];
    let client = through(&sentinels, Options::default().lease(LONG));
    let lock = client.handle("k");
    let guard = lock.lock().unwrap();
    let waiter = thread::spawn(move || client.handle("k").lock().unwrap().fence());
    old.conn().wait_for_info("lock_waiters", 1);
    sentinels.servers[1].catch_up_with(old);
    sentinels.fail_over();
    // The old primary may not have been told yet.
    let reply = lock_harness::Conn::open(&old.url())
        .and_then(|mut c| redis::cmd("LOCK.ACQUIRE").arg(&["j", "a", "1000"]).exec(&mut c.0));
    assert!(reply.is_err());
    sentinels.wait_until_settled();
    assert!(lock.is_held_by_me().unwrap() && !waiter.is_finished());
    let fence = guard.fence();
    guard.release().unwrap();
    assert!(waiter.join().unwrap() > fence);
}

#[test]
fn a_guard_and_a_waiter_follow_their_slot_through_a_cluster() {
    let cluster = Cluster::start(2, true, "");
    let source = ClusterClient::new(cluster.urls()).unwrap();
    let options = Options::default().lease(Lease::Renewed(ms(60_000)));
    let (client, acknowledged) =
        (Client::with_options(source.clone(), options), Client::with_options(source, options.replicas(1)));
    for key in ["a", "b"] {
        acknowledged.handle(key).lock().unwrap().release().unwrap();
    }
    let lock = client.handle("b");
    let guard = lock.lock().unwrap();
    let waiter = thread::spawn(move || client.handle("b").lock().unwrap().fence());
    cluster.nodes[0].conn().wait_for_info("lock_waiters", 1);
    cluster.migrate(cluster.slot("b"), 0, 1);
    assert_eq!(guard.call::<i64>(&Cmd::incr("{b}t", 1)).unwrap(), 1);
    assert_eq!(cluster.owner("b"), 1);
    cluster.fail_over(1);
    wait_until("it is renewed", || guard.renew(ms(60_000)).is_ok());
    assert!(!waiter.is_finished());
    let fence = guard.fence();
    guard.release().unwrap();
    assert!(waiter.join().unwrap() > fence);
}

#[test]
fn a_guard_and_a_waiter_outlive_a_frozen_cluster_primary() {
    let cluster = Cluster::start(3, true, "cluster-node-timeout 1500");
    // The only seed is the node that freezes, and the lease is shorter than 16 retries on it.
    let source = ClusterClient::new([cluster.nodes[0].url()]).unwrap();
    let client = Client::with_options(source, renewed(12_000).timeout(ms(1000)));
    let lock = client.handle("b");
    let guard = lock.lock().unwrap();
    let waiter = thread::spawn(move || client.handle("b").lock().unwrap().fence());
    cluster.nodes[0].conn().wait_for_info("lock_waiters", 1);
    cluster.nodes[3].catch_up_with(&cluster.nodes[0]);
    cluster.nodes[0].process.freeze();
    assert!(!guard.validity().wait_for_end(ms(13_000)), "the guard was lost");
    cluster.nodes[3].conn().wait_for_info("lock_waiters", 1);
    let fence = guard.fence();
    guard.release().unwrap();
    assert!(waiter.join().unwrap() > fence);

    let started_since = Client::new(ClusterClient::new(cluster.urls()).unwrap());
    assert!(started_since.handle("b").try_lock().unwrap().is_some(), "a frozen seed does not stop a new client");
}

#[test]
fn a_try_ends_whatever_is_wrong_with_a_cluster() {
    let mut cluster = Cluster::start(2, false, "cluster-node-timeout 500");
    let source = ClusterClient::new(cluster.urls()).unwrap();
    let new_client = || Client::with_options(source.clone(), Options::default().timeout(ms(500)));
    let used = new_client();
    used.handle("b").lock().unwrap().release().unwrap();
    let gives_up = |words: &str| {
        for client in [used.clone(), new_client()] {
            let started = Instant::now();
            let error = client.handle("b").try_lock().err().unwrap();
            assert!(matches!(error, Error::Unavailable(_)) && error.to_string().contains(words), "{error}");
            assert!(started.elapsed() < ms(6000), "{words}: {:?}", started.elapsed());
        }
    };
    let mut c = cluster.nodes[0].conn();
    c.ok("CONFIG SET lock.grace-ms 600000");
    gives_up("grace");
    cluster.nodes[1].process.kill();
    wait_until("the cluster is down", || c.run("CLUSTER INFO").contains("state:fail"));
    gives_up("down");
    cluster.nodes[0].process.freeze();
    gives_up("");
    cluster.nodes[0].process.kill();
    gives_up("refused");
}

#[test]
fn a_cluster_client_s_settings_are_used_and_its_retries_are_not() {
    let cluster = Cluster::start(2, false, "");
    for node in &cluster.nodes {
        node.conn().ok("ACL SETUSER locker on >secret ~* +@all");
    }
    let (proxy, mut c) = (Proxy::to(cluster.nodes[1].port), cluster.nodes[1].conn());
    let through_proxy = [cluster.nodes[1].port, proxy.port].map(|port| NodeAddress::new("127.0.0.1", port));
    let builder = || ClusterClient::builder([cluster.nodes[0].url()]).username("locker");
    let source = builder().password("secret").node_address_map([through_proxy.into()].into()).build().unwrap();
    let lock = Client::new(source).handle("a");
    let guard = lock.lock().unwrap();
    assert!(c.run("CLIENT LIST").contains("user=locker"));
    proxy.drop_reply_to("LOCK.CALL");
    assert!(matches!(guard.call::<i64>(&Cmd::incr("{a}t", 1)), Err(Error::Unavailable(_))));
    c.expect("GET {a}t", "1");
    let stranger = Client::new(builder().password("wrong").build().unwrap());
    assert!(matches!(stranger.handle("a").try_lock(), Err(Error::Redis(_))));
}

#[test]
fn a_lock_works_in_a_slot_that_is_half_moved() {
    let cluster = Cluster::start(2, false, "");
    let client = Client::new(ClusterClient::new(cluster.urls()).unwrap());
    let lock = client.handle("b");
    let guard = lock.lock().unwrap();
    cluster.open_slot(cluster.slot("b"), 0, 1);
    cluster.move_keys(cluster.slot("b"), 0, 1);
    guard.renew(ms(60_000)).unwrap();
    let waiter = thread::spawn(move || client.handle("b").lock().unwrap().fence());
    cluster.nodes[1].conn().wait_for_info("lock_waiters", 1);
    let fence = guard.fence();
    guard.release().unwrap();
    assert!(waiter.join().unwrap() > fence);
}

#[test]
fn an_idle_waiter_leaves_a_primary_that_sentinel_has_replaced() {
    let sentinels = Sentinels::start("");
    let (old, new) = (&sentinels.servers[0], &sentinels.servers[1]);
    // So that it is never demoted.
    old.conn().ok("ACL SETUSER default -slaveof -replicaof");
    old.conn().int("LOCK.ACQUIRE k other 600000");
    let client = through(&sentinels, Options::default());
    let waiter = thread::spawn(move || client.handle("k").lock().map(drop));
    old.conn().wait_for_info("lock_waiters", 1);
    sentinels.fail_over();
    new.conn().wait_for_info("lock_waiters", 1);
    new.conn().expect("DEL k", "1");
    waiter.join().unwrap().unwrap();
}

#[test]
fn a_source_of_the_user_s_own_can_connect_through_the_sentinels() {
    let sentinels = Sentinels::start("");
    let mut link = Sentinel::new(sentinels.urls(), Sentinels::SERVICE).unwrap().connect(PATIENCE).unwrap();
    Cmd::set("t", 1).exec(&mut *link).unwrap();
    sentinels.servers[0].conn().expect("GET t", "1");
}
