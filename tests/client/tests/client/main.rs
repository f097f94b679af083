//! The client against real servers, a file per topic.

mod guards;
mod owners;
mod readme;
mod redlock;
mod renewal;
mod resending;
mod sources;
#[cfg(feature = "tokio")]
mod tasks;
#[cfg(feature = "tls")]
mod tls;
mod topologies;

use std::time::Duration;

use redis_lock_client::{Lease, Options};

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn renewed(lease_ms: u64) -> Options {
    Options::default().lease(Lease::Renewed(ms(lease_ms)))
}

const LONG: Lease = Lease::Fixed(Duration::from_secs(600));
