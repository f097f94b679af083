//! A lease is reported only when every counted replica has it.

use std::time::{Duration, Instant};

use crate::support::*;

/// A replica that gets nothing from now on, though its link stays open.
fn lagging(config: &str) -> (Server, Server, Proxy, Conn) {
    let (primary, replica, link) = pair_with_proxy(config);
    let mut c = primary.conn();
    c.int("LOCK.ACQUIRE held a 60000");
    link.stall(Direction::Replies);
    (primary, replica, link, c)
}

fn in_multi(c: &mut Conn, line: &str) -> String {
    text(&crate::manual::transaction(c, &[line.into()]))
}

#[test]
fn a_grant_a_hand_over_and_a_renewal_are_on_every_replica_before_their_replies() {
    let (primary, mut c) = start();
    let replicas = [primary.replica(""), primary.replica("")];
    assert_eq!(c.info_int("lock_replicas_counted"), 2);
    let mut copies = replicas.each_ref().map(Server::conn);
    for round in 0..100 {
        c.int(&format!("LOCK.ACQUIRE k{round} a 30000"));
        copies.iter_mut().for_each(|copy| copy.expect(&format!("LOCK.HELD k{round} a"), "1"));
        assert_eq!(c.int(&format!("LOCK.RENEW k{round} a 50000")), 50000);
        copies.iter_mut().for_each(|copy| assert!(copy.int(&format!("PTTL k{round}")) > 30000));
    }
    let mut waiter = primary.blocked("LOCK.ACQUIRE k0 b 30000 BLOCK 0");
    replicas[1].process.freeze();
    c.expect("LOCK.RELEASE k0 a", "0");
    assert_eq!(c.info_int("lock_unconfirmed_calls"), 1);
    replicas[1].process.thaw();
    waiter.read_int();
    copies.iter_mut().for_each(|copy| copy.expect("LOCK.HELD k0 b", "1"));
}

#[test]
fn an_unconfirmed_call_gets_tryagain_and_what_it_added_is_taken_off() {
    let (primary, _replica, _link, mut c) = lagging("");
    let sent = Instant::now();
    let calls = ["ACQUIRE new a 60000", "ACQUIRE held a 60000 DEPTH 3", "RENEW held a 60000"];
    for mut call in calls.map(|line| primary.blocked(&format!("LOCK.{line}"))) {
        let reply = call.read();
        assert!(reply.starts_with("TRYAGAIN") && reply.contains("lock.replica-timeout-ms"), "{reply}");
    }
    assert!(sent.elapsed() >= Duration::from_secs(1));
    c.eventually("EXISTS new", "0");
    c.eventually("LOCK.HELD held a", "1");
    assert_eq!(c.info_int("lock_unconfirmed_calls"), 0);
}

#[test]
fn a_hold_stays_if_another_reply_has_reported_it_meanwhile() {
    let (primary, _replica, _link, mut c) = lagging("");
    let mut first = primary.blocked("LOCK.ACQUIRE k a 60000 DEPTH 1");
    let fence = c.int("LOCK.ACQUIRE k a 60000 DEPTH 1 REPLICAS 0");
    assert!(first.read().starts_with("TRYAGAIN"));
    let_pass(&mut c, 100);
    assert_eq!(info(&mut c, "k").holders[0].fence, fence);
}

#[test]
fn a_hold_that_ends_during_the_wait_is_not_reported() {
    let (primary, _replica, link, mut c) = lagging("");
    let wait = |key: &str, ttl_ms| primary.blocked(&format!("LOCK.ACQUIRE {key} a {ttl_ms} BLOCK 0"));
    let [mut deleted, mut cancelled] = [wait("deleted", 60000), wait("cancelled", 60000)];
    let (mut expired, mut flushed) = (wait("expired", 100), wait("flushed", 60000));
    c.expect("DEL deleted", "1");
    c.expect("LOCK.CANCEL cancelled a", "1");
    assert!(deleted.read().starts_with("TRYAGAIN the hold ended"));
    assert_eq!(cancelled.read(), "nil");
    assert!(expired.read().starts_with("TRYAGAIN the hold ended"));
    c.ok("FLUSHALL");
    link.resume(Direction::Replies);
    assert!(flushed.read().starts_with("TRYAGAIN the hold ended"));
}

#[test]
fn a_closed_connection_leaves_its_unconfirmed_hold_for_the_resend() {
    let (primary, _replica, link, mut c) = lagging("");
    drop(primary.blocked("LOCK.ACQUIRE k a 60000 DEPTH 1 BLOCK 0"));
    c.wait_for_info("lock_unconfirmed_calls", 0);
    assert_eq!(c.info_int("lock_replicas_counted"), 1);
    let fence = info(&mut c, "k").holders[0].fence;
    link.resume(Direction::Replies);
    c.eventually("LOCK.ACQUIRE k a 60000 DEPTH 1", &fence.to_string());
}

#[test]
fn a_late_replica_stops_grants_until_it_catches_up() {
    let (primary, _replica, link, mut c) = lagging("");
    c.ok("SET something 1");
    c.wait_for_info("lock_replicas_late", 1);
    assert_eq!([c.info("lock_grants_stopped"), c.info("lock_grants_stopped_by")], ["1", "replica"]);
    assert!((1..=15_000).contains(&c.info_int("lock_grants_stopped_ms")));
    for line in ["ACQUIRE k a 60000", "ACQUIRE k a 60000 BLOCK 10", "ACQUIRE held a 60000", "RENEW held a 60000"] {
        c.fails(&format!("LOCK.{line}"), "TRYAGAIN", "a replica is late");
    }
    c.fails("LOCK.RENEW k a 60000", "NOTHELD", "");
    c.int("LOCK.ACQUIRE unconfirmed a 60000 REPLICAS 0");
    c.int("LOCK.RENEW unconfirmed a 60000 replicas 0");
    let mut waiter = primary.blocked("LOCK.ACQUIRE held b 60000 BLOCK 0");
    c.expect("LOCK.RELEASE held a", "0");
    expect_no_holder(&mut c, "held", "free", 1);
    link.resume(Direction::Replies);
    waiter.read_int();
    assert_eq!([c.info("lock_replicas_counted"), c.info("lock_grants_stopped_by")], ["1", "none"]);
}

#[test]
fn a_replica_that_is_gone_is_left_out_after_the_timeout_and_counts_again_when_it_is_back() {
    let (primary, mut c) = with("lock.replica-timeout-ms 1500");
    let mut replica = primary.replica("");
    let killed = Instant::now();
    replica.process.kill();
    c.int("LOCK.ACQUIRE k a 60000 BLOCK 0");
    assert!(killed.elapsed() >= Duration::from_millis(1500));
    assert_eq!(c.info_int("lock_replicas_counted"), 0);
    assert!(primary.log().contains("a replica is left out"));
    replica.restart();
    c.wait_for_info("lock_replicas_counted", 1);
}

#[test]
fn a_freeze_starts_the_timeout_again() {
    let (primary, mut c) = with("lock.replica-timeout-ms 2000");
    let replica = primary.replica("");
    replica.conn().ok("REPLICAOF NO ONE");
    c.wait_for_info("lock_replicas_late", 1);
    primary.process.freeze();
    let_pass(&mut replica.conn(), 2500);
    let thawed = Instant::now();
    primary.process.thaw();
    c.int("LOCK.ACQUIRE k a 60000 BLOCK 0");
    assert!(thawed.elapsed() >= Duration::from_secs(2));
}

#[test]
fn the_count_survives_a_crash_and_a_timeout_of_0_clears_it() {
    let (mut primary, mut c) = with("appendonly yes\nappendfsync always");
    let mut replica = primary.replica("");
    crate::guard_file::wait_for_header(&primary, |header| header.remembered.replicas == 1);
    c.int("LOCK.ACQUIRE k a 60000");
    replica.process.kill();
    primary.restart();
    let mut c = primary.conn();
    c.fails("LOCK.ACQUIRE other a 60000", "TRYAGAIN", "lock.replica-timeout-ms to 0");
    c.pipeline([0, 15000].map(|ms| format!("CONFIG SET lock.replica-timeout-ms {ms}")));
    c.int("LOCK.ACQUIRE other a 60000");
    crate::guard_file::wait_for_header(&primary, |header| header.remembered.replicas == 0);
}

#[test]
fn replicas_n_needs_that_many_whether_or_not_they_count() {
    let (primary, mut c) = with("lock.replica-timeout-ms 0");
    c.fails("LOCK.ACQUIRE k a 60000 REPLICAS 1", "TRYAGAIN", "REPLICAS");
    let _replica = primary.replica("");
    c.int("LOCK.ACQUIRE k a 60000 REPLICAS 1 BLOCK 0");
    c.fails("LOCK.RENEW k a 60000 REPLICAS 2", "TRYAGAIN", "REPLICAS");
    c.fails("LOCK.RENEW k a 60000 REPLICAS -1", "ERR", "REPLICAS takes");
    assert!(primary.log().contains("locks are not protected: a failover"));
}

#[test]
fn multi_and_scripts_take_a_lock_only_with_replicas_0() {
    let (primary, mut c) = start();
    assert!(in_multi(&mut c, "LOCK.ACQUIRE k a 60000 REPLICAS 1").contains("REPLICAS 0"));
    let _replica = primary.replica("");
    assert!(in_multi(&mut c, "LOCK.ACQUIRE k a 60000").contains("REPLICAS 0"));
    c.fails("EVAL return(redis.call('LOCK.ACQUIRE',KEYS[1],'a',60000)) 1 k", "ERR", "REPLICAS 0");
    c.expect("EXISTS k", "0");
    c.int("EVAL return(redis.call('LOCK.ACQUIRE',KEYS[1],'a',60000,'REPLICAS',0)) 1 k");
}

#[test]
fn a_renewal_that_cannot_wait_reports_only_the_confirmed_time() {
    let (_primary, _replica, link, mut c) = lagging("");
    let renew =
        |c: &mut Conn, key: &str| c.int(&format!("EVAL return(redis.call('LOCK.RENEW',KEYS[1],'a',600000)) 1 {key}"));
    for _ in 0..2 {
        assert!((1..=60_000).contains(&renew(&mut c, "held")));
    }
    assert!(c.int("PTTL held") > 60_000);
    c.int("LOCK.ACQUIRE unconfirmed a 60000 REPLICAS 0");
    assert_eq!(renew(&mut c, "unconfirmed"), 0);
    link.resume(Direction::Replies);
    wait_until("the renewal is confirmed", || renew(&mut c, "held") > 60_000);
}

#[test]
fn a_backup_tool_never_counts() {
    let (primary, mut c) = start();
    let mut tool = primary.conn();
    tool.send("PSYNC ? -1");
    wait_until("the tool is online", || {
        tool.send("REPLCONF ACK 1000000");
        c.info("slave0").contains("state=online,offset=1000000")
    });
    let_pass(&mut c, 300);
    assert_eq!(c.info_int("lock_replicas_counted"), 0);
}

#[test]
fn a_demotion_answers_the_calls_that_wait_and_a_promotion_counts_nobody() {
    let (primary, replica, _link, mut c) = lagging("");
    let mut call = primary.blocked("LOCK.ACQUIRE k a 60000 BLOCK 0");
    replica.process.freeze();
    c.ok(&format!("REPLICAOF 127.0.0.1 {}", replica.port));
    crate::replication::assert_demoted(&call.read());
    c.ok("REPLICAOF NO ONE");
    c.int("LOCK.ACQUIRE other a 60000");
}

#[test]
fn a_call_is_confirmed_during_a_write_pause() {
    let (primary, mut c) = start();
    let _replica = primary.replica("");
    c.int("LOCK.ACQUIRE k a 60000");
    let mut call = primary.blocked("LOCK.ACQUIRE k b 60000 BLOCK 0");
    // In one write, so that the pause begins before the module would ask the replica to acknowledge.
    c.pipeline(["LOCK.RELEASE k a", "CLIENT PAUSE 60000 WRITE"].map(String::from));
    call.read_int();
}

#[test]
fn after_a_restart_a_renewal_that_cannot_wait_trusts_no_loaded_lease() {
    let (mut primary, _replica, link, mut c) = lagging("");
    c.int("LOCK.RENEW held a 600000 REPLICAS 0");
    crate::guard_file::wait_for_header(&primary, |header| header.remembered.replicas == 1);
    link.refuse_connections(true);
    primary.restart();
    primary.conn().eventually("LOCK.HELD held a", "1");
    assert_eq!(in_multi(&mut primary.conn(), "LOCK.RENEW held a 600000"), "[0]");
}

#[test]
fn a_replica_that_lags_steadily_is_left_out_and_stays_out() {
    let (primary, _replica, link) = pair_with_proxy("lock.replica-timeout-ms 3000");
    let mut c = primary.conn();
    link.delay_replies(Duration::from_millis(1300));
    wait_until("grants resume", || matches!(c.value("LOCK.ACQUIRE k a 60000 DEPTH 1"), Value::Int(_)));
    let_pass(&mut c, 3000);
    assert_eq!(c.info_int("lock_replicas_counted"), 0);
}

#[test]
fn a_replica_that_reconnects_beside_its_dead_link_counts_once() {
    let (primary, mut c) = start();
    let connect = || {
        let mut link = primary.conn();
        link.ok("REPLCONF listening-port 1");
        link.send("PSYNC ? -1");
        link
    };
    let acknowledge =
        |c: &mut Conn, link: &mut Conn| link.send(&format!("REPLCONF ACK {}", c.info("master_repl_offset")));
    let mut dead = connect();
    wait_until("the first link counts", || {
        acknowledge(&mut c, &mut dead);
        c.info_int("lock_replicas_counted") == 1
    });
    let (mut live, began) = (connect(), Instant::now());
    wait_until("the first link has had time to look late", || {
        acknowledge(&mut c, &mut live);
        assert_eq!(c.info_int("lock_replicas_counted"), 1);
        began.elapsed() > Duration::from_secs(2)
    });
    assert_eq!(c.info_int("connected_slaves"), 2);
}
