use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Instant;

use lock_harness::{PATIENCE, Proxy, Server};
use redis_lock_client::{Error, Lease, Options, Redlock};

use crate::{LONG, ms, renewed};

fn three() -> [Server; 3] {
    [(); 3].map(|()| Server::start())
}

fn over(servers: &[Server], options: Options) -> Redlock {
    Redlock::new(servers.iter().map(Server::client), options)
}

fn contend(servers: &[Server], options: Options) {
    let is_inside = AtomicBool::new(false);
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                let redlock = over(servers, options);
                for _ in 0..15 {
                    let guard = redlock.lock("k").unwrap();
                    assert!(!is_inside.swap(true, SeqCst), "two holders");
                    thread::sleep(ms(1));
                    is_inside.store(false, SeqCst);
                    guard.release().unwrap();
                }
            });
        }
    });
}

#[test]
fn rivals_take_turns_and_leave_nothing() {
    let servers = three();
    contend(&servers, Options::default());
    servers.iter().for_each(|server| server.conn().eventually("DBSIZE", "0"));
}

#[test]
fn a_minority_is_given_back_and_a_majority_wins() {
    let servers = three();
    let redlock = over(&servers, Options::default().lease(LONG));
    servers[..2].iter().for_each(|server| _ = server.conn().int("LOCK.ACQUIRE k rival 600000"));
    // Two refusals could end the vote before the last node is asked.
    servers[0].process.freeze();
    assert!(redlock.try_lock("k").unwrap().is_none());
    servers[2].conn().wait_for_info("lock_released_total", 1);
    servers[0].process.thaw();
    servers[0].conn().expect("DEL k", "1");
    assert!(redlock.try_lock_for("k", PATIENCE, LONG).unwrap().is_some());
}

#[test]
fn one_dead_node_does_not_stop_it() {
    let mut servers = three();
    servers[0].process.kill();
    contend(&servers, Options::default());
}

#[test]
fn one_frozen_node_does_not_stall_it() {
    let servers = three();
    servers[0].process.freeze();
    // Were the frozen node waited for even once, no lease would be left.
    contend(&servers, renewed(30_000).timeout(PATIENCE));
}

#[test]
fn renewal_needs_a_majority_and_no_more() {
    let mut servers = three();
    let redlock = over(&servers, renewed(1200));
    let guard = redlock.lock("k").unwrap();
    servers.iter().for_each(|server| server.conn().eventually("DBSIZE", "1"));
    servers[0].process.freeze();
    assert!(!guard.validity().wait_for_end(ms(2500)));
    servers[1].process.kill();
    assert!(guard.validity().wait_for_end(PATIENCE));
    servers[0].process.kill();
    assert!(matches!(redlock.try_lock("other"), Err(Error::NoMajority(_))));
}

#[test]
fn grants_that_come_after_their_leases_do_not_count() {
    let servers = three();
    let proxies = servers.each_ref().map(|server| Proxy::to(server.port));
    proxies[..2].iter().for_each(|proxy| proxy.delay_replies(ms(150)));
    let redlock = Redlock::new(proxies.iter().map(Proxy::client), renewed(100).timeout(PATIENCE));
    assert!(redlock.try_lock("k").unwrap().is_none());
}

#[test]
fn a_node_counts_only_with_its_replicas() {
    let servers = three();
    let _first = servers[0].replica("");
    let redlock = over(&servers, Options::default().replicas(1));
    let Err(Error::NoMajority(Some(cause))) = redlock.try_lock("k") else { panic!("one node is no majority") };
    assert!(matches!(*cause, Error::NotReplicated(_)), "{cause}");
    let _second = servers[1].replica("");
    redlock.with_prefix("app:").lock("k").unwrap().release().unwrap();
}

#[test]
fn a_mistake_on_a_majority_ends_a_wait_without_limit() {
    let servers = three();
    servers[0].conn().ok("SET k text");
    over(&servers, Options::default()).lock("k").unwrap().release().unwrap();
    servers[1].conn().ok("SET k text");
    let Err(Error::NoMajority(Some(cause))) = over(&servers, Options::default()).lock("k") else { panic!("no error") };
    assert!(matches!(*cause, Error::WrongType), "{cause}");
    assert!(matches!(over(&[], Options::default()).lock("k"), Err(Error::Invalid(_))));
}

#[test]
fn its_threads_do_not_vote_while_one_of_them_holds() {
    let servers = three();
    let redlock = over(&servers, Options::default());
    thread::scope(|scope| {
        let guard = redlock.lock("k").unwrap();
        (0..40).for_each(|_| _ = scope.spawn(|| redlock.lock("k").unwrap().release().unwrap()));
        assert!(!guard.validity().wait_for_end(ms(500)));
        let stats = servers[0].conn().info("cmdstat_lock.acquire");
        assert!(stats.starts_with("calls=1,"), "{stats}");
        guard.release().unwrap();
    });
}

#[test]
fn a_guard_whose_lease_has_ended_does_not_keep_its_threads_waiting() {
    let servers = three();
    let redlock = over(&servers, Options::default());
    let stale = redlock.try_lock_for("k", PATIENCE, Lease::Fixed(ms(500))).unwrap().unwrap();
    let next = redlock.try_lock_for("k", PATIENCE, LONG).unwrap().unwrap();
    assert!(matches!(stale.release(), Err(Error::Lost)) && next.is_valid());
}

#[test]
fn all_its_threads_hear_in_time_that_there_is_no_majority() {
    let servers = three();
    let redlock = over(&servers, Options::default().timeout(ms(500)));
    servers[..2].iter().for_each(|server| server.process.freeze());
    let started = Instant::now();
    thread::scope(|scope| {
        (0..40).for_each(|_| {
            _ = scope.spawn(|| assert!(matches!(redlock.try_lock_for("k", ms(200), LONG), Err(Error::NoMajority(_)))))
        });
    });
    assert!(started.elapsed() < ms(10_000), "one after another, they would take 20 s");
}

#[test]
fn a_node_that_missed_the_release_gets_it_later() {
    let servers = three();
    let proxies = servers.each_ref().map(|server| Proxy::to(server.port));
    let redlock = Redlock::new(proxies.iter().map(Proxy::client), Options::default().lease(LONG));
    let guard = redlock.lock("k").unwrap();
    servers[0].conn().eventually("DBSIZE", "1");
    proxies[0].refuse_connections(true);
    proxies[0].cut_connections();
    guard.release().unwrap();
    thread::sleep(ms(200));
    proxies[0].refuse_connections(false);
    servers[0].conn().eventually("DBSIZE", "0");
}
