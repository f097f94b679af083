//! How long to go on while the server is unavailable.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::runtime::Runtime;
use crate::{Error, Options, Result};

#[derive(Clone, Copy)]
pub(crate) struct Patience {
    /// Nothing is waited for beyond this, not even a reply.
    pub deadline: Option<Instant>,
    pub retry_for: Duration,
}

impl Patience {
    /// For an operation that starts now, and may wait this long for a lock.
    pub fn new(options: &Options, is_bounded: bool, wait: Duration) -> Self {
        if !is_bounded {
            return Self { deadline: None, retry_for: options.retry_for };
        }
        // A little early, so that the caller is back in time.
        let limit = wait.saturating_add(options.timeout / 20 * 19);
        Self { deadline: Instant::now().checked_add(limit), retry_for: Duration::MAX }
    }

    pub fn is_spent(&self) -> bool {
        self.deadline.is_some_and(|at| Instant::now() >= at)
    }
}

pub(crate) struct Retry<'a> {
    runtime: &'a Arc<Runtime>,
    patience: Patience,
    pub backoff: Backoff,
    failing_since: Option<Instant>,
    earlier: Option<Error>,
}

impl<'a> Retry<'a> {
    pub fn new(runtime: &'a Arc<Runtime>, patience: Patience) -> Self {
        Self { runtime, patience, backoff: Backoff::default(), failing_since: None, earlier: None }
    }

    /// Pauses if the call should be made again, and fails otherwise.
    pub async fn after(&mut self, error: Error) -> Result<()> {
        let Error::Unavailable(cause) = &error else { return Err(error) };
        if self.patience.is_spent() && cause.is_timeout() {
            // The deadline cut this attempt short, so the one before says more.
            return Err(self.earlier.take().unwrap_or(error));
        }
        if self.failing_since.get_or_insert_with(Instant::now).elapsed() >= self.patience.retry_for {
            return Err(error);
        }
        self.runtime.before(self.patience.deadline, self.runtime.sleep_until(self.backoff.next_try())).await;
        if self.patience.is_spent() {
            return Err(error);
        }
        self.earlier = Some(error);
        Ok(())
    }

    /// The server is there, though it has to be asked again.
    pub fn note_answer(&mut self) {
        self.failing_since = None;
    }
}

/// Random pauses that grow from about 1 ms.
pub(crate) struct Backoff {
    pub longest: Duration,
    ceiling: Duration,
}

impl Default for Backoff {
    fn default() -> Self {
        Self::up_to(Self::USUAL)
    }
}

impl Backoff {
    pub const USUAL: Duration = Duration::from_millis(100);
    /// For calls that may be made in their thousands.
    pub const CROWD: Duration = Duration::from_millis(500);

    pub fn up_to(longest: Duration) -> Self {
        Self { longest, ceiling: Duration::ZERO }
    }

    pub fn next_try(&mut self) -> Instant {
        self.ceiling = (self.ceiling * 2).clamp(Duration::from_millis(1), self.longest);
        Instant::now() + self.ceiling.mul_f64(0.25 + 0.75 * fastrand::f64())
    }
}
