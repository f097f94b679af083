//! The table of locks that have a queue, a tie or a step to come, and the order in which those steps are due.

use std::collections::BTreeSet;
use std::mem;

use hashbrown::DefaultHashBuilder;
use indexmap::IndexMap;

use crate::engine::deadlock::cache::SearchCache;
use crate::engine::id::LockId;
use crate::engine::lazy_free::LazyFree;
use crate::engine::ties::LockTies;
use crate::lock::{Millis, Name, Queue};

#[derive(Default)]
pub struct Entry {
    pub queue: Queue,
    pub ties: Option<Box<LockTies>>,
    pub search_cache: Option<Box<SearchCache>>,
    wake_at: Option<Millis>,
    counted_places: usize,
}

impl Entry {
    pub fn has_abandoned(&self) -> bool {
        self.ties.as_ref().is_some_and(|ties| ties.has_abandoned())
    }

    pub(super) fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.ties.is_none()
    }
}

/// An index into `table` holds only until an entry is next removed, so none leaves the registry.
#[derive(Default)]
pub struct Entries {
    pub(super) table: IndexMap<LockId, Box<Entry>, DefaultHashBuilder>,
    /// Lent to a lock that has no entry, and put in the table only if the step leaves something in it.
    pub(super) spare: Box<Entry>,
    wakes: BTreeSet<(Millis, LockId)>,
    places: usize,
}

impl Entries {
    pub fn get(&self, name: Name) -> Option<&Entry> {
        self.table.get(&name).map(Box::as_ref)
    }

    pub fn get_mut(&mut self, name: Name) -> Option<(&LockId, &mut Entry)> {
        self.table.get_key_value_mut(&name).map(|(id, entry)| (id, entry.as_mut()))
    }

    pub fn queue_of(&self, name: Name) -> &Queue {
        &self.get(name).unwrap_or(&self.spare).queue
    }

    pub fn queues(&self) -> impl Iterator<Item = (Name<'_>, &Queue)> {
        self.table.iter().map(|(id, entry)| (id.name(), &entry.queue))
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }

    pub fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    pub fn place_count(&self) -> usize {
        self.places
    }

    /// Asks for a step on this lock by `at`.
    pub fn wake(&mut self, id: &LockId, at: Millis) {
        let found = self.table.entry(id.clone());
        let index = found.index();
        found.or_default();
        self.wake_index(index, at);
    }

    pub fn next_wake_at(&self) -> Option<Millis> {
        self.wakes.first().map(|(at, _)| *at)
    }

    /// Takes the lock that has been due longest.
    pub fn pop_wake(&mut self, now: Millis) -> Option<LockId> {
        self.wakes.first().filter(|(at, _)| *at <= now)?;
        let (_, id) = self.wakes.pop_first()?;
        self.table.get_mut(&id)?.wake_at = None;
        Some(id)
    }

    /// Only ever moves a wake earlier: an early step is harmless, and a busy lock then leaves the index alone.
    pub(super) fn wake_index(&mut self, index: usize, at: Millis) {
        let Some((id, entry)) = self.table.get_index_mut(index) else { return };
        if entry.wake_at.is_some_and(|planned| planned <= at) {
            return;
        }
        if let Some(later) = entry.wake_at.replace(at) {
            self.wakes.remove(&(later, id.clone()));
        }
        self.wakes.insert((at, id.clone()));
    }

    pub(super) fn adopt_spare(&mut self, name: Name) -> usize {
        self.table.insert_full(name.into(), mem::take(&mut self.spare)).0
    }

    /// After a step: counts the entry's places, and plans its next step or removes it. Returns its id if it stays.
    pub(super) fn update(&mut self, index: usize, wake_at: Option<Millis>) -> Option<&LockId> {
        let entry = &mut self.table[index];
        self.places = self.places + entry.queue.len() - entry.counted_places;
        entry.counted_places = entry.queue.len();
        match wake_at {
            Some(at) => self.wake_index(index, at),
            None if entry.is_idle() => {
                self.remove(index);
                return None;
            }
            None => {}
        }
        self.table.get_index(index).map(|(id, _)| id)
    }

    pub(super) fn free_lazily(self, lazy_free: &mut LazyFree) {
        lazy_free.add(self.table);
        lazy_free.add(self.wakes);
    }

    fn remove(&mut self, index: usize) {
        if let Some((id, entry)) = self.table.swap_remove_index(index)
            && let Some(at) = entry.wake_at
        {
            self.wakes.remove(&(at, id));
        }
        if self.table.len() * 8 + 64 < self.table.capacity() {
            self.table.shrink_to(self.table.len() * 2);
        }
    }
}
