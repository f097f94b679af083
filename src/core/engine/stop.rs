//! Why grants are stopped, in words.

use std::fmt;

use crate::lock::Millis;

/// Why no new hold is granted, and for about how much longer. It displays as the reply to a call that meets it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stop {
    pub cause: StopCause,
    pub left_ms: Millis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopCause {
    GraceSetting,
    Restart,
    LateReplica,
    /// A replica is late, and the time until it is left out is not running.
    MaybeReplaced,
}

impl StopCause {
    /// As INFO has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::GraceSetting => "grace-ms",
            Self::Restart => "restart",
            Self::LateReplica | Self::MaybeReplaced => "replica",
        }
    }
}

impl fmt::Display for Stop {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let left_ms = self.left_ms;
        match self.cause {
            StopCause::GraceSetting => write!(
                out,
                "TRYAGAIN no lock is granted for lock.grace-ms after start-up or promotion: {left_ms} ms are left"
            ),
            StopCause::Restart => write!(
                out,
                "TRYAGAIN no lock is granted for another {left_ms} ms, because a restart may have lost holds whose \
                 leases still run (lock.restart-guard)"
            ),
            StopCause::LateReplica => write!(
                out,
                "TRYAGAIN no lock is granted or renewed while a replica is late. It is left out in {left_ms} ms; if it is \
                 gone for good, set lock.replica-timeout-ms to 0 and back"
            ),
            StopCause::MaybeReplaced => out.write_str(
                "TRYAGAIN no lock is granted or renewed while a replica is late. It may have been promoted, since too few \
                 Sentinels or cluster primaries are in touch; if they are gone for good, set lock.replica-timeout-ms \
                 to 0 and back",
            ),
        }
    }
}
