//! How cost and memory grow with the number of locks, and what a mass ending does to latency.

use std::thread;
use std::time::{Duration, Instant};

use crate::Effort;
use crate::contender::{Kind, LEASE_MS, key, token};
use crate::memory::used_memory;
use crate::results::{CPU, Results};
use crate::uncontended::{Bench, TURNS, in_batches, micros_each};

pub const HELD: [&str; 2] =
    ["Acquire + release beside 100,000 held locks", "Acquire + release beside 1,000,000 held locks"];
pub const BYTES: &str = "bytes per held lock";
const STALL: &str = "Everything ends in the same second";

pub fn run(effort: Effort, results: &mut Results) {
    held_locks(effort, results);
    mass_endings(effort, results);
}

fn held_locks(effort: Effort, results: &mut Results) {
    let mut benches = Vec::new();
    for (table, held) in HELD.into_iter().zip([100_000, 1_000_000].map(|held| effort.count(held))) {
        for kind in [Kind::Floor, Kind::Lock, Kind::ReentrantLua] {
            let mut bench = Bench::start("latency-tracking no");
            let mut conn = bench.server.conn();
            let before = conn.info_int("used_memory");
            in_batches(held).for_each(|keys| drop(bench.acquire_all(kind, keys, "3600000")));
            let bytes = (used_memory(&mut conn) - before) as f64 / held as f64;
            conn.ok("CONFIG SET latency-tracking yes");
            benches.push((table, kind, bench, bytes, held));
        }
    }
    let pairs = effort.count(100_000);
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

fn mass_endings(effort: Effort, results: &mut Results) {
    // A name, the commands, how many, and whether they are places in one queue.
    let cases = [
        ("1,000,000 string keys", Kind::Floor, 1_000_000, false),
        ("1,000,000 leases", Kind::Lock, 1_000_000, false),
        ("100,000 places in one queue", Kind::Lock, 100_000, true),
    ];
    for (name, kind, count, are_places) in cases {
        // Loading has to be over before the end, and takes longer on a slow machine.
        let allowances = (0..4).map(|retry| (effort.millis(count / 200) + Duration::from_millis(500)) * (1 << retry));
        let mut attempts = allowances.filter_map(|allowance| load(kind, effort.count(count), are_places, allowance));
        let (bench, end) = attempts.next().expect("loading ends in time");
        let mut conn = bench.server.conn();
        thread::sleep(end.saturating_duration_since(Instant::now() + Duration::from_millis(50)));
        let mut is_over =
            || if are_places { conn.run("INFO lock").contains("lock_waiters:0") } else { conn.int("DBSIZE") == 0 };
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

/// A server on which everything ends after `allowance`, and that instant, unless it passed during the loading.
fn load(kind: Kind, count: usize, are_places: bool, allowance: Duration) -> Option<(Bench, Instant)> {
    let mut bench = Bench::start("");
    let end = Instant::now() + allowance;
    for batch in in_batches(count) {
        let left_ms = end.checked_duration_since(Instant::now())?.as_millis().max(1).to_string();
        if !are_places {
            bench.acquire_all(kind, batch, &left_ms);
            continue;
        }
        // The first token gets the lock.
        for number in batch.clone() {
            let options = ["KEEPPLACE", &left_ms];
            bench.commands.acquire(kind, &mut bench.wire.out, [&key(0), &token(number), LEASE_MS], &options);
        }
        bench.wire.exchange(batch.len());
    }
    Some((bench, end))
}
