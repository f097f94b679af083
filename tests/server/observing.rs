//! What an operator sees.

use crate::support::*;

#[test]
fn every_command_has_docs_and_key_positions() {
    let (_server, mut c) = start();
    for name in ["acquire", "release", "renew", "cancel", "held", "info", "token", "downgrade", "call", "apply"] {
        let docs = c.run(&format!("COMMAND DOCS lock.{name}"));
        assert!(["summary", "since", "complexity"].iter().all(|field| docs.contains(field)), "{docs}");
        assert_eq!(docs.contains("type, key"), name != "token");
    }
    let docs = c.run("COMMAND DOCS lock.acquire");
    assert!(["ttl-ms", "token, BLOCK", "token, SHARED", "optional"].iter().all(|part| docs.contains(part)), "{docs}");
    c.expect("COMMAND GETKEYS LOCK.ACQUIRE k a 1 BLOCK 0", "[k]");
    c.expect("COMMAND GETKEYS LOCK.CALL k a 1 SET t value more", "[k, t]");
}

#[test]
fn memory_usage_and_digest_follow_the_holds() {
    let (_server, mut c) = start();
    c.int("LOCK.ACQUIRE k a 600000 SHARED");
    let (one, digest) = (c.int("MEMORY USAGE k"), c.run("DEBUG DIGEST-VALUE k"));
    assert!((80..300).contains(&one), "{one}");
    c.int("LOCK.ACQUIRE k a 1 SHARED");
    assert_ne!(c.run("DEBUG DIGEST-VALUE k"), digest);
    c.expect("LOCK.RELEASE k a", "1");
    c.expect("DEBUG DIGEST-VALUE k", &digest);
    c.pipeline((0..1000).map(|n| format!("LOCK.ACQUIRE k r{n} 600000 SHARED")));
    assert!(c.int("MEMORY USAGE k") > 1000 * 80);
}

#[test]
fn info_counts_what_happened() {
    let (server, mut c) = start();
    c.int("LOCK.ACQUIRE k a 600000");
    c.int("LOCK.ACQUIRE k a 600000");
    c.expect("LOCK.ACQUIRE k b 1000", "nil");
    let mut waiter = server.blocked("LOCK.ACQUIRE k c 30 BLOCK 0");
    c.expect("LOCK.ACQUIRE k b 1000 BLOCK 50", "nil");
    c.fails("LOCK.RELEASE k b", "NOTHELD", "");
    assert!(c.run("INFO lock").contains("lock_waiters:1\r\n"));
    c.expect("LOCK.RELEASE k a DEPTH 0", "0");
    waiter.read_int();
    c.wait_for_info("lock_expired_total", 1);
    let mut total = |name: &str| c.info_int(&format!("lock_{name}_total"));
    assert_eq!(["acquired", "released", "refused", "timeouts", "notheld"].map(&mut total), [2, 1, 1, 1, 1]);
    assert!(total("wait_ms") >= 50 && total("hold_ms") >= total("wait_ms") + 30);
    assert_eq!(c.info_int("lock_waiters"), 0);
}

#[track_caller]
fn expect_events(listener: &mut Conn, events: &[&str]) {
    let seen: Vec<String> = events.iter().map(|_| text(&items(listener.read_value())[2])).collect();
    assert_eq!(seen, events);
}

#[test]
fn each_hold_has_one_event_at_its_start_and_one_at_its_end() {
    let (server, mut c) = with("notify-keyspace-events Kd");
    let (mut listener, mut tied) = (server.conn(), server.conn());
    listener.run("SUBSCRIBE __keyspace@2__:k");
    c.ok("SELECT 2");
    tied.ok("SELECT 2");
    for line in [
        "ACQUIRE k a 60000",
        "ACQUIRE k a 60000",
        "RENEW k a 90000",
        "RELEASE k a",
        "RELEASE k a",
        "ACQUIRE k a 60000",
        "CANCEL k a",
    ] {
        c.int(&format!("LOCK.{line}"));
    }
    tied.int("LOCK.ACQUIRE k a 600000 AUTORELEASE");
    drop(tied);
    expect_events(&mut listener, &["lock.acquire", "lock.release"].repeat(3));
    c.int("LOCK.ACQUIRE k a 20");
    expect_events(&mut listener, &["lock.acquire", "lock.expire"]);
    c.int("LOCK.ACQUIRE k a 20");
    c.int("LOCK.ACQUIRE k b 600000 BLOCK 0 SHARED");
    c.int("LOCK.ACQUIRE k c 20 SHARED");
    expect_events(&mut listener, &["lock.acquire", "lock.expire", "lock.acquire", "lock.acquire", "lock.expire"]);
    c.ok("CONFIG SET notify-keyspace-events Kdg");
    c.expect("DEL k", "1");
    c.int("LOCK.ACQUIRE k a 60000");
    expect_events(&mut listener, &["del", "lock.acquire"]);
}

#[test]
fn a_key_swept_in_its_last_millisecond_counts_as_expired() {
    let (_server, mut c) = with("hz 500");
    c.pipeline((1..=300).map(|ms| format!("LOCK.ACQUIRE k{ms} a {ms}")));
    c.eventually("DBSIZE", "0");
    assert_eq!(c.info_int("lock_expired_total"), 300);
}
