//! For the simulator's checks, which must look without delivering a notice or expiring a key.

use super::state::Engine;
use crate::lock::{Holds, Name, Queue};

impl Engine {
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
