//! One command on its way to a server, and its outcome on the way back.

use std::future::poll_fn;
use std::io;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use futures_util::task::AtomicWaker;
use redis::{Cmd, RedisError, Value};

use crate::Error;
use crate::runtime::locked;

pub(crate) struct Call {
    pub command: Cmd,
    pub manner: Manner,
    /// It follows an ASK redirection.
    pub(super) is_asking: bool,
    pub(super) flight: Option<Arc<()>>,
}

#[derive(Clone)]
pub(crate) enum Manner {
    Quick,
    /// It must not run twice, so it is sent only on a connection that has just answered this other command.
    Probed(Cmd),
    /// Followed by a WAIT of this long, on the same connection.
    Acknowledged(Duration),
    /// The server may block it for this long.
    Blocking(Duration),
}

impl Call {
    pub fn new(command: Cmd, manner: Manner) -> Self {
        Self { command, manner, is_asking: false, flight: None }
    }

    /// Keeps a clone of `flights` until it is answered, or its connection is closed.
    pub fn in_flight(mut self, flights: &Arc<()>) -> Self {
        self.flight = Some(flights.clone());
        self
    }

    pub(super) fn blocks_for(&self) -> Duration {
        match self.manner {
            Manner::Acknowledged(span) | Manner::Blocking(span) => span,
            _ => Duration::ZERO,
        }
    }
}

pub(crate) type Outcome = Result<Value, Failure>;

pub(crate) struct Failure {
    pub error: Error,
    /// False if the command was never sent, or the server refused it.
    pub may_have_run: bool,
}

impl Failure {
    pub(super) fn unsent(error: RedisError) -> Self {
        Self { error: error.into(), may_have_run: false }
    }

    pub(super) fn after_sending(error: RedisError) -> Self {
        Self { may_have_run: error.code().is_none(), error: error.into() }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

pub(super) fn timed_out() -> RedisError {
    io::Error::new(io::ErrorKind::TimedOut, "timed out").into()
}

/// The sending side of a call.
pub(super) struct Job {
    pub call: Call,
    progress: Arc<Progress>,
}

/// The caller's side. Dropping it withdraws the call, unless that has been sent.
pub(super) struct Ticket(Arc<Progress>);

#[derive(Default)]
struct Progress {
    stage: Mutex<Stage>,
    caller: AtomicWaker,
}

#[derive(Default)]
enum Stage {
    #[default]
    Queued,
    Sent,
    Done(Outcome),
    Withdrawn,
}

impl Job {
    pub fn new(call: Call) -> (Self, Ticket) {
        let progress = Arc::<Progress>::default();
        (Self { call, progress: progress.clone() }, Ticket(progress))
    }

    /// Returns false if the call was withdrawn, and must not be sent.
    pub fn start(&self) -> bool {
        let mut stage = locked(&self.progress.stage);
        let is_wanted = matches!(*stage, Stage::Queued);
        if is_wanted {
            *stage = Stage::Sent;
        }
        is_wanted
    }

    pub fn finish(self, outcome: Outcome) {
        drop(self.call);
        *locked(&self.progress.stage) = Stage::Done(outcome);
        self.progress.caller.wake();
    }
}

impl Ticket {
    pub async fn outcome(&self) -> Outcome {
        poll_fn(|context| {
            self.0.caller.register(context.waker());
            let mut stage = locked(&self.0.stage);
            match std::mem::take(&mut *stage) {
                Stage::Done(outcome) => Poll::Ready(outcome),
                unfinished => {
                    *stage = unfinished;
                    Poll::Pending
                }
            }
        })
        .await
    }

    /// Returns false if it is too late for that.
    pub fn withdraw(&self) -> bool {
        let mut stage = locked(&self.0.stage);
        let is_queued = matches!(*stage, Stage::Queued);
        if is_queued {
            *stage = Stage::Withdrawn;
        }
        is_queued
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.withdraw();
    }
}
