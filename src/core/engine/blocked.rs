//! Calls that have not been answered yet, and where each answer goes: to a connection or to a mailbox.

use hashbrown::HashMap;

use super::id::LockId;
use super::mailbox::Stored;
use super::server::{Handle, Server};
use super::shrink::Shrink;
use super::state::Engine;
use super::watchlist::Watch;
use crate::lock::{Answer, Connection, Depth, Millis, Ticket, Token};

/// A call that is owed one answer.
#[must_use]
pub struct Blocked {
    pub connection: Connection,
    /// A call with MAILBOX has none.
    handle: Option<Handle>,
}

impl Blocked {
    /// Leaves the running command's call unanswered.
    pub fn new(server: &impl Server, connection: Connection) -> Self {
        Self { connection, handle: (!connection.is_mailbox_call()).then(|| server.block()) }
    }
}

/// A grant or a renewal that could not be reported in its own step.
pub struct Report {
    pub answer: Answer,
    pub watch: Watch,
    /// The end of the lease.
    pub deadline: Millis,
    pub added_levels: Depth,
    pub began_hold: bool,
}

/// Where a queued call is to be found.
pub struct Waiting {
    pub lock: LockId,
    pub token: Token,
    pub ticket: Ticket,
}

/// The calls that wait for their turn. A connection has at most one.
#[derive(Default)]
pub struct QueuedCalls(HashMap<Connection, (Blocked, Waiting)>);

impl QueuedCalls {
    pub fn add(&mut self, call: Blocked, waiting: Waiting) {
        self.0.insert(call.connection, (call, waiting));
    }

    pub fn take(&mut self, connection: Connection) -> Option<(Blocked, Waiting)> {
        let taken = self.0.remove(&connection);
        self.0.shrink_if_sparse();
        taken
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = Blocked> + use<> {
        std::mem::take(&mut self.0).into_values().map(|(call, _)| call)
    }
}

impl Engine {
    /// A call with MAILBOX must get any lease through `report_lease` instead.
    pub(super) fn answer(&self, server: &impl Server, call: Blocked, answer: Answer) {
        match call.handle {
            Some(handle) => server.unblock(handle, answer),
            None => self.put_in_mailbox(server, call.connection, Stored::Plain(answer)),
        }
    }

    /// For a lease that is safe to report.
    pub(super) fn report_lease(&self, server: &impl Server, call: Blocked, report: Report) {
        let Some(handle) = call.handle else {
            return self.put_in_mailbox(server, call.connection, Stored::Lease(report));
        };
        let mut watchlist = self.watchlist.borrow_mut();
        watchlist.note_success(report.watch.fence);
        watchlist.release(&report.watch);
        server.unblock(handle, report.answer);
    }
}
