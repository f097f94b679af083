use crate::support::*;

#[test]
fn a_promoted_replica_has_the_same_holds() {
    let (primary, mut c) = start();
    // Limits bind clients, never replication.
    let streamed = primary.replica("lock.max-depth 1\nlock.max-ttl-ms 1000");
    take_assorted_locks(&primary);
    let (synced, diskless) = (primary.replica(""), primary.replica("repl-diskless-load swapdb"));
    for replica in [streamed, synced, diskless] {
        replica.catch_up_with(&primary);
        let mut r = replica.conn();
        r.ok("REPLICAOF NO ONE");
        assert_eq!(snapshot(&mut r), snapshot(&mut c));
        r.expect("LOCK.ACQUIRE handed c 1000", "nil");
        r.expect("LOCK.RELEASE deep a", "2");
    }
}

#[test]
fn changes_reach_a_replicas_own_aof_and_its_replicas() {
    let (primary, mut c) = start();
    let mut middle = primary.replica("appendonly yes\nappendfsync always");
    let mut m = middle.conn();
    wait_until("the AOF is on", || m.info("aof_rewrite_in_progress") == "0" && m.info("aof_rewrite_scheduled") == "0");
    let last = middle.replica("");
    take_assorted_locks(&primary);
    let expected = snapshot(&mut c);
    wait_until("the chain has every change", || snapshot(&mut last.conn()) == expected);
    m.expect("PING", "PONG");
    drop(primary);
    middle.restart();
    assert_eq!(snapshot(&mut middle.conn()), expected);
}

#[test]
fn a_hand_over_after_a_forced_unlock_reaches_the_replica() {
    let (primary, mut c) = start();
    let replica = primary.replica("");
    c.int("LOCK.ACQUIRE k a 60000");
    let mut waiter = primary.blocked("LOCK.ACQUIRE k b 60000 BLOCK 0");
    c.expect("DEL k", "1");
    waiter.read_int();
    waiter.expect("WAIT 1 0", "1");
    assert_eq!(info(&mut replica.conn(), "k").tokens(), ["b"]);
}

#[test]
fn wait_never_vouches_for_a_grant_that_no_replica_has() {
    let (primary, mut c) = with("lock.replica-timeout-ms 0");
    let replica = primary.replica("");
    c.int("LOCK.ACQUIRE handed a 60000");
    let mut connections = [primary.conn(), primary.conn(), primary.blocked("LOCK.ACQUIRE handed b 60000 BLOCK 0")];
    c.expect("WAIT 1 0", "1");
    replica.process.freeze();
    c.int("LOCK.ACQUIRE k a 600000");
    c.expect("LOCK.RELEASE handed a", "0");
    // Neither changes anything.
    connections[0].send("LOCK.ACQUIRE k a 1 DEPTH 1");
    connections[1].send("LOCK.RENEW k a 1");
    for connection in &mut connections {
        connection.read_int();
        connection.expect("WAIT 1 50", "0");
    }
}

#[test]
fn one_change_replicates_one_holder() {
    let (primary, mut c) = start();
    let _replica = primary.replica("");
    c.pipeline((0..2000).map(|reader| format!("LOCK.ACQUIRE k r{reader} 600000 SHARED REPLICAS 0")));
    let before = c.info_int("master_repl_offset");
    c.int("LOCK.RENEW k r7 900000");
    assert!((1..200).contains(&(c.info_int("master_repl_offset") - before)));
}

#[test]
fn a_replica_reads_but_never_decides_even_if_writable() {
    let (primary, mut c) = start();
    let replica = primary.replica("replica-read-only no");
    let fence = c.int("LOCK.ACQUIRE k a 60000");
    let mut r = replica.conn();
    r.eventually("LOCK.HELD k a", "1");
    let call = format!("CALL k a {fence} SET t 1");
    for line in ["ACQUIRE j b 1000", "RELEASE k a", "RENEW k a 1000", "CANCEL k a", "DOWNGRADE k a", &call] {
        r.fails(&format!("LOCK.{line}"), "READONLY", "");
    }
    r.fails("LOCK.APPLY k x", "ERR", "internal");
}

/// The server itself ends waits on REPLICAOF, with UNBLOCKED, before a module hears of the new role.
pub fn assert_demoted(reply: &str) {
    assert!(["READONLY", "UNBLOCKED"].iter().any(|code| reply.starts_with(code)), "{reply}");
}

#[test]
fn demotion_fails_the_waiters_and_drops_places_and_ties() {
    let ((old, mut c), new) = (start(), Server::start());
    c.int("LOCK.ACQUIRE k a 600000 AUTORENEW");
    c.expect("LOCK.ACQUIRE k poller 60000 KEEPPLACE 60000", "nil");
    let mut waiter = old.blocked("LOCK.ACQUIRE k b 60000 BLOCK 0 KEEPPLACE 60000");
    c.ok(&format!("REPLICAOF 127.0.0.1 {}", new.port));
    assert_demoted(&waiter.read());
    assert_eq!(["waiters", "ties", "tracked_keys"].map(|field| c.info_int(&format!("lock_{field}"))), [0, 0, 0]);
}

#[test]
fn a_write_pause_delays_a_hand_over_but_not_a_time_out() {
    let (primary, mut c) = start();
    let _replica = primary.replica("");
    c.int("LOCK.ACQUIRE k a 1500");
    let mut waiter = primary.blocked("LOCK.ACQUIRE k b 60000 BLOCK 0");
    let mut impatient = primary.blocked("LOCK.ACQUIRE k c 60000 BLOCK 1000");
    c.ok("CLIENT PAUSE 60000 WRITE");
    assert_eq!(impatient.read(), "nil");
    c.eventually("LOCK.HELD k a", "0");
    let_pass(&mut c, 50);
    expect_no_holder(&mut c, "k", "free", 1);
    c.ok("CLIENT UNPAUSE");
    waiter.read_int();
}

#[test]
fn the_failover_command_grants_nothing_on_the_old_primary() {
    let (primary, mut c) = start();
    let replica = primary.replica("");
    c.int("LOCK.ACQUIRE kept a 600000");
    replica.process.freeze();
    c.int("LOCK.ACQUIRE k a 1000 REPLICAS 0");
    let mut waiter = primary.blocked("LOCK.ACQUIRE k b 60000 BLOCK 0");
    c.ok("FAILOVER");
    c.eventually("LOCK.HELD k a", "0");
    let_pass(&mut c, 50);
    replica.process.thaw();
    assert_demoted(&waiter.read());
    let mut promoted = replica.conn();
    promoted.wait_for_info("role", "master");
    promoted.int("LOCK.ACQUIRE k c 60000");
    promoted.expect("LOCK.HELD kept a", "1");
}

#[test]
fn a_primary_without_its_required_replica_neither_hands_over_nor_renews() {
    let (primary, mut c) = with("min-replicas-to-write 1\nlock.replica-timeout-ms 0");
    let replica = primary.replica("");
    wait_until("the replica counts", || matches!(c.value("LOCK.ACQUIRE k a 1000 AUTORENEW"), Value::Int(_)));
    let mut waiter = primary.blocked("LOCK.ACQUIRE k b 60000 BLOCK 0");
    replica.conn().ok("REPLICAOF NO ONE");
    c.eventually("LOCK.HELD k a", "0");
    let_pass(&mut c, 50);
    c.expect("LOCK.HELD k b", "0");
    c.ok("CONFIG SET min-replicas-to-write 0");
    waiter.read_int();
}
