//! The one loop that resends.

use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::{Cmd, ErrorKind, RedisError, RedisResult, Value};
use tokio::sync::watch;

use super::mailbox::Mailbox;
use crate::adapter::{Adapter, Channel, Context};
use crate::error::{is_transient, timed_out};
use crate::runtime::{Backoff, Runtime, before};
use crate::validity::safe_end;
use crate::{Error, Options, Result, Source};

/// A primary, or a Cluster of them. Holds and clean-ups keep it, and so its thread, alive.
pub(crate) struct Server {
    pub options: Options,
    pub runtime: Arc<Runtime>,
    pub(super) disconnects: watch::Sender<()>,
    pub(super) adapter: Arc<Adapter>,
    mailbox: Arc<Mailbox>,
}

impl Server {
    pub fn new(source: impl Source, options: Options, runtime: Arc<Runtime>, disconnects: watch::Sender<()>) -> Self {
        let context = Context { silence_limit: options.silence_limit(), disconnects: disconnects.clone() };
        let adapter = Arc::new(Adapter::new(source, context));
        Self { options, runtime, disconnects, mailbox: Mailbox::new(adapter.clone()), adapter }
    }

    pub(super) fn call<'a>(&'a self, key: &'a Arc<[u8]>, deadline: Instant) -> Call<'a> {
        Call { server: self, key, deadline, in_doubt: false, backoff: Backoff::default(), cause: None }
    }

    /// For a call that waits for no lock.
    pub fn deadline(&self) -> Instant {
        self.options.deadline(Duration::ZERO)
    }
}

pub(super) struct Call<'a> {
    server: &'a Server,
    key: &'a Arc<[u8]>,
    pub deadline: Instant,
    /// A copy was sent whose answer has not come, so it may have run, or be waiting.
    pub in_doubt: bool,
    backoff: Backoff,
    /// Why the latest attempt failed, which says more than that the time ran out.
    cause: Option<RedisError>,
}

/// A successful ACQUIRE or RENEW.
pub(super) struct Grant {
    /// The fence, or the milliseconds left.
    pub number: u64,
    sent_at: Instant,
    /// Only an answer from a box has one.
    lease: Option<Duration>,
}

impl Grant {
    pub fn valid_until(&self, lease: Duration) -> Instant {
        safe_end(self.sent_at, self.lease.unwrap_or(lease))
    }
}

impl Call<'_> {
    /// For a command that is safe to resend.
    pub async fn send(&mut self, command: &Cmd) -> Result<Value> {
        self.send_while(command, |_| true).await
    }

    /// It is resent only while it cannot have run.
    pub async fn send_once(&mut self, command: &Cmd) -> Result<Value> {
        self.send_while(command, |call| !call.in_doubt).await
    }

    async fn send_while(&mut self, command: &Cmd, may_resend: fn(&Self) -> bool) -> Result<Value> {
        let reply = before(self.deadline, async {
            loop {
                match self.attempt(command).await {
                    Err(error) if may_resend(self) => Box::pin(self.prepare_resend(error)).await?,
                    reply => return reply,
                }
            }
        });
        Ok(reply.await.unwrap_or_else(|| Err(self.cause.take().unwrap_or_else(timed_out)))?)
    }

    /// For ACQUIRE and RENEW, whose answers may come through the mailbox. It gives `None` for a busy lock.
    pub async fn lease(&mut self, command: impl Fn() -> Cmd) -> Result<Option<Grant>> {
        let Some(outcome) = before(self.deadline, self.ask_for_lease(command)).await else {
            let cause = self.cause.take().unwrap_or_else(timed_out);
            let is_about_replicas = cause.code() == Some("TRYAGAIN") && cause.to_string().contains("replica");
            let is_unmet = is_about_replicas && self.server.options.replicas > 0;
            return Err(if is_unmet { Error::NotReplicated(cause) } else { cause.into() });
        };
        Ok(outcome?)
    }

    async fn ask_for_lease(&mut self, command: impl Fn() -> Cmd) -> RedisResult<Option<Grant>> {
        let Server { mailbox, options, .. } = self.server;
        let mut ticket = mailbox.ticket();
        loop {
            let (mut command, mut sent_at, mut lease) = (command(), Instant::now(), None);
            if options.replicas > 0 {
                command.arg("REPLICAS").arg(options.replicas);
            }
            ticket.sign(&mut command);
            let mut reply = self.attempt(&command).await;
            if let Ok(Value::SimpleString(status)) = &reply
                && let Some(name) = status.strip_prefix("LATER ")
            {
                let was_in_doubt = std::mem::replace(&mut self.in_doubt, true);
                match ticket.answer(name, self.key).await {
                    Ok(answer) => {
                        (reply, sent_at, lease) = (answer.reply, answer.sent_at, Some(answer.lease));
                        (self.in_doubt, ticket) = (was_in_doubt, mailbox.ticket());
                    }
                    Err(error) => reply = Err(error),
                }
            }
            match reply {
                Ok(Value::Nil) => return Ok(None),
                // The hold has ended since, or only moved to another node.
                Ok(_) if lease == Some(Duration::ZERO) => self.in_doubt = true,
                Ok(reply) => return Ok(Some(Grant { number: integer(reply)?, sent_at, lease })),
                Err(error) => Box::pin(self.prepare_resend(error)).await?,
            }
        }
    }

    async fn attempt(&mut self, command: &Cmd) -> RedisResult<Value> {
        self.server.adapter.send(self.key, command, Channel::Commands, &mut self.in_doubt).await
    }

    /// Fails if resending cannot help. Otherwise it pauses, and looks for the primary in case that has changed.
    async fn prepare_resend(&mut self, error: RedisError) -> RedisResult<()> {
        if !is_transient(&error) {
            return Err(error);
        }
        self.cause = Some(error);
        // If the refresh fails, the known primary is still worth a try.
        let _ = tokio::join!(self.server.adapter.refresh(), self.backoff.pause());
        Ok(())
    }
}

/// Text that looks like a number is no grant.
pub(super) fn integer(reply: Value) -> RedisResult<u64> {
    match reply {
        Value::Int(number @ 0..) => Ok(number.unsigned_abs()),
        other => Err((ErrorKind::UnexpectedReturnType, "the reply is not an integer", format!("{other:?}")).into()),
    }
}
