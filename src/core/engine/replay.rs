//! Replays a primary's decisions, from its stream or the AOF. The result depends on no clock and no limit, so it is
//! the same whenever it runs.

use super::server::{Content, Key, Server};
use super::state::Engine;
use crate::lock::format::{self, FormatError, Record};
use crate::lock::{Holds, Name, Token};

impl Engine {
    /// LOCK.APPLY.
    pub fn replay_change(&self, server: &impl Server, name: Name, change: &[u8]) -> Result<(), FormatError> {
        match format::decode_grace(change)? {
            Some(left_ms) => self.guard.inherit(server, left_ms),
            None => self.replay(server, name, format::decode_changes(change)?),
        }
        Ok(())
    }

    /// A primary passes LOCK.RELEASE on only if it ended the token's hold, so its options no longer matter.
    pub fn replay_release(&self, server: &impl Server, name: Name, token: &[u8]) {
        self.replay(server, name, [Record::Drop(Token::new(token))]);
    }

    fn replay(&self, server: &impl Server, name: Name, records: impl IntoIterator<Item = Record>) {
        let mut key = server.write(name);
        let mut fresh = Holds::default();
        // Whatever else is there, the primary has a lock under this name.
        let holds = if let Content::Lock(holds) = key.content() { holds } else { &mut fresh };
        for record in records {
            match &record {
                Record::Put(hold) => {
                    self.note_arrival(hold);
                    self.guard.received(server, name, hold);
                }
                Record::Drop(token) => self.guard.ended(server, name, token),
            }
            record.apply(holds);
        }
        let last_deadline = holds.last_deadline();
        key.store(fresh, last_deadline);
        // For this server's own AOF.
        key.replicate_verbatim();
    }
}
