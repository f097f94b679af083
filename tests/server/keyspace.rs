//! Ordinary commands on a lock's key.

use crate::support::*;

#[test]
fn a_lock_is_one_key_of_its_own_type() {
    let (_server, mut c) = start();
    c.int("LOCK.ACQUIRE k a 60000");
    c.ok("SET s x");
    c.expect("TYPE k", "lockstate");
    c.expect("SCAN 0 TYPE lockstate COUNT 100", "[0, [k]]");
    c.fails("GET k", "WRONGTYPE", "");
    c.fails("COPY k second", "ERR", "");
    c.expect("DBSIZE", "2");
}

#[test]
fn expire_and_persist_never_extend_a_hold() {
    let (_server, mut c) = start();
    for extension in ["PERSIST k", "PEXPIRE k 600000"] {
        c.pipeline(["LOCK.ACQUIRE k a 100".into(), extension.into()]);
        c.eventually("LOCK.HELD k a", "0");
        c.expect("LOCK.INFO k", "[mode, free, waiters, 0, holders, [], holder_count, 0, permits_in_use, 0, queue, []]");
        c.fails("LOCK.RENEW k a 60000", "NOTHELD", "free");
        c.expect("DBSIZE", "0");
    }
}

#[test]
fn info_shows_a_lease_that_expire_has_cut() {
    let (_server, mut c) = start();
    c.int("LOCK.ACQUIRE k a 600000");
    c.expect("PEXPIRE k 60000", "1");
    assert!(info(&mut c, "k").holders[0].ttl_ms <= 60000);
}

#[test]
fn rename_move_and_swapdb_carry_holds_and_leave_ties() {
    let (server, mut c) = start();
    let mut holder = server.conn();
    for (carry, db, key) in [("RENAME k j", 0, "j"), ("MOVE k 1", 1, "k"), ("SWAPDB 0 2", 2, "k")] {
        let fence = holder.int("LOCK.ACQUIRE k a 60000 AUTORELEASE");
        c.run(carry);
        assert_eq!(c.info_int("lock_ties"), 0);
        c.expect("EXISTS k", "0");
        c.ok(&format!("SELECT {db}"));
        c.expect(&format!("LOCK.RELEASE {key} a FENCE {fence}"), "0");
        c.ok("SELECT 0");
    }
}

#[test]
fn overwriting_the_key_fails_its_waiters() {
    let (server, mut c) = start();
    c.int("LOCK.ACQUIRE k a 60000");
    let mut waiter = server.blocked("LOCK.ACQUIRE k b 60000 BLOCK 0 KEEPPLACE 60000");
    c.ok("SET k value");
    assert!(waiter.read().starts_with("WRONGTYPE"));
    c.expect("GET k", "value");
    assert_eq!(c.info_int("lock_tracked_keys"), 0);
}

#[test]
fn watch_sees_changes_and_only_changes() {
    let (server, mut c) = start();
    let mut watcher = server.conn();
    c.int("LOCK.ACQUIRE k a 60000");
    for (line, exec) in [
        ("LOCK.ACQUIRE k b 1", "[]"),
        ("LOCK.RELEASE k b", "[]"),
        ("LOCK.RENEW k a 90000", "nil"),
        ("LOCK.RELEASE k a", "nil"),
    ] {
        watcher.ok("WATCH k");
        c.run(line);
        watcher.ok("MULTI");
        watcher.expect("EXEC", exec);
    }
}

#[test]
fn a_string_counts_as_a_lock_when_the_setting_says_so() {
    let (server, mut c) = with("lock.string-keys held");
    c.ok("SET k old NX PX 600000");
    c.expect("LOCK.ACQUIRE k a 60000", "nil");
    c.fails("LOCK.RELEASE k old", "NOTHELD", "another token");
    c.expect("LOCK.HELD k old", "0");
    let mut waiter = server.blocked("LOCK.ACQUIRE k a 60000 BLOCK 0");
    expect_no_holder(&mut c, "k", "exclusive", 1);
    c.expect("GETDEL k", "old");
    waiter.read_int();
    c.expect("SET k old NX PX 600000", "nil");
    c.int("HSET h field 1");
    c.fails("LOCK.ACQUIRE h a 60000", "WRONGTYPE", "");
}
