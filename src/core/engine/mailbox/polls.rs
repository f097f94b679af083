//! Polls that have blocked their connections.

use std::collections::BTreeSet;

use hashbrown::HashMap;

use super::id::BoxId;
use crate::engine::server::{Handle, Server};
use crate::lock::Connection;

/// Its times are on the steady clock.
pub struct Poll {
    pub mailbox: BoxId,
    pub arrived_us: i64,
    ends_us: i64,
    /// Until it is woken. It stays here after that, until its reply is written.
    handle: Option<Handle>,
}

#[derive(Default)]
pub struct Polls {
    by_connection: HashMap<Connection, Poll>,
    ends: BTreeSet<(i64, Connection)>,
}

impl Polls {
    pub fn is_empty(&self) -> bool {
        self.by_connection.is_empty()
    }

    pub fn block(
        &mut self,
        server: &impl Server,
        connection: Connection,
        mailbox: BoxId,
        [arrived_us, ends_us]: [i64; 2],
    ) {
        self.by_connection.insert(connection, Poll { mailbox, arrived_us, ends_us, handle: Some(server.block_poll()) });
        self.ends.insert((ends_us, connection));
    }

    /// Returns its box, unless it had been woken already.
    pub fn wake(&mut self, server: &impl Server, connection: Connection) -> Option<BoxId> {
        let poll = self.by_connection.get_mut(&connection)?;
        server.wake_poll(poll.handle.take()?);
        self.ends.remove(&(poll.ends_us, connection));
        Some(poll.mailbox)
    }

    pub fn remove(&mut self, server: &impl Server, connection: Connection) -> Option<Poll> {
        self.wake(server, connection);
        self.by_connection.remove(&connection)
    }

    /// The waiting poll that ends first, and when.
    pub fn first_to_end(&self) -> Option<(i64, Connection)> {
        self.ends.first().copied()
    }
}
