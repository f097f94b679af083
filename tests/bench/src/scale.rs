//! How cost and memory grow with the number of locks, places and readers, and what a mass ending does to latency.

use std::thread;
use std::time::{Duration, Instant};

use crate::Effort;
use crate::contender::{Kind, LEASE_MS, key, token};
use crate::results::{CPU, Results};
use crate::uncontended::{BATCH, Bench, TURNS, micros_each};
use crate::wire::{Reply, encode};

pub const HELD: [&str; 2] =
    ["Acquire + release beside 100,000 held locks", "Acquire + release beside 1,000,000 held locks"];
pub const BYTES: &str = "bytes per held lock";
pub const QUEUE: &str = "Leave + join a queue";
pub const PLACES: [&str; 2] = ["10,000 places", "100,000 places"];
pub const CROWD: &str = "Release + acquire among readers, with a replica";
pub const READERS: [&str; 2] = ["2,000 readers", "40,000 readers"];
const STALL: &str = "Everything ends in the same second";

pub fn run(effort: Effort, results: &mut Results) {
    held_locks(effort, results);
    let places = Churn { leave: "LOCK.CANCEL", left: 1, options: &["KEEPPLACE", "60000"], is_granted: false };
    places.compare(effort, QUEUE, [(PLACES[0], 10_000), (PLACES[1], 100_000)], results);
    let readers = Churn { leave: "LOCK.RELEASE", left: 0, options: &["SHARED"], is_granted: true };
    readers.compare(effort, CROWD, [(READERS[0], 2_000), (READERS[1], 40_000)], results);
    for _ in 0..effort.rounds.min(3) {
        mass_endings(effort, results);
    }
}

fn in_batches(count: usize) -> impl Iterator<Item = std::ops::Range<usize>> {
    (0..count).step_by(BATCH).map(move |start| start..count.min(start + BATCH))
}

fn held_locks(effort: Effort, results: &mut Results) {
    let mut benches = Vec::new();
    for (table, held) in HELD.into_iter().zip([100_000, 1_000_000].map(|held| effort.count(held))) {
        for kind in [Kind::Floor, Kind::Lock, Kind::ReentrantLua] {
            let mut bench = Bench::start("latency-tracking no");
            let mut conn = bench.server.conn();
            let before = conn.info_int("used_memory");
            in_batches(held).for_each(|keys| drop(bench.acquire_all(kind, keys, "3600000")));
            // The old half of a growing hash table is memory too, until the server has finished moving out of it.
            lock_harness::wait_until("rehashing is over", || !conn.run("DEBUG HTSTATS 0").contains("rehashing target"));
            let bytes = (conn.info_int("used_memory") - before) as f64 / held as f64;
            conn.ok("CONFIG SET latency-tracking yes");
            benches.push((table, kind, bench, bytes, held));
        }
    }
    let pairs = effort.count(200_000);
    for _ in 0..effort.rounds {
        let mut cpu = vec![Duration::ZERO; benches.len()];
        for _ in 0..TURNS {
            for ((_, kind, bench, _, next_key), cpu) in benches.iter_mut().zip(&mut cpu) {
                // New keys each time, so that they fall all over the tables.
                let shift = |keys: std::ops::Range<usize>| keys.start + *next_key..keys.end + *next_key;
                *cpu += bench
                    .cpu_for(|bench| in_batches(pairs / TURNS).for_each(|keys| _ = bench.cycle(*kind, shift(keys))));
                *next_key += pairs / TURNS;
            }
        }
        for ((table, kind, _, bytes, _), cpu) in benches.iter().zip(cpu) {
            results.add(table, kind.name(), &[(CPU, micros_each(cpu, pairs)), (BYTES, *bytes)]);
        }
    }
}

/// Tokens that leave one lock and come back, in random order.
struct Churn {
    leave: &'static str,
    left: i64,
    options: &'static [&'static str],
    is_granted: bool,
}

impl Churn {
    fn compare(&self, effort: Effort, table: &str, sizes: [(&str, usize); 2], results: &mut Results) {
        let (pairs, mut rng) = (effort.count(100_000), fastrand::Rng::with_seed(1));
        for _ in 0..effort.rounds {
            let mut sides = sizes.map(|(name, size)| {
                let mut bench = Bench::start("");
                let replica = self.is_granted.then(|| bench.server.replica(""));
                if !self.is_granted {
                    bench.acquire_all(Kind::Lock, 0..1, LEASE_MS);
                }
                in_batches(effort.count(size)).for_each(|tokens| self.send(&mut bench, tokens, false));
                (name, effort.count(size), bench, replica, Duration::ZERO)
            });
            for _ in 0..TURNS {
                for (_, size, bench, _, cpu) in &mut sides {
                    let turn = |bench: &mut Bench| {
                        in_batches(pairs / TURNS)
                            .for_each(|batch| self.send(bench, batch.map(|_| rng.usize(..*size)), true));
                    };
                    *cpu += bench.cpu_for(turn);
                }
            }
            sides.iter().for_each(|(name, .., cpu)| results.add(table, name, &[(CPU, micros_each(*cpu, pairs))]));
        }
    }

    fn send(&self, bench: &mut Bench, tokens: impl ExactSizeIterator<Item = usize>, leaves_first: bool) {
        let (key, each, count) = (key(0), 1 + usize::from(leaves_first), tokens.len());
        for token in tokens.map(|number| token(number + 1)) {
            if leaves_first {
                encode(&mut bench.wire.out, &[self.leave, &key, &token]);
            }
            bench.commands.acquire(Kind::Lock, &mut bench.wire.out, [&key, &token, LEASE_MS], self.options);
        }
        for replies in bench.wire.exchange(count * each).chunks(each) {
            assert!(!leaves_first || replies[0] == Reply::Integer(self.left), "{replies:?}");
            assert_eq!(replies[each - 1] != Reply::Nil, self.is_granted);
        }
    }
}

fn mass_endings(effort: Effort, results: &mut Results) {
    // A name, the commands, how many, and whether they are places in one queue.
    let cases = [
        ("1,000,000 string keys", Kind::Floor, 1_000_000, false),
        ("1,000,000 leases", Kind::Lock, 1_000_000, false),
        ("100,000 places in one queue", Kind::Lock, 100_000, true),
    ];
    for (name, kind, count, are_places) in cases {
        let mut bench = Bench::start("");
        let mut conn = bench.server.conn();
        let end = Instant::now() + effort.millis(count / 125) + Duration::from_secs(4);
        for batch in in_batches(effort.count(count)) {
            let left_ms = end
                .checked_duration_since(Instant::now())
                .expect("loading ends in time")
                .as_millis()
                .max(1)
                .to_string();
            if !are_places {
                bench.acquire_all(kind, batch, &left_ms);
                continue;
            }
            // The first token gets the lock.
            for number in batch.clone() {
                bench.commands.acquire(
                    kind,
                    &mut bench.wire.out,
                    [&key(0), &token(number), LEASE_MS],
                    &["KEEPPLACE", &left_ms],
                );
            }
            bench.wire.exchange(batch.len());
        }
        thread::sleep(end.saturating_duration_since(Instant::now() + Duration::from_millis(50)));
        let mut is_over =
            || if are_places { conn.run("INFO lock").contains("waiters:0") } else { conn.int("DBSIZE") == 0 };
        let mut longest = Duration::ZERO;
        loop {
            let asked = Instant::now();
            let is_over = is_over();
            longest = longest.max(asked.elapsed());
            if is_over {
                break;
            }
        }
        results.add(
            STALL,
            name,
            &[("longest reply, ms", longest.as_secs_f64() * 1e3), ("all gone after, s", end.elapsed().as_secs_f64())],
        );
    }
}
