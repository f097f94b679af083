use std::thread;

use lock_harness::{PATIENCE, Proxy, Server, monotonic_us};
use redis_lock_client::{Client, Error, Lease};

use crate::{ms, renewed};

#[test]
fn the_lease_is_renewed_across_reconnects_while_the_guard_lives() {
    let server = Server::start();
    let proxy = Proxy::to(server.port);
    let lock = Client::with_options(proxy.client(), renewed(1200)).handle("k");
    let guard = lock.lock().unwrap();
    proxy.drop_reply_to("LOCK.RENEW");
    for _ in 0..3 {
        assert!(!guard.validity().wait_for_end(ms(900)));
        proxy.cut_connections();
    }
    guard.release().unwrap();
}

#[test]
fn a_panic_releases_the_lock() {
    let server = Server::start();
    let client = Client::new(server.client());
    let job = thread::spawn(move || {
        let lock = client.handle("k");
        let _guard = lock.lock().unwrap();
        std::panic::resume_unwind(Box::new("the job failed"));
    });
    assert!(job.join().is_err());
    assert_eq!(server.conn().info_int("lock_released_total"), 1);
}

#[test]
fn renewal_stops_with_its_guard_and_a_fixed_lease_ends() {
    let server = Server::start();
    let lock = Client::with_options(server.client(), renewed(900)).handle("k");
    let fixed = lock.try_lock_for(ms(0), Lease::Fixed(ms(900))).unwrap().unwrap();
    let watched = lock.lock().unwrap();
    assert!(!fixed.validity().wait_for_end(ms(1500)));
    drop(watched);
    assert!(fixed.validity().wait_for_end(PATIENCE));
    server.conn().eventually("DBSIZE", "0");
    assert!(matches!(fixed.release(), Err(Error::Lost)));
}

#[test]
fn loss_is_signalled_before_anyone_else_can_have_the_lock() {
    let server = Server::start();
    let proxy = Proxy::to(server.port);
    // A renewal hangs for far longer than the lease.
    let lock = Client::with_options(proxy.client(), renewed(900).timeout(PATIENCE)).handle("k");
    let guard = lock.lock().unwrap();
    let mut rival = server.blocked("LOCK.ACQUIRE k rival 600000 BLOCK 0");
    proxy.black_hole(true);
    let (validity, since) = (guard.validity(), monotonic_us());
    let listener = thread::spawn(move || validity.wait_for_end(PATIENCE) && monotonic_us() - since < 30_000_000);
    rival.read_int();
    assert!(!guard.is_valid());
    assert!(listener.join().unwrap());
    proxy.black_hole(false);
}

#[test]
fn a_forced_unlock_is_noticed_at_the_next_renewal() {
    let server = Server::start();
    let lock = Client::with_options(server.client(), renewed(900)).handle("k");
    let guard = lock.lock().unwrap();
    guard.renew(ms(600_000)).unwrap();
    server.conn().expect("DEL k", "1");
    assert!(guard.validity().wait_for_end(PATIENCE));
}
