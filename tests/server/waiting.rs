use std::io::Write;
use std::process::{Command, Stdio};

use lock_harness::Process;

use crate::support::*;

#[test]
fn waiters_are_served_in_order_and_nobody_barges() {
    let (server, mut c) = start();
    let mut last = c.int("LOCK.ACQUIRE k w0 60000");
    let waiters: Vec<Conn> = (1..=20).map(|n| server.blocked(&format!("LOCK.ACQUIRE k w{n} 60000 BLOCK 0"))).collect();
    for (n, mut waiter) in waiters.into_iter().enumerate() {
        let (release, next) = (format!("LOCK.RELEASE k w{n}"), format!("LOCK.HELD k w{}", n + 1));
        let replies = c.pipeline([release, next, "LOCK.ACQUIRE k barger 60000".into()]);
        assert_eq!(replies, [Value::Int(0), Value::Int(1), Value::Nil], "the hand-over is part of the release");
        let fence = waiter.read_int();
        assert!(fence > last);
        last = fence;
    }
    c.expect("LOCK.RELEASE k w20", "0");
    c.expect("DBSIZE", "0");
    assert_eq!(c.info_int("lock_tracked_keys"), 0);
}

#[test]
fn every_way_a_hold_can_end_wakes_the_waiter() {
    let (server, mut c) = start();
    for ending in [
        "LOCK.RELEASE k a",
        "LOCK.CANCEL k a",
        "DEL k",
        "UNLINK k",
        "FLUSHDB",
        "FLUSHALL",
        "FLUSHALL ASYNC",
        "RENAME k elsewhere",
        "MOVE k 1",
        "SWAPDB 0 2",
        "PEXPIRE k 0",
        "EVAL return(redis.call('DEL',KEYS[1])) 1 k",
    ] {
        let fence = c.int("LOCK.ACQUIRE k a 600000");
        let mut waiter = server.blocked("LOCK.ACQUIRE k b 600000 BLOCK 0");
        // In one write. The hand-over has to come from the ending itself, well before the queue's next routine check.
        let (before, sleep) = (c.info_int("lock_acquired_total"), "BLPOP nothing 0.3".to_owned());
        let replies = c.pipeline([ending.into(), sleep, "INFO lock".into()]);
        assert!(text(&replies[2]).contains(&format!("lock_acquired_total:{}\r", before + 1)), "after {ending}");
        assert!(waiter.read_int() > fence);
        c.ok("FLUSHALL");
    }
}

#[test]
fn an_expired_lease_is_handed_over_without_the_servers_sweep() {
    let (server, mut c) = start();
    c.ok("DEBUG SET-ACTIVE-EXPIRE 0");
    c.int("LOCK.ACQUIRE k a 200");
    let deadline = c.int("PEXPIRETIME k");
    let fence = server.blocked("LOCK.ACQUIRE k b 60000 BLOCK 0").read_int();
    assert!(fence / 1000 > deadline, "never before the lease is over");
    assert_eq!(c.int("PEXPIRETIME k"), fence / 1000 + 60000, "the lease starts at the grant");
}

#[test]
fn a_killed_holders_lock_comes_back() {
    let (server, mut c) = start();
    let mut cli = Command::new("redis-cli");
    let mut holder =
        Process::spawn(cli.args(["-p", &server.port.to_string()]).stdin(Stdio::piped()).stdout(Stdio::null()));
    writeln!(holder.0.stdin.as_ref().unwrap(), "LOCK.ACQUIRE k a 900 AUTORENEW").unwrap();
    c.eventually("LOCK.HELD k a", "1");
    let mut waiter = server.blocked("LOCK.ACQUIRE k b 60000 BLOCK 0");
    holder.kill();
    waiter.read_int();
}

#[test]
fn a_lease_cut_short_by_expire_is_handed_over() {
    let (server, mut c) = start();
    c.ok("DEBUG SET-ACTIVE-EXPIRE 0");
    c.int("LOCK.ACQUIRE k a 600000");
    let mut waiter = server.blocked("LOCK.ACQUIRE k b 60000 BLOCK 0");
    c.expect("PEXPIRE k 50", "1");
    waiter.read_int();
}

#[test]
fn a_wait_ends_with_nil_and_not_early() {
    let (_server, mut c) = start();
    c.int("LOCK.ACQUIRE k a 60000");
    let started = server_ms(&mut c);
    c.expect("LOCK.ACQUIRE k b 60000 BLOCK 80", "nil");
    assert!(server_ms(&mut c) - started >= 80);
    assert_eq!(c.info_int("lock_tracked_keys"), 0);
}

#[test]
fn a_time_out_that_races_a_grant_is_answered_truthfully() {
    let (_server, mut c) = start();
    for round in 0..200 {
        c.int(&format!("LOCK.ACQUIRE k{round} a 3"));
        let was_granted = c.value(&format!("LOCK.ACQUIRE k{round} b 60000 BLOCK {}", 1 + round % 5)) != Value::Nil;
        assert_eq!(c.int(&format!("LOCK.HELD k{round} b")), i64::from(was_granted));
    }
}

#[test]
fn a_waiter_that_disconnects_or_is_killed_leaves_the_queue() {
    let (server, mut c) = start();
    c.int("LOCK.ACQUIRE k a 60000");
    let leaver = server.blocked("LOCK.ACQUIRE k b 60000 BLOCK 0");
    let mut victim = server.conn();
    let id = victim.int("CLIENT ID");
    victim.send("LOCK.ACQUIRE k c 60000 BLOCK 0");
    wait_for_waiters(&mut c, "k", 2);
    let mut stayer = server.blocked("LOCK.ACQUIRE k d 60000 BLOCK 0");
    drop(leaver);
    wait_for_waiters(&mut c, "k", 2);
    let replies = c.pipeline([format!("CLIENT KILL ID {id}"), "LOCK.RELEASE k a".into()]);
    assert_eq!(replies, [Value::Int(1), Value::Int(0)]);
    stayer.read_int();
}

#[test]
fn a_closing_connection_never_undoes_a_grant() {
    let (server, mut c) = start();
    c.int("LOCK.ACQUIRE k a 60000");
    let mut waiter = server.conn();
    let id = waiter.int("CLIENT ID");
    waiter.send("LOCK.ACQUIRE k b 60000 BLOCK 0");
    wait_for_waiters(&mut c, "k", 1);
    c.pipeline(["LOCK.RELEASE k a".into(), format!("CLIENT KILL ID {id}")]);
    let_pass(&mut c, 20);
    c.expect("LOCK.HELD k b", "1");
}

#[test]
fn block_is_a_single_try_in_multi_and_scripts() {
    let (_server, mut c) = start();
    c.int("LOCK.ACQUIRE k a 60000");
    c.ok("MULTI");
    c.expect("LOCK.ACQUIRE k b 60000 BLOCK 0", "QUEUED");
    c.expect("EXEC", "[nil]");
    c.expect("EVAL return(redis.call('LOCK.ACQUIRE',KEYS[1],'b','60000','BLOCK','0')) 1 k", "nil");
    assert_eq!(info(&mut c, "k").waiters, 0);
}

#[test]
fn a_transaction_cannot_barge_in_after_a_forced_unlock() {
    let (server, mut c) = start();
    c.int("LOCK.ACQUIRE k a 60000");
    let mut waiter = server.blocked("LOCK.ACQUIRE k b 60000 BLOCK 0");
    let replies = c.pipeline(["MULTI", "DEL k", "LOCK.ACQUIRE k barger 60000", "EXEC"].map(String::from));
    assert_eq!(text(&replies[3]), "[1, nil]");
    waiter.read_int();
}

#[test]
fn a_kept_place_reserves_the_lock_until_it_asks() {
    let (server, mut c) = start();
    c.int("LOCK.ACQUIRE k a 60000");
    c.expect("LOCK.ACQUIRE k poller 60000 KEEPPLACE 60000", "nil");
    let mut behind = server.blocked("LOCK.ACQUIRE k b 60000 BLOCK 0");
    c.expect("LOCK.RELEASE k a", "0");
    expect_no_holder(&mut c, "k", "reserved", 2);
    c.expect("LOCK.ACQUIRE k barger 60000", "nil");
    c.expect("DBSIZE", "0");
    let fence = c.int("LOCK.ACQUIRE k poller 60000");
    c.expect("LOCK.RELEASE k poller", "0");
    assert!(behind.read_int() > fence);
}

#[test]
fn a_place_that_lapses_lets_the_next_waiter_in() {
    let (server, mut c) = start();
    c.int("LOCK.ACQUIRE k a 60000");
    c.expect("LOCK.ACQUIRE k poller 60000 KEEPPLACE 200", "nil");
    let mut behind = server.blocked("LOCK.ACQUIRE k b 60000 BLOCK 0");
    c.expect("LOCK.RELEASE k a", "0");
    behind.read_int();
}

#[test]
fn a_place_is_kept_across_a_time_out_and_a_reconnect() {
    let (server, mut c) = start();
    c.int("LOCK.ACQUIRE k a 60000");
    c.expect("LOCK.ACQUIRE k timed-out 60000 BLOCK 5 KEEPPLACE 60000", "nil");
    drop(server.blocked("LOCK.ACQUIRE k cut-off 60000 BLOCK 0 KEEPPLACE 60000"));
    c.wait_for_info("blocked_clients", 0);
    let _last = server.blocked("LOCK.ACQUIRE k last 60000 BLOCK 0");
    for (holder, next) in [("a", "timed-out"), ("timed-out", "cut-off")] {
        c.expect(&format!("LOCK.RELEASE k {holder}"), "0");
        c.int(&format!("LOCK.ACQUIRE k {next} 60000"));
    }
}

#[test]
fn a_hundred_thousand_places_lapse_and_leave_nothing() {
    let (_server, mut c) = start();
    c.int("LOCK.ACQUIRE k a 600000");
    let replies = c.pipeline((0..100_000).map(|n| format!("LOCK.ACQUIRE k w{n} 1000 KEEPPLACE 1500")));
    assert!(replies.iter().all(|reply| *reply == Value::Nil));
    c.wait_for_info("lock_tracked_keys", 0);
    assert_eq!(c.info_int("lock_waiters"), 0);
}

#[test]
fn a_waiter_that_leaves_during_a_busy_script_does_no_harm() {
    let (server, mut c) = with("busy-reply-threshold 10");
    c.int("LOCK.ACQUIRE k a 300");
    let leaver = server.blocked("LOCK.ACQUIRE k b 300 BLOCK 0 AUTORELEASE");
    let mut stayer = server.blocked("LOCK.ACQUIRE k c 60000 BLOCK 0");
    let mut script = server.conn();
    script.send("EVAL while(true)do\nend 0");
    wait_until("the script is busy", || c.run("PING").starts_with("BUSY"));
    drop(leaver);
    c.ok("SCRIPT KILL");
    stayer.read_int();
}
