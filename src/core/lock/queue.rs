use super::alarms::Alarms;
use super::calls::{Call, Calls};
use super::token_table::{ItemId, TokenTable};
use super::{Millis, MinReplicas, Mode, Terms, Ticket, Token, earliest};

/// A number that the engine attaches to a place, and gets back when the place ends.
pub type Tag = u64;

/// What NOTIFY leaves with a place: the hold to begin in its turn, and where to say so.
#[derive(Debug)]
pub(super) struct NotifyRequest {
    pub terms: Terms,
    pub channel: Box<[u8]>,
}

/// One token's position. It lasts while a call is blocked on it or a KEEPPLACE runs.
#[derive(Debug)]
pub struct Place {
    pub token: Token,
    pub mode: Mode,
    /// This and `replicas` are those of the token's latest call.
    pub permit_limit: u32,
    pub replicas: MinReplicas,
    pub since: Millis,
    /// Higher than that of every place ahead.
    pub number: u64,
    pub(super) notify: Option<Box<NotifyRequest>>,
    tag: Option<Tag>,
    pub(super) calls: Calls,
    kept_until: Option<Millis>,
    ahead: Option<ItemId>,
    behind: Option<ItemId>,
}

impl Place {
    pub fn has_blocked_call(&self) -> bool {
        !self.calls.is_empty()
    }

    /// Whether the lock can be granted to this place with no further call. If not, it is reserved for it in its turn.
    pub fn takes_its_turn(&self) -> bool {
        self.has_blocked_call() || self.notify.is_some()
    }

    /// False if the place has run out of time, though no sweep has removed it yet.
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
    places: TokenTable<Place>,
    alarms: Alarms,
    head: Option<ItemId>,
    tail: Option<ItemId>,
    blocked_connections: usize,
    last_number: u64,
    tagged_places: u32,
    /// The tags of places that have ended, for the engine to take.
    pub ended_tags: Vec<Tag>,
}

/// A queue's places, in order.
pub struct Places<'a> {
    queue: &'a Queue,
    next: Option<ItemId>,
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

    /// Calls with MAILBOX do not count.
    pub fn blocks_a_connection(&self) -> bool {
        self.blocked_connections > 0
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

    pub fn has_tags(&self) -> bool {
        self.tagged_places > 0
    }

    /// Tags the token's place. Returns the tag that is left unused: the place's old one, or this one if there is no place.
    pub fn set_tag(&mut self, token: &[u8], tag: Tag) -> Option<Tag> {
        let Some(id) = self.places.find(token) else { return Some(tag) };
        let old = self.places[id].tag.replace(tag);
        self.tagged_places += u32::from(old.is_none());
        old
    }

    /// When a call next times out or a KEEPPLACE ends.
    pub fn next_alarm(&self) -> Option<Millis> {
        self.alarms.first().map(|(at, _)| at)
    }

    /// The call's connection has closed.
    pub fn hang_up(&mut self, token: &[u8], ticket: Ticket, now: Millis) {
        if let Some(id) = self.places.find(token) {
            self.end_call(id, ticket, Some(now));
        }
    }

    pub(super) fn id_of(&self, token: &[u8]) -> Option<ItemId> {
        self.places.find(token)
    }

    pub(super) fn place(&self, id: ItemId) -> &Place {
        &self.places[id]
    }

    pub(super) fn place_mut(&mut self, id: ItemId) -> &mut Place {
        &mut self.places[id]
    }

    pub(super) fn is_head(&self, id: ItemId) -> bool {
        self.head == Some(id)
    }

    /// Makes a place for a token that has none. `block` or `keep` must follow.
    pub(super) fn join(&mut self, token: &[u8], terms: &Terms, since: Millis) -> ItemId {
        self.last_number += 1;
        self.append(Place {
            token: Token::new(token),
            mode: terms.mode,
            permit_limit: terms.permit_limit,
            replicas: terms.replicas,
            since,
            number: self.last_number,
            notify: None,
            tag: None,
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

    pub(super) fn block(&mut self, id: ItemId, call: Call) {
        self.blocked_connections += call.connections();
        self.places[id].calls.push(call);
        self.review(id);
    }

    pub(super) fn keep(&mut self, id: ItemId, until: Millis) {
        let place = &mut self.places[id];
        place.kept_until = place.kept_until.max(Some(until));
        self.review(id);
    }

    pub(super) fn remove(&mut self, token: &[u8]) -> Option<Place> {
        Some(self.remove_by_id(self.places.find(token)?))
    }

    pub(super) fn remove_head(&mut self) -> Option<Place> {
        Some(self.remove_by_id(self.head?))
    }

    /// Handles the earliest alarm, and returns the call if it was a time-out. That call's KEEPPLACE starts at
    /// `keep_from`, if given.
    pub(super) fn fire_alarm(&mut self, keep_from: Option<Millis>) -> Option<Call> {
        let (at, id) = self.alarms.first()?;
        let place = &mut self.places[id];
        if let Some((_, ticket)) = place.calls.next_timeout().filter(|(timeout_at, _)| *timeout_at == at) {
            return self.end_call(id, ticket, keep_from);
        }
        place.kept_until = None;
        self.review(id);
        None
    }

    fn append(&mut self, place: Place) -> ItemId {
        let id = self.places.insert(Place { ahead: self.tail, behind: None, ..place });
        match self.tail.replace(id) {
            Some(last) => self.places[last].behind = Some(id),
            None => self.head = Some(id),
        }
        id
    }

    fn end_call(&mut self, id: ItemId, ticket: Ticket, keep_from: Option<Millis>) -> Option<Call> {
        let call = self.places[id].calls.remove(ticket)?;
        self.blocked_connections -= call.connections();
        match keep_from.zip(call.keep_place_ms) {
            Some((from, keep_ms)) => self.keep(id, from + keep_ms),
            None => self.review(id),
        }
        Some(call)
    }

    /// After a change to a place: sets its alarm, or ends it if nothing keeps it.
    fn review(&mut self, id: ItemId) {
        let place = &self.places[id];
        if place.has_blocked_call() || place.kept_until.is_some() {
            self.alarms.set(id, place.next_alarm());
        } else {
            self.remove_by_id(id);
        }
    }

    fn remove_by_id(&mut self, id: ItemId) -> Place {
        let Place { ahead, behind, tag, ref calls, .. } = self.places[id];
        if let Some(tag) = tag {
            self.tagged_places -= 1;
            self.ended_tags.push(tag);
        }
        self.blocked_connections -= calls.iter().map(Call::connections).sum::<usize>();
        *ahead.map_or(&mut self.head, |ahead| &mut self.places[ahead].behind) = behind;
        *behind.map_or(&mut self.tail, |behind| &mut self.places[behind].ahead) = ahead;
        self.alarms.set(id, None);
        let place = self.places.remove(id);
        if self.places.is_sparse() {
            self.compact();
        }
        place
    }

    /// Gives back the memory of a queue that was once long. Every id changes.
    #[cold]
    fn compact(&mut self) {
        let (mut old, mut next) = (std::mem::take(&mut self.places), self.head.take());
        (self.alarms, self.tail) = Default::default();
        while let Some(place) = next.map(|id| old.salvage(id)) {
            next = place.behind;
            let alarm = place.next_alarm();
            let id = self.append(place);
            self.alarms.set(id, alarm);
        }
    }
}
