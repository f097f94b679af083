//! Notes from callbacks, which may run at any moment and must not write, to the next command or tick.

use std::cell::{Cell, RefCell};

use super::id::LockId;
use super::server::{Event, Server};
use crate::lock::{Connection, Holds, Message, Name};

pub enum Notice {
    /// The key has lost its value. While the server may evict, a copy comes along, since only the next callback
    /// tells whether this was an eviction.
    Unlinked(LockId, Option<Holds>),
    Evicted(LockId, Holds),
    Restored(LockId),
    HungUp(Connection),
    Closed(Connection),
    Flushed(Option<i32>),
    Swapped([i32; 2]),
    /// Slots, settings or the clock have changed, so any lock may need a step.
    Reconsider,
    Demoted,
}

#[derive(Default)]
pub struct Inbox {
    notices: RefCell<Vec<Notice>>,
    has_notices: Cell<bool>,
    /// Keys that expired, each with its number of holds, whose `lock.expire` events are still to be sent.
    expired: RefCell<Vec<(LockId, usize)>>,
    /// Messages for NOTIFY that could not be published at the grant.
    unpublished: RefCell<Vec<Message>>,
}

impl Inbox {
    pub fn push(&self, notice: Notice) {
        self.notices.borrow_mut().push(notice);
        self.has_notices.set(true);
    }

    pub fn has_notices(&self) -> bool {
        self.has_notices.get()
    }

    pub fn is_empty(&self) -> bool {
        !self.has_notices() && self.expired.borrow().is_empty() && self.unpublished.borrow().is_empty()
    }

    pub fn take(&self) -> Vec<Notice> {
        self.has_notices.set(false);
        self.notices.take()
    }

    /// Takes the latest notice back, if it has a copy of this key's value.
    pub fn take_copy(&self, name: Name) -> Option<(LockId, Holds)> {
        let is_its_copy = |last: &mut Notice| matches!(last, Notice::Unlinked(id, Some(_)) if id.name() == name);
        match self.notices.borrow_mut().pop_if(is_its_copy)? {
            Notice::Unlinked(id, copy) => Some((id, copy?)),
            _ => None,
        }
    }

    pub fn push_expired(&self, id: LockId, holds: usize) {
        self.expired.borrow_mut().push((id, holds));
    }

    pub fn push_unpublished(&self, messages: &[Message]) {
        self.unpublished.borrow_mut().extend_from_slice(messages);
    }

    pub fn publish_unpublished(&self, server: &impl Server) {
        self.unpublished.take().iter().for_each(|message| server.publish(&message.channel, message.token.bytes()));
    }

    pub fn announce_expired(&self, server: &impl Server) {
        for (id, holds) in self.expired.take() {
            (0..holds).for_each(|_| server.announce(id.name(), Event::Expire));
        }
    }
}
