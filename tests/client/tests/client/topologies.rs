use std::thread;

use lock_harness::{Cluster, PATIENCE, Sentinels, Server};
use redis::Cmd;
use redis::cluster::ClusterClient;
use redis_lock_client::{Client, Error, Lease, Options, Sentinel};

use crate::{LONG, ms, renewed};

#[test]
fn a_grant_counts_only_once_replicas_have_it() {
    let primary = Server::start();
    let (replica, mut c) = (primary.replica(""), primary.conn());
    // A new replica is sent nothing until its first acknowledgement, which can take a second.
    c.ok("SET warm-up 1");
    c.expect("WAIT 1 0", "1");
    let client = Client::with_options(primary.client(), renewed(3000).replicas(1).timeout(ms(1500)));
    let lock = client.handle("k");
    let guard = lock.lock().unwrap();
    replica.conn().expect(&format!("LOCK.HELD k {}", guard.token()), "1");
    replica.process.freeze();
    assert!(matches!(client.handle("j").lock(), Err(Error::NotReplicated { acknowledged: 0, required: 1 })));
    c.expect("EXISTS j", "0");
    assert!(guard.validity().wait_for_end(PATIENCE), "nor does a renewal count");
}

fn through(sentinels: &Sentinels, options: Options) -> Client {
    Client::with_options(Sentinel::new(sentinels.urls(), Sentinels::SERVICE).unwrap(), options.retry_for(PATIENCE))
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
    guard.renew(ms(600_000)).unwrap();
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
    // A grant that is still on its way needs WAIT or a grace period, as in any failover.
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
    let options = Options::default().lease(Lease::Renewed(ms(60_000))).retry_for(PATIENCE);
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
    guard.renew(ms(60_000)).unwrap();
    assert!(!waiter.is_finished());
    let fence = guard.fence();
    guard.release().unwrap();
    assert!(waiter.join().unwrap() > fence);
}
