use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use crate::options::FOREVER;
use crate::runtime::locked;

/// Whether a hold can still be counted on, by this machine's monotonic clock. Clones can go to other threads.
///
/// It ends before the server's lease can have ended, and needs neither the server nor a timer to do so.
/// Once ended, it stays ended.
#[derive(Clone, Debug)]
pub struct Validity(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    until: Mutex<Instant>,
    ended: Condvar,
    ended_for_tasks: Notify,
    is_released: AtomicBool,
    is_loss_logged: AtomicBool,
}

impl Validity {
    pub(crate) fn new(until: Instant) -> Self {
        let (ended, ended_for_tasks, is_released, is_loss_logged) = Default::default();
        Self(Arc::new(Shared { until: Mutex::new(until), ended, ended_for_tasks, is_released, is_loss_logged }))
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
        let mut until = locked(&self.0.until);
        loop {
            let remaining = until.saturating_duration_since(Instant::now());
            let time_left = timeout.saturating_sub(started.elapsed());
            if remaining.is_zero() || time_left.is_zero() {
                return remaining.is_zero();
            }
            until =
                self.0.ended.wait_timeout(until, remaining.min(time_left)).unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    /// The signal of loss for a task: ready once the hold is no longer valid. Race the work against it.
    ///
    /// # Cancel safety
    ///
    /// Safe: it changes nothing.
    pub async fn ended(&self) {
        loop {
            let (notified, remaining) = (self.0.ended_for_tasks.notified(), self.remaining());
            if remaining.is_zero() {
                return;
            }
            let _ = tokio::time::timeout(remaining, notified).await;
        }
    }

    pub(crate) fn until(&self) -> Instant {
        *locked(&self.0.until)
    }

    /// Counts a renewal, unless it comes too late. Returns whether the hold is valid.
    pub(crate) fn extend(&self, to: Instant) -> bool {
        let mut until = locked(&self.0.until);
        let is_valid = Instant::now() < *until;
        if is_valid {
            *until = to.max(*until);
        }
        is_valid
    }

    /// Ends it for a release. Returns how long it had left.
    pub(crate) fn release(&self) -> Duration {
        let remaining = self.remaining();
        self.0.is_released.store(true, SeqCst);
        self.end();
        remaining
    }

    /// After a release it is no loss, unless the release itself says so.
    pub(crate) fn lose(&self, key: &[u8]) {
        self.end();
        if !self.0.is_released.load(SeqCst) {
            self.log_loss(key);
        }
    }

    pub(crate) fn log_loss(&self, key: &[u8]) {
        if !self.0.is_loss_logged.swap(true, SeqCst) {
            log::warn!("the lock \"{}\" was lost", key.escape_ascii());
        }
    }

    fn end(&self) {
        let mut until = locked(&self.0.until);
        *until = Instant::now().min(*until);
        drop(until);
        // It costs a system call, and only a clone can be waiting.
        if Arc::strong_count(&self.0) > 1 {
            self.0.ended.notify_all();
        }
        self.0.ended_for_tasks.notify_waiters();
    }

    /// Keeps its loss out of the log.
    pub(crate) fn mute(&self) {
        self.0.is_loss_logged.store(true, SeqCst);
    }
}

/// Until when a lease can be counted on. It allows 1% for the two clocks' drift, and 2 ms for their resolution.
pub(crate) fn safe_end(sent_at: Instant, lease: Duration) -> Instant {
    sent_at + lease.saturating_sub(lease / 100 + Duration::from_millis(2)).min(FOREVER)
}
