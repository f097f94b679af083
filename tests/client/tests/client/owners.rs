//! Owned guards, explicit owners, and closing. The conformance suite has the rest of what `acquire` promises.

use std::thread;
use std::time::Duration;

use lock_harness::{Direction, PATIENCE, Proxy, Server, wait_until};
use redis::Cmd;
use redis_lock_client::{Client, Error, Lease, Options, OwnedGuard, Terms, Write};

use crate::{LONG, ms, renewed};

#[test]
fn an_owned_guard_outlives_its_client_on_another_thread() {
    struct Job(OwnedGuard<Write>);

    let server = Server::start();
    let client = Client::with_options(server.client(), renewed(1200));
    let job = Job(client.acquire("k", Terms::exclusive()).unwrap());
    assert!(matches!(client.acquire("k", Terms::shared().wait(ms(0))), Err(Error::Busy)), "it does not re-enter");
    assert_eq!((job.0.key(), client.holders("k").unwrap()), (&b"k"[..], vec![job.0.token().to_owned()]));
    drop(client);
    let work = move || {
        assert!(!job.0.validity().wait_for_end(ms(1500)));
        job.0.call::<()>(&Cmd::set("t", 1)).unwrap();
        job.0.downgrade().unwrap()
    };
    drop(thread::spawn(work).join().unwrap());
    server.conn().expect("KEYS *", "[t]");
}

#[test]
fn a_release_wakes_whoever_waits_for_the_end() {
    let server = Server::start();
    let guard = Client::with_options(server.client(), Options::default().lease(LONG)).acquire("k", Terms::exclusive());
    let guard = guard.unwrap();
    let validity = guard.validity();
    let listener = thread::spawn(move || validity.wait_for_end(Duration::MAX));
    assert!(!guard.validity().wait_for_end(ms(200)));
    guard.release().unwrap();
    wait_until("the listener has heard", || listener.is_finished());
    assert!(listener.join().unwrap());
}

#[test]
fn closing_ends_every_wait_and_frees_no_lock() {
    let server = Server::start();
    let (proxy, mut c) = (Proxy::to(server.port), server.conn());
    let client = Client::with_options(proxy.client(), renewed(3000).timeout(PATIENCE));
    let guard = client.acquire("k", Terms::exclusive()).unwrap();
    let wait = |_| {
        let client = client.clone();
        thread::spawn(move || matches!(client.acquire("k", Terms::exclusive()), Err(Error::Closed)))
    };
    let waiters: Vec<_> = (0..12).map(wait).collect();
    c.wait_for_info("lock_waiters", 12);
    client.close();
    assert_eq!((c.info_int("lock_waiters"), c.info_int("lock_acquired_total")), (0, 1));
    assert!(waiters.into_iter().all(|waiter| waiter.join().unwrap()));
    assert!(matches!(client.handle("j").try_lock(), Err(Error::Closed)));
    assert!(!guard.validity().wait_for_end(ms(3100)), "it is still renewed");
    guard.release().unwrap();
    wait_until("the connections are closed", || proxy.connections() == 0);
    assert!(matches!(client.holders("k"), Err(Error::Closed)));
}

#[test]
fn what_a_frozen_server_missed_is_done_when_it_thaws() {
    let server = Server::start();
    let (client, mut c) = (Client::with_options(server.client(), renewed(600_000).timeout(ms(500))), server.conn());
    client.acquire("warm-up", Terms::exclusive()).unwrap().release().unwrap();
    let guard = client.acquire("held", Terms::exclusive()).unwrap();
    server.process.freeze();
    assert!(matches!(client.acquire("asked", Terms::exclusive().wait(ms(0))), Err(Error::Unavailable(_))));
    guard.release().unwrap();
    server.process.thaw();
    c.wait_for_info("lock_acquired_total", 3);
    c.eventually("DBSIZE", "0");
}

#[test]
fn several_fixed_leases_count_from_the_last_grant() {
    let server = Server::start();
    let (client, mut c) = (Client::new(server.client()), server.conn());
    c.int("LOCK.ACQUIRE b other 2500");
    let guards = client.acquire_all(["b", "a"], Terms::exclusive().lease(Lease::Fixed(ms(1500)))).unwrap();
    assert!(guards[0].key() == b"a" && guards.iter().all(OwnedGuard::is_valid));
    assert_eq!(c.info_int("lock_expired_total"), 1, "the first was kept while it waited");
    assert!(guards[0].validity().wait_for_end(PATIENCE), "and is not renewed afterwards");
}

#[test]
fn a_lock_that_was_lost_during_the_wait_for_another_is_taken_again() {
    let server = Server::start();
    let (client, mut c) = (Client::new(server.client()), server.conn());
    c.int("LOCK.ACQUIRE b other 600000");
    let waiter = thread::spawn(move || client.acquire_all(["a", "b"], Terms::exclusive()).unwrap());
    c.wait_for_info("lock_waiters", 1);
    c.expect("DEL a b", "2");
    for guard in waiter.join().unwrap() {
        c.expect(&format!("LOCK.HELD {} {}", guard.key().escape_ascii(), guard.token()), "1");
    }
}

#[test]
fn a_last_lock_that_ran_out_while_the_others_were_renewed_is_taken_again() {
    let server = Server::start();
    let (proxy, mut c) = (Proxy::to(server.port), server.conn());
    let client = Client::new(proxy.client());
    proxy.stall_at("LOCK.RENEW", Direction::Replies);
    c.int("LOCK.ACQUIRE b other 600000");
    let waiter = thread::spawn(move || {
        let owner = client.owner();
        let _outer = owner.acquire("a", Terms::exclusive()).unwrap();
        let guards = owner.acquire_all(["a", "b"], Terms::exclusive().lease(Lease::Fixed(ms(1500)))).unwrap();
        guards.iter().all(|guard| guard.is_valid())
    });
    c.wait_for_info("lock_waiters", 1);
    c.int("LOCK.RELEASE b other");
    wait_until("the renewal is under way", || proxy.keeps_back(Direction::Replies));
    c.eventually("EXISTS b", "0");
    proxy.resume(Direction::Replies);
    assert!(waiter.join().unwrap());
}

#[test]
fn a_minimum_hold_is_for_holds_that_were_used() {
    let server = Server::start();
    let (client, mut c) = (Client::new(server.client()), server.conn());
    let (owner, terms) = (client.owner(), Terms::exclusive().wait(ms(0)));
    c.int("LOCK.ACQUIRE b other 600000");
    assert!(matches!(owner.acquire_all(["a", "b", "c"], terms.min_hold(PATIENCE)), Err(Error::Busy)));
    c.expect("KEYS *", "[b]");
    let outer = owner.acquire("a", terms).unwrap();
    drop(owner.acquire("a", terms.min_hold(PATIENCE)).unwrap());
    outer.release().unwrap();
    assert!(matches!(owner.acquire("a", terms), Err(Error::Busy)), "an inner level's counts at the last release");
}

#[test]
fn a_minimum_hold_that_the_server_would_refuse_fails_before_the_work() {
    let server = Server::with("lock.max-ttl-ms 60000");
    let outcome = Client::new(server.client()).acquire("k", Terms::exclusive().min_hold(ms(60_001)));
    assert!(matches!(outcome, Err(Error::Redis(error)) if error.to_string().contains("max-ttl-ms")));
    server.conn().expect("DBSIZE", "0");
}

#[test]
fn a_re_entry_does_not_count_beyond_the_maximum_hold() {
    let server = Server::start();
    let owner = Client::new(server.client()).owner();
    let outer = owner.acquire("k", Terms::exclusive().max_hold(ms(20_000))).unwrap();
    let inner = owner.acquire("k", Terms::exclusive()).unwrap();
    outer.renew(ms(600_000)).unwrap();
    assert!(inner.validity().remaining() < ms(20_000));
}

#[test]
fn terms_that_make_no_sense_are_refused_without_a_server() {
    let server = Server::start();
    let (client, mut c) = (Client::with_options(server.client(), Options::default()), server.conn());
    let refusal = |terms| client.acquire("k", terms).err().filter(|error| matches!(error, Error::Invalid(_))).unwrap();
    for (terms, words) in [
        (Terms::permits(0, 1), "0 of 1"),
        (Terms::permits(3, 2), "3 of 2"),
        (Terms::permits(1, u32::MAX), "2^31"),
        (Terms::permits(1, 1).min_hold(ms(0)), "min_hold"),
        (Terms::permits(1, 1).lease(Lease::Fixed(ms(0))), "lease"),
    ] {
        assert!(refusal(terms).to_string().contains(words));
    }
    assert_eq!(c.info("cmdstat_lock.acquire"), "");
}
