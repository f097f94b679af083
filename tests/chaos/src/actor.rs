//! One thread of a worker: its choices, and its part of the history.

use std::time::Duration;

use fastrand::Rng;
use lock_harness::monotonic_us;

use crate::history::{Event, Step};
use crate::setup::{KEYS, LEASE, Setup};

pub struct Actor {
    pub thread: u32,
    pub rng: Rng,
    pub setup: Setup,
}

impl Actor {
    pub fn new(thread: u32, seed: u64, setup: Setup) -> Self {
        Self { thread, rng: Rng::with_seed(seed + u64::from(thread)), setup }
    }

    pub fn record(&self, step: Step) {
        self.record_as(self.thread, step);
    }

    pub fn record_as(&self, thread: u32, step: Step) {
        Event { at: monotonic_us(), actor: (std::process::id(), thread), step }.record();
    }

    pub fn key(&mut self) -> &'static str {
        self.rng.choice(KEYS).expect("there are keys")
    }

    /// How long to hold: mostly briefly, and now and then for longer than a lease.
    pub fn span(&mut self) -> Duration {
        if self.rng.u32(..400) == 0 { LEASE * 3 / 2 } else { Duration::from_micros(self.rng.u64(..4000)) }
    }
}
