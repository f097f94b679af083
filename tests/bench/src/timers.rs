//! What the module's timer costs while nothing happens, and whether it is on time when much does.

use std::ops::Range;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use lock_harness::{Conn, Process, Server, wait_until};

use crate::Effort;
use crate::contender::{key, token};
use crate::memory::wait_for_rehashing;
use crate::modules::Module;
use crate::population::Outcome::Hold;
use crate::population::short_queues;
use crate::results::{Results, Waits};
use crate::uncontended::in_batches;
use crate::wire::{Reply, Wire, encode};

pub const IDLE: &str = "An idle server, and how late its timer is";
pub const NO_PLACES: &str = "100,000 held locks";
pub const IDLE_PLACES: &str = "100,000 held locks with a place each";
pub const IDLE_CPU: &str = "idle CPU, % of a core";
pub const LATE_HAND_OVER: &str = "latest hand-over after a lease's end, ms";
pub const LATE_RENEWAL: &str = "latest renewal, ms";
pub const FLOOD: &str = "100,000 AUTORENEW holds of 3 s, during `redis-benchmark -c 500 -P 200 -t set`";
pub const LOST: &str = "holds lost";
pub const SETS_LEFT: &str = "SETs/s, as a share of those without the holds";

const RENEWED_HOLDS: usize = 20;
const RENEWAL_PERIOD_MS: i64 = 500;

pub fn run(effort: Effort, modules: &[Module], results: &mut Results) {
    for module in modules {
        idle(effort, module, results);
        (0..effort.rounds).for_each(|_| results.add(FLOOD, &module.row("LOCK"), &flood(effort, module)));
    }
}

fn idle(effort: Effort, module: &Module, results: &mut Results) {
    let count = effort.count(100_000);
    for _ in 0..effort.rounds {
        let servers = [NO_PLACES, IDLE_PLACES].map(|name| (name, module.start("")));
        Hold.fill(&mut Wire::open(servers[0].1.port), count, &[], |lock| (lock, lock));
        short_queues(&mut Wire::open(servers[1].1.port), count);
        let cpu_times = || servers.each_ref().map(|(_, server)| server.process.cpu_time());
        servers.iter().for_each(|(_, server)| wait_for_rehashing(&mut server.conn()));
        let (before, started) = (cpu_times(), Instant::now());
        thread::sleep(effort.millis(2000));
        let (after, span) = (cpu_times(), started.elapsed());
        thread::scope(|scope| {
            let probes = servers.each_ref().map(|(_, server)| scope.spawn(move || lateness(effort, server)));
            for (side, probe) in probes.into_iter().enumerate() {
                let cpu = (IDLE_CPU, 100.0 * (after[side] - before[side]).div_duration_f64(span));
                let [typical, hand_over, renewal] = probe.join().expect("the probe finishes");
                results.add(IDLE, &module.row(servers[side].0), &[cpu, typical, hand_over, renewal]);
            }
        });
        assert_eq!(servers[1].1.conn().info_int("lock_waiters"), count as i64, "the places lasted");
    }
}

/// By the server's own clock. The renewed holds begin one by one, so that their renewals fall all over a second.
fn lateness(effort: Effort, server: &Server) -> [(&'static str, f64); 3] {
    let (mut conn, mut hand_overs) = (server.conn(), Waits::default());
    let (mut deadlines, mut latest_renewal_ms) = (Vec::new(), None);
    while hand_overs.0.len() < effort.count(100) as u64 || latest_renewal_ms.is_none() {
        if deadlines.len() < RENEWED_HOLDS {
            conn.int(&format!("LOCK.ACQUIRE renewed:{} a {} AUTORENEW", deadlines.len(), 3 * RENEWAL_PERIOD_MS));
            deadlines.push(conn.int(&format!("PEXPIRETIME renewed:{}", deadlines.len())));
        }
        hand_overs.record(hand_over_lateness(&mut conn, hand_overs.0.len()));
        for (number, deadline) in deadlines.iter_mut().enumerate() {
            let moved_ms = conn.int(&format!("PEXPIRETIME renewed:{number}")) - *deadline;
            assert!(moved_ms >= 0, "an idle server lost a renewed hold");
            let late_ms = (moved_ms - RENEWAL_PERIOD_MS).max(0);
            latest_renewal_ms = latest_renewal_ms.max((moved_ms > 0).then_some(late_ms));
            *deadline += moved_ms;
        }
    }
    let [(_, median), _, (_, latest)] = hand_overs.metrics();
    let latest_renewal_ms = latest_renewal_ms.expect("the loop saw one") as f64;
    [("median hand-over, ms", median), (LATE_HAND_OVER, latest), (LATE_RENEWAL, latest_renewal_ms)]
}

fn hand_over_lateness(conn: &mut Conn, number: u64) -> Duration {
    // In one write, so that the waiter is there before the lease ends.
    let fences = conn.pipeline(["a 20", "b 20 BLOCK 0"].map(|call| format!("LOCK.ACQUIRE brief:{number} {call}")));
    let [first_us, granted_us] = [0, 1].map(|at| lock_harness::text(&fences[at]).parse::<i64>().expect("a fence"));
    // A fence is the time of its grant, in microseconds. A 20 ms lease is live to the end of its last millisecond.
    let ended_us = (first_us / 1000 + 21) * 1000;
    assert!(granted_us >= ended_us - 1000, "only the server's sweep is early, and by a millisecond at most");
    Duration::from_micros((granted_us - ended_us).max(0) as u64)
}

fn flood(effort: Effort, module: &Module) -> [(&'static str, f64); 2] {
    let (server, count) = (module.start(""), effort.count(100_000));
    let (mut conn, mut holder) = (server.conn(), Wire::open(server.port));
    let sets_alone = sets_per_second(&server, &mut conn, effort.millis(1000));
    let mut for_each_hold = |command: &str, rest: &[&str]| {
        let send = |batch: Range<usize>| {
            batch.clone().for_each(|n| encode(&mut holder.out, &[&[command, &key(n), &token(n)], rest].concat()));
            holder.exchange(batch.len())
        };
        in_batches(count).flat_map(send).collect::<Vec<_>>()
    };
    for_each_hold("LOCK.ACQUIRE", &["3000", "AUTORENEW"]).iter().for_each(|reply| Hold.check(reply));
    // Longer than a lease, so that a hold which gets no renewal is lost.
    let sets = sets_per_second(&server, &mut conn, effort.millis(5000));
    let lost = for_each_hold("LOCK.HELD", &[]).iter().filter(|depth| **depth != Reply::Integer(1)).count();
    [(LOST, lost as f64), (SETS_LEFT, sets / sets_alone)]
}

fn sets_per_second(server: &Server, conn: &mut Conn, span: Duration) -> f64 {
    let mut sets_at = || {
        let stats = conn.run("INFO commandstats");
        let calls = stats.split_once("cmdstat_set:calls=").and_then(|(_, rest)| rest.split(',').next()?.parse().ok());
        (calls.unwrap_or(0.0), Instant::now())
    };
    let earlier: f64 = sets_at().0;
    let arguments = format!("-h 127.0.0.1 -p {} -c 500 -P 200 -t set -n 2000000000 -q", server.port);
    let mut load = Process::spawn(Command::new("redis-benchmark").args(arguments.split(' ')).stdout(Stdio::null()));
    wait_until("redis-benchmark is sending", || sets_at().0 > earlier);
    let (before, started) = sets_at();
    thread::sleep(span);
    let (after, ended) = sets_at();
    assert!(!load.has_exited(), "redis-benchmark stopped early");
    drop(load);
    conn.wait_for_info("connected_clients", 2);
    (after - before) / (ended - started).as_secs_f64()
}
