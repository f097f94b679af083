//! MINHOLD: a lock that stays closed after its release.

use crate::copies::{in_a_grace_period, in_every_copy};
use crate::eviction::while_evicted;
use crate::maps::*;
use crate::support::*;

/// From the grant of the oldest hold to its end.
fn span(c: &mut Conn, key: &str) -> i64 {
    let holder = &info(c, key).holders[0];
    holder.ttl_ms + holder.age_ms
}

#[test]
fn the_token_loses_the_hold_and_the_lock_stays_closed() {
    let (server, mut c) = start();
    let mut holder = server.conn();
    let fence = holder.int("LOCK.ACQUIRE k a 60000 AUTORENEW AUTORELEASE");
    let_pass(&mut c, 10);
    c.expect("LOCK.RELEASE k a MINHOLD 600000", "0");
    c.expect("LOCK.HELD k a", "0");
    for line in ["RENEW k a 1000", "RELEASE k a", "DOWNGRADE k a", &format!("CALL k a {fence} SET t 1")] {
        c.fails(&format!("LOCK.{line}"), "NOTHELD", "");
    }
    c.expect("LOCK.CANCEL k a", "0");
    assert_eq!(c.info_int("lock_ties"), 0);
    c.expect(&format!("CLIENT KILL ID {}", holder.int("CLIENT ID")), "1");
    for caller in ["a 1000", "b 1000", "b 1000 SHARED"] {
        c.expect(&format!("LOCK.ACQUIRE k {caller}"), "nil");
    }
    assert_eq!(holders(&mut c, "k", "token fence depth"), [format!("minhold:{fence} {fence} 1")]);
    assert_eq!(span(&mut c, "k"), 600_000, "it runs from the grant");
}

#[test]
fn it_may_end_before_or_after_the_lease_but_not_after_maxhold() {
    let (_server, mut c) = start();
    for (terms, minhold, expected) in
        [("600000", 50000, 50000), ("50000", 600_000, 600_000), ("50000 MAXHOLD 70000", 600_000, 70000)]
    {
        c.int(&format!("LOCK.ACQUIRE k a {terms}"));
        let granted_at = c.int("PEXPIRETIME k") - span(&mut c, "k");
        c.expect(&format!("LOCK.RELEASE k a MINHOLD {minhold}"), "0");
        assert_eq!([span(&mut c, "k"), c.int("PEXPIRETIME k") - granted_at], [expected; 2]);
        c.expect("DEL k", "1");
    }
}

#[test]
fn a_waiter_is_served_at_its_end_and_not_before() {
    let (server, mut c) = start();
    let first = c.int("LOCK.ACQUIRE k a 600000");
    let mut waiter = server.blocked("LOCK.ACQUIRE k b 600000 BLOCK 0");
    c.expect("LOCK.RELEASE k a MINHOLD 200", "0");
    assert!(waiter.read_int() / 1000 >= first / 1000 + 200);
}

#[test]
fn it_does_nothing_once_its_time_has_passed_or_while_a_depth_is_left() {
    let (_server, mut c) = start();
    c.int("LOCK.ACQUIRE k a 60000");
    c.int("LOCK.ACQUIRE k a 60000 DEPTH 3");
    let deadline = c.int("PEXPIRETIME k");
    c.expect("LOCK.RELEASE k a MINHOLD 600000", "2");
    c.expect("LOCK.RELEASE k a MINHOLD 600000 DEPTH 1", "1");
    assert_eq!(c.int("PEXPIRETIME k"), deadline);
    let_pass(&mut c, 5);
    c.expect("LOCK.RELEASE k a MINHOLD 5", "0");
    c.expect("EXISTS k", "0");
}

#[test]
fn a_resent_release_changes_nothing() {
    let (_server, mut c) = start();
    let fence = c.int("LOCK.ACQUIRE k a 60000");
    c.int("LOCK.ACQUIRE k a 60000");
    c.expect(&format!("LOCK.RELEASE k a DEPTH 0 FENCE {fence} MINHOLD 600000"), "0");
    let before = snapshot(&mut c);
    c.expect(&format!("LOCK.RELEASE k a DEPTH 0 FENCE {fence} MINHOLD 900000"), "0");
    c.expect(&format!("LOCK.RELEASE k a DEPTH 0 FENCE {fence}"), "0");
    assert_eq!(snapshot(&mut c), before);
    assert_eq!(holders(&mut c, "k", "depth"), ["1"]);
}

#[test]
fn the_lock_is_as_closed_as_the_hold_made_it() {
    let (_server, mut c) = start();
    for (mode, room) in [("SHARED", 3), ("SHARED LIMIT 3", 2), ("PERMITS 2 OF 5", 1)] {
        c.int(&format!("LOCK.ACQUIRE k a 60000 {mode}"));
        c.expect("LOCK.RELEASE k a MINHOLD 600000", "0");
        c.expect("LOCK.ACQUIRE k writer 60000", "nil");
        let replies = c.pipeline(["a", "b", "c"].map(|token| format!("LOCK.ACQUIRE k {token} 60000 {mode}")));
        assert_eq!(replies.iter().filter(|reply| matches!(reply, Value::Int(_))).count(), room, "with {mode}");
        c.expect("DEL k", "1");
    }
}

#[test]
fn the_stand_in_cannot_be_prolonged_but_can_be_forced_out() {
    let (server, mut c) = start();
    for force in ["DEL k", "LOCK.CANCEL k ?"] {
        let stand_in = format!("minhold:{}", c.int("LOCK.ACQUIRE k a 60000"));
        c.expect("LOCK.RELEASE k a MINHOLD 50000", "0");
        assert!(c.int(&format!("LOCK.RENEW k {stand_in} 600000")) <= 50000);
        let mut waiter = server.blocked("LOCK.ACQUIRE k b 60000 BLOCK 0");
        c.expect(&force.replace('?', &stand_in), "1");
        waiter.read_int();
        c.expect("LOCK.RELEASE k b", "0");
    }
}

#[test]
fn a_caller_that_has_the_stand_ins_token_keeps_its_own_hold() {
    let (_server, mut c) = start();
    let namesake = format!("minhold:{}", c.int("LOCK.ACQUIRE k a 60000 PERMITS 2 OF 5"));
    let fence = c.int(&format!("LOCK.ACQUIRE k {namesake} 600000 PERMITS 3 OF 5"));
    c.expect("LOCK.RELEASE k a MINHOLD 50000", "0");
    assert!(holders(&mut c, "k", "token fence permits").contains(&format!("{namesake} {fence} 3")));
    assert!(c.int("PTTL k") > 500_000);
    c.expect("LOCK.ACQUIRE k b 1000 PERMITS 1 OF 5", "nil");
}

#[test]
fn it_is_one_release_and_no_expiry() {
    let (server, mut c) = with("notify-keyspace-events Kd");
    let mut listener = server.conn();
    listener.run("SUBSCRIBE __keyspace@0__:k");
    // The first stand-in ends with its key, and the second beside another hold.
    c.pipeline(["LOCK.ACQUIRE k a 60000", "LOCK.RELEASE k a MINHOLD 40"].map(String::from));
    c.eventually("DBSIZE", "0");
    let lines = ["LOCK.ACQUIRE k b 60000 SHARED", "LOCK.ACQUIRE k c 60000 SHARED", "LOCK.RELEASE k b MINHOLD 40"];
    c.pipeline(lines.map(String::from));
    wait_until("the stand-in has ended", || info(&mut c, "k").tokens() == ["c"]);
    c.expect("LOCK.RELEASE k c", "0");
    let events: Vec<String> = (0..6).map(|_| text(&items(listener.read_value())[2]).replace("lock.", "")).collect();
    assert_eq!(events, ["acquire", "release", "acquire", "acquire", "release", "release"]);
    let totals = ["acquired_total", "released_total", "expired_total", "hold_ms_le_inf"];
    assert_eq!(totals.map(|name| c.info_int(&format!("lock_{name}"))), [3, 3, 0, 3]);
}

/// Released plainly, in a transaction and in a script, with ends before and after the lease's.
fn leave_minimum_holds(server: &Server) {
    let mut c = server.conn();
    for key in ["cool:plain", "cool:multi", "cool:script"] {
        c.int(&format!("LOCK.ACQUIRE {key} a 600000"));
    }
    c.expect("LOCK.RELEASE cool:plain a MINHOLD 900000", "0");
    c.pipeline(["MULTI", "LOCK.RELEASE cool:multi a MINHOLD 300000", "EXEC"].map(String::from));
    c.expect("EVAL return(redis.call('LOCK.RELEASE',KEYS[1],'a','minhold','300000')) 1 cool:script", "0");
    // Here MINHOLD has passed, so the release is an ordinary one in all but its words.
    c.int("LOCK.ACQUIRE cool:late a 600000");
    let_pass(&mut c, 2);
    c.expect("LOCK.RELEASE cool:late a MINHOLD 1", "0");
}

fn check_minimum_holds(c: &mut Conn) {
    for key in ["cool:plain", "cool:multi", "cool:script"] {
        c.expect(&format!("LOCK.ACQUIRE {key} a 1000"), "nil");
    }
    c.expect("EXISTS cool:late", "0");
}

#[test]
fn every_copy_stays_closed() {
    in_every_copy(leave_minimum_holds, check_minimum_holds);
}

#[test]
fn an_eviction_does_not_open_it() {
    let (_server, mut c) = start();
    c.int("LOCK.ACQUIRE k a 60000");
    assert_eq!(while_evicted(&mut c, &["LOCK.RELEASE k a MINHOLD 600000"]), ["0"]);
    assert_eq!(while_evicted(&mut c, &["LOCK.ACQUIRE k b 1000"]), ["nil"]);
    c.eventually("EXISTS k", "1");
    assert_eq!(span(&mut c, "k"), 600_000);
}

#[test]
fn it_works_at_the_memory_limit_and_its_end_waits_for_a_write_pause() {
    let (server, mut c) = start();
    c.int("LOCK.ACQUIRE k a 600000");
    let mut waiter = server.blocked("LOCK.ACQUIRE k b 60000 BLOCK 0");
    c.ok("CONFIG SET maxmemory 1");
    let age = info(&mut c, "k").holders[0].age_ms;
    let replies = c.pipeline([format!("LOCK.RELEASE k a MINHOLD {}", age + 500), "CLIENT PAUSE 60000 WRITE".into()]);
    assert_eq!(replies, [Value::Int(0), Value::Okay]);
    let_pass(&mut c, 520);
    c.expect("LOCK.HELD k b", "0");
    c.ok("CLIENT UNPAUSE");
    waiter.read_int();
}

#[test]
fn a_grace_period_allows_it_up_to_its_own_length() {
    let (_server, mut c) = in_a_grace_period(&["LOCK.ACQUIRE k a 60000"]);
    c.fails("LOCK.RELEASE k a MINHOLD 600001", "ERR", "lock.grace-ms");
    c.expect("LOCK.RELEASE k a MINHOLD 600000", "0");
    c.ok("CONFIG SET lock.grace-ms 0");
    c.expect("LOCK.ACQUIRE k b 1000", "nil");
}
