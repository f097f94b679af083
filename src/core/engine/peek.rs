//! For the simulator's checks, which must look without delivering a notice or expiring a key.

use super::mailbox::BoxId;
use super::mailbox::Stored;
use super::state::Engine;
use crate::lock::{Answer, Holds, Name, Queue, Token};

impl Engine {
    /// Shows each answer in the box but the first `seen`, with its call's id. Returns whether there is such a box.
    pub fn peek_mailbox(&self, id: BoxId, seen: usize, mut look: impl FnMut(&Token, Answer)) -> bool {
        let mut mailboxes = self.mailboxes.borrow_mut();
        let Ok(calls) = mailboxes.calls(id) else { return false };
        for (_, (id, stored)) in calls.next_answers().skip(seen) {
            match stored {
                Stored::Lease(report) => look(id, report.answer),
                Stored::Plain(answer) => look(id, *answer),
            }
        }
        true
    }

    /// Whether a box that has gone may still have calls in queues.
    pub fn is_ending_a_mailbox(&self) -> bool {
        self.mailboxes.borrow().next_tick_us() == Some(0)
    }

    /// The lock's queue, and its holds if they are evicted.
    pub fn peek<T>(&self, name: Name, look: impl FnOnce(&Queue, Option<&Holds>) -> T) -> T {
        let registry = &self.state.borrow().registry;
        look(registry.entries.queue_of(name), registry.evicted.get(name))
    }

    pub fn keeps_nothing(&self) -> bool {
        let registry = &self.state.borrow().registry;
        let counts = [registry.entries.place_count(), registry.ties.count(), usize::from(!registry.lists.is_empty())];
        let has_no_replies = self.mailboxes.borrow().is_empty() && self.watchlist.borrow().is_empty();
        has_no_replies && self.inbox.is_empty() && registry.is_empty() && counts == [0; 3]
    }
}
