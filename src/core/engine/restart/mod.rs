//! The restart guard: keeps on disk what a restart needs to wait out the leases that it has lost. ../README.md has the rules.

pub mod file;
mod records;
mod recovery;
mod storage;

use std::cell::{Cell, RefCell};

pub use self::file::Remembered;
use self::records::Records;
pub use self::recovery::FoundFile;
use self::storage::Storage;
use super::id::LockId;
use super::server::{Content, Key, Server};
use crate::lock::{Change, Hold, Holds, Millis, Name, Token};

/// The horizon covers this much of a lease. A longer one gets a record.
const LONG_LEASE_MS: Millis = 60_000;
/// The horizon is moved this far past what is needed, each time that its lead has shrunk to the least.
const LEAD_MS: Millis = 4500;
const LEAST_LEAD_MS: Millis = 3500;
/// A horizon that is no longer needed. It is not 0, which says that the server has never had a lock.
const PAST: Millis = 1;
/// A lease this short could end while its reply waits for the disk.
const BRIEF_LEASE_MS: Millis = 500;

/// The horizon that has to be synced before a lease with this deadline is reported.
#[inline(always)]
pub fn horizon_for(deadline: Millis, now: Millis) -> Millis {
    deadline.min(now + LONG_LEASE_MS)
}

#[derive(Default)]
struct Inner {
    storage: Storage,
    records: Records,
    /// Keys that RESTORE has just written, whose leases are still to be recorded.
    imported: Vec<LockId>,
    /// `lock.restart-guard`.
    is_enabled: bool,
    syncs_every_write: bool,
    must_tell_replicas: bool,
    /// While a cluster is down, restoring is not tried again before this.
    restore_at: Millis,
}

impl Inner {
    fn is_on(&self) -> bool {
        self.is_enabled && !self.syncs_every_write
    }

    fn cover(&mut self, server: &impl Server, horizon: Millis) {
        if horizon + LEAST_LEAD_MS > self.storage.header.horizon {
            self.storage.header.horizon = horizon + LEAD_MS;
        }
        self.storage.sync_if_changed(server);
    }
}

/// What every step needs to know of `Inner`, kept ready by `RestartGuard::update`.
#[derive(Clone, Copy, Default)]
struct Summary {
    /// A short lease that ends by then needs nothing written.
    idle_until: Millis,
    synced_horizon: Millis,
    has_records: bool,
    has_forgotten: bool,
    is_disk_slow: bool,
    has_deferred_work: bool,
}

/// `inner` is never borrowed while a key is opened, so the callbacks that opening can cause may use it.
#[derive(Default)]
pub struct RestartGuard {
    inner: RefCell<Inner>,
    summary: Cell<Summary>,
    /// Of all holds that this run has seen, whether or not the guard was on.
    latest_deadline: Cell<Millis>,
    /// Whether the whole server waits for a sync, where otherwise only the caller would be blocked.
    waits_in_place: Cell<bool>,
    /// On the steady clock.
    grace_end_us: Cell<Option<i64>>,
}

impl RestartGuard {
    /// A lease may be reported once this has reached its `horizon_for`.
    #[inline(always)]
    pub fn synced_horizon(&self) -> Millis {
        self.summary.get().synced_horizon
    }

    /// Whether the server's own persistence loses nothing.
    pub fn is_unneeded(&self) -> bool {
        self.inner.borrow().syncs_every_write
    }

    pub fn wait_in_place(&self) {
        self.waits_in_place.set(true);
    }

    pub fn waits_in_place(&self) -> bool {
        self.waits_in_place.get() && !self.summary.get().is_disk_slow
    }

    pub fn has_deferred_work(&self) -> bool {
        self.summary.get().has_deferred_work
    }

    /// Comes before an ACQUIRE. A brief lease waits for the disk before it begins, and the whole server with it. That
    /// happens only after an idle time, since each such call keeps the horizon ahead, and not while the disk is slow.
    #[inline(always)]
    pub fn prepare_for(&self, server: &impl Server, ttl_ms: Millis) {
        if ttl_ms <= BRIEF_LEASE_MS && server.is_primary() {
            self.cover_before_grant(server, server.now() + ttl_ms);
        }
    }

    /// Whether a lease of this length would have to wait for a disk that is known to be slow.
    #[inline(always)]
    pub fn would_stall(&self, server: &impl Server, ttl_ms: Millis) -> bool {
        let horizon = |now| horizon_for(now + ttl_ms, now);
        self.summary.get().is_disk_slow && horizon(server.now()) > self.synced_horizon()
    }

    /// Takes in what a step has done, before anyone is told.
    #[inline(always)]
    pub fn follow(&self, server: &impl Server, name: Name, changes: &[Change], now: Millis) {
        for change in changes {
            match change {
                Change::Began { hold, .. } | Change::Updated(hold) => self.held(server, name, hold, now),
                Change::Ended(hold, _) => self.ended(server, name, &hold.token),
            }
        }
    }

    /// A hold has come from a primary, an RDB or the AOF.
    pub fn received(&self, server: &impl Server, name: Name, hold: &Hold) {
        let is_from_own_disk = server.is_loading() && server.is_primary();
        if is_from_own_disk {
            // The next start would load it again, so it needs no horizon. It does need a record, by which that start can
            // tell it from a hold that has ended since the save.
            self.note_deadline(hold.deadline);
            if hold.deadline > server.now() + LONG_LEASE_MS && self.inner.borrow().is_on() {
                self.update(|Inner { records, storage, .. }| records.put(server, storage, name, hold, true));
            }
        } else {
            self.held(server, name, hold, server.now());
        }
    }

    /// RESTORE has read these holds. It has yet to unlink the key's old value, which would erase records made now.
    pub fn imported(&self, server: &impl Server, name: Name, holds: &Holds) {
        let (deadline, now) = (holds.last_deadline().unwrap_or(0), server.now());
        self.note_deadline(deadline);
        self.update(|inner| {
            if inner.is_on() && deadline >= now {
                inner.cover(server, horizon_for(deadline, now));
                inner.imported.extend((deadline > now + LONG_LEASE_MS).then(|| name.into()));
            }
        });
    }

    #[inline(always)]
    pub fn ended(&self, server: &impl Server, name: Name, token: &Token) {
        if self.summary.get().has_records {
            self.erase(server, name, token);
        }
    }

    /// A lock with many holders has the rest of its records erased by ticks.
    pub fn unlinked(&self, server: &impl Server, name: Name, holds: &Holds) {
        const ERASED_AT_ONCE: usize = 16;
        if !self.summary.get().has_records {
            return;
        }
        self.update(|Inner { records, storage, .. }| {
            let mut blocks =
                Vec::from_iter(holds.iter().filter_map(|hold| records.take(name, &hold.token))).into_iter();
            blocks.by_ref().take(ERASED_AT_ONCE).for_each(|block| storage.erase(server, block));
            if blocks.len() > 0 {
                records.erase_later(blocks);
            }
        });
    }

    /// Evicted holds are still holds, so they get back the records that `unlinked` has just erased.
    pub fn evicted(&self, server: &impl Server, name: Name, holds: &Holds) {
        self.record_all(server, name, holds, server.now());
    }

    /// A flush that is loaded from the AOF, or replicated, may be older than the forgotten leases, so those stay.
    pub fn flushed(&self, server: &impl Server, db: Option<i32>) {
        self.update(|Inner { records, storage, .. }| {
            records.drop_held(server, storage, db);
            if server.is_primary() && !server.is_loading() {
                records.drop_forgotten(server, storage, db);
            }
        });
    }

    pub fn swapped(&self, server: &impl Server, dbs: [i32; 2]) {
        let is_new = server.is_primary() && !server.is_loading();
        self.update(|Inner { records, storage, .. }| records.swap(server, storage, dbs, is_new));
    }

    pub fn remember(&self, server: &impl Server, remembered: Remembered) {
        self.update(|Inner { storage, .. }| {
            storage.header.remembered = remembered;
            storage.sync_if_changed(server);
        });
    }

    /// Turning the guard off also ends its grace period.
    pub fn set_enabled(&self, server: &impl Server, is_enabled: bool) {
        self.reconfigure(server, |inner| {
            if std::mem::replace(&mut inner.is_enabled, is_enabled) && !is_enabled {
                inner.storage.header.horizon = inner.storage.header.horizon.min(PAST);
                inner.records.drop_forgotten(server, &mut inner.storage, None);
                self.grace_end_us.set(None);
            }
        });
    }

    pub fn set_syncs_every_write(&self, server: &impl Server, syncs_every_write: bool) {
        self.reconfigure(server, |inner| inner.syncs_every_write = syncs_every_write);
    }

    pub fn sync_now(&self, server: &impl Server) {
        self.update(|inner| inner.storage.sync_now(server));
    }

    pub fn synced(&self, server: &impl Server, has_succeeded: bool) {
        self.update(|inner| inner.storage.synced(server, has_succeeded));
    }

    /// Returns whether it has sent anything to replicas.
    pub fn heartbeat(&self, server: &impl Server) -> bool {
        if self.grace_left_ms(server) == 0 {
            self.grace_end_us.set(None);
        }
        self.update(|Inner { records, storage, .. }| {
            // Under `appendfsync always` nothing else would note that the server has had a lock.
            if self.latest_deadline.get() > 0 && !storage.is_unused() {
                storage.header.horizon = storage.header.horizon.max(PAST);
            }
            records.sweep(server, storage, server.now());
            storage.heartbeat(server, records.held_count() > 0);
        });
        self.tell_replicas(server)
    }

    /// One item of each kind of work that is left for ticks.
    pub fn do_deferred_work(&self, server: &impl Server, now: Millis) {
        if !self.has_deferred_work() {
            return;
        }
        let imported = self.update(|inner| {
            inner.records.erase_one(server, &mut inner.storage);
            inner.imported.pop()
        });
        if let Some(id) = imported
            && let Content::Lock(holds) = server.read(id.name()).content()
        {
            self.record_all(server, id.name(), holds, now);
        }
    }

    pub fn report(&self, field: &mut impl FnMut(&str, u64)) {
        let Ok(inner) = self.inner.try_borrow() else { return };
        field("restart_guard_failing", inner.storage.lacks_anything().into());
        field("recorded_leases", inner.records.held_count() as u64);
    }

    #[inline(always)]
    fn note_deadline(&self, deadline: Millis) {
        self.latest_deadline.set(self.latest_deadline.get().max(deadline));
    }

    #[inline(always)]
    fn held(&self, server: &impl Server, name: Name, hold: &Hold, now: Millis) {
        self.note_deadline(hold.deadline);
        if hold.deadline > horizon_for(self.summary.get().idle_until, now) {
            self.protect(server, name, hold, now);
        }
    }

    #[inline(never)]
    fn cover_before_grant(&self, server: &impl Server, deadline: Millis) {
        if deadline <= self.summary.get().idle_until {
            return;
        }
        self.update(|inner| {
            if inner.is_on() && deadline > inner.storage.synced_horizon() && !inner.storage.is_slow() {
                inner.storage.header.horizon = inner.storage.header.horizon.max(deadline + LEAD_MS);
                inner.storage.sync_now(server);
            } else if inner.is_on() {
                inner.cover(server, deadline);
            }
        });
    }

    #[inline(never)]
    fn protect(&self, server: &impl Server, name: Name, hold: &Hold, now: Millis) {
        self.update(|inner| {
            if inner.is_on() {
                inner.records.put(server, &mut inner.storage, name, hold, hold.deadline > now + LONG_LEASE_MS);
                inner.cover(server, horizon_for(hold.deadline, now));
            }
        });
    }

    fn record_all(&self, server: &impl Server, name: Name, holds: &Holds, now: Millis) {
        holds.iter().for_each(|hold| self.held(server, name, hold, now));
    }

    #[inline(never)]
    fn erase(&self, server: &impl Server, name: Name, token: &Token) {
        self.update(|Inner { records, storage, .. }| {
            records.take(name, token).map(|block| storage.erase(server, block))
        });
    }

    fn reconfigure(&self, server: &impl Server, change: impl FnOnce(&mut Inner)) {
        self.update(|inner| {
            let was_on = inner.is_on();
            change(inner);
            let (latest_deadline, now) = (self.latest_deadline.get(), server.now());
            match (was_on, inner.is_on()) {
                (false, true) if latest_deadline >= now => inner.cover(server, horizon_for(latest_deadline, now)),
                (true, false) => inner.records.drop_held(server, &mut inner.storage, None),
                _ => {}
            }
            inner.storage.sync_if_changed(server);
        });
    }

    /// The only way to change `inner`.
    fn update<T>(&self, change: impl FnOnce(&mut Inner) -> T) -> T {
        let mut inner = self.inner.borrow_mut();
        let outcome = change(&mut inner);
        let Inner { storage, records, imported, .. } = &*inner;
        let has_records = records.held_count() > 0;
        let (idle_until, synced_horizon) = match inner.is_on() {
            true if has_records => (0, storage.synced_horizon()),
            true => ((storage.header.horizon - LEAST_LEAD_MS).min(storage.synced_horizon()), storage.synced_horizon()),
            false => (Millis::MAX, Millis::MAX),
        };
        let has_deferred_work = records.has_blocks_to_erase() || !imported.is_empty();
        let (has_forgotten, is_disk_slow) = (records.has_forgotten(), storage.is_slow());
        self.summary.set(Summary {
            idle_until,
            synced_horizon,
            has_records,
            has_forgotten,
            is_disk_slow,
            has_deferred_work,
        });
        outcome
    }
}
