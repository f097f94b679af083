//! What the search remembers of a lock's holds between calls, and how steps keep that true.

use std::collections::BTreeMap;

use super::lists::{Candidates, HoldingLists};
use crate::lock::{Change, Holds, Queue};

/// Anything that replaces the key's value makes this void.
#[derive(Default)]
pub struct SearchCache {
    /// The holds as of the last step. Kept only in a cluster, while a place in the queue has a HOLDING list.
    pub(super) holds: Option<Holds>,
    /// Kept only while there are several holds.
    pub(super) candidates: Option<Candidates>,
    /// `Flushes::count` when this was made.
    flush_count: u64,
}

impl SearchCache {
    pub fn forget(&mut self) {
        self.holds = self.holds.take().map(|_| Holds::default());
        self.candidates = None;
    }

    pub(super) fn is_current(&self, db: i32, flushes: &Flushes) -> bool {
        self.flush_count >= flushes.last_of(db)
    }

    pub fn forget_if_flushed(&mut self, db: i32, flushes: &Flushes) {
        if !self.is_current(db, flushes) {
            self.forget();
            self.flush_count = flushes.count;
        }
    }

    /// Drops the copy of the holds, and returns whether there was one. Copies share their storage, so a step that
    /// changed the holds while the copy lived would first have to duplicate all of them.
    pub fn before_step(&mut self) -> bool {
        self.holds.take().is_some()
    }

    pub fn after_step(&mut self, had_copy: bool, holds: &Holds, queue: &Queue) {
        self.holds = (had_copy && queue.has_tags()).then(|| holds.clone());
        self.candidates.take_if(|_| holds.len() < 2);
    }
}

/// Counts FLUSHDB, FLUSHALL and SWAPDB, so that each can void every cache of a database without visiting any.
#[derive(Default)]
pub struct Flushes {
    count: u64,
    /// What `count` became at the last flush of a database, or of all for `None`.
    last: BTreeMap<Option<i32>, u64>,
}

impl Flushes {
    pub fn add(&mut self, db: Option<i32>) {
        self.count += 1;
        self.last.insert(db, self.count);
    }

    fn last_of(&self, db: i32) -> u64 {
        self.last.get(&None).max(self.last.get(&Some(db))).copied().unwrap_or(0)
    }

    pub(super) fn cache_in<'a>(&self, cache: &'a mut Option<Box<SearchCache>>) -> &'a mut SearchCache {
        let new = || Box::new(SearchCache { flush_count: self.count, ..SearchCache::default() });
        cache.get_or_insert_with(new)
    }
}

impl HoldingLists {
    /// Drops the lists of the places that a step has ended, and tells the lock's cache of the step's changes.
    pub fn follow_step(&mut self, queue: &mut Queue, cache: Option<&mut SearchCache>, changes: &[Change]) {
        while let Some(list) = queue.ended_tags.pop() {
            self.remove(list);
        }
        if let Some(candidates) = cache.and_then(|cache| cache.candidates.as_mut()) {
            self.follow(candidates, changes);
        }
    }
}
