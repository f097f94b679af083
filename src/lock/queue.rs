use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashMap;

use super::{Connection, Millis, Mode, Terms, Token};

/// Finds one blocked call again. Places and calls are numbered from 1, in order of arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    place: u64,
    call: u64,
}

/// In an alarm's ticket: the alarm is for the end of the place's KEEPPLACE, not for a call.
const NO_CALL: u64 = 0;

/// An ACQUIRE that is blocked.
#[derive(Clone, Debug)]
pub(super) struct Call {
    pub connection: Connection,
    pub terms: Terms,
    pub timeout_at: Option<Millis>,
    pub keep_place_ms: Option<Millis>,
}

/// One token's position. It lasts while a call is blocked on it or a KEEPPLACE runs.
#[derive(Debug)]
pub(super) struct Place {
    pub token: Token,
    pub mode: Mode,
    pub since: Millis,
    calls: BTreeMap<u64, Call>,
    kept_until: Option<Millis>,
}

impl Place {
    pub fn has_blocked_call(&self) -> bool {
        !self.calls.is_empty()
    }

    pub fn into_calls(self) -> impl Iterator<Item = Call> {
        self.calls.into_values()
    }
}

/// One lock's waiters, first in, first out. Joining and leaving anywhere take logarithmic time.
#[derive(Debug, Default)]
pub struct Queue {
    places: BTreeMap<u64, Place>,
    numbers: HashMap<Token, u64>,
    alarms: BTreeSet<(Millis, Ticket)>,
    last_number: u64,
}

impl Queue {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.places.len()
    }

    /// Whether the next turn belongs to a token that has to ask for it.
    pub fn head_is_away(&self) -> bool {
        self.head().is_some_and(|place| !place.has_blocked_call())
    }

    /// When a call next times out or a KEEPPLACE ends.
    pub fn next_alarm(&self) -> Option<Millis> {
        self.alarms.first().map(|(at, _)| *at)
    }

    /// The call's connection has closed.
    pub fn hang_up(&mut self, ticket: Ticket, now: Millis) {
        self.end_call(ticket, Some(now));
    }

    /// Empties the queue, and says whose calls were blocked.
    pub fn dismiss(&mut self) -> impl Iterator<Item = Connection> + use<> {
        std::mem::take(self).places.into_values().flat_map(Place::into_calls).map(|call| call.connection)
    }

    pub(super) fn head(&self) -> Option<&Place> {
        self.places.values().next()
    }

    pub(super) fn place_of(&self, token: &[u8]) -> Option<&Place> {
        self.places.get(self.numbers.get(token)?)
    }

    pub(super) fn block(&mut self, token: &[u8], call: Call, now: Millis) -> Ticket {
        let ticket = Ticket { place: self.join(token, call.terms.mode, now), call: self.next_number() };
        self.alarms.extend(call.timeout_at.map(|at| (at, ticket)));
        if let Some(place) = self.places.get_mut(&ticket.place) {
            place.calls.insert(ticket.call, call);
        }
        ticket
    }

    pub(super) fn keep(&mut self, token: &[u8], mode: Mode, now: Millis, keep_place_ms: Millis) {
        let number = self.join(token, mode, now);
        self.keep_until(number, now + keep_place_ms);
    }

    pub(super) fn remove(&mut self, token: &[u8]) -> Option<Place> {
        self.remove_place(*self.numbers.get(token)?)
    }

    pub(super) fn remove_head(&mut self) -> Option<Place> {
        self.remove_place(*self.places.keys().next()?)
    }

    /// Handles the earliest alarm, and returns the call if it was a time-out. That call's KEEPPLACE starts at
    /// `keep_from`, if given.
    pub(super) fn ring_alarm(&mut self, keep_from: Option<Millis>) -> Option<Call> {
        let (_, ticket) = self.alarms.pop_first()?;
        if ticket.call != NO_CALL {
            return self.end_call(ticket, keep_from);
        }
        self.places.get_mut(&ticket.place)?.kept_until = None;
        self.remove_if_lapsed(ticket.place);
        None
    }

    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    fn join(&mut self, token: &[u8], mode: Mode, now: Millis) -> u64 {
        if let Some(number) = self.numbers.get(token) {
            return *number;
        }
        let (number, token) = (self.next_number(), Token::new(token));
        self.numbers.insert(token.clone(), number);
        self.places.insert(number, Place { token, mode, since: now, calls: BTreeMap::new(), kept_until: None });
        number
    }

    fn keep_until(&mut self, number: u64, until: Millis) {
        let Some(place) = self.places.get_mut(&number).filter(|place| place.kept_until < Some(until)) else { return };
        let ticket = Ticket { place: number, call: NO_CALL };
        if let Some(earlier) = place.kept_until.replace(until) {
            self.alarms.remove(&(earlier, ticket));
        }
        self.alarms.insert((until, ticket));
    }

    fn end_call(&mut self, ticket: Ticket, keep_from: Option<Millis>) -> Option<Call> {
        let call = self.places.get_mut(&ticket.place)?.calls.remove(&ticket.call)?;
        if let Some(at) = call.timeout_at {
            self.alarms.remove(&(at, ticket));
        }
        if let Some((from, keep_ms)) = keep_from.zip(call.keep_place_ms) {
            self.keep_until(ticket.place, from + keep_ms);
        }
        self.remove_if_lapsed(ticket.place);
        Some(call)
    }

    fn remove_if_lapsed(&mut self, number: u64) {
        if self.places.get(&number).is_some_and(|place| !place.has_blocked_call() && place.kept_until.is_none()) {
            self.remove_place(number);
        }
    }

    fn remove_place(&mut self, number: u64) -> Option<Place> {
        let place = self.places.remove(&number)?;
        self.numbers.remove(&place.token);
        if self.numbers.len() * 8 + 64 < self.numbers.capacity() {
            self.numbers.shrink_to(self.numbers.len() * 2);
        }
        let timeouts = place.calls.iter().map(|(call, blocked)| (*call, blocked.timeout_at));
        for (call, at) in timeouts.chain([(NO_CALL, place.kept_until)]) {
            if let Some(at) = at {
                self.alarms.remove(&(at, Ticket { place: number, call }));
            }
        }
        Some(place)
    }
}
