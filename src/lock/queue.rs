use super::alarms::Alarms;
use super::calls::{Call, Calls};
use super::roster::{Roster, Slot};
use super::{Millis, Mode, Terms, Ticket, Token, earliest};

/// The engine's number for a place's HOLDING list.
pub type ListId = u64;

/// What NOTIFY leaves with a place: the hold to begin in its turn, and where to say so.
#[derive(Debug)]
pub(super) struct Standing {
    pub terms: Terms,
    pub channel: Box<[u8]>,
}

/// One token's position. It lasts while a call is blocked on it or a KEEPPLACE runs.
#[derive(Debug)]
pub struct Place {
    pub token: Token,
    pub mode: Mode,
    /// That of the token's latest call.
    pub permit_limit: u32,
    pub since: Millis,
    /// Higher than that of every place ahead.
    pub number: u64,
    pub(super) standing: Option<Box<Standing>>,
    holding: Option<ListId>,
    pub(super) calls: Calls,
    kept_until: Option<Millis>,
    ahead: Option<Slot>,
    behind: Option<Slot>,
}

impl Place {
    pub fn has_blocked_call(&self) -> bool {
        !self.calls.is_empty()
    }

    /// Whether its turn needs no further call. If not, the lock is reserved for it.
    pub fn takes_its_turn(&self) -> bool {
        self.has_blocked_call() || self.standing.is_some()
    }

    /// False if its time is up, and only the next sweep is missing.
    pub fn lasts_past(&self, now: Millis) -> bool {
        let keeps_place = |call: &Call| call.keep_place_ms.is_some() || call.timeout_at.is_none_or(|at| at > now);
        self.kept_until > Some(now) || self.calls.iter().any(keeps_place)
    }

    fn next_alarm(&self) -> Option<Millis> {
        earliest(self.calls.next_timeout().map(|(at, _)| at), self.kept_until)
    }
}

impl AsRef<Token> for Place {
    fn as_ref(&self) -> &Token {
        &self.token
    }
}

/// One lock's waiters, first in, first out: a linked list, in which any token finds its place at once.
#[derive(Debug, Default)]
pub struct Queue {
    places: Roster<Place>,
    alarms: Alarms,
    head: Option<Slot>,
    tail: Option<Slot>,
    blocked_calls: usize,
    last_number: u64,
    lists: u32,
    /// The HOLDING lists of places that have ended, for the engine to take.
    pub ended_lists: Vec<ListId>,
}

/// A queue's places, in order.
pub struct Places<'a> {
    queue: &'a Queue,
    next: Option<Slot>,
}

impl<'a> Iterator for Places<'a> {
    type Item = &'a Place;

    fn next(&mut self) -> Option<&'a Place> {
        let place = &self.queue.places[self.next?];
        self.next = place.behind;
        Some(place)
    }
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.head.is_none()
    }

    pub fn len(&self) -> usize {
        self.places.len()
    }

    pub fn has_blocked_call(&self) -> bool {
        self.blocked_calls > 0
    }

    pub fn head(&self) -> Option<&Place> {
        Some(&self.places[self.head?])
    }

    pub fn places(&self) -> Places<'_> {
        Places { queue: self, next: self.head }
    }

    pub fn place_of(&self, token: &[u8]) -> Option<&Place> {
        Some(&self.places[self.places.find(token)?])
    }

    pub fn has_lists(&self) -> bool {
        self.lists > 0
    }

    /// Gives the token's place a HOLDING list. Returns the list that nothing has any more: its old one, or this if it has no place.
    pub fn set_list(&mut self, token: &[u8], list: ListId) -> Option<ListId> {
        let Some(slot) = self.places.find(token) else { return Some(list) };
        let old = self.places[slot].holding.replace(list);
        self.lists += u32::from(old.is_none());
        old
    }

    /// When a call next times out or a KEEPPLACE ends.
    pub fn next_alarm(&self) -> Option<Millis> {
        self.alarms.first().map(|(at, _)| at)
    }

    /// The call's connection has closed.
    pub fn hang_up(&mut self, token: &[u8], ticket: Ticket, now: Millis) {
        if let Some(slot) = self.places.find(token) {
            self.end_call(slot, ticket, Some(now));
        }
    }

    pub(super) fn slot_of(&self, token: &[u8]) -> Option<Slot> {
        self.places.find(token)
    }

    pub(super) fn place(&self, slot: Slot) -> &Place {
        &self.places[slot]
    }

    pub(super) fn place_mut(&mut self, slot: Slot) -> &mut Place {
        &mut self.places[slot]
    }

    pub(super) fn is_head(&self, slot: Slot) -> bool {
        self.head == Some(slot)
    }

    /// Makes a place for a token that has none. `block` or `keep` must follow.
    pub(super) fn join(&mut self, token: &[u8], terms: &Terms, since: Millis) -> Slot {
        self.last_number += 1;
        self.append(Place {
            token: Token::new(token),
            mode: terms.mode,
            permit_limit: terms.permit_limit,
            since,
            number: self.last_number,
            standing: None,
            holding: None,
            calls: Calls::default(),
            kept_until: None,
            ahead: None,
            behind: None,
        })
    }

    pub(super) fn next_ticket(&mut self) -> Ticket {
        self.last_number += 1;
        Ticket(self.last_number)
    }

    pub(super) fn block(&mut self, slot: Slot, call: Call) {
        self.blocked_calls += 1;
        self.places[slot].calls.push(call);
        self.review(slot);
    }

    pub(super) fn keep(&mut self, slot: Slot, until: Millis) {
        let place = &mut self.places[slot];
        place.kept_until = place.kept_until.max(Some(until));
        self.review(slot);
    }

    pub(super) fn remove(&mut self, token: &[u8]) -> Option<Place> {
        Some(self.remove_slot(self.places.find(token)?))
    }

    pub(super) fn remove_head(&mut self) -> Option<Place> {
        Some(self.remove_slot(self.head?))
    }

    /// Handles the earliest alarm, and returns the call if it was a time-out. That call's KEEPPLACE starts at
    /// `keep_from`, if given.
    pub(super) fn ring_alarm(&mut self, keep_from: Option<Millis>) -> Option<Call> {
        let (at, slot) = self.alarms.first()?;
        let place = &mut self.places[slot];
        if let Some((_, ticket)) = place.calls.next_timeout().filter(|(timeout_at, _)| *timeout_at == at) {
            return self.end_call(slot, ticket, keep_from);
        }
        place.kept_until = None;
        self.review(slot);
        None
    }

    fn append(&mut self, place: Place) -> Slot {
        let slot = self.places.insert(Place { ahead: self.tail, behind: None, ..place });
        match self.tail.replace(slot) {
            Some(last) => self.places[last].behind = Some(slot),
            None => self.head = Some(slot),
        }
        slot
    }

    fn end_call(&mut self, slot: Slot, ticket: Ticket, keep_from: Option<Millis>) -> Option<Call> {
        let call = self.places[slot].calls.remove(ticket)?;
        self.blocked_calls -= 1;
        match keep_from.zip(call.keep_place_ms) {
            Some((from, keep_ms)) => self.keep(slot, from + keep_ms),
            None => self.review(slot),
        }
        Some(call)
    }

    /// After a change to a place: sets its alarm, or ends it if nothing keeps it.
    fn review(&mut self, slot: Slot) {
        let place = &self.places[slot];
        if place.has_blocked_call() || place.kept_until.is_some() {
            self.alarms.set(slot, place.next_alarm());
        } else {
            self.remove_slot(slot);
        }
    }

    fn remove_slot(&mut self, slot: Slot) -> Place {
        let Place { ahead, behind, holding, ref calls, .. } = self.places[slot];
        if let Some(list) = holding {
            self.lists -= 1;
            self.ended_lists.push(list);
        }
        self.blocked_calls -= calls.len();
        *ahead.map_or(&mut self.head, |ahead| &mut self.places[ahead].behind) = behind;
        *behind.map_or(&mut self.tail, |behind| &mut self.places[behind].ahead) = ahead;
        self.alarms.set(slot, None);
        let place = self.places.remove(slot);
        if self.places.is_sparse() {
            self.compact();
        }
        place
    }

    /// Gives back the memory of a queue that was once long. Every slot changes.
    #[cold]
    fn compact(&mut self) {
        let (mut old, mut next) = (std::mem::take(&mut self.places), self.head.take());
        (self.alarms, self.tail) = Default::default();
        while let Some(place) = next.map(|slot| old.salvage(slot)) {
            next = place.behind;
            let alarm = place.next_alarm();
            let slot = self.append(place);
            self.alarms.set(slot, alarm);
        }
    }
}
