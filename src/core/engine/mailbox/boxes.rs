//! All the boxes of this server, and how long each lives.

use std::collections::VecDeque;
use std::hash::{BuildHasher, Hash};

use hashbrown::HashMap;

use super::calls::{Calls, Leftover, Stored};
use super::id::BoxId;
use super::lapses::{LapseTime, Lapses};
use super::polls::{Poll, Polls};
use crate::engine::lazy_free::LazyFree;
use crate::engine::server::Server;
use crate::engine::shrink::Shrink;
use crate::lock::{Address, Connection, Refusal, Token, earliest};

/// How long a box lives after it was made or a poll was answered.
const LIFE_US: i64 = 5_000_000;
/// And after the connection of its waiting poll has closed.
const LIFE_AFTER_CLOSE_US: i64 = 1_000_000;

struct Mailbox {
    name: Token,
    calls: Calls,
    /// The newest poll, until its reply is written.
    poll: Option<Connection>,
    /// None while that poll waits.
    lapses_at: Option<LapseTime>,
}

#[derive(Default)]
pub struct Mailboxes {
    boxes: HashMap<BoxId, Mailbox>,
    by_name: HashMap<Token, BoxId>,
    /// The box and the id of each call that waits.
    addresses: HashMap<Connection, (BoxId, Token)>,
    calls_made: u64,
    polls: Polls,
    lapses: Lapses,
    leftovers: VecDeque<Box<dyn Iterator<Item = Leftover>>>,
    lazy_free: LazyFree,
}

impl Mailboxes {
    pub fn len(&self) -> usize {
        self.boxes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.boxes.is_empty() && self.addresses.is_empty() && self.polls.is_empty() && !self.has_deferred_work()
    }

    pub fn fingerprint(&self, call: impl Hash) -> u64 {
        self.by_name.hasher().hash_one(call)
    }

    /// The box that has this call already, if it is a resent copy.
    pub fn find_call(&self, address: Address, fingerprint: u64) -> Result<Option<BoxId>, Refusal> {
        let Some((id, mailbox)) = self.by_name.get(address.name).and_then(|id| self.boxes.get_key_value(id)) else {
            return Ok(None);
        };
        Ok(mailbox.calls.has(address.id, fingerprint)?.then_some(*id))
    }

    /// What a new call waits as, if it has to wait.
    pub fn next_connection(&mut self) -> Connection {
        self.calls_made += 1;
        Connection::of_mailbox_call(self.calls_made)
    }

    pub fn add_call(
        &mut self,
        server: &impl Server,
        address: Address,
        fingerprint: u64,
        connection: Connection,
    ) -> BoxId {
        let id = self.by_name.get(address.name).copied().unwrap_or_else(|| {
            let mut id = BoxId(server.random());
            while self.boxes.contains_key(&id) {
                id.0 = id.0.wrapping_add(1);
            }
            self.by_name.insert(Token::new(address.name), id);
            id
        });
        let new = || Mailbox { name: Token::new(address.name), calls: Calls::default(), poll: None, lapses_at: None };
        let mailbox = self.boxes.entry(id).or_insert_with(new);
        // An empty box starts its life again. It could otherwise lapse before the client's first poll for this call.
        if mailbox.calls.is_empty() && mailbox.poll.is_none() {
            self.lapses.set((id, &mut mailbox.lapses_at), Some(LIFE_US), server.steady_us());
        }
        let call_id = Token::new(address.id);
        mailbox.calls.add(call_id.clone(), fingerprint, connection);
        self.addresses.insert(connection, (id, call_id));
        id
    }

    /// Gives the answer back if the call's box has lapsed.
    pub fn put(&mut self, server: &impl Server, connection: Connection, answer: Stored) -> Option<Stored> {
        let address = self.addresses.remove(&connection);
        self.addresses.shrink_if_sparse();
        let Some((mailbox, id)) = address.and_then(|(mailbox, id)| Some((self.boxes.get_mut(&mailbox)?, id))) else {
            return Some(answer);
        };
        mailbox.calls.answer(id, answer);
        if let Some(poll) = mailbox.poll {
            self.wake(server, poll);
        }
        None
    }

    pub fn calls(&mut self, id: BoxId) -> Result<&mut Calls, Refusal> {
        self.boxes.get_mut(&id).map(|mailbox| &mut mailbox.calls).ok_or(Refusal::NoMailbox)
    }

    /// Ends any older poll of the box. The new one waits if it is given a connection and a time, and is otherwise
    /// being answered now.
    pub fn begin_poll(&mut self, server: &impl Server, id: BoxId, arrived_us: i64, wait: Option<(Connection, i64)>) {
        let Some(mailbox) = self.boxes.get_mut(&id) else { return };
        if let Some(older) = mailbox.poll.take() {
            self.polls.remove(server, older);
        }
        self.lapses.set((id, &mut mailbox.lapses_at), wait.is_none().then_some(LIFE_US), arrived_us);
        if let Some((connection, wait_us)) = wait {
            mailbox.poll = Some(connection);
            self.polls.block(server, connection, id, [arrived_us, arrived_us + wait_us]);
        }
    }

    /// Returns nothing if a newer poll has ended this one.
    pub fn end_poll(&mut self, server: &impl Server, connection: Connection) -> Option<Poll> {
        let poll = self.polls.remove(server, connection)?;
        if let Some(mailbox) = self.boxes.get_mut(&poll.mailbox) {
            mailbox.poll = None;
        }
        Some(poll)
    }

    pub fn hang_up_poll(&mut self, server: &impl Server, connection: Connection) {
        if let Some(poll) = self.end_poll(server, connection) {
            self.set_life(server, poll.mailbox, LIFE_AFTER_CLOSE_US);
        }
    }

    pub fn time_out_one_poll(&mut self, server: &impl Server, steady_us: i64) {
        if let Some((_, poll)) = self.polls.first_to_end().filter(|(ends_us, _)| *ends_us <= steady_us) {
            self.wake(server, poll);
        }
    }

    /// Removes a box whose time is up.
    pub fn lapse_one(&mut self, server: &impl Server, steady_us: i64) {
        let id = (!self.lapses.is_empty()).then(|| self.lapses.pop_due(steady_us, server.writes_are_paused()));
        let Some(Mailbox { name, calls, .. }) = id.flatten().and_then(|id| self.boxes.remove(&id)) else { return };
        self.by_name.remove(&name);
        self.by_name.shrink_if_sparse();
        self.boxes.shrink_if_sparse();
        self.leftovers.push_back(Box::new(calls.into_leftovers()));
    }

    /// It comes after all that are there, and so after the waiting calls of its own box.
    pub fn add_leftover(&mut self, leftover: Leftover) {
        self.leftovers.push_back(Box::new(std::iter::once(leftover)));
    }

    /// Does one item of deferred work, and returns what the engine has to do for it.
    pub fn next_leftover(&mut self) -> Leftover {
        self.lazy_free.drop_one();
        self.leftovers.front_mut().and_then(Iterator::next).unwrap_or_else(|| {
            self.leftovers.pop_front();
            self.leftovers.shrink_if_sparse();
            Leftover::Nothing
        })
    }

    /// Forgets every box, as a replica must. Their polls get NOMAILBOX.
    pub fn clear(&mut self, server: &impl Server) {
        while let Some((_, poll)) = self.polls.first_to_end() {
            self.polls.wake(server, poll);
        }
        let Self { boxes, by_name, addresses, calls_made, polls, leftovers, mut lazy_free, .. } = std::mem::take(self);
        lazy_free.add(boxes.into_values().flat_map(|mailbox| mailbox.calls.into_leftovers()));
        lazy_free.add(leftovers.into_iter().flatten());
        lazy_free.add(by_name);
        lazy_free.add(addresses);
        *self = Self { calls_made, polls, lazy_free, ..Self::default() };
    }

    /// When a tick is next needed, on the steady clock.
    pub fn next_tick_us(&self) -> Option<i64> {
        if self.has_deferred_work() {
            return Some(0);
        }
        earliest(self.polls.first_to_end().map(|(ends_us, _)| ends_us), self.lapses.next_look_us())
    }

    fn has_deferred_work(&self) -> bool {
        !self.leftovers.is_empty() || !self.lazy_free.is_empty()
    }

    fn wake(&mut self, server: &impl Server, poll: Connection) {
        if let Some(id) = self.polls.wake(server, poll) {
            self.set_life(server, id, LIFE_US);
        }
    }

    fn set_life(&mut self, server: &impl Server, id: BoxId, life_us: i64) {
        if let Some(mailbox) = self.boxes.get_mut(&id) {
            self.lapses.set((id, &mut mailbox.lapses_at), Some(life_us), server.steady_us());
        }
    }
}
