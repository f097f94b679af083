//! One process's waiters on one lock: the Rust client on its few connections, beside a connection for each.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use lock_harness::{Conn, Server, wait_until};
use redis_lock_client::{Client, Terms, aio};

use crate::Effort;
use crate::contended::GRANTS;
use crate::contender::{Kind, LEASE_MS, check_release, is_grant, key, token};
use crate::results::Results;
use crate::wire::Wire;

pub const RAW: &str = "BLOCK, a connection per waiter";
pub const BLOCKING: &str = "Rust client, blocking";
pub const ASYNC: &str = "Rust client, async";
pub const CONNECTIONS: &str = "connections";
pub const COMMANDS: &str = "commands per grant";

/// The number of waiters, and the milliseconds of work in each hold.
pub const CASES: [(usize, u64); 4] = [(1, 0), (64, 0), (64, 2), (1000, 2)];

pub fn table((waiters, work_ms): (usize, u64)) -> String {
    format!("One lock, one process, waiters: {waiters}, work: {work_ms} ms")
}

#[derive(Default)]
struct Race {
    work: Duration,
    started: AtomicUsize,
    grants: AtomicUsize,
    is_held: AtomicBool,
    is_over: AtomicBool,
}

impl Race {
    /// Returns whether to go on. Tasks sleep this way too, since tokio's timer would add a millisecond.
    fn hold(&self) -> bool {
        assert!(!self.is_held.swap(true, SeqCst), "two holders");
        let goes_on = !self.is_over.load(SeqCst);
        if goes_on && !self.work.is_zero() {
            thread::sleep(self.work);
        }
        self.grants.fetch_add(1, SeqCst);
        self.is_held.store(false, SeqCst);
        goes_on
    }

    fn on_threads(&self, waiters: usize, run: impl Fn(usize) + Sync) {
        thread::scope(|scope| {
            for number in 0..waiters {
                let run = &run;
                scope.spawn(move || run(number));
            }
        });
    }
}

/// Runs this many waiters until the race is over.
type Contender = fn(&Server, &Arc<Race>, usize);

fn raw(server: &Server, race: &Arc<Race>, waiters: usize) {
    race.on_threads(waiters, |number| {
        let (mut wire, key, token, mut goes_on) = (Wire::open(server.port), key(0), token(number), true);
        race.started.fetch_add(1, SeqCst);
        while goes_on {
            assert!(is_grant(Kind::Lock, &wire.call(&["LOCK.ACQUIRE", &key, &token, LEASE_MS, "BLOCK", "0"])));
            goes_on = race.hold();
            check_release(Kind::Lock, &wire.call(&["LOCK.RELEASE", &key, &token]));
        }
    });
}

fn blocking(server: &Server, race: &Arc<Race>, waiters: usize) {
    let client = Client::new(server.client());
    race.on_threads(waiters, |_| {
        let (key, mut goes_on) = (key(0), true);
        race.started.fetch_add(1, SeqCst);
        while goes_on {
            let guard = client.acquire(&key, Terms::exclusive()).expect("a grant");
            goes_on = race.hold();
            guard.release().expect("a release");
        }
    });
}

fn tasks(server: &Server, race: &Arc<Race>, waiters: usize) {
    let client = aio::Client::new(server.client());
    let run = |client: aio::Client, race: Arc<Race>| async move {
        let (key, mut goes_on) = (key(0), true);
        race.started.fetch_add(1, SeqCst);
        while goes_on {
            let guard = client.acquire(&key, Terms::exclusive()).await.expect("a grant");
            goes_on = race.hold();
            guard.release().await.expect("a release");
        }
    };
    tokio::runtime::Builder::new_current_thread().build().expect("a runtime").block_on(async {
        let all: tokio::task::JoinSet<()> = (0..waiters).map(|_| run(client.clone(), race.clone())).collect();
        all.join_all().await;
    });
}

pub fn run(effort: Effort, results: &mut Results) {
    let server = Server::with("tcp-backlog 4096");
    let mut conn = server.conn();
    for case @ (waiters, work_ms) in CASES {
        let waiters = if waiters > 64 { effort.count(waiters) } else { waiters };
        for _ in 0..effort.rounds {
            for (name, contender) in [(RAW, raw as Contender), (BLOCKING, blocking), (ASYNC, tasks)] {
                let race = Arc::new(Race { work: Duration::from_millis(work_ms), ..Race::default() });
                let metrics = thread::scope(|scope| {
                    scope.spawn(|| contender(&server, &race, waiters));
                    wait_until("all have started", || race.started.load(SeqCst) == waiters);
                    thread::sleep(effort.millis(500));
                    // Longer than a round, so that it has the refreshing of places in it.
                    let metrics = measure(&mut conn, &race, effort.millis(2500));
                    race.is_over.store(true, SeqCst);
                    metrics
                });
                results.add(&table(case), name, &metrics);
                conn.wait_for_info("connected_clients", 1);
                conn.expect("DBSIZE", "0");
            }
        }
    }
}

fn measure(conn: &mut Conn, race: &Race, span: Duration) -> [(&'static str, f64); 3] {
    let mut count = || {
        let stats = conn.run("INFO commandstats");
        let calls = |line: &str| line.strip_prefix("cmdstat_lock.")?.split(['=', ',']).nth(1)?.parse::<f64>().ok();
        (race.grants.load(SeqCst) as f64, stats.lines().filter_map(calls).sum::<f64>(), Instant::now())
    };
    let before = count();
    thread::sleep(span);
    wait_until("there has been a grant", || race.grants.load(SeqCst) as f64 > before.0);
    let after = count();
    let grants = after.0 - before.0;
    [
        (GRANTS, grants / (after.2 - before.2).as_secs_f64()),
        (COMMANDS, (after.1 - before.1) / grants),
        (CONNECTIONS, (conn.info_int("connected_clients") - 1) as f64),
    ]
}
