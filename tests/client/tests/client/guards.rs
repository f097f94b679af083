use std::thread;

use lock_harness::{PATIENCE, Server, wait_until};
use redis::Cmd;
use redis_lock_client::{Client, Error, Lease, Terms};

use crate::{LONG, ms};

#[test]
fn a_nested_lock_re_enters_and_the_last_guard_releases() {
    let server = Server::start();
    let (client, mut c) = (Client::new(server.client()), server.conn());
    let (lock, rival) = (client.handle("k"), client.handle("k"));
    let outer = lock.lock().unwrap();
    assert!((25_000..=30_000).contains(&c.int("PTTL k")));
    let inner = lock.try_lock().unwrap().unwrap();
    assert_eq!((inner.fence(), lock.depth()), (outer.fence(), 2));
    let (held, first) = (format!("LOCK.HELD k {}", outer.token()), (outer.token().to_owned(), outer.fence()));
    c.expect(&held, "2");
    drop(outer);
    c.expect(&held, "1");
    assert!(rival.try_lock().unwrap().is_none() && rival.is_locked().unwrap());
    assert!(lock.is_held_by_me().unwrap() && !rival.is_held_by_me().unwrap());
    inner.release().unwrap();
    assert!(!lock.is_locked().unwrap());
    let next = lock.lock().unwrap();
    assert!(next.token() != first.0 && next.fence() > first.1);
}

#[test]
fn giving_up_leaves_no_place_behind() {
    let server = Server::start();
    let (lock, mut c) = (Client::new(server.client()).handle("k"), server.conn());
    c.int("LOCK.ACQUIRE k other 600000");
    assert!(lock.try_lock_for(ms(30), LONG).unwrap().is_none());
    assert_eq!(c.info_int("lock_waiters"), 0);
}

#[test]
fn a_wait_longer_than_the_lease_keeps_its_turn_and_gives_a_valid_guard() {
    let server = Server::start();
    let (client, mut c) = (Client::new(server.client()), server.conn());
    c.int("LOCK.ACQUIRE k other 600000");
    let waiter = thread::spawn(move || {
        let lock = client.handle("k");
        let guard = lock.try_lock_for(PATIENCE, Lease::Fixed(ms(1000))).unwrap().unwrap();
        (guard.fence(), guard.validity().remaining())
    });
    c.wait_for_info("lock_waiters", 1);
    let mut behind = server.blocked("LOCK.ACQUIRE k behind 600000 BLOCK 0");
    c.expect("PEXPIRE k 1200", "1");
    let (fence, remaining) = waiter.join().unwrap();
    assert!(behind.read_int() as u64 > fence && !remaining.is_zero());
}

#[test]
fn a_lost_lock_is_reported() {
    let server = Server::start();
    let (lock, mut c) = (Client::new(server.client()).handle("k"), server.conn());
    let guard = lock.lock().unwrap();
    guard.renew(ms(600_000)).unwrap();
    assert!(c.int("PTTL k") > 500_000);
    c.expect("DEL k", "1");
    assert!(!lock.is_held_by_me().unwrap());
    let next = lock.lock().unwrap();
    assert!(!guard.is_valid() && next.fence() > guard.fence(), "a re-entry that finds the loss takes a new hold");
    assert!(matches!(guard.renew(ms(1000)), Err(Error::Lost)));
    assert!(matches!(guard.release(), Err(Error::Lost)));
    assert!(lock.is_held_by_me().unwrap() && lock.depth() == 1, "the lost guard's release spares it");
    next.release().unwrap();
}

#[test]
fn errors_are_told_apart() {
    let (server, mut bare) = (Server::with("lock.max-depth 1"), Server::try_start("", |_| ()).unwrap());
    let (client, mut c) = (Client::new(server.client()), server.conn());
    c.ok("SET s x");
    assert!(matches!(client.handle("s").lock(), Err(Error::WrongType)));
    let lock = client.handle("k");
    let _guard = lock.lock().unwrap();
    assert!(matches!(lock.lock(), Err(Error::Limit(_))));
    assert!(matches!(client.handle("j").try_lock_for(ms(0), Lease::Fixed(ms(0))), Err(Error::Invalid(_))));
    c.ok("CONFIG SET lock.grace-ms 600000");
    assert!(matches!(client.handle("j").try_lock(), Err(Error::Unavailable(_))));
    let lock = Client::new(bare.client()).handle("k");
    assert!(matches!(lock.lock(), Err(Error::ModuleMissing)));
    bare.process.kill();
    assert!(matches!(lock.try_lock(), Err(Error::Unavailable(_))));
}

#[test]
fn readers_share_and_permits_run_out() {
    let server = Server::start();
    let client = Client::new(server.client());
    let [a, b, c] = ["k"; 3].map(|key| client.handle(key));
    let readers = (a.read().unwrap(), b.read().unwrap());
    assert!(c.try_lock().unwrap().is_none() && c.is_locked().unwrap());
    assert!(matches!(a.write(), Err(Error::Redis(_))));
    drop(readers);
    let (first, _second) = (a.permit(2).unwrap(), b.permit(2).unwrap());
    assert!(c.try_permit_for(2, ms(0), LONG).unwrap().is_none());
    drop(first);
    assert!(c.try_permit_for(2, ms(0), LONG).unwrap().is_some());
}

#[test]
fn a_writer_downgrades_unless_an_outer_guard_lives() {
    let server = Server::start();
    let client = Client::new(server.client());
    let (lock, reader) = (client.handle("k"), client.handle("k"));
    let outer = lock.write().unwrap();
    assert!(matches!(lock.write().unwrap().downgrade(), Err(Error::NestedDowngrade)));
    assert!(reader.try_read_for(ms(0), LONG).unwrap().is_none());
    let shared = outer.downgrade().unwrap();
    assert!(reader.try_read_for(ms(0), LONG).unwrap().is_some() && reader.try_lock().unwrap().is_none());
    shared.release().unwrap();
    server.conn().expect("DBSIZE", "0");
}

#[test]
fn a_guarded_call_runs_only_while_the_hold_lasts() {
    let server = Server::start();
    let (lock, mut c) = (Client::new(server.client()).handle("k"), server.conn());
    let guard = lock.try_lock_for(ms(0), LONG).unwrap().unwrap();
    assert_eq!(guard.call::<i64>(&Cmd::incr("t", 5)).unwrap(), 5);
    assert!(matches!(guard.call::<()>(redis::cmd("NOSUCH").arg("t")), Err(Error::Redis(_))));
    c.expect("PEXPIRE k 1", "1");
    wait_until("the lease is over", || !lock.is_locked().unwrap());
    assert!(matches!(guard.call::<i64>(&Cmd::incr("t", 5)), Err(Error::Lost)));
    assert!(!guard.is_valid());
    c.expect("GET t", "5");
}

#[test]
fn a_lost_hold_that_the_server_still_has_is_no_deadlock() {
    let server = Server::start();
    let (lock, mut c) = (Client::new(server.client()).handle("k"), server.conn());
    let lost = lock.try_lock_for(ms(0), Lease::Fixed(ms(1500))).unwrap().unwrap();
    c.int(&format!("LOCK.RENEW k {} 3000", lost.token()));
    assert!(lost.validity().wait_for_end(PATIENCE));
    assert!(lock.lock().unwrap().fence() > lost.fence());
}

#[test]
fn a_lease_that_is_too_short_to_count_on_gives_no_guard() {
    let server = Server::start();
    let lock = Client::new(server.client()).handle("k");
    assert!(matches!(lock.try_lock_for(PATIENCE, Lease::Fixed(ms(1))), Err(Error::Lost)));
}

#[test]
fn a_prefix_goes_before_the_lock_s_name_only() {
    let server = Server::start();
    let (client, mut c) = (Client::new(server.client()).with_prefix("app:"), server.conn());
    let lock = client.handle("k");
    let guard = lock.lock().unwrap();
    guard.call::<()>(&Cmd::set("t", 1)).unwrap();
    let _others = client.acquire_all(["a"], Terms::exclusive()).unwrap();
    c.expect("EXISTS app:k app:a t", "3");
    assert_eq!((guard.key(), client.holders("k").unwrap()), (&b"app:k"[..], vec![guard.token().to_owned()]));
    assert!(client.is_locked("k").unwrap() && !client.with_prefix("").is_locked("k").unwrap());
}
