use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// Whether a hold can still be counted on, by this machine's monotonic clock. Clones can go to other threads.
///
/// It ends before the server's lease can have ended, and needs neither the server nor the watchdog to do so.
/// Once ended, it stays ended.
#[derive(Clone, Debug)]
pub struct Validity(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    until: Mutex<Instant>,
    ended: Condvar,
    #[cfg(feature = "tokio")]
    ended_for_tasks: tokio::sync::Notify,
}

impl Validity {
    pub(crate) fn new(sent_at: Instant, lease: Duration) -> Self {
        Self(Arc::new(Shared {
            until: Mutex::new(safe_end(sent_at, lease)),
            ended: Condvar::new(),
            #[cfg(feature = "tokio")]
            ended_for_tasks: tokio::sync::Notify::new(),
        }))
    }

    /// False once the hold is lost or released, or its lease may be about to end.
    pub fn is_valid(&self) -> bool {
        !self.remaining().is_zero()
    }

    /// How long the hold is good for without another renewal.
    pub fn remaining(&self) -> Duration {
        self.until().saturating_duration_since(Instant::now())
    }

    /// The signal of loss: blocks until the hold is no longer valid, and then returns true; or false after `timeout`.
    pub fn wait_for_end(&self, timeout: Duration) -> bool {
        let started = Instant::now();
        let mut until = self.until();
        loop {
            let remaining = until.saturating_duration_since(Instant::now());
            let patience = timeout.saturating_sub(started.elapsed());
            if remaining.is_zero() || patience.is_zero() {
                return remaining.is_zero();
            }
            until = self.0.ended.wait_timeout(until, remaining.min(patience)).unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    /// The signal of loss for a task: ready once the hold is no longer valid. Race the work against it.
    ///
    /// # Cancel safety
    ///
    /// Safe: it changes nothing.
    #[cfg(feature = "tokio")]
    pub async fn ended(&self) {
        loop {
            let (notified, remaining) = (self.0.ended_for_tasks.notified(), self.remaining());
            if remaining.is_zero() {
                return;
            }
            let _ = tokio::time::timeout(remaining, notified).await;
        }
    }

    /// Counts a renewal, unless it comes too late. Returns whether the hold is valid.
    pub(crate) fn extend(&self, sent_at: Instant, lease: Duration) -> bool {
        let mut until = self.until();
        let is_valid = Instant::now() < *until;
        if is_valid {
            *until = safe_end(sent_at, lease).max(*until);
        }
        is_valid
    }

    pub(crate) fn end(&self) {
        let mut until = self.until();
        *until = Instant::now().min(*until);
        // It costs a system call, and only a clone can be waiting.
        if Arc::strong_count(&self.0) > 1 {
            self.0.ended.notify_all();
        }
        #[cfg(feature = "tokio")]
        self.0.ended_for_tasks.notify_waiters();
    }

    fn until(&self) -> MutexGuard<'_, Instant> {
        self.0.until.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Allows 1% for the two clocks' drift, and 2 ms for their resolution.
fn safe_end(sent_at: Instant, lease: Duration) -> Instant {
    sent_at + lease.saturating_sub(lease / 100 + Duration::from_millis(2))
}
