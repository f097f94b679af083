use std::time::{Duration, Instant};

/// How long a hold lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lease {
    /// Renewed every third of this while the guard lives, so this is how long a crashed holder keeps the lock.
    Renewed(Duration),
    /// Ends after this long unless the guard is renewed by hand.
    Fixed(Duration),
}

impl Lease {
    pub(crate) fn duration(self) -> Duration {
        let (Self::Renewed(duration) | Self::Fixed(duration)) = self;
        duration
    }

    pub(crate) fn at_most(self, limit: Duration) -> Self {
        match self {
            Self::Renewed(duration) => Self::Renewed(duration.min(limit)),
            Self::Fixed(duration) => Self::Fixed(duration.min(limit)),
        }
    }
}

/// A client's settings. Start from `Options::default()`.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub(crate) lease: Lease,
    pub(crate) timeout: Duration,
    pub(crate) replicas: u32,
}

impl Default for Options {
    fn default() -> Self {
        Self { lease: Lease::Renewed(Duration::from_secs(30)), timeout: Duration::from_secs(2), replicas: 0 }
    }
}

impl Options {
    /// The lease of calls that name none. The default is 30 s, renewed.
    pub fn lease(self, lease: Lease) -> Self {
        Self { lease, ..self }
    }

    /// How long connecting or a reply may take. The default is 2 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.clamp(Duration::from_millis(1), FOREVER), ..self }
    }

    /// At least this many replicas must confirm each grant and renewal. The default, 0, leaves that to the server.
    pub fn replicas(self, replicas: u32) -> Self {
        Self { replicas, ..self }
    }

    /// When a call that starts now, and may wait this long for a lock, gives up. It is a little early, so that the
    /// caller is back in time.
    pub(crate) fn deadline(&self, wait: Duration) -> Instant {
        after(wait) + self.timeout / 20 * 19
    }

    /// When a connection counts as broken. That comes before a deadline, so that the next call gets a new one.
    pub(crate) fn silence_limit(&self) -> Duration {
        self.timeout / 10 * 9
    }
}

/// Stands for no limit, and can be added to an `Instant`.
pub(crate) const FOREVER: Duration = Duration::from_secs(100 * 365 * 86_400);

pub(crate) fn after(span: Duration) -> Instant {
    Instant::now() + span.min(FOREVER)
}

/// Rounded up, so that the server never counts less than the client.
pub(crate) fn millis(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}
