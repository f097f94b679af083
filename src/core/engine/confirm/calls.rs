//! Calls that have succeeded, and whose replies wait for replicas or for the restart guard.

use std::collections::BTreeSet;

use hashbrown::HashMap;

use super::replicas::Replicas;
use crate::engine::blocked::{Blocked, Report};
use crate::engine::server::Offset;
use crate::engine::shrink::Shrink;
use crate::engine::watchlist::{Ended, Watchlist};
use crate::lock::{Answer, Connection, Fence, Millis, NotHeld, Refusal};

/// The offset of a call whose change has not been found in the stream yet, which no replica can have.
pub const UNSTAMPED: Offset = Offset::MAX;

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
    pub offset: Offset,
}

/// Only memory limits their number, so each event finds its calls through an index.
#[derive(Default)]
pub struct Calls {
    /// Each with its number in the order of arrival.
    by_connection: HashMap<Connection, (u64, Call)>,
    arrivals: u64,
    by_fence: BTreeSet<(Fence, Connection)>,
    by_due_time: BTreeSet<(Millis, Connection)>,
    /// Those that wait for replicas, by `at_least` and `offset`.
    by_offset: BTreeSet<(usize, Offset, Connection)>,
    /// The others.
    by_horizon: BTreeSet<(Millis, Connection)>,
    unstamped: Vec<Connection>,
    /// Those whose holds have ended.
    ended: Vec<Connection>,
}

const FIRST: Connection = Connection(0);
const LAST: Connection = Connection(u64::MAX);

impl Calls {
    pub fn len(&self) -> usize {
        self.by_connection.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_connection.is_empty()
    }

    /// No call fails before this.
    pub fn due_at(&self) -> Option<Millis> {
        if self.ended.is_empty() { self.by_due_time.first().map(|(at, _)| *at) } else { Some(0) }
    }

    pub fn wait_for_replicas(&self) -> bool {
        !self.by_offset.is_empty()
    }

    pub fn add(&mut self, call: Call) {
        self.arrivals += 1;
        self.unstamped.extend(call.replicas.is_some().then_some(call.caller.connection));
        self.insert(self.arrivals, call);
    }

    /// Gives this offset to the calls that have none. Returns whether there were any.
    pub fn stamp(&mut self, offset: Offset) -> bool {
        let has_any = !self.unstamped.is_empty();
        for connection in std::mem::take(&mut self.unstamped) {
            let wait = self.by_connection.get_mut(&connection).and_then(|(_, call)| call.replicas.as_mut());
            if let Some(wait) = wait.filter(|wait| wait.offset == UNSTAMPED) {
                self.by_offset.remove(&(wait.at_least, wait.offset, connection));
                self.by_offset.insert((wait.at_least, offset, connection));
                wait.offset = offset;
            }
        }
        has_any
    }

    /// Returns whether any call was to report the hold.
    pub fn note_end(&mut self, fence: Fence) -> bool {
        let before = self.ended.len();
        self.ended.extend(self.by_fence.range((fence, FIRST)..=(fence, LAST)).map(|(_, connection)| connection));
        self.ended.len() > before
    }

    pub fn take(&mut self, connection: Connection) -> Option<Call> {
        self.remove(connection).map(|(_, call)| call)
    }

    pub fn into_callers(self) -> impl Iterator<Item = Blocked> {
        self.by_connection.into_values().map(|(_, call)| call.caller)
    }

    /// Takes each call that can be answered, oldest first, with its answer if it has failed. `horizon` is what the
    /// restart guard has synced.
    pub fn take_finished(
        &mut self,
        replicas: &Replicas,
        watchlist: &Watchlist,
        horizon: Millis,
        now: Millis,
    ) -> Vec<(Call, Option<Answer>)> {
        let confirmed = replicas.confirmed();
        let mut candidates = std::mem::take(&mut self.ended);
        let timed = self.by_due_time.range(..=(now, LAST)).chain(self.by_horizon.range(..=(horizon, LAST)));
        candidates.extend(timed.map(|(_, connection)| connection));
        for at_least in (0..).take_while(|at_least| replicas.confirmed_by(*at_least) >= 0) {
            let offset = confirmed.min(replicas.confirmed_by(at_least));
            let met = self.by_offset.range((at_least, Offset::MIN, FIRST)..=(at_least, offset, LAST));
            candidates.extend(met.map(|(_, _, connection)| connection));
        }
        let mut calls: Vec<_> = candidates.into_iter().filter_map(|connection| self.remove(connection)).collect();
        calls.sort_by_key(|(number, _)| *number);

        let mut finished = Vec::with_capacity(calls.len());
        for (number, mut call) in calls {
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
            if failure.is_none() && (call.replicas.is_some() || call.horizon > horizon) {
                self.insert(number, call);
            } else {
                finished.push((call, failure));
            }
        }
        finished
    }

    fn insert(&mut self, number: u64, call: Call) {
        let connection = call.caller.connection;
        self.by_fence.insert((call.report.watch.fence, connection));
        self.by_due_time.insert((call.due_at(), connection));
        match &call.replicas {
            Some(wait) => self.by_offset.insert((wait.at_least, wait.offset, connection)),
            None => self.by_horizon.insert((call.horizon, connection)),
        };
        self.by_connection.insert(connection, (number, call));
    }

    fn remove(&mut self, connection: Connection) -> Option<(u64, Call)> {
        let (number, call) = self.by_connection.remove(&connection)?;
        self.by_connection.shrink_if_sparse();
        self.by_fence.remove(&(call.report.watch.fence, connection));
        self.by_due_time.remove(&(call.due_at(), connection));
        match &call.replicas {
            Some(wait) => self.by_offset.remove(&(wait.at_least, wait.offset, connection)),
            None => self.by_horizon.remove(&(call.horizon, connection)),
        };
        Some((number, call))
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
        if confirmed < self.offset {
            Some(Refusal::Unconfirmed)
        } else {
            (replicas.confirmed_by(self.at_least) < self.offset).then_some(Refusal::TooFewReplicas)
        }
    }
}
