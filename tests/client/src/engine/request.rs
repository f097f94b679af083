use std::time::{Duration, Instant};

use redis::Cmd;

use crate::claim::Claim;
use crate::options::millis;
use crate::retry::Patience;
use crate::terms::{Mode, Wish};
use crate::{Lease, Options, Result};

/// A wish, with the client's defaults filled in and its clock running.
#[derive(Clone, Copy)]
pub(crate) struct Request {
    mode: Mode,
    pub lease: Lease,
    pub min_hold: Option<Duration>,
    pub max_hold: Option<Duration>,
    /// When the wait ends, if it has a limit.
    pub until: Option<Instant>,
    pub patience: Patience,
    pub is_bounded: bool,
}

impl Request {
    /// For the methods that take `Terms`.
    pub fn checked(wish: Wish, options: &Options) -> Result<Self> {
        wish.check(options.lease).map(|()| Self::new(wish, options, true))
    }

    /// `by_default` applies unless [`Options::bounded_waits`] is set.
    pub fn new(wish: Wish, options: &Options, by_default: bool) -> Self {
        let Wish { mode, wait, lease, min_hold, max_hold } = wish;
        let lease = lease.unwrap_or(options.lease).at_most(max_hold.unwrap_or(Duration::MAX));
        let is_bounded = options.is_bounded.unwrap_or(by_default);
        let (until, patience) = (Instant::now().checked_add(wait), Patience::new(options, is_bounded, wait));
        Self { mode, lease, min_hold, max_hold, until, patience, is_bounded }
    }

    pub fn time_left(&self) -> Duration {
        self.until.map_or(Duration::MAX, |until| until.saturating_duration_since(Instant::now()))
    }

    pub fn command(&self, claim: &Claim, depth: u32) -> Cmd {
        let mut command = claim.command("LOCK.ACQUIRE");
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
