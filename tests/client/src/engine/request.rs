use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::Cmd;
use uuid::Uuid;

use super::hold::{Key, command};
use crate::options::{after, millis};
use crate::terms::{Mode, Settings};
use crate::{Error, Lease, Options, Result};

/// What a client puts before its keys and its tokens.
#[derive(Clone, Default)]
pub(crate) struct Names {
    pub prefix: Arc<[u8]>,
    /// `label:host:pid:`
    origin: Arc<str>,
}

impl Names {
    pub fn with_label(self, label: Option<&str>) -> Self {
        let (label, host) = (label.map(|label| format!("{label}:")).unwrap_or_default(), gethostname::gethostname());
        Self { origin: format!("{label}{}:{}:", host.display(), std::process::id()).into(), ..self }
    }

    pub fn key(&self, name: &[u8]) -> Key {
        self.prefix.iter().chain(name).copied().collect()
    }

    pub fn token(&self) -> Arc<str> {
        [&*self.origin, Uuid::new_v4().hyphenated().encode_lower(&mut Uuid::encode_buffer())].concat().into()
    }
}

/// Terms that have been checked, with the client's defaults filled in and their clock running.
#[derive(Clone, Copy)]
pub(crate) struct Request {
    mode: Mode,
    pub lease: Lease,
    pub min_hold: Option<Duration>,
    pub max_hold: Option<Duration>,
    /// When the wait for a busy lock ends.
    pub until: Instant,
    /// When the wait for a reply ends.
    pub deadline: Instant,
}

impl Request {
    pub fn new(Settings { mode, wait, lease, min_hold, max_hold }: Settings, options: &Options) -> Result<Self> {
        let lease = lease.unwrap_or(options.lease);
        for (name, span) in [("lease", Some(lease.duration())), ("min_hold", min_hold), ("max_hold", max_hold)] {
            if span == Some(Duration::ZERO) {
                return Err(Error::Invalid(format!("{name} must be positive")));
            }
        }
        if let Mode::Permits { weight, of } = mode
            && (weight == 0 || weight > of || i32::try_from(of).is_err())
        {
            return Err(Error::Invalid(format!("permits must be 1 <= weight <= limit < 2^31, not {weight} of {of}")));
        }
        let lease = lease.at_most(max_hold.unwrap_or(Duration::MAX));
        Ok(Self { mode, lease, min_hold, max_hold, until: after(wait), deadline: options.deadline(wait) })
    }

    /// The same, but with no wait for a busy lock.
    pub fn at_once(self, options: &Options) -> Self {
        Self { until: Instant::now(), deadline: self.deadline.min(options.deadline(Duration::ZERO)), ..self }
    }

    pub fn time_left(&self) -> Duration {
        self.until.saturating_duration_since(Instant::now())
    }

    pub(super) fn command(&self, key: &[u8], token: &str, depth: u32) -> Cmd {
        let mut command = command("LOCK.ACQUIRE", key, token);
        command.arg(millis(self.lease.duration())).arg("DEPTH").arg(depth);
        match self.mode {
            Mode::Exclusive => &mut command,
            Mode::Shared => command.arg("SHARED"),
            Mode::Limited(limit) => command.arg("SHARED").arg("LIMIT").arg(limit),
            Mode::Permits { weight, of } => command.arg("PERMITS").arg(weight).arg("OF").arg(of),
        };
        if let Some(max_hold) = self.max_hold.filter(|_| depth == 1) {
            command.arg("MAXHOLD").arg(millis(max_hold));
        }
        command
    }
}
