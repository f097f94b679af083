use std::time::Duration;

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
    pub(crate) retry_for: Duration,
    pub(crate) replicas: u32,
    pub(crate) connections: usize,
    pub(crate) is_bounded: Option<bool>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            lease: Lease::Renewed(Duration::from_secs(30)),
            timeout: Duration::from_secs(2),
            retry_for: Duration::from_secs(10),
            replicas: 0,
            connections: 20,
            is_bounded: None,
        }
    }
}

impl Options {
    /// The lease of calls that name none. The default is 30 s, renewed.
    pub fn lease(self, lease: Lease) -> Self {
        Self { lease, ..self }
    }

    /// How long connecting, a reply, or replicas' acknowledgement may take. The default is 2 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.max(Duration::from_millis(1)), ..self }
    }

    /// How long a call is resent while the server is unavailable, where waits are not bounded. The default is 10 s.
    pub fn retry_for(self, retry_for: Duration) -> Self {
        Self { retry_for, ..self }
    }

    /// Counts a grant or a renewal only once this many replicas have acknowledged it (WAIT). The default is 0.
    pub fn replicas(self, replicas: u32) -> Self {
        Self { replicas, ..self }
    }

    /// The most connections to each node, however many wait. The default is 20, and the least is 2.
    pub fn connections(self, connections: usize) -> Self {
        Self { connections: connections.max(2), ..self }
    }

    /// Whether a wait ends within its limit plus one `timeout`, and any other call within one `timeout`, whatever the
    /// server does. Calls are then resent until that time, not for `retry_for`, and a wait with no limit has none.
    ///
    /// Unless it is set, this is on for the methods that take [`Terms`](crate::Terms) and for their guards, and off for
    /// [`Lock`](crate::Lock) and [`Redlock`](crate::Redlock).
    pub fn bounded_waits(self, is_bounded: bool) -> Self {
        Self { is_bounded: Some(is_bounded), ..self }
    }
}

/// Rounded up, so that the server never counts less than the client.
pub(crate) fn millis(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}
