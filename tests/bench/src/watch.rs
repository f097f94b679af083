//! How long another client has to wait while the server does something.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use lock_harness::Server;

use crate::Effort;
use crate::contender::{LEASE_MS, token};
use crate::results::{Results, summary};
use crate::uncontended::{Bench, in_batches};
use crate::wire::{Reply, Wire, encode};

pub const WAIT: &str = "longest wait, ms";
pub const BUSY: &str = "longest with the server on a CPU, ms";
pub const YARDSTICK: &str = "DEL of a set of 100,000 members";

/// Leaves the server idle at times, as real clients do. A stall can be measured this much too short.
const PAUSE: Duration = Duration::from_micros(200);

pub type Stall = [(&'static str, f64); 2];

/// The other client uses a lock of its own, so it also meets work that the module has put off until its next command.
pub fn longest_wait(server: &Server, event: impl FnOnce()) -> Stall {
    let (is_over, (has_begun, begun)) = (AtomicBool::new(false), mpsc::sync_channel(1));
    let other_client = || {
        let (mut wire, mut wait, mut busy) = (Wire::open(server.port), Duration::ZERO, Duration::ZERO);
        let mut ask = || {
            encode(&mut wire.out, &["LOCK.ACQUIRE", "bystander", "bystander", LEASE_MS]);
            encode(&mut wire.out, &["LOCK.CANCEL", "bystander", "bystander"]);
            assert!(matches!(wire.exchange(2)[..], [Reply::Integer(1..), Reply::Integer(_)]));
        };
        ask();
        has_begun.send(()).expect("the event has yet to start");
        while !is_over.load(Ordering::Relaxed) {
            let (cpu_before, asked) = (server.process.cpu_time(), Instant::now());
            ask();
            let waited = asked.elapsed();
            (wait, busy) = (wait.max(waited), busy.max(waited.min(server.process.cpu_time() - cpu_before)));
            thread::sleep(PAUSE);
        }
        [(WAIT, wait), (BUSY, busy)].map(|(metric, time)| (metric, time.as_secs_f64() * 1e3))
    };
    thread::scope(|scope| {
        let other_client = scope.spawn(other_client);
        let over = SetOnDrop(&is_over);
        begun.recv_timeout(lock_harness::PATIENCE).expect("the other client is served");
        event();
        drop(over);
        other_client.join().expect("the other client finishes")
    })
}

/// So that a panic in the event ends the run, and does not leave it waiting for the other client.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Adds a round's row for what the others in the table are compared with. As every ratio rests on it, it is a median of three.
pub fn add_yardstick(effort: Effort, table: &str, results: &mut Results) {
    let mut bench = Bench::start("lazyfree-lazy-user-del no");
    let stalls = [(); 3].map(|()| {
        for batch in in_batches(effort.count(100_000)) {
            let members: Vec<_> = batch.map(token).collect();
            let command: Vec<_> = ["SADD", "set"].into_iter().chain(members.iter().map(String::as_str)).collect();
            assert_eq!(bench.wire.call(&command), Reply::Integer(members.len() as i64));
        }
        longest_wait(&bench.server, || assert_eq!(bench.wire.call(&["DEL", "set"]), Reply::Integer(1)))
    });
    let median = |at: usize| (stalls[0][at].0, summary(&stalls.map(|stall| stall[at].1))[0]);
    results.add(table, YARDSTICK, &[median(0), median(1)]);
}
