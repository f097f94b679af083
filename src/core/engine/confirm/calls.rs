//! Calls that have succeeded, and whose replies wait for replicas or for the restart guard.

use std::collections::VecDeque;

use hashbrown::HashMap;
use hashbrown::hash_map::Entry;

use super::replicas::Replicas;
use crate::engine::id::LockId;
use crate::engine::server::{Handle, Offset};
use crate::lock::{Answer, Connection, Depth, Fence, Holds, Millis, NotHeld, Refusal, Token, earliest};

pub struct Call {
    pub handle: Handle,
    pub connection: Connection,
    pub answer: Answer,
    pub undo: Undo,
    /// The end of the lease that the answer reports.
    pub deadline: Millis,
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

/// What a call added to its hold, to be taken off again if the call fails.
pub struct Undo {
    pub lock: LockId,
    pub token: Token,
    pub fence: Fence,
    pub levels: Depth,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Ended {
    /// By its own token's RELEASE or CANCEL.
    OnRequest,
    Otherwise,
}

/// What has become of a hold while calls or undos refer to it.
#[derive(Default)]
struct Watched {
    references: usize,
    /// How many replies have reported success on it.
    successes: u64,
    ended: Option<Ended>,
}

/// Each call and undo comes with its hold's `successes` when the call was made.
#[derive(Default)]
pub struct Calls {
    waiting: Vec<(Call, u64)>,
    undos: VecDeque<(Undo, u64)>,
    holds: HashMap<Fence, Watched>,
    /// No call fails before this.
    due_at: Option<Millis>,
    wait_for_replicas: bool,
    has_unstamped: bool,
}

impl Calls {
    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.holds.is_empty()
    }

    pub fn due_at(&self) -> Option<Millis> {
        self.due_at
    }

    pub fn wait_for_replicas(&self) -> bool {
        self.wait_for_replicas
    }

    pub fn add(&mut self, call: Call) {
        let watched = self.holds.entry(call.undo.fence).or_default();
        watched.references += 1;
        self.due_at = earliest(self.due_at, Some(call.due_at()));
        self.wait_for_replicas |= call.replicas.is_some();
        self.has_unstamped |= call.replicas.is_some();
        self.waiting.push((call, watched.successes));
    }

    /// Gives this offset to the calls that have none. Returns whether there were any.
    pub fn stamp(&mut self, offset: Offset) -> bool {
        let waits = self.waiting.iter_mut().rev().filter_map(|(call, _)| call.replicas.as_mut());
        waits.take_while(|wait| wait.offset.is_none()).for_each(|wait| wait.offset = Some(offset));
        std::mem::take(&mut self.has_unstamped)
    }

    pub fn note_success(&mut self, fence: Fence) {
        self.holds.entry(fence).and_modify(|watched| watched.successes += 1);
    }

    /// Returns whether anything refers to the hold.
    pub fn note_end(&mut self, fence: Fence, ended: Ended) -> bool {
        let Some(watched) = self.holds.get_mut(&fence) else { return false };
        watched.ended.get_or_insert(ended);
        self.due_at = Some(0);
        true
    }

    /// Returns whether anything refers to one of the holds.
    pub fn unlinked(&mut self, holds: &Holds) -> bool {
        let fences: Vec<Fence> = match holds.len() <= self.waiting.len() {
            true => holds.iter().map(|hold| hold.fence).collect(),
            false => {
                self.fences_where(|undo| holds.get(undo.token.bytes()).is_some_and(|hold| hold.fence == undo.fence))
            }
        };
        fences.into_iter().filter(|fence| self.note_end(*fence, Ended::Otherwise)).count() > 0
    }

    pub fn emptied(&mut self, db: Option<i32>) {
        for fence in self.fences_where(|undo| db.is_none_or(|db| db == undo.lock.name().db)) {
            self.note_end(fence, Ended::Otherwise);
        }
    }

    pub fn remove(&mut self, connection: Connection) -> Option<Handle> {
        let (call, _) = self.waiting.remove(self.waiting.iter().position(|(call, _)| call.connection == connection)?);
        release(&mut self.holds, call.undo.fence);
        Some(call.handle)
    }

    pub fn into_handles(self) -> impl Iterator<Item = Handle> {
        self.waiting.into_iter().map(|(call, _)| call.handle)
    }

    /// Answers each call that can be answered. `horizon` is what the restart guard has synced.
    pub fn answer(&mut self, replicas: &Replicas, horizon: Millis, now: Millis, mut send: impl FnMut(Handle, Answer)) {
        (self.due_at, self.wait_for_replicas) = (None, false);
        let confirmed = replicas.confirmed();
        let capacity = self.waiting.len();
        for (mut call, successes) in std::mem::replace(&mut self.waiting, Vec::with_capacity(capacity)) {
            call.replicas.take_if(|wait| wait.shortfall(confirmed, replicas).is_none());
            let watched = self.holds.entry(call.undo.fence).or_default();
            let overdue = call.replicas.as_ref().filter(|wait| now >= wait.give_up_at);
            let failure = match (watched.ended, call.answer) {
                (Some(Ended::OnRequest), Answer::Granted(_)) => Some(Answer::Cancelled),
                (Some(Ended::OnRequest), _) => Some(Answer::Refused(Refusal::NotHeld(NotHeld::Free))),
                (ended, _) if ended.is_some() || now > call.deadline => {
                    Some(Answer::Refused(Refusal::EndedUnconfirmed))
                }
                _ => overdue.and_then(|wait| wait.shortfall(confirmed, replicas)).map(Answer::Refused),
            };
            if failure.is_none() && (call.replicas.is_some() || call.horizon > horizon) {
                self.due_at = earliest(self.due_at, Some(call.due_at()));
                self.wait_for_replicas |= call.replicas.is_some();
                self.waiting.push((call, successes));
                continue;
            }
            watched.successes += u64::from(failure.is_none());
            send(call.handle, failure.unwrap_or(call.answer));
            if failure.is_some() && call.undo.levels > 0 {
                self.undos.push_back((call.undo, successes));
            } else {
                release(&mut self.holds, call.undo.fence);
            }
        }
    }

    pub fn next_undo(&self) -> Option<&LockId> {
        self.undos.front().map(|(undo, _)| &undo.lock)
    }

    pub fn take_undo(&mut self) -> Option<Undo> {
        let (undo, successes) = self.undos.pop_front()?;
        let is_unreported = self.holds.get(&undo.fence).is_some_and(|watched| watched.successes == successes);
        release(&mut self.holds, undo.fence);
        is_unreported.then_some(undo)
    }

    fn fences_where(&self, matches: impl Fn(&Undo) -> bool) -> Vec<Fence> {
        self.waiting.iter().map(|(call, _)| &call.undo).filter(|undo| matches(undo)).map(|undo| undo.fence).collect()
    }
}

impl Call {
    fn due_at(&self) -> Millis {
        self.replicas.as_ref().map_or(Millis::MAX, |wait| wait.give_up_at).min(self.deadline + 1)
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

fn release(holds: &mut HashMap<Fence, Watched>, fence: Fence) {
    if let Entry::Occupied(mut watched) = holds.entry(fence) {
        watched.get_mut().references -= 1;
        if watched.get().references == 0 {
            watched.remove();
        }
    }
}
