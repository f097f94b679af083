use std::thread;

use lock_harness::{Direction, Proxy, Server};
use redis::Cmd;
use redis_lock_client::{Client, Error, Options};

use crate::LONG;

#[test]
fn dropped_replies_leave_the_depth_right_and_leak_nothing() {
    let server = Server::start();
    let (proxy, mut c) = (Proxy::to(server.port), server.conn());
    let lock = Client::new(proxy.client()).handle("k");
    let mut guards = Vec::new();
    for depth in ["1", "2"] {
        proxy.drop_reply_to("LOCK.ACQUIRE");
        guards.push(lock.lock().unwrap());
        c.expect(&format!("LOCK.HELD k {}", guards[0].token()), depth);
    }
    let held = format!("LOCK.HELD k {}", guards[0].token());
    for depth in ["1", "0"] {
        proxy.drop_reply_to("LOCK.RELEASE");
        guards.pop().unwrap().release().unwrap();
        c.expect(&held, depth);
    }
    assert_eq!((proxy.dropped_replies(), c.info_int("lock_acquired_total")), (4, 1));
}

#[test]
fn giving_up_on_an_unknown_outcome_cancels_the_grant() {
    // So that the grant is in the call's own reply. One in a mailbox would be released when the box lapses.
    let server = Server::with("lock.restart-guard no");
    let (proxy, mut c) = (Proxy::to(server.port), server.conn());
    let lock = Client::with_options(proxy.client(), Options::default().lease(LONG)).handle("k");
    assert!(!lock.is_locked().unwrap());
    proxy.stall(Direction::Replies);
    assert!(matches!(lock.try_lock(), Err(Error::Unavailable(_))));
    c.expect("DBSIZE", "1");
    proxy.resume(Direction::Replies);
    c.eventually("DBSIZE", "0");
}

#[test]
fn a_wait_whose_mailbox_has_lapsed_is_sent_again() {
    let server = Server::start();
    let (proxy, mut c) = (Proxy::to(server.port), server.conn());
    c.int("LOCK.ACQUIRE k other 600000");
    let lock = Client::new(proxy.client()).handle("k");
    let waiter = thread::spawn(move || lock.lock().map(drop));
    c.wait_for_info("blocked_clients", 1);
    proxy.refuse_connections(true);
    proxy.cut_connections();
    c.wait_for_info("lock_waiters", 0);
    proxy.refuse_connections(false);
    c.wait_for_info("lock_waiters", 1);
    c.expect("DEL k", "1");
    waiter.join().unwrap().unwrap();
}

#[test]
fn a_guarded_call_is_not_resent() {
    let server = Server::start();
    let proxy = Proxy::to(server.port);
    let lock = Client::new(proxy.client()).handle("k");
    let guard = lock.lock().unwrap();
    proxy.drop_reply_to("LOCK.CALL");
    assert!(matches!(guard.call::<i64>(&Cmd::incr("t", 1)), Err(Error::Unavailable(_))));
    server.conn().expect("GET t", "1");
}

#[test]
fn a_guard_outlives_a_restart_of_the_server() {
    let mut server = Server::with("appendonly yes\nappendfsync always");
    let lock = Client::new(server.client()).handle("k");
    let guard = lock.lock().unwrap();
    server.restart();
    assert!(lock.is_held_by_me().unwrap());
    guard.release().unwrap();
}
