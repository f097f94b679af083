use hashbrown::HashMap;

use super::id::LockId;
use super::server::{Handle, Server};
use crate::lock::{Answer, Connection, Ticket, Token};

/// Where a blocked call is to be found.
pub struct Waiting {
    pub lock: LockId,
    pub token: Token,
    pub ticket: Ticket,
}

/// A connection has at most one blocked call.
#[derive(Default)]
pub struct BlockedCalls(HashMap<Connection, (Handle, Waiting)>);

impl BlockedCalls {
    pub fn block(&mut self, server: &impl Server, connection: Connection, waiting: Waiting) {
        self.0.insert(connection, (server.block(), waiting));
    }

    /// Returns where the call waited, unless it has been answered already.
    pub fn answer(&mut self, server: &impl Server, connection: Connection, answer: Answer) -> Option<Waiting> {
        let (handle, waiting) = self.0.remove(&connection)?;
        server.unblock(handle, answer);
        Some(waiting)
    }

    /// Takes the call away unanswered.
    pub fn take(&mut self, connection: Connection) -> Option<Handle> {
        self.0.remove(&connection).map(|(handle, _)| handle)
    }

    pub fn answer_all(&mut self, server: &impl Server, answer: Answer) {
        std::mem::take(&mut self.0).into_values().for_each(|(handle, _)| server.unblock(handle, answer));
    }
}
