//! How late a waiter is granted after the holder's lease has ended, by the server's own clock.

use lock_harness::Server;

use crate::Effort;
use crate::results::{Results, Waits};

pub fn run(effort: Effort, results: &mut Results) {
    let server = Server::start();
    let mut conn = server.conn();
    for round in 0..effort.rounds {
        let mut lateness = Waits::default();
        for number in 0..effort.count(100) {
            // A fence is the time of its grant, in microseconds. A 20 ms lease is live to the end of its last millisecond.
            let ended_us = (conn.int(&format!("LOCK.ACQUIRE {round}:{number} a 20")) / 1000 + 21) * 1000;
            let granted_us = conn.int(&format!("LOCK.ACQUIRE {round}:{number} b 20 BLOCK 0"));
            assert!(granted_us >= ended_us - 1000, "only the server's sweep is early, and by a millisecond at most");
            let late_us = (granted_us - ended_us).max(0) as u64;
            lateness.record(std::time::Duration::from_micros(late_us));
        }
        results.add("From a lease's end to the next waiter's grant", "LOCK", &lateness.metrics());
    }
}
