//! One process's threads or tasks: the Rust client on its two connections, beside a connection for each.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use lock_harness::{Conn, Proxy, Server, wait_until};
use redis_lock_client::{Client, Terms, aio, redis};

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
pub const REPLICATED: &str = "Rust client, one replica, 200 tasks, a lock each";
pub const CONFIRMATION: [&str; 2] = ["confirmed", "confirmation off"];

#[derive(Clone, Copy)]
pub struct Case {
    pub waiters: usize,
    pub work_ms: u64,
    /// A proxy adds half a millisecond to each round trip.
    pub is_far: bool,
}

pub const CASES: [Case; 5] = [
    Case { waiters: 1, work_ms: 0, is_far: false },
    Case { waiters: 1, work_ms: 0, is_far: true },
    Case { waiters: 64, work_ms: 0, is_far: false },
    Case { waiters: 64, work_ms: 2, is_far: false },
    Case { waiters: 1000, work_ms: 2, is_far: false },
];

impl Case {
    pub fn distance(self) -> &'static str {
        if self.is_far { ", 0.5 ms away" } else { "" }
    }

    pub fn table(self) -> String {
        format!("One lock, one process, waiters: {}, work: {} ms{}", self.waiters, self.work_ms, self.distance())
    }
}

struct Race {
    port: u16,
    waiters: usize,
    work: Duration,
    /// By lock. The waiters are spread evenly over them.
    is_held: Vec<AtomicBool>,
    started: AtomicUsize,
    grants: AtomicUsize,
    is_over: AtomicBool,
}

impl Race {
    fn new(port: u16, waiters: usize, locks: usize, work: Duration) -> Arc<Self> {
        let (started, grants, is_over) = Default::default();
        let is_held = (0..locks).map(|_| AtomicBool::new(false)).collect();
        Arc::new(Self { port, waiters, work, is_held, started, grants, is_over })
    }

    fn source(&self) -> redis::Client {
        redis::Client::open(("127.0.0.1", self.port)).expect("a valid address")
    }

    /// Returns the waiter's key.
    fn enter(&self, waiter: usize) -> String {
        self.started.fetch_add(1, SeqCst);
        key(waiter % self.is_held.len())
    }

    /// Returns whether to go on. Tasks sleep this way too, since tokio's timer would add a millisecond.
    fn hold(&self, waiter: usize) -> bool {
        let is_held = &self.is_held[waiter % self.is_held.len()];
        assert!(!is_held.swap(true, SeqCst), "two holders");
        let goes_on = !self.is_over.load(SeqCst);
        if goes_on && !self.work.is_zero() {
            thread::sleep(self.work);
        }
        self.grants.fetch_add(1, SeqCst);
        is_held.store(false, SeqCst);
        goes_on
    }

    fn on_threads(&self, run: impl Fn(usize) + Sync) {
        thread::scope(|scope| {
            for waiter in 0..self.waiters {
                let run = &run;
                scope.spawn(move || run(waiter));
            }
        });
    }
}

/// Runs the waiters until the race is over.
type Contender = fn(&Arc<Race>);

fn raw(race: &Arc<Race>) {
    race.on_threads(|waiter| {
        let (mut wire, token, mut goes_on) = (Wire::open(race.port), token(waiter), true);
        let key = race.enter(waiter);
        while goes_on {
            assert!(is_grant(Kind::Lock, &wire.call(&["LOCK.ACQUIRE", &key, &token, LEASE_MS, "BLOCK", "0"])));
            goes_on = race.hold(waiter);
            check_release(Kind::Lock, &wire.call(&["LOCK.RELEASE", &key, &token]));
        }
    });
}

fn blocking(race: &Arc<Race>) {
    let client = Client::new(race.source());
    race.on_threads(|waiter| {
        let (key, mut goes_on) = (race.enter(waiter), true);
        while goes_on {
            let guard = client.acquire(&key, Terms::exclusive()).expect("a grant");
            goes_on = race.hold(waiter);
            guard.release().expect("a release");
        }
    });
}

fn tasks(race: &Arc<Race>) {
    let client = aio::Client::new(race.source());
    let run = |waiter, client: aio::Client, race: Arc<Race>| async move {
        let (key, mut goes_on) = (race.enter(waiter), true);
        while goes_on {
            let guard = client.acquire(&key, Terms::exclusive()).await.expect("a grant");
            goes_on = race.hold(waiter);
            guard.release().await.expect("a release");
        }
    };
    tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime").block_on(async {
        let all = (0..race.waiters).map(|waiter| run(waiter, client.clone(), race.clone()));
        all.collect::<tokio::task::JoinSet<()>>().join_all().await;
    });
}

pub fn run(effort: Effort, results: &mut Results) {
    let server = Server::with("tcp-backlog 4096");
    let proxy = Proxy::to(server.port);
    proxy.delay_replies(Duration::from_micros(500));
    for case @ Case { waiters, work_ms, is_far } in CASES {
        let waiters = if waiters > 64 { effort.count(waiters) } else { waiters };
        for _ in 0..effort.rounds {
            for (name, contender) in [(RAW, raw as Contender), (BLOCKING, blocking), (ASYNC, tasks)] {
                let port = if is_far { proxy.port } else { server.port };
                let race = Race::new(port, waiters, 1, Duration::from_millis(work_ms));
                results.add(&case.table(), name, &hold_race(effort, &server, contender, &race));
            }
        }
    }
    let primaries = ["", "lock.replica-timeout-ms 0"].map(Server::with);
    let _replicas = primaries.each_ref().map(|primary| primary.replica(""));
    primaries[0].conn().wait_for_info("lock_replicas_counted", 1);
    for _ in 0..effort.rounds {
        for (name, primary) in CONFIRMATION.iter().zip(&primaries) {
            let race = Race::new(primary.port, 200, 200, Duration::ZERO);
            results.add(REPLICATED, name, &hold_race(effort, primary, tasks, &race));
        }
    }
}

type Metrics = [(&'static str, f64); 3];

fn hold_race(effort: Effort, server: &Server, contender: Contender, race: &Arc<Race>) -> Metrics {
    let mut conn = server.conn();
    let metrics = thread::scope(|scope| {
        scope.spawn(|| contender(race));
        wait_until("all have started", || race.started.load(SeqCst) == race.waiters);
        thread::sleep(effort.millis(200));
        let metrics = measure(&mut conn, race, effort.millis(1000));
        race.is_over.store(true, SeqCst);
        metrics
    });
    conn.wait_for_info("connected_clients", 1);
    conn.expect("DBSIZE", "0");
    metrics
}

fn measure(conn: &mut Conn, race: &Race, span: Duration) -> Metrics {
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
