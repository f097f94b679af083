//! Scenarios go by the order of events where they can. These are for where a promise is about time.

use std::thread;
use std::time::{Duration, Instant};

/// Shorter than the default lease, so that nothing comes true only because a forgotten hold has expired.
pub const PATIENCE: Duration = Duration::from_secs(25);
/// The default command timeout.
pub const TIMEOUT: Duration = Duration::from_secs(2);
/// What a busy machine may add to a limit. It is under `TIMEOUT`, so that one timeout too many still shows.
pub const SLACK: Duration = Duration::from_millis(1500);
/// The renewed lease of scenarios that outlast one. A busy machine has two thirds of it to renew.
pub const LEASE_MS: u64 = 3000;
pub const LEASE: Duration = ms(LEASE_MS);

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn becomes_true(limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let started = Instant::now();
    loop {
        let is_last_chance = started.elapsed() >= limit;
        if condition() {
            return true;
        } else if is_last_chance {
            return false;
        }
        thread::sleep(ms(2).max(started.elapsed() / 50));
    }
}

#[track_caller]
pub fn eventually(what: &str, condition: impl FnMut() -> bool) {
    assert!(becomes_true(PATIENCE, condition), "timed out waiting until {what}");
}

#[track_caller]
pub fn throughout(span: Duration, what: &str, mut condition: impl FnMut() -> bool) {
    assert!(!becomes_true(span, || !condition()), "it did not stay true that {what}");
}

#[track_caller]
pub fn assert_within(limit: Duration, what: &str, from: Instant, to: Instant) {
    assert!(to - from <= limit + SLACK, "{what} took {:.1?}, and the limit is {limit:?}", to - from);
}
