//! What the server reports. Any of it may come in the middle of a step or a script, so it only leaves a notice.

use super::inbox::Notice;
use super::registry::Registry;
use super::server::Server;
use super::state::Engine;
use crate::lock::{Connection, Holds, Name};

impl Engine {
    /// The key is losing this value, which lives on elsewhere after RENAME or MOVE.
    pub fn unlinked(&self, server: &impl Server, name: Name, holds: &Holds) {
        if !server.is_primary() || server.is_loading() {
            return;
        }
        // Redis 8 sweeps a key during the millisecond of its expiry, where its lookups and older servers wait for the next.
        let has_expired = holds.last_deadline() <= Some(server.now());
        if has_expired {
            holds.iter().for_each(|hold| self.stats.count_expiry(hold));
            if server.events_are_on() {
                self.inbox.push_expired(name.into(), holds.iter().filter(|hold| !hold.is_stand_in()).count());
                self.timer.tick_soon(server);
            }
        }
        let copy = (server.may_evict() && !has_expired).then(|| holds.clone());
        if copy.is_some() || self.may_concern(|registry| registry.knows(name)) {
            self.post(server, Notice::Unlinked(name.into(), copy));
        }
    }

    /// Comes straight after `unlinked`, if the key was a lock.
    pub fn evicted(&self, server: &impl Server, name: Name) {
        if let Some((id, holds)) = self.inbox.take_copy(name) {
            self.post(server, Notice::Evicted(id, holds));
            // At once, because notices take memory, and the server goes on evicting until it has enough.
            if let Ok(mut state) = self.state() {
                self.deliver(server, &mut state);
            }
        }
    }

    /// A value has been read from an RDB or a RESTORE.
    pub fn loaded(&self, server: &impl Server, name: Option<Name>, holds: &Holds) {
        holds.iter().for_each(|hold| self.fences.raise(hold.fence));
        if let Some(name) = name.filter(|_| server.is_primary() && !server.is_loading()) {
            self.post(server, Notice::Restored(name.into()));
        }
    }

    /// The server has ended the connection's blocked call, usually because it closed.
    pub fn hung_up(&self, server: &impl Server, connection: Connection) {
        self.post(server, Notice::HungUp(connection));
    }

    pub fn closed(&self, server: &impl Server, connection: Connection) {
        if self.may_concern(|registry| registry.ties.has(connection)) {
            self.post(server, Notice::Closed(connection));
        }
    }

    /// FLUSHDB, or FLUSHALL for `None`.
    pub fn flushed(&self, server: &impl Server, db: Option<i32>) {
        self.post(server, Notice::Flushed(db));
    }

    pub fn swapped(&self, server: &impl Server, dbs: [i32; 2]) {
        self.post(server, Notice::Swapped(dbs));
    }

    /// Slots or settings have changed.
    pub fn reconsider(&self, server: &impl Server) {
        self.post(server, Notice::Reconsider);
    }

    pub fn promoted(&self, server: &impl Server) {
        self.primary_since_us.set(server.steady_us());
    }

    pub fn demoted(&self, server: &impl Server) {
        self.post(server, Notice::Demoted);
    }

    /// Comes about ten times a second, by the steady clock. It mends the timer after a step of the wall clock.
    pub fn heartbeat(&self, server: &impl Server) {
        let Ok(state) = self.state.try_borrow() else { return };
        let now_us = server.now_us();
        if self.timer.has_stepped_back(server, now_us) {
            self.inbox.push(Notice::Reconsider);
        }
        if !self.inbox.is_empty() || (state.watches_connections && !state.registry.ties.has_rows()) {
            self.timer.tick_soon(server);
        }
        self.plan(server, &state.registry, now_us, false);
    }

    fn post(&self, server: &impl Server, notice: Notice) {
        self.inbox.push(notice);
        self.timer.tick_soon(server);
    }

    /// In the middle of a step the registry cannot be asked, so anything may concern it.
    fn may_concern(&self, concerns: impl FnOnce(&Registry) -> bool) -> bool {
        self.state.try_borrow().ok().is_none_or(|state| concerns(&state.registry))
    }
}
