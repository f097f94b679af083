//! AUTORENEW's use of the registry.

use super::Registry;
use crate::engine::ties::Row;
use crate::lock::{Millis, Token};

impl Registry {
    /// See `Ties::renew`.
    pub fn renew(&mut self, row: &Row, now: Millis) -> Option<(Token, Millis)> {
        let ties = self.find(row.lock.name()).and_then(|index| self.entries.table[index].ties.as_deref_mut());
        self.ties.renew(row, ties, now)
    }

    /// Drops a tie whose hold turned out to be over.
    pub fn untie(&mut self, row: &Row, now: Millis) {
        if let Some(ties) = self.find(row.lock.name()).and_then(|index| self.entries.table[index].ties.as_deref_mut()) {
            self.ties.untie(&row.lock, ties, row.fence);
            self.entries.wake(&row.lock, now);
        }
    }
}
