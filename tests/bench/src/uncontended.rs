//! One client, and locks that nobody else wants.

use std::ops::Range;
use std::time::{Duration, Instant};

use lock_harness::Server;

use crate::Effort;
use crate::contender::{Commands, Kind, check_release, is_grant, key, token};
use crate::results::{CPU, Results, Waits};
use crate::wire::{Reply, Wire};

pub const PIPELINED: &str = "Acquire + release, pipelined";
pub const ONE_AT_A_TIME: &str = "Acquire + release, one call at a time";
pub const BATCH: usize = 200;

/// Contenders take turns this often within a round, so that a slow spell of the machine falls on all of them.
pub const TURNS: usize = 10;

const KINDS: [Kind; 6] =
    [Kind::Floor, Kind::Lock, Kind::LockResendable, Kind::Native, Kind::Recipe, Kind::ReentrantLua];

/// A server, ready for every contender.
pub struct Bench {
    pub server: Server,
    pub commands: Commands,
    pub wire: Wire,
    /// That of `cycle`.
    pub lease_ms: &'static str,
}

impl Bench {
    pub fn start(config: &str) -> Self {
        Self::on(Server::with(config))
    }

    pub fn on(server: Server) -> Self {
        Self { commands: Commands::prepare(&server), wire: Wire::open(server.port), lease_ms: "30000", server }
    }

    /// Returns the server's CPU time for the work.
    pub fn cpu_for(&mut self, work: impl FnOnce(&mut Self)) -> Duration {
        let before = self.server.process.cpu_time();
        work(self);
        // A running process's CPU clock lags. By this reply the server has slept, which brings the clock up to date.
        self.wire.call(&["PING"]);
        self.server.process.cpu_time() - before
    }

    pub fn acquire_all(&mut self, kind: Kind, keys: Range<usize>, lease_ms: &str) -> Vec<Reply> {
        for number in keys.clone() {
            self.commands.acquire(kind, &mut self.wire.out, [&key(number), &token(number), lease_ms], &[]);
        }
        let grants = self.wire.exchange(keys.len());
        assert!(grants.iter().all(|reply| is_grant(kind, reply)), "{kind:?} was refused a free lock");
        grants
    }

    /// Takes these locks in one write, and frees them in another. Returns how long the taking took.
    pub fn cycle(&mut self, kind: Kind, keys: Range<usize>) -> Duration {
        let started = Instant::now();
        let grants = self.acquire_all(kind, keys.clone(), self.lease_ms);
        let wait = started.elapsed();
        for (number, grant) in keys.zip(&grants) {
            self.commands.release(kind, &mut self.wire.out, &key(number), &token(number), grant);
        }
        self.wire.exchange(grants.len()).iter().for_each(|reply| check_release(kind, reply));
        wait
    }
}

pub fn in_batches(count: usize) -> impl Iterator<Item = Range<usize>> {
    (0..count).step_by(BATCH).map(move |start| start..count.min(start + BATCH))
}

pub fn micros_each(cpu: Duration, count: usize) -> f64 {
    cpu.as_secs_f64() * 1e6 / count as f64
}

pub fn run(effort: Effort, results: &mut Results) {
    for (suffix, is_durable) in [("", false), (", with a replica and AOF", true)] {
        let mut bench = Bench::start(if is_durable { "appendonly yes\nauto-aof-rewrite-percentage 0" } else { "" });
        let _replica = is_durable.then(|| bench.server.replica(""));
        // A call that waits for the replica holds up the rest of its pipeline.
        let pipelined_pairs = if is_durable { 40_000 } else { 80_000 };
        for (table, batch, pairs) in [(PIPELINED, BATCH, pipelined_pairs), (ONE_AT_A_TIME, 1, 3000)] {
            let batches = effort.count(pairs) / batch / TURNS;
            for _ in 0..effort.rounds {
                round(&mut bench, &format!("{table}{suffix}"), batch, batches, results);
            }
        }
    }
}

fn round(bench: &mut Bench, table: &str, batch: usize, batches: usize, results: &mut Results) {
    let kinds = KINDS.into_iter().filter(|kind| bench.commands.has(*kind));
    let mut totals: Vec<_> = kinds.map(|kind| (kind, Duration::ZERO, Duration::ZERO, Waits::default())).collect();
    for _ in 0..TURNS {
        for (kind, cpu, elapsed, waits) in &mut totals {
            bench.cycle(*kind, 0..batch);
            let started = Instant::now();
            *cpu += bench.cpu_for(|bench| (0..batches).for_each(|_| waits.record(bench.cycle(*kind, 0..batch))));
            *elapsed += started.elapsed();
        }
    }
    let pairs = batch * batches * TURNS;
    for (kind, cpu, elapsed, waits) in totals {
        let mut metrics = vec![(CPU, micros_each(cpu, pairs)), ("grants/s", pairs as f64 / elapsed.as_secs_f64())];
        metrics.extend(waits.metrics().into_iter().filter(|_| batch == 1));
        results.add(table, kind.name(), &metrics);
    }
}
