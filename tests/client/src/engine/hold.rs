//! The calls that a holder makes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::{Arg, Cmd, ErrorKind, RedisError, Value};

use super::Request;
use super::server::{Server, User};
use crate::claim::Claim;
use crate::options::millis;
use crate::retry::{Patience, Retry};
use crate::transport::{Failure, Manner};
use crate::watchdog::Watch;
use crate::{Error, Result, Validity};

/// What an owner's guards of one lock, and their watchdogs, share.
pub(crate) struct Hold {
    pub(super) user: User,
    pub claim: Arc<Claim>,
    pub fence: u64,
    pub validity: Validity,
    /// It has a maximum hold, so only RENEW can say how long its lease is.
    pub(super) is_capped: bool,
}

impl Hold {
    pub(super) fn server(&self) -> &Arc<Server> {
        &self.user.0
    }

    pub(super) fn watch(self: &Arc<Self>, lease: Duration) -> Watch {
        let hold = self.clone();
        Watch::start(&self.server().runtime, lease, self.validity.clone(), move || {
            let hold = hold.clone();
            async move { renew_once(hold.server(), &hold.claim, hold.fence, lease, None).await }
        })
    }

    pub(super) async fn renew(&self, lease: Duration, patience: Patience) -> Result<()> {
        self.extend(patience, || renew_once(self.server(), &self.claim, self.fence, lease, patience.deadline)).await
    }

    pub(super) async fn reenter(&self, request: &Request, depth: u32) -> Result<()> {
        let (server, lease, deadline) = (self.server(), request.lease.duration(), request.patience.deadline);
        let command = request.command(&self.claim, depth);
        let attempt = || async {
            let reply = server.send(&self.claim.key, &command, Manner::Quick, deadline).await;
            if integer(reply.map_err(|failure| failure.error.or_too_old())?)? != self.fence {
                Err(Error::Lost)
            } else if server.options.replicas > 0 || self.is_capped {
                renew_once(server, &self.claim, self.fence, lease, deadline).await
            } else {
                Ok(lease)
            }
        };
        self.extend(request.patience, attempt).await
    }

    pub(super) async fn downgrade(&self, patience: Patience) -> Result<()> {
        let mut downgrade = self.claim.command("LOCK.DOWNGRADE");
        downgrade.arg("FENCE").arg(self.fence);
        self.noting_loss(self.server().send_until_answered(&self.claim.key, &downgrade, patience).await).map(drop)
    }

    /// It is resent only while it cannot have run.
    pub(super) async fn call(&self, command: &Cmd, patience: Patience) -> Result<Value> {
        let (server, mut call) = (self.server(), self.claim.command("LOCK.CALL"));
        call.arg(self.fence);
        for argument in command.args_iter() {
            if let Arg::Simple(bytes) = argument {
                call.arg(bytes);
            }
        }
        let mut retry = Retry::new(&server.runtime, patience);
        loop {
            let manner = Manner::Probed(self.claim.command("LOCK.HELD"));
            match server.send(&self.claim.key, &call, manner, patience.deadline).await {
                Err(Failure { error: error @ Error::Unavailable(_), may_have_run: false }) => {
                    self.validity.is_valid().then_some(()).ok_or(Error::Lost)?;
                    retry.after(error).await?;
                }
                outcome => return self.noting_loss(outcome.map_err(Error::from)),
            }
        }
    }

    pub(super) async fn is_held(&self, patience: Patience) -> Result<bool> {
        let held = self.claim.command("LOCK.HELD");
        Ok(integer(self.server().send_until_answered(&self.claim.key, &held, patience).await?)? > 0)
    }

    /// Sends a call that extends the lease until it is answered, and counts the lease from the last attempt.
    async fn extend<Attempt>(&self, patience: Patience, attempt: impl Fn() -> Attempt) -> Result<()>
    where
        Attempt: Future<Output = Result<Duration>>,
    {
        let mut retry = Retry::new(&self.server().runtime, patience);
        while self.validity.is_valid() {
            let sent_at = Instant::now();
            match self.noting_loss(attempt().await) {
                Ok(lease) => return self.validity.extend(sent_at, lease).then_some(()).ok_or(Error::Lost),
                Err(error) => retry.after(error).await?,
            }
        }
        Err(Error::Lost)
    }

    pub(super) fn noting_loss<T>(&self, outcome: Result<T>) -> Result<T> {
        if let Err(Error::Lost) = outcome {
            self.validity.end();
        }
        outcome
    }
}

/// One attempt, acknowledged by replicas if the options ask for that. Returns the lease that can be counted on.
pub(super) async fn renew_once(
    server: &Server,
    claim: &Claim,
    fence: u64,
    lease: Duration,
    deadline: Option<Instant>,
) -> Result<Duration> {
    let mut renew = claim.command("LOCK.RENEW");
    renew.arg(millis(lease)).arg("FENCE").arg(fence);
    // WAIT ends early enough to hear its answer, and to give an unacknowledged grant back.
    let left = deadline.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()) / 4 * 3);
    let manner = match server.options.replicas {
        0 => Manner::Quick,
        _ => Manner::Acknowledged(server.options.timeout.min(left)),
    };
    let left_ms = integer(server.send(&claim.key, &renew, manner, deadline).await?)?;
    Ok(lease.min(Duration::from_millis(left_ms)))
}

/// Text that looks like a number is no grant.
pub(super) fn integer(reply: Value) -> Result<u64> {
    match reply {
        Value::Int(number @ 0..) => Ok(number.unsigned_abs()),
        other => {
            let cause = (ErrorKind::UnexpectedReturnType, "the reply is not an integer", format!("{other:?}"));
            Err(RedisError::from(cause).into())
        }
    }
}
