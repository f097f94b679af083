//! PERMITS: the weighted semaphore.

use crate::copies::{in_a_grace_period, in_every_copy};
use crate::eviction::while_evicted;
use crate::maps::*;
use crate::support::*;

fn in_use(c: &mut Conn, key: &str) -> i64 {
    number(&c.value(&format!("LOCK.INFO {key}")), "permits_in_use")
}

#[test]
fn weights_add_up_to_the_callers_own_limit() {
    let (_server, mut c) = start();
    let first = c.int("LOCK.ACQUIRE k a 600000 PERMITS 8 OF 16");
    c.expect("LOCK.ACQUIRE k b 600000 PERMITS 12 OF 19", "nil");
    assert!(c.int("LOCK.ACQUIRE k b 600000 PERMITS 12 OF 20") > first);
    c.expect("LOCK.ACQUIRE k c 600000 PERMITS 1 OF 20", "nil");
    assert_eq!((info(&mut c, "k").mode.as_str(), in_use(&mut c, "k")), ("shared", 20));
    assert_eq!(holders(&mut c, "k", "token permits"), ["a 8", "b 12"]);
    // The limit is tested only at the grant, and a re-entry takes no more.
    c.expect("LOCK.RENEW k a 900000", "900000");
    assert_eq!(c.int("LOCK.ACQUIRE k a 600000 PERMITS 8 OF 8"), first);
    c.expect("LOCK.RELEASE k a", "1");
    assert_eq!(in_use(&mut c, "k"), 20);
    c.expect("LOCK.RELEASE k a", "0");
    assert_eq!(in_use(&mut c, "k"), 12);
}

#[test]
fn the_largest_weights_do_not_overflow() {
    let (_server, mut c) = start();
    let all = "PERMITS 2147483647 OF 2147483647";
    c.int(&format!("LOCK.ACQUIRE k a 600000 {all}"));
    c.ok("DEBUG RELOAD");
    for mode in [all, "PERMITS 1 OF 2147483647", "SHARED"] {
        c.expect(&format!("LOCK.ACQUIRE k b 600000 {mode}"), "nil");
    }
    assert_eq!(holders(&mut c, "k", "permits"), ["2147483647"]);
}

#[test]
fn permits_share_a_lock_with_no_other_mode() {
    let (_server, mut c) = start();
    for other in ["DEPTH 1", "SHARED", "SHARED LIMIT 5", "SHARED LIMIT 1"] {
        for (first, second) in [(other, "PERMITS 1 OF 5"), ("PERMITS 1 OF 5", other)] {
            c.int(&format!("LOCK.ACQUIRE k a 600000 {first}"));
            c.expect(&format!("LOCK.ACQUIRE k b 600000 {second}"), "nil");
            c.expect("DEL k", "1");
        }
    }
}

#[test]
fn a_large_request_is_not_starved_by_small_ones() {
    let (server, mut c) = start();
    c.int("LOCK.ACQUIRE k a 600000 PERMITS 3 OF 10");
    c.int("LOCK.ACQUIRE k b 600000 PERMITS 3 OF 10");
    let mut waiters = [("large", 9), ("small", 1), ("last", 1)].map(|(token, weight)| {
        server.blocked(&format!("LOCK.ACQUIRE k {token} 600000 PERMITS {weight} OF 10 BLOCK 0"))
    });
    c.expect("LOCK.RELEASE k a", "0");
    c.expect("LOCK.ACQUIRE k barger 600000 PERMITS 1 OF 100", "nil");
    assert_eq!(info(&mut c, "k").tokens(), ["b"]);
    c.expect("LOCK.RELEASE k b", "0");
    assert!(waiters[0].read_int() < waiters[1].read_int());
    assert_eq!(queue(&mut c, "k", "token"), ["last"]);
}

#[test]
fn those_behind_a_large_request_enter_when_it_leaves() {
    let (server, mut c) = start();
    c.int("LOCK.ACQUIRE k a 600000 PERMITS 3 OF 10");
    c.expect("LOCK.ACQUIRE k large 600000 PERMITS 9 OF 10 KEEPPLACE 60000", "nil");
    let mut small = server.blocked("LOCK.ACQUIRE k small 600000 PERMITS 7 OF 10 BLOCK 0");
    c.expect("LOCK.CANCEL k large", "1");
    c.expect("LOCK.HELD k small", "1");
    small.read_int();
}

#[test]
fn units_come_back_however_a_hold_ends() {
    let (server, mut c) = start();
    c.int("LOCK.ACQUIRE k steady 600000 PERMITS 1 OF 10");
    c.int("LOCK.ACQUIRE k expires 20 PERMITS 2 OF 10");
    c.int("LOCK.ACQUIRE k cancels 600000 PERMITS 3 OF 10");
    server.conn().int("LOCK.ACQUIRE k closes 600000 PERMITS 4 OF 10 AUTORELEASE");
    c.expect("LOCK.CANCEL k cancels", "1");
    c.int("LOCK.ACQUIRE k next 600000 PERMITS 9 OF 10 BLOCK 0");
    assert_eq!(in_use(&mut c, "k"), 10);
}

#[test]
fn a_weight_cannot_change_and_a_waiters_latest_limit_counts() {
    let (server, mut c) = start();
    c.int("LOCK.ACQUIRE k a 600000 PERMITS 6 OF 10");
    let mut blocked = server.blocked("LOCK.ACQUIRE k b 600000 PERMITS 5 OF 10 BLOCK 0 DEPTH 1");
    for token in ["a", "b"] {
        for mode in ["PERMITS 4 OF 10", "SHARED", "SHARED LIMIT 10", "DEPTH 1"] {
            c.fails(&format!("LOCK.ACQUIRE k {token} 600000 {mode}"), "ERR", "");
        }
    }
    assert_eq!(holders(&mut c, "k", "token depth permits"), ["a 1 6"]);
    assert_eq!(c.int("LOCK.ACQUIRE k b 600000 PERMITS 5 OF 11 DEPTH 1"), blocked.read_int());

    c.expect("LOCK.ACQUIRE k c 600000 PERMITS 5 OF 11 KEEPPLACE 60000 DEPTH 1 NOTIFY n", "nil");
    c.expect("LOCK.ACQUIRE k c 600000 PERMITS 5 OF 9 KEEPPLACE 60000", "nil");
    c.expect("LOCK.RELEASE k a", "0");
    c.expect("LOCK.HELD k c", "0");
}

#[test]
fn downgrade_and_call_refuse_a_permits_hold() {
    let (_server, mut c) = start();
    let fence = c.int("LOCK.ACQUIRE k a 600000 PERMITS 1 OF 1");
    c.fails("LOCK.DOWNGRADE k a", "ERR", "PERMITS");
    c.fails(&format!("LOCK.CALL k a {fence} SET t 1"), "NOTHELD", "");
    c.expect("EXISTS t", "0");
}

#[test]
fn an_exclusive_holder_that_asks_for_permits_re_enters_and_stays_exclusive() {
    let (_server, mut c) = start();
    let fence = c.int("LOCK.ACQUIRE k a 600000");
    assert_eq!(c.int("LOCK.ACQUIRE k a 600000 PERMITS 1 OF 5"), fence);
    assert_eq!((info(&mut c, "k").mode.as_str(), in_use(&mut c, "k")), ("exclusive", 0));
}

#[test]
fn transactions_and_scripts_take_permits() {
    let (_server, mut c) = start();
    let take = |token| format!("LOCK.ACQUIRE k {token} 600000 PERMITS 2 OF 5 BLOCK 0");
    c.int(&format!("EVAL return(redis.call(unpack(ARGV))) 1 k {}", take("a")));
    let replies = c.pipeline(["MULTI".into(), take("b"), take("c"), "EXEC".into()]);
    assert!(matches!(items(replies[3].clone())[..], [Value::Int(_), Value::Nil]));
}

/// More than the 256 holds of one command in a rewritten AOF, and more units than the first caller's limit.
fn take_assorted_permits(server: &Server) {
    let mut c = server.conn();
    c.int("LOCK.ACQUIRE k writer 600000");
    let mut first = server.blocked("LOCK.ACQUIRE k a 600000 PERMITS 8 OF 16 BLOCK 0");
    c.expect("LOCK.RELEASE k writer", "0");
    first.read_int();
    c.int("LOCK.ACQUIRE k b 600000 PERMITS 12 OF 20");
    c.int("LOCK.RENEW k a 900000");
    c.pipeline((0..301).map(|n| format!("LOCK.ACQUIRE k t{n} 600000 PERMITS 2 OF 1000 REPLICAS 0")));
    c.expect("LOCK.RELEASE k t7", "0");
}

#[test]
fn every_copy_has_the_weights() {
    in_every_copy(take_assorted_permits, |c| {
        assert_eq!(in_use(c, "k"), 620);
        c.expect("LOCK.ACQUIRE k c 600000 PERMITS 5 OF 624", "nil");
        c.int("LOCK.ACQUIRE k c 600000 PERMITS 5 OF 625");
    });
}

#[test]
fn evicted_permits_still_count() {
    let (server, mut c) = start();
    take_assorted_permits(&server);
    let before = snapshot(&mut c);
    assert_eq!(while_evicted(&mut c, &["LOCK.ACQUIRE k c 600000 PERMITS 5 OF 624"]), ["nil"]);
    wait_until("they are written back", || snapshot(&mut c) == before);
    assert_eq!(in_use(&mut c, "k"), 620);
}

#[test]
fn a_write_pause_delays_the_hand_over_of_permits() {
    let (server, mut c) = start();
    c.int("LOCK.ACQUIRE k steady 600000 PERMITS 1 OF 5");
    let mut holder = server.conn();
    holder.int("LOCK.ACQUIRE k a 600000 PERMITS 4 OF 5 AUTORELEASE");
    let mut waiter = server.blocked("LOCK.ACQUIRE k b 600000 PERMITS 4 OF 5 BLOCK 0");
    c.ok("CLIENT PAUSE 60000 WRITE");
    c.expect(&format!("CLIENT KILL ID {}", holder.int("CLIENT ID")), "1");
    let_pass(&mut c, 20);
    c.expect("LOCK.HELD k b", "0");
    c.ok("CLIENT UNPAUSE");
    waiter.read_int();
}

#[test]
fn a_grace_period_grants_no_permits_though_there_is_room() {
    let (server, mut c) = in_a_grace_period(&["LOCK.ACQUIRE k a 600000 PERMITS 1 OF 5"]);
    c.fails("LOCK.ACQUIRE k b 1000 PERMITS 1 OF 5", "TRYAGAIN", "");
    c.int("LOCK.ACQUIRE k a 1000 PERMITS 1 OF 5 DEPTH 2");
    let mut waiter = server.blocked("LOCK.ACQUIRE k b 1000 PERMITS 1 OF 5 BLOCK 0");
    assert_eq!(in_use(&mut c, "k"), 1);
    c.ok("CONFIG SET lock.grace-ms 0");
    waiter.read_int();
}

#[test]
fn permits_and_a_minimum_hold_move_with_their_slot() {
    let cluster = Cluster::start(2, false, "");
    let mut c = cluster.nodes[0].conn();
    c.int("LOCK.ACQUIRE b a 600000 PERMITS 8 OF 16");
    let fence = c.int("LOCK.ACQUIRE b cooling 600000 PERMITS 12 OF 20");
    c.expect("LOCK.RELEASE b cooling MINHOLD 600000", "0");
    let check = |node: usize| {
        let mut c = cluster.nodes[node].conn();
        assert_eq!(holders(&mut c, "b", "token permits"), ["a 8".into(), format!("minhold:{fence} 12")]);
        c.expect("LOCK.ACQUIRE b c 600000 PERMITS 1 OF 20", "nil");
    };
    cluster.migrate(cluster.slot("b"), 0, 1);
    check(1);
    check(if cluster.migrate_atomically("b", 0) { 0 } else { 1 });
}
