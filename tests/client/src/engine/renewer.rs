//! Renews a lease while its guard lives. Each renewer is a task, so renewals that fall due together are pipelined.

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
    let mut due = Instant::now() + validity.remaining().saturating_sub(lease / 3 * 2).min(lease / 3);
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
                Ok(()) => (due, backoff) = (started + lease / 3, Backoff::default()),
                Err(_) => due = Instant::now() + backoff.next(),
            }
        }
    })
}
