//! A rolling move from redis-py's own `Lock`, as docs/migrating.md describes it.

use lock_harness::{Proxy, Server};

use crate::support::{Caller, FREE, blocks, driver, shell, wait_for_more_calls, wait_for_waiters};

fn prepared_server() -> Server {
    let server = Server::with("maxmemory-policy allkeys-lru");
    let script = blocks("migrating.md", "Move one process at a time", "sh").concat();
    assert_eq!(Caller::start(&mut shell(&script, server.port)).finish(), (0, vec!["OK".into()]));
    server.conn().expect("CONFIG GET maxmemory-policy", "[maxmemory-policy, noeviction]");
    server
}

fn python(port: u16) -> Caller {
    Caller::start(&mut driver("old_lock.py", port))
}

#[test]
#[ignore = "needs Python"]
fn old_and_new_callers_take_turns_and_never_overlap() {
    let server = prepared_server();
    let mut contest = Caller::start(&mut driver("contend.py", server.port));
    let result = contest.read();
    let (overlaps, changes_of_side) = result.split_once(' ').unwrap();
    assert_eq!(overlaps, "0");
    assert!(changes_of_side.parse::<u32>().unwrap() >= 200, "the lock changed sides {changes_of_side} times");
    assert_eq!(contest.finish().0, 0);
    server.conn().expect("LOCK.INFO report", FREE);
}

#[test]
#[ignore = "needs Python"]
fn new_callers_see_an_old_holder_as_someone_else() {
    let server = prepared_server();
    let (mut old, mut conn) = (python(server.port), server.conn());
    old.expect("old-try", "True");
    // Not even the old holder's own token gets in.
    let token = conn.run("GET report");
    conn.expect(&format!("LOCK.ACQUIRE report {token} 1000"), "nil");
    conn.fails(&format!("LOCK.RENEW report {token} 1000"), "NOTHELD", "");
    conn.fails(&format!("LOCK.RELEASE report {token}"), "NOTHELD", "");
    conn.expect(&format!("LOCK.HELD report {token}"), "0");
    conn.expect(&format!("LOCK.CANCEL report {token}"), "0");
    conn.expect(
        "LOCK.INFO report",
        "[mode, exclusive, waiters, 0, holders, [], holder_count, 0, permits_in_use, 0, queue, []]",
    );

    let mut waiter = server.blocked("LOCK.ACQUIRE report new 300000 BLOCK 0");
    old.expect("old-owned", "True");
    old.expect("old-extend", "True");
    old.expect("old-release", "None");
    assert!(waiter.read_int() > 0);
}

#[test]
#[ignore = "needs Python"]
fn old_callers_get_wrongtype_while_a_new_one_holds() {
    let server = prepared_server();
    let (mut old, mut conn) = (python(server.port), server.conn());
    old.expect("old-try", "True");
    let mut waiter = server.blocked("LOCK.ACQUIRE report new 300000 BLOCK 0");
    conn.expect("PEXPIRE report 1", "1");
    assert!(waiter.read_int() > 0);

    for call in ["old-locked", "old-owned", "old-extend", "old-reacquire", "old-release"] {
        let answer = old.ask(call);
        assert!(answer.starts_with("failed ResponseError") && answer.contains("WRONGTYPE"), "{call} gave {answer}");
    }
    old.expect("old-try", "False");
    conn.expect("LOCK.RELEASE report new", "0");
    old.fails("old-release", "LockNotOwnedError");
}

#[test]
#[ignore = "needs Python"]
fn old_callers_do_not_queue() {
    let server = prepared_server();
    let (mut old, mut conn) = (python(server.port), server.conn());
    conn.int("LOCK.ACQUIRE report first 300000");
    old.send("old-wait");
    wait_for_more_calls(&mut conn, "set", 2);
    let mut later = server.blocked("LOCK.ACQUIRE report later 300000 BLOCK 0");
    wait_for_waiters(&mut conn, "report", 1);

    conn.expect("LOCK.RELEASE report first", "0");
    assert!(later.read_int() > 0);
    conn.expect("LOCK.RELEASE report later", "0");
    assert_eq!(old.read(), "True");
}

#[test]
#[ignore = "needs Python"]
fn an_old_caller_can_take_a_reserved_lock_and_the_waiter_waits_on() {
    let server = prepared_server();
    let (mut old, mut conn) = (python(server.port), server.conn());
    let poll = "LOCK.ACQUIRE report poller 300000 KEEPPLACE 60000";
    conn.int("LOCK.ACQUIRE report first 300000");
    conn.expect(poll, "nil");
    conn.expect("LOCK.RELEASE report first", "0");

    old.expect("old-try", "True");
    conn.expect(poll, "nil");
    old.expect("old-release", "None");
    assert!(conn.int(poll) > 0);
}

#[test]
#[ignore = "needs Python"]
fn a_resent_set_nx_locks_its_own_caller_out() {
    let server = Server::start();
    let proxy = Proxy::to(server.port);
    let mut old = python(proxy.port);
    proxy.drop_reply_to("report");
    old.expect("old-try", "False");
    assert_eq!(proxy.dropped_replies(), 1);
    server.conn().expect("EXISTS report", "1");
}

#[test]
fn a_string_without_the_setting_and_a_hash_with_it_are_wrongtype() {
    let server = Server::start();
    let mut conn = server.conn();
    conn.ok("SET report old NX PX 300000");
    conn.fails("LOCK.ACQUIRE report new 1000", "WRONGTYPE", "");

    conn.ok("CONFIG SET lock.string-keys held");
    // What a Redisson holder leaves, and what a Redisson caller asks of a key that exists.
    conn.expect("HINCRBY theirs client:1 1", "1");
    conn.fails("LOCK.ACQUIRE theirs new 1000", "WRONGTYPE", "");
    conn.int("LOCK.ACQUIRE ours new 300000");
    conn.fails("HEXISTS ours client:1", "WRONGTYPE", "");
}
