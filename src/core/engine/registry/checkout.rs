//! How a step changes a lock's entry: it checks the entry out, and checks it in with what the step did.

use super::{Entry, Registry};
use crate::engine::blocked::Waiting;
use crate::engine::id::LockId;
use crate::engine::ties::Ties;
use crate::lock::{Change, Effects, Millis, Name};

/// One lock's entry, or an empty one. Nothing else can use the registry until `check_in`.
#[must_use = "the indexes are out of date until `check_in`"]
pub struct Checkout<'a, 'n> {
    registry: &'a mut Registry,
    name: Name<'n>,
    index: Option<usize>,
}

impl Registry {
    #[inline(always)]
    pub fn check_out<'n>(&mut self, name: Name<'n>) -> Checkout<'_, 'n> {
        let index = if self.entries.is_empty() { None } else { self.find(name) };
        Checkout { registry: self, name, index }
    }

    /// The connection of a blocked call has closed.
    pub fn hang_up(&mut self, Waiting { lock, token, ticket }: &Waiting, now: Millis) {
        if let Some((index, _, entry)) = self.entries.table.get_full_mut(lock) {
            entry.queue.hang_up(token.bytes(), *ticket, now);
            self.reindex(index, &Effects::default(), now, Some(now));
        }
    }

    /// Finds the lock's entry, and takes out of it what a flush has ended.
    pub(super) fn find(&mut self, name: Name) -> Option<usize> {
        let (index, _, entry) = self.entries.table.get_full_mut(&name)?;
        if let Some(ended) = entry.ties.take_if(|ties| !self.ties.is_current(name.db, ties)) {
            self.ties.untie_all(name.db, *ended);
        }
        if let Some(cache) = &mut entry.search_cache {
            cache.forget_if_flushed(name.db, &self.flushes);
        }
        Some(index)
    }

    fn reindex(&mut self, index: usize, effects: &Effects, now: Millis, wake_at: Option<Millis>) -> Option<&LockId> {
        let (id, entry) = self.entries.table.get_index_mut(index)?;
        for tied in &effects.ties {
            self.ties.tie(id, &mut entry.ties, tied, now);
        }
        if let Some(ties) = &mut entry.ties {
            for change in &effects.changes {
                if let Change::Ended(hold, _) = change {
                    self.ties.untie(id, ties, hold.fence);
                }
            }
            entry.ties.take_if(|ties| ties.is_empty());
        }
        self.lists.follow_step(&mut entry.queue, entry.search_cache.as_deref_mut(), &effects.changes);
        self.entries.update(index, wake_at)
    }
}

impl<'a> Checkout<'a, '_> {
    #[inline(always)]
    pub fn entry(&mut self) -> (&mut Entry, &Ties) {
        let Registry { entries, ties, .. } = &mut *self.registry;
        (self.index.map_or(&mut entries.spare, |index| &mut entries.table[index]), ties)
    }

    /// Brings the indexes up to date. Returns the lock's id, if it still has an entry.
    #[inline(always)]
    pub fn check_in(self, effects: &Effects, now: Millis, wake_at: Option<Millis>) -> Option<&'a LockId> {
        let entries = &mut self.registry.entries;
        let index = match self.index {
            Some(index) => index,
            None if wake_at.is_none() && effects.ties.is_empty() && entries.spare.is_idle() => return None,
            None => entries.adopt_spare(self.name),
        };
        self.registry.reindex(index, effects, now, wake_at)
    }
}
