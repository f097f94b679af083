//! Failovers with nothing configured: the old primary reports no lease that the new one lacks.

use lock_harness::Sentinels;

use crate::support::*;

/// Takes new locks on the old primary until it has been demoted. Returns the keys that it reported.
fn grants_until_demoted(old: &Server) -> Vec<String> {
    let (mut granted, mut tries) = (Vec::new(), 0);
    wait_until("the old primary is demoted", || {
        tries += 1;
        let key = format!("{{b}}{tries}");
        // Sentinel cuts all connections when it changes a server's role.
        let reply = Conn::open(&old.url())
            .and_then(|mut c| redis::cmd("LOCK.ACQUIRE").arg(&key).arg("a").arg(60000).query::<i64>(&mut c.0));
        granted.extend(reply.is_ok().then_some(key));
        reply.is_err_and(|error| matches!(error.code(), Some("READONLY" | "MOVED")))
    });
    granted
}

#[test]
fn sentinel_failover_with_every_node_healthy_loses_no_reported_lease() {
    let sentinels = Sentinels::start("");
    let primary = sentinels.primary();
    let (old, new) = (&sentinels.servers[primary], &sentinels.servers[1 - primary]);
    old.conn().wait_for_info("lock_sentinels", 3);
    old.conn().int("LOCK.ACQUIRE before a 60000");
    let granted = std::thread::scope(|scope| {
        let granted = scope.spawn(|| grants_until_demoted(old));
        sentinels.fail_over();
        granted.join().unwrap()
    });
    let mut c = new.conn();
    granted.iter().map(String::as_str).chain(["before"]).for_each(|key| c.expect(&format!("LOCK.HELD {key} a"), "1"));
    c.int("LOCK.ACQUIRE after a 60000 BLOCK 0");
}

#[test]
fn a_primary_that_its_sentinels_do_not_talk_to_never_leaves_a_replica_out() {
    let (primary, mut c) = with("lock.replica-timeout-ms 4000");
    let mut replica = primary.replica("");
    // All that the module sees of a Sentinel.
    let (mut commands, mut subscriber) = (primary.conn(), primary.conn());
    commands.ok("CLIENT SETNAME sentinel-01234567-cmd");
    subscriber.run("SUBSCRIBE __sentinel__:hello");
    c.wait_for_info("lock_sentinels", 1);
    drop(commands);
    replica.process.kill();
    c.fails("LOCK.ACQUIRE k a 60000 BLOCK 5500", "TRYAGAIN", "");
    c.fails("LOCK.ACQUIRE k a 60000", "TRYAGAIN", "too few Sentinels");
    let mut commands = primary.conn();
    commands.ok("CLIENT SETNAME sentinel-89abcdef-cmd");
    let back_ms = server_ms(&mut c);
    wait_until("grants resume", || commands.run("PING") == "PONG" && c.info_int("lock_grants_stopped") == 0);
    assert!(server_ms(&mut c) - back_ms >= 3800);
}

#[test]
fn a_lone_sentinel_does_not_let_two_late_replicas_be_left_out() {
    let (primary, mut c) = with("lock.replica-timeout-ms 1000");
    let replicas = [primary.replica(""), primary.replica("")];
    let mut subscriber = primary.conn();
    c.ok("CLIENT SETNAME sentinel-01234567-cmd");
    subscriber.run("SUBSCRIBE __sentinel__:hello");
    c.wait_for_info("lock_sentinels", 1);
    drop(replicas);
    let_pass(&mut c, 2500);
    c.fails("LOCK.ACQUIRE k a 60000", "TRYAGAIN", "too few Sentinels");
}

#[test]
fn a_forced_failover_loses_no_reported_lease() {
    let (primary, replica, link) = pair_with_proxy("");
    let mut c = primary.conn();
    c.int("LOCK.ACQUIRE before a 600000");
    link.black_hole(true);
    c.fails("LOCK.ACQUIRE k a 600000", "TRYAGAIN", "");
    c.ok(&format!("FAILOVER TO 127.0.0.1 {} FORCE TIMEOUT 50", replica.port));
    let mut promoted = replica.conn();
    promoted.wait_for_info("role", "master");
    promoted.expect("LOCK.ACQUIRE before b 600000", "nil");
    promoted.int("LOCK.ACQUIRE k b 600000");
}

#[test]
fn a_forced_cluster_failover_loses_no_reported_lease() {
    for option in ["FORCE", "TAKEOVER"] {
        let cluster = Cluster::start(2, true, "");
        let primary = cluster.owner("b");
        let (mut old, mut new) = (cluster.nodes[primary].conn(), cluster.nodes[cluster.replica_of(primary)].conn());
        old.int("LOCK.ACQUIRE {b}before a 600000");
        // Keeps the replica from connecting again.
        new.ok("CONFIG SET masterauth wrong");
        old.expect("CLIENT KILL TYPE replica", "1");
        old.fails("LOCK.ACQUIRE b a 600000", "TRYAGAIN", "replica");
        new.ok(&format!("CLUSTER FAILOVER {option}"));
        wait_until("the replica grants", || matches!(new.value("LOCK.ACQUIRE b other 600000"), Value::Int(_)));
        new.expect("LOCK.HELD {b}before a", "1");
    }
}

#[test]
fn a_cluster_primary_leaves_a_replica_out_only_while_most_primaries_answer() {
    let cluster = Cluster::start(2, true, "lock.replica-timeout-ms 1000");
    let primary = cluster.owner("b");
    let (other, mut c) = (&cluster.nodes[1 - primary], cluster.nodes[primary].conn());
    // So that `cluster_state` stays ok, and only the module stops grants.
    cluster.nodes.iter().for_each(|node| node.conn().ok("CONFIG SET cluster-node-timeout 60000"));
    let replica = &cluster.nodes[cluster.replica_of(primary)];
    other.process.freeze();
    replica.process.freeze();
    c.fails("LOCK.ACQUIRE b a 60000 BLOCK 4000", "TRYAGAIN", "");
    assert_eq!(c.info_int("lock_replicas_counted"), 1);
    other.process.thaw();
    c.int("LOCK.ACQUIRE b a 60000 BLOCK 0");
}

#[test]
fn a_replica_that_a_cluster_will_not_promote_is_not_waited_for() {
    let cluster = Cluster::start(2, true, "");
    let primary = cluster.owner("b");
    let (mut c, replica) = (cluster.nodes[primary].conn(), &cluster.nodes[cluster.replica_of(primary)]);
    replica.conn().ok("CONFIG SET cluster-replica-no-failover yes");
    wait_until("the primary knows", || c.run("CLUSTER NODES").contains("nofailover"));
    replica.process.freeze();
    // It had been counted, so it takes its lateness to have the module look at the cluster again.
    c.int("LOCK.ACQUIRE b a 60000 BLOCK 10000");
    replica.process.thaw();
    replica.catch_up_with(&cluster.nodes[primary]);
    let_pass(&mut c, 300);
    assert_eq!(c.info_int("lock_replicas_counted"), 0);
}
