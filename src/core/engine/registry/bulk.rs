//! Events that can touch any number of locks, ties or places. Each takes constant time, and leaves the rest as deferred
//! work for timer ticks.

use std::mem;

use super::Registry;
use crate::engine::id::LockId;
use crate::lock::Millis;

impl Registry {
    /// The key has lost its holds to something other than eviction. Their ties end, and waiters are due.
    pub fn vacate(&mut self, id: &LockId, now: Millis) {
        self.evicted.take(id.name());
        if let Some((index, _, entry)) = self.entries.table.get_full_mut(id) {
            if let Some(ties) = entry.ties.take() {
                self.ties.untie_all(id.name().db, *ties);
            }
            if let Some(cache) = &mut entry.search_cache {
                cache.forget();
            }
            self.entries.wake_index(index, now);
        }
    }

    /// FLUSHDB, or FLUSHALL for `None`.
    pub fn flush(&mut self, db: Option<i32>) {
        self.evicted.flush(db, &mut self.lazy_free);
        self.vacate_db(db);
    }

    /// SWAPDB. Evicted holds go with the keys; places and ties stay.
    pub fn swap(&mut self, dbs: [i32; 2]) {
        if dbs[0] != dbs[1] {
            self.evicted.swap(dbs);
            dbs.into_iter().for_each(|db| self.vacate_db(Some(db)));
        }
    }

    /// Asks for a step on every lock that has an entry.
    pub fn reconsider(&mut self, now: Millis) {
        self.evicted.plan_pass(now);
        self.sweep.ask(None);
    }

    /// Forgets everything, as a replica must.
    pub fn clear(&mut self) {
        if self.is_empty() {
            return;
        }
        let Self { mut evicted, ties, lists, entries, postponed, mut lazy_free, .. } = mem::take(self);
        evicted.flush(None, &mut lazy_free);
        ties.free_lazily(&mut lazy_free);
        lists.free_lazily(&mut lazy_free);
        entries.free_lazily(&mut lazy_free);
        lazy_free.add(postponed);
        self.lazy_free = lazy_free;
    }

    /// Does one item of each kind of deferred work. None of it writes: it only asks for steps.
    pub fn do_deferred_work(&mut self, now: Millis, may_write: bool) {
        self.lazy_free.drop_one();
        self.ties.forget_one_ended();
        if let Some(row) = self.ties.pop_closed()
            && let Some(index) = self.find(row.lock.name())
        {
            if let Some(ties) = &mut self.entries.table[index].ties {
                self.ties.hang_up(&row, ties);
            }
            self.entries.wake_index(index, now);
        }
        if let Some(index) = self.sweep.next(self.entries.len())
            && self.entries.table.get_index(index).is_some_and(|(id, _)| self.sweep.covers(id.name().db))
        {
            self.entries.wake_index(index, now);
        }
        if may_write && let Some(id) = self.postponed.pop_first().or_else(|| self.evicted.offer(now)) {
            self.entries.wake(&id, now);
        }
    }

    pub(super) fn has_deferred_work(&self) -> bool {
        self.ties.has_deferred_work() || self.sweep.is_running() || !self.lazy_free.is_empty()
    }

    fn vacate_db(&mut self, db: Option<i32>) {
        self.flushes.add(db);
        self.ties.flush(db);
        self.sweep.ask(db);
    }
}
