//! The calls that a holder makes.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use redis::{Arg, Cmd, Value};
use tokio::sync::oneshot;

use super::call::{Call, Server, integer};
use super::renewer::Renewer;
use super::request::Request;
use crate::options::{after, millis};
use crate::{Error, Result, Validity};

pub(crate) type Key = Arc<[u8]>;

/// What an owner's guards of one lock share.
pub(crate) struct Hold {
    pub server: Arc<Server>,
    pub key: Key,
    pub token: Arc<str>,
    pub fence: u64,
    pub validity: Validity,
    /// It has a maximum hold, so only RENEW can say how long its lease is.
    is_capped: bool,
    pub(super) levels: Mutex<Levels>,
}

#[derive(Default)]
pub(super) struct Levels {
    pub depth: u32,
    pub min_hold: Option<Duration>,
    /// A re-entry now could be answered as exclusive, and then be made shared behind its guard's back.
    pub is_downgrading: bool,
}

pub(super) fn command(name: &str, key: &[u8], token: &str) -> Cmd {
    // Room for the usual options, so that it need not grow.
    let mut command = Cmd::with_capacity(12, key.len() + token.len() + 128);
    command.arg(name).arg(key).arg(token);
    command
}

/// Returns until when the lease can be counted on.
pub(super) async fn renewal(
    call: &mut Call<'_>,
    key: &[u8],
    token: &str,
    fence: u64,
    lease: Duration,
) -> Result<Instant> {
    let renew = || command("LOCK.RENEW", key, token).arg(millis(lease)).arg("FENCE").arg(fence).take();
    let grant = call.lease(renew).await?.ok_or(Error::Lost)?;
    Ok(grant.valid_until(lease.min(Duration::from_millis(grant.number))))
}

impl Hold {
    pub(super) fn new(
        server: &Arc<Server>,
        key: &Key,
        token: &Arc<str>,
        fence: u64,
        until: Instant,
        is_capped: bool,
    ) -> Self {
        let (validity, levels) = (Validity::new(until), Mutex::new(Levels { depth: 1, ..Levels::default() }));
        Self { server: server.clone(), key: key.clone(), token: token.clone(), fence, validity, is_capped, levels }
    }

    pub async fn renew(&self, lease: Duration, deadline: Instant) -> Result<()> {
        let mut call = self.server.call(&self.key, deadline);
        let until = self.while_valid(renewal(&mut call, &self.key, &self.token, self.fence, lease)).await?;
        self.validity.extend(until).then_some(()).ok_or(Error::Lost)
    }

    pub(super) async fn reenter(&self, request: &Request, depth: u32) -> Result<()> {
        let (mut call, lease) = (self.server.call(&self.key, request.deadline), request.lease.duration());
        let reentry = async {
            let grant = call.lease(|| request.command(&self.key, &self.token, depth)).await?;
            grant.filter(|grant| grant.number == self.fence).ok_or(Error::Lost)
        };
        let until = self.while_valid(reentry).await?.valid_until(lease);
        match self.is_capped {
            true => self.renew(lease, request.deadline).await,
            false => self.validity.extend(until).then_some(()).ok_or(Error::Lost),
        }
    }

    pub(super) async fn downgrade(&self) -> Result<()> {
        let downgrade = self.command("LOCK.DOWNGRADE").arg("FENCE").arg(self.fence).take();
        self.while_valid(self.call().send(&downgrade)).await.map(drop)
    }

    pub(super) async fn guarded_call(&self, inner: &Cmd) -> Result<Value> {
        let mut command = self.command("LOCK.CALL").arg(self.fence).take();
        for argument in inner.args_iter() {
            if let Arg::Simple(bytes) = argument {
                command.arg(bytes);
            }
        }
        if !self.server.adapter.notices_disconnects() {
            // It cannot be resent, so a connection that was closed while idle has to be replaced first.
            self.is_held().await?;
        }
        // Not cut short by a loss, since the caller must hear whether the command ran.
        self.validity.is_valid().then_some(()).ok_or(Error::Lost)?;
        self.noting_loss(self.call().send_once(&command).await)
    }

    pub(super) async fn is_held(&self) -> Result<bool> {
        Ok(integer(self.call().send(&self.command("LOCK.HELD")).await?)? > 0)
    }

    /// Sends the release from a task, which resends it for as long as the lease may last. `remaining` is what was left
    /// of the validity when the work ended. The result comes within one timeout.
    pub(super) fn release(
        self: Arc<Self>,
        depth: u32,
        min_hold: Option<Duration>,
        remaining: Duration,
        renewer: Option<Renewer>,
    ) -> Released {
        let (server, (result, released)) = (self.server.clone(), oneshot::channel());
        server.runtime.clean_up(server.options.timeout, async move {
            // Here, since stopping it from the caller's thread would cost a system call.
            drop(renewer);
            let mut release = self.command("LOCK.RELEASE").arg("DEPTH").arg(depth).arg("FENCE").arg(self.fence).take();
            if let Some(min_hold) = min_hold {
                release.arg("MINHOLD").arg(millis(min_hold));
            }
            let mut call = self.call();
            let outcome = call.send(&release).await.map(drop).map_err(overwritten_as_lost);
            let is_unanswered = matches!(outcome, Err(Error::Unavailable(_)));
            // A resent copy finds no hold if the first one ran.
            let is_unknown = is_unanswered || (call.in_doubt && depth == 0 && matches!(outcome, Err(Error::Lost)));
            let outcome = match outcome {
                // Whatever the server says now, the holder could not count on the lock throughout.
                _ if remaining.is_zero() => Err(Error::Lost),
                Err(error) if is_unknown && min_hold.is_none() => {
                    log::warn!("the release of \"{}\" was not confirmed: {error}", self.key.escape_ascii());
                    Ok(())
                }
                outcome => outcome,
            };
            if let Err(Error::Lost) = outcome {
                self.validity.log_loss(&self.key);
            }
            let _ = result.send(self.noting_loss(outcome));
            if is_unanswered {
                call.deadline = after(remaining.saturating_add(self.server.options.timeout));
                let _ = call.send(&release).await;
            }
        });
        released
    }

    fn command(&self, name: &str) -> Cmd {
        command(name, &self.key, &self.token)
    }

    fn call(&self) -> Call<'_> {
        self.server.call(&self.key, self.server.deadline())
    }

    async fn while_valid<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        self.noting_loss(tokio::select! {
            biased;
            () = self.validity.ended() => Err(Error::Lost),
            outcome = call => outcome.map_err(overwritten_as_lost),
        })
    }

    fn noting_loss<T>(&self, outcome: Result<T>) -> Result<T> {
        if let Err(Error::Lost) = outcome {
            self.validity.lose(&self.key);
        }
        outcome
    }
}

/// A held key that has another type of value has been overwritten.
fn overwritten_as_lost(error: Error) -> Error {
    if let Error::WrongType = error { Error::Lost } else { error }
}

pub(super) type Released = oneshot::Receiver<Result<()>>;
