//! Renews a lease while its guard lives. Each renewer is a task, so renewals that fall due together are pipelined.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use tokio_util::task::AbortOnDropHandle;

use super::call::Server;
use super::hold::Key;
use crate::runtime::{Backoff, before};
use crate::{Result, Validity};

/// Renewal stops when this is dropped.
pub(crate) type Renewer = AbortOnDropHandle<()>;

/// `renew` extends or ends the validity.
pub(crate) fn start_renewer<Renewal: Future<Output = Result<()>> + Send>(
    server: &Server,
    key: Key,
    lease: Duration,
    validity: Validity,
    renew: impl Fn() -> Renewal + Send + 'static,
) -> Renewer {
    let mut disconnects = server.disconnects.subscribe();
    let mut due = batched(Instant::now() + validity.remaining().saturating_sub(lease / 3 * 2).min(lease / 3), lease);
    server.runtime.spawn(async move {
        let mut backoff = Backoff::default();
        loop {
            // A broken connection may mean a restart or a failover, and so a loss.
            before(due.min(validity.until()), disconnects.changed()).await;
            if !validity.is_valid() {
                return validity.lose(&key);
            }
            let started = Instant::now();
            // Boxed, so that a hold that ends before its first renewal costs little.
            match Box::pin(renew()).await {
                Ok(()) => (due, backoff) = (batched(started + lease / 3, lease), Backoff::default()),
                Err(_) => due = Instant::now() + backoff.next(),
            }
        }
    })
}

/// A little earlier, at one of 30 moments in each lease, so that many holds' renewals go out in few writes.
fn batched(due: Instant, lease: Duration) -> Instant {
    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
    let step_us = (lease / 30).as_micros().max(1);
    due - Duration::from_micros((due.saturating_duration_since(*EPOCH).as_micros() % step_us) as u64)
}
