//! An outermost acquisition: waiting, resending, confirming, and cleaning up after giving up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::{Cmd, cmd};

use crate::hold::Hold;
use crate::node::{Backoff, Node};
use crate::options::millis;
use crate::{Error, Result, Validity};

/// A wait is made of rounds this long, so that a dead server is noticed.
const ROUND: Duration = Duration::from_secs(2);
/// Bridges two rounds or a reconnect. It is also how long a crashed waiter can keep the lock idle.
const KEEP_PLACE_MS: u64 = 500;

#[derive(Clone, Copy)]
pub(crate) enum Mode {
    Exclusive,
    Shared,
    Limited(u32),
}

pub(crate) struct Request<'a> {
    pub node: &'a Node,
    pub key: &'a Arc<[u8]>,
    pub mode: Mode,
    pub lease: Duration,
}

impl Request<'_> {
    pub fn command(&self, token: &str, depth: u32) -> Cmd {
        let mut command = cmd("LOCK.ACQUIRE");
        command.arg(&**self.key).arg(token).arg(millis(self.lease)).arg("DEPTH").arg(depth);
        match self.mode {
            Mode::Exclusive => &mut command,
            Mode::Shared => command.arg("SHARED"),
            Mode::Limited(limit) => command.arg("SHARED").arg("LIMIT").arg(limit),
        };
        command
    }

    pub fn acquire(&self, wait: Duration) -> Result<Option<Hold>> {
        let token = uuid::Uuid::new_v4().to_string();
        let mut may_be_known = false;
        let outcome = self
            .wait_for_grant(&token, wait, &mut may_be_known)
            .and_then(|grant| grant.map(|(fence, sent_at)| self.confirm(&token, fence, sent_at)).transpose());
        if may_be_known && !matches!(outcome, Ok(Some(_))) {
            // If this fails too, the lease or KEEPPLACE cleans up.
            let cancel = cmd("LOCK.CANCEL").arg(&**self.key).arg(&token).clone();
            let _ = self.node.send::<()>(&cancel, Duration::ZERO);
        }
        outcome
    }

    /// Returns the fence, and when the call that got it was sent. Sets `may_be_known` once the server may have a
    /// place or a hold for the token.
    fn wait_for_grant(&self, token: &str, wait: Duration, may_be_known: &mut bool) -> Result<Option<(u64, Instant)>> {
        let started = Instant::now();
        let mut backoff = Backoff::default();
        loop {
            let sent_at = Instant::now();
            let left = wait.saturating_sub(sent_at - started);
            let mut command = self.command(token, 1);
            if !left.is_zero() {
                command.arg("BLOCK").arg(millis(left.min(ROUND))).arg("KEEPPLACE").arg(KEEP_PLACE_MS);
            }
            let outcome = self.node.send::<Option<u64>>(&command, left.min(ROUND));
            *may_be_known |= !left.is_zero() || matches!(outcome, Ok(Some(_)) | Err(Error::Unavailable(_)));
            let has_time = started.elapsed() < wait;
            match outcome {
                Ok(Some(fence)) => return Ok(Some((fence, sent_at))),
                Ok(None) if has_time => backoff = Backoff::default(),
                Ok(None) => return Ok(None),
                Err(error) if error.is_try_again() && !has_time => return Err(error),
                Err(error) if error.is_try_again() => {
                    backoff.note_answer();
                    backoff.pause();
                }
                Err(Error::Unavailable(_)) if backoff.failing_for() < self.node.options.retry_for => backoff.pause(),
                Err(error) => return Err(error),
            }
        }
    }

    /// A lease counts from when it was asked for, so after a long wait it is asked for again.
    fn confirm(&self, token: &str, fence: u64, mut sent_at: Instant) -> Result<Hold> {
        if self.node.options.replicas > 0 || sent_at.elapsed() > self.lease / 10 {
            self.node.retry(|| {
                sent_at = Instant::now();
                self.node.renew(self.key, token, fence, self.lease)
            })?;
        }
        let validity = Validity::new(sent_at, self.lease);
        if !validity.is_valid() {
            return Err(Error::Lost);
        }
        Ok(Hold { key: self.key.clone(), token: token.to_owned(), fence, validity })
    }
}
