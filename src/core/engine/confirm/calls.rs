//! Calls that have succeeded, and whose replies wait for replicas or for the restart guard.

use super::replicas::Replicas;
use crate::engine::blocked::{Blocked, Report};
use crate::engine::server::Offset;
use crate::engine::shrink::Shrink;
use crate::engine::watchlist::{Ended, Watchlist};
use crate::lock::{Answer, Connection, Millis, NotHeld, Refusal, earliest};

pub struct Call {
    pub caller: Blocked,
    pub report: Report,
    /// The horizon that the restart guard must have synced.
    pub horizon: Millis,
    pub replicas: Option<ReplicaWait>,
}

pub struct ReplicaWait {
    /// Beside all counted replicas, at least this many must have the change.
    pub at_least: usize,
    pub give_up_at: Millis,
    /// An offset that includes the change, from the first reading after it.
    pub offset: Option<Offset>,
}

#[derive(Default)]
pub struct Calls {
    waiting: Vec<Call>,
    /// No call fails before this.
    due_at: Option<Millis>,
    wait_for_replicas: bool,
    has_unstamped: bool,
}

impl Calls {
    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn due_at(&self) -> Option<Millis> {
        self.due_at
    }

    pub fn wait_for_replicas(&self) -> bool {
        self.wait_for_replicas
    }

    pub fn add(&mut self, call: Call) {
        self.due_at = earliest(self.due_at, Some(call.due_at()));
        self.wait_for_replicas |= call.replicas.is_some();
        self.has_unstamped |= call.replicas.is_some();
        self.waiting.push(call);
    }

    /// Gives this offset to the calls that have none. Returns whether there were any.
    pub fn stamp(&mut self, offset: Offset) -> bool {
        let waits = self.waiting.iter_mut().rev().filter_map(|call| call.replicas.as_mut());
        waits.take_while(|wait| wait.offset.is_none()).for_each(|wait| wait.offset = Some(offset));
        std::mem::take(&mut self.has_unstamped)
    }

    /// A hold that one of the calls is to report has ended.
    pub fn make_due(&mut self) {
        self.due_at = Some(0);
    }

    pub fn take_where(&mut self, matches: impl Fn(Connection) -> bool) -> Vec<Call> {
        self.waiting.extract_if(.., |call| matches(call.caller.connection)).collect()
    }

    /// Takes each call that can be answered, with its answer if it has failed. `horizon` is what the restart guard has
    /// synced.
    pub fn take_finished(
        &mut self,
        replicas: &Replicas,
        watchlist: &Watchlist,
        horizon: Millis,
        now: Millis,
    ) -> Vec<(Call, Option<Answer>)> {
        (self.due_at, self.wait_for_replicas) = (None, false);
        let confirmed = replicas.confirmed();
        let mut failures = Vec::new();
        let is_finished = |call: &mut Call| {
            call.replicas.take_if(|wait| wait.shortfall(confirmed, replicas).is_none());
            let overdue = call.replicas.as_ref().filter(|wait| now >= wait.give_up_at);
            let failure = match (watchlist.end_of(&call.report.watch), call.report.answer) {
                (Some(Ended::OnRequest), Answer::Granted(_)) => Some(Answer::Cancelled),
                (Some(Ended::OnRequest), _) => Some(Answer::Refused(Refusal::NotHeld(NotHeld::Free))),
                (ended, _) if ended.is_some() || now > call.report.deadline => {
                    Some(Answer::Refused(Refusal::EndedUnconfirmed))
                }
                _ => overdue.and_then(|wait| wait.shortfall(confirmed, replicas)).map(Answer::Refused),
            };
            let waits_on = failure.is_none() && (call.replicas.is_some() || call.horizon > horizon);
            if waits_on {
                self.due_at = earliest(self.due_at, Some(call.due_at()));
                self.wait_for_replicas |= call.replicas.is_some();
            } else {
                failures.push(failure);
            }
            !waits_on
        };
        let finished: Vec<Call> = self.waiting.extract_if(.., is_finished).collect();
        self.waiting.shrink_if_sparse();
        finished.into_iter().zip(failures).collect()
    }
}

impl Call {
    fn due_at(&self) -> Millis {
        self.replicas.as_ref().map_or(Millis::MAX, |wait| wait.give_up_at).min(self.report.deadline + 1)
    }
}

impl ReplicaWait {
    /// Why the change is not confirmed, if it is not. `confirmed` is `replicas.confirmed()`.
    fn shortfall(&self, confirmed: Offset, replicas: &Replicas) -> Option<Refusal> {
        let offset = self.offset.unwrap_or(Offset::MAX);
        if confirmed < offset {
            Some(Refusal::Unconfirmed)
        } else {
            (replicas.confirmed_by(self.at_least) < offset).then_some(Refusal::TooFewReplicas)
        }
    }
}
