use std::collections::{BTreeMap, BTreeSet};

use super::{Connection, Millis, Terms, Ticket};

/// An ACQUIRE that is blocked.
#[derive(Clone, Debug)]
pub(super) struct Call {
    pub ticket: Ticket,
    pub connection: Connection,
    pub terms: Terms,
    pub timeout_at: Option<Millis>,
    pub keep_place_ms: Option<Millis>,
}

impl Call {
    /// How many real connections it blocks.
    pub fn connections(&self) -> usize {
        usize::from(!self.connection.is_mailbox_call())
    }
}

/// The calls blocked on one place, in order of arrival. More than one is rare, so only the rest allocate.
#[derive(Debug, Default)]
pub(super) struct Calls {
    first: Option<Call>,
    later: Option<Box<Later>>,
}

/// Never empty.
#[derive(Debug, Default)]
struct Later {
    calls: BTreeMap<Ticket, Call>,
    timeouts: BTreeSet<(Millis, Ticket)>,
}

impl Calls {
    pub fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.later.as_ref().map_or(0, |later| later.calls.len())
    }

    pub fn is_empty(&self) -> bool {
        self.first.is_none() && self.later.is_none()
    }

    pub fn next_timeout(&self) -> Option<(Millis, Ticket)> {
        let first = self.first.as_ref().and_then(|call| Some((call.timeout_at?, call.ticket)));
        let Some(later) = &self.later else { return first };
        first.into_iter().chain(later.timeouts.first().copied()).min()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Call> {
        self.first.iter().chain(self.later.iter().flat_map(|later| later.calls.values()))
    }

    pub fn push(&mut self, call: Call) {
        if self.is_empty() {
            self.first = Some(call);
        } else {
            let later = self.later.get_or_insert_default();
            later.timeouts.extend(call.timeout_at.map(|at| (at, call.ticket)));
            later.calls.insert(call.ticket, call);
        }
    }

    pub fn pop(&mut self) -> Option<Call> {
        self.first.take().or_else(|| self.remove(*self.later.as_ref()?.calls.first_key_value()?.0))
    }

    pub fn remove(&mut self, ticket: Ticket) -> Option<Call> {
        if self.first.as_ref().is_some_and(|call| call.ticket == ticket) {
            return self.first.take();
        }
        let later = self.later.as_mut()?;
        let call = later.calls.remove(&ticket)?;
        if let Some(at) = call.timeout_at {
            later.timeouts.remove(&(at, ticket));
        }
        self.later.take_if(|later| later.calls.is_empty());
        Some(call)
    }
}
