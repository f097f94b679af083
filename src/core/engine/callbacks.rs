//! What the server reports. Any of it may come in the middle of a step or a script, so none of it changes a key.

use super::inbox::Notice;
use super::registry::Registry;
use super::restart::FoundFile;
use super::server::Server;
use super::state::Engine;
use super::watchlist::Ended;
use crate::lock::{Connection, Hold, Holds, Name};

impl Engine {
    /// Comes once, before the server loads its data, with the restart guard's file if there is one.
    pub fn start(&self, server: &impl Server, file: Option<FoundFile>, syncs_every_write: bool) {
        let limits = self.limits.get();
        let remembered = self.guard.start(server, file, limits.has_restart_guard, syncs_every_write);
        self.confirmation.start(server, remembered);
        self.apply_replica_timeout(server);
    }

    /// For a server that can stall a long pipeline once one of its calls has been blocked.
    pub fn avoid_blocking_for_the_disk(&self) {
        self.guard.wait_in_place();
    }

    /// The key is losing this value: to DEL, an overwrite, expiry, eviction, RENAME or MOVE.
    pub fn unlinked(&self, server: &impl Server, name: Name, holds: &Holds) {
        self.guard.unlinked(server, name, holds);
        if !server.is_primary() || server.is_loading() {
            return;
        }
        let watched = self.watchlist.borrow().fences_among(holds);
        self.note_ends(server, watched, Ended::Otherwise);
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
            self.guard.evicted(server, name, &holds);
            self.post(server, Notice::Evicted(id, holds));
            // At once, because notices take memory, and the server goes on evicting until it has enough.
            if let Ok(mut state) = self.state() {
                self.deliver(server, &mut state);
            }
        }
    }

    /// A value has been read from an RDB or a RESTORE.
    pub fn loaded(&self, server: &impl Server, name: Option<Name>, holds: &Holds) {
        holds.iter().for_each(|hold| self.note_arrival(hold));
        let Some(name) = name else { return };
        if server.is_loading() {
            return holds.iter().for_each(|hold| self.guard.received(server, name, hold));
        }
        self.guard.imported(server, name, holds);
        if server.is_primary() {
            self.inbox.push(Notice::Restored(name.into()));
        }
        self.timer.tick_soon(server);
    }

    /// The server has ended the connection's blocked call, usually because it closed.
    pub fn hung_up(&self, server: &impl Server, connection: Connection) {
        // As after any lost reply, the hold stays for a resent call to find.
        if let Some(report) = self.hang_up_unconfirmed_call(server, connection) {
            self.watchlist.borrow_mut().release(&report.watch);
        }
        self.post(server, Notice::HungUp(connection));
    }

    pub fn closed(&self, server: &impl Server, connection: Connection) {
        if self.may_concern(|registry| registry.ties.has(connection)) {
            self.post(server, Notice::Closed(connection));
        }
    }

    /// FLUSHDB, or FLUSHALL for `None`.
    pub fn flushed(&self, server: &impl Server, db: Option<i32>) {
        self.guard.flushed(server, db);
        self.note_emptied(server, db);
        self.post(server, Notice::Flushed(db));
    }

    pub fn swapped(&self, server: &impl Server, dbs: [i32; 2]) {
        if dbs[0] != dbs[1] {
            self.guard.swapped(server, dbs);
            dbs.into_iter().for_each(|db| self.note_emptied(server, Some(db)));
        }
        self.post(server, Notice::Swapped(dbs));
    }

    /// Slots or settings have changed.
    pub fn reconsider(&self, server: &impl Server) {
        self.guard.set_enabled(server, self.limits.get().has_restart_guard);
        self.apply_replica_timeout(server);
        self.answer_calls(server);
        self.must_check_protection.set(true);
        self.post(server, Notice::Reconsider);
    }

    /// Whether every write now reaches an AOF on the disk before its reply, and the next start will load that AOF.
    pub fn persistence_changed(&self, server: &impl Server, syncs_every_write: bool) {
        self.guard.set_syncs_every_write(server, syncs_every_write);
    }

    /// The sync that `GuardFile::start_sync` began has ended.
    pub fn synced(&self, server: &impl Server, has_succeeded: bool) {
        self.guard.synced(server, has_succeeded);
        self.answer_calls(server);
    }

    /// A replica has come online, or has gone.
    pub fn replicas_changed(&self, has_come_online: bool) {
        self.confirmation.links_changed();
        self.must_check_protection.set(true);
        if has_come_online {
            self.guard.replica_came_online();
        }
    }

    /// This replica is about to replace its data with its primary's. It may be told so more than once.
    pub fn full_sync_began(&self, server: &impl Server) {
        self.guard.full_sync_began(server);
    }

    /// The server is about to exit. `is_saved` says whether its next start will load all that it has now.
    pub fn shutting_down(&self, server: &impl Server, is_saved: bool, has_lock_keys: bool) {
        let Ok(mut state) = self.state() else { return };
        self.deliver(server, &mut state);
        if (is_saved || !has_lock_keys) && state.registry.evicted.is_empty() {
            self.guard.close(server);
        }
    }

    pub fn promoted(&self, server: &impl Server) {
        self.primary_since_us.set(server.steady_us());
        self.forget_replicas(server);
        if self.guard.is_restoring() {
            self.timer.tick_soon(server);
        }
    }

    pub fn demoted(&self, server: &impl Server) {
        self.mailboxes.borrow_mut().clear(server);
        self.refuse_unconfirmed_calls(server);
        self.watchlist.take();
        self.post(server, Notice::Demoted);
    }

    /// Comes about ten times a second, by the steady clock. It watches the replicas and the restart guard, and sets the
    /// timer again after a step of the wall clock.
    pub fn heartbeat(&self, server: &impl Server) {
        // At once, because a timer would fire only after the first clients had been served.
        let restores = self.guard.is_restoring() && server.is_primary();
        if restores {
            self.restore_holds(server);
        }
        let Ok(state) = self.state.try_borrow() else { return };
        let has_replicated = self.guard.heartbeat(server) || restores;
        self.check_replicas(server, !has_replicated);
        let now_us = server.now_us();
        if self.timer.has_stepped_back(server, now_us) {
            self.inbox.push(Notice::Reconsider);
        }
        if !self.inbox.is_empty() || (state.watches_connections && !state.registry.ties.has_rows()) {
            self.timer.tick_soon(server);
        }
        self.plan(server, &state.registry, now_us, false);
    }

    /// A hold has come from elsewhere. If it was here before, another node may have reported it meanwhile.
    pub(super) fn note_arrival(&self, hold: &Hold) {
        self.fences.raise(hold.fence);
        self.watchlist.borrow_mut().note_success(hold.fence);
    }

    fn note_emptied(&self, server: &impl Server, db: Option<i32>) {
        let watched = self.watchlist.borrow().fences_in(db);
        self.note_ends(server, watched, Ended::Otherwise);
    }

    pub(super) fn post(&self, server: &impl Server, notice: Notice) {
        self.inbox.push(notice);
        self.timer.tick_soon(server);
    }

    /// Whether an event matters to the registry. In the middle of a step that cannot be asked, so the answer is yes.
    fn may_concern(&self, concerns: impl FnOnce(&Registry) -> bool) -> bool {
        self.state.try_borrow().ok().is_none_or(|state| concerns(&state.registry))
    }
}
