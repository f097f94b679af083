use crate::replication::assert_demoted;
use crate::support::*;

/// Two primaries; the first serves `b`, and a token `a` holds it.
fn held_on_first(with_replicas: bool) -> (Cluster, i64) {
    let cluster = Cluster::start(2, with_replicas, "");
    assert_eq!(cluster.owner("b"), 0);
    let fence = cluster.nodes[0].conn().int("LOCK.ACQUIRE b a 600000");
    (cluster, fence)
}

fn assert_only_holder_is_on(cluster: &Cluster, node: usize, fence: i64) {
    let mut c = cluster.nodes[node].conn();
    c.expect("LOCK.ACQUIRE b other 60000", "nil");
    c.expect(&format!("LOCK.RELEASE b a FENCE {fence}"), "0");
    assert!(c.int("LOCK.ACQUIRE b other 60000") > fence);
}

#[test]
fn commands_are_routed_by_their_keys() {
    let (cluster, fence) = held_on_first(false);
    let (mut owner, mut other) = (cluster.nodes[0].conn(), cluster.nodes[1].conn());
    for line in ["ACQUIRE b x 1", "RELEASE b x", "RENEW b x 1", "CANCEL b x", "HELD b x", "INFO b", "DOWNGRADE b x"] {
        other.fails(&format!("LOCK.{line}"), "MOVED", "");
    }
    owner.ok(&format!("LOCK.CALL b a {fence} SET {{b}}t 1"));
    owner.fails(&format!("LOCK.CALL b a {fence} SET c 1"), "CROSSSLOT", "");
    owner.expect("DBSIZE", "2");
}

#[test]
fn classic_migration_moves_the_hold_and_sends_waiters_after_it() {
    let (cluster, fence) = held_on_first(false);
    let (source, slot) = (&cluster.nodes[0], cluster.slot("b"));
    let mut holder = source.conn();
    holder.int("LOCK.RENEW b a 600000 AUTORENEW AUTORELEASE");
    let mut waiter = source.blocked("LOCK.ACQUIRE b w 60000 BLOCK 0 KEEPPLACE 60000");
    cluster.open_slot(slot, 0, 1);
    cluster.move_keys(slot, 0, 1);
    assert!(waiter.read().starts_with("TRYAGAIN"));
    waiter.fails("LOCK.ACQUIRE b w 60000", "ASK", "");
    assert_eq!([waiter.int("DBSIZE"), waiter.info_int("lock_tracked_keys")], [0, 0]);
    drop(holder);
    cluster.close_slot(slot, 0, 1);
    assert_only_holder_is_on(&cluster, 1, fence);
}

#[test]
fn a_lease_that_ends_in_a_migrating_slot_is_not_handed_over_at_the_source() {
    let cluster = Cluster::start(2, false, "");
    let source = &cluster.nodes[0];
    source.conn().int("LOCK.ACQUIRE b a 600000");
    let mut waiter = source.blocked("LOCK.ACQUIRE b w 60000 BLOCK 0");
    cluster.open_slot(cluster.slot("b"), 0, 1);
    source.conn().expect("PEXPIRE b 20", "1");
    assert!(waiter.read().starts_with("TRYAGAIN"));
    waiter.expect("DBSIZE", "0");
}

#[test]
fn a_waiter_at_a_reserved_lock_is_not_left_hanging_when_its_empty_slot_moves() {
    let (cluster, _) = held_on_first(false);
    let mut c = cluster.nodes[0].conn();
    c.expect("LOCK.ACQUIRE b poller 60000 KEEPPLACE 60000", "nil");
    let mut waiter = cluster.nodes[0].blocked("LOCK.ACQUIRE b w 60000 BLOCK 0");
    c.expect("LOCK.RELEASE b a", "0");
    cluster.migrate(cluster.slot("b"), 0, 1);
    assert!(waiter.read().starts_with("TRYAGAIN"));
}

#[test]
fn atomic_migration_moves_the_hold_where_the_server_has_it() {
    let (cluster, fence) = held_on_first(true);
    let mut holder = cluster.nodes[0].conn();
    holder.int("LOCK.ACQUIRE {b}renewed a 60000");
    // Renewed every millisecond, so that changes are streamed during the move.
    holder.int("LOCK.RENEW {b}renewed a 3 AUTORENEW");
    // The move could otherwise fall between two renewals.
    holder.ok("CONFIG SET rdb-key-save-delay 100000");
    let mut waiter = cluster.nodes[0].blocked("LOCK.ACQUIRE b w 60000 BLOCK 0");
    if !cluster.migrate_atomically("b", 1) {
        assert!(cluster.nodes[0].version() < (8, 4), "this server should have atomic migration");
        return eprintln!("not run: this server has no atomic slot migration");
    }
    assert!(waiter.read().starts_with("TRYAGAIN"));
    holder.wait_for_info("lock_tracked_keys", 0);
    holder.eventually("DBSIZE", "0");
    cluster.nodes[3].conn().eventually("DBSIZE", "2");
    let applied = cluster.nodes[1].conn().info("cmdstat_lock.apply");
    assert!(applied.contains("rejected_calls=0,failed_calls=0"), "{applied}");
    assert_only_holder_is_on(&cluster, 1, fence);
}

#[test]
fn a_planned_failover_keeps_the_hold_and_fails_the_waiters() {
    let (cluster, fence) = held_on_first(true);
    let mut holder = cluster.nodes[0].conn();
    // Renewals of two slots fall in one step of the timer, which the replica gets as one transaction.
    holder.int("LOCK.RENEW b a 3 AUTORENEW AUTORELEASE");
    holder.int("LOCK.ACQUIRE c a 600000");
    holder.int("LOCK.RENEW c a 3 AUTORENEW");
    let mut waiter = cluster.nodes[0].blocked("LOCK.ACQUIRE b w 60000 BLOCK 0");
    let_pass(&mut holder, 20);
    let promoted = cluster.fail_over(0);
    assert_demoted(&waiter.read());
    drop(holder);
    assert_eq!(cluster.owner("b"), promoted);
    assert_only_holder_is_on(&cluster, promoted, fence);
}

#[test]
fn a_node_that_is_cut_off_hands_nothing_over() {
    let cluster = Cluster::start(2, false, "cluster-node-timeout 1000\ncluster-allow-reads-when-down yes");
    let mut c = cluster.nodes[0].conn();
    c.int("LOCK.ACQUIRE b a 600000");
    let mut holder = cluster.nodes[0].conn();
    holder.int("LOCK.RENEW b a 600000 AUTORELEASE");
    let mut waiter = cluster.nodes[0].blocked("LOCK.ACQUIRE b w 60000 BLOCK 0");
    cluster.nodes[1].process.freeze();
    wait_until("the cluster is down", || c.run("CLUSTER INFO").contains("state:fail"));
    drop(holder);
    let reply = waiter.read();
    assert!(reply.starts_with("TRYAGAIN") || reply.starts_with("CLUSTERDOWN"), "{reply}");
    let_pass(&mut c, 50);
    c.expect("LOCK.HELD b a", "1");
    cluster.nodes[1].process.thaw();
    c.eventually("DBSIZE", "0");
}

#[test]
fn a_tie_is_refused_where_it_could_not_be_kept() {
    let cluster = Cluster::start(2, false, "");
    let (slot, mut target) = (cluster.slot("b"), cluster.nodes[1].conn());
    cluster.open_slot(slot, 0, 1);
    target.ok("ASKING");
    target.fails("LOCK.ACQUIRE b a 600000 AUTORENEW", "TRYAGAIN", "slot");
    target.ok("ASKING");
    target.int("LOCK.ACQUIRE b a 600000");
    cluster.close_slot(slot, 0, 1);
    target.int("LOCK.RENEW b a 600000 AUTORENEW");
}
