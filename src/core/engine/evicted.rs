//! The values of keys that the server evicted, until they are written back.
//!
//! Each costs less here than its key did. Otherwise every eviction would force another, and a brief spike in memory
//! would empty the whole cache. That rules out a hash table, and a wake or a registry entry for each.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use super::id::LockId;
use super::lazy_free::LazyFree;
use crate::lock::{Holds, Millis, Name, earliest};

/// Writing a key back at once would only have it evicted again, in a loop.
const WRITE_BACK_DELAY_MS: Millis = 100;

/// Ordered by key.
struct Kept(Box<(Box<[u8]>, Holds)>);

#[derive(Default)]
pub struct Evicted {
    by_db: BTreeMap<i32, BTreeSet<Kept>>,
    next_pass_at: Option<Millis>,
    /// How far the current pass has come.
    last_offered: Option<LockId>,
}

impl Evicted {
    pub fn keep(&mut self, name: Name, holds: Holds, now: Millis) {
        self.by_db.entry(name.db).or_default().replace(Kept(Box::new((name.key.into(), holds))));
        self.plan_pass(now);
    }

    pub fn get(&self, name: Name) -> Option<&Holds> {
        self.by_db.get(&name.db)?.get(name.key).map(|kept| &kept.0.1)
    }

    pub fn is_empty(&self) -> bool {
        self.by_db.is_empty()
    }

    pub fn len(&self) -> usize {
        self.by_db.values().map(BTreeSet::len).sum()
    }

    pub fn take(&mut self, name: Name) -> Option<Holds> {
        let in_db = self.by_db.get_mut(&name.db)?;
        let kept = in_db.take(name.key)?;
        if in_db.is_empty() {
            self.by_db.remove(&name.db);
        }
        Some(kept.0.1)
    }

    pub fn flush(&mut self, db: Option<i32>, lazy_free: &mut LazyFree) {
        match db {
            Some(db) => lazy_free.add(self.by_db.remove(&db).into_iter().flatten()),
            None => lazy_free.add(std::mem::take(&mut self.by_db).into_values().flatten()),
        }
    }

    /// Plans a pass of write-backs. If the clock has stepped back, this also brings a planned pass forward.
    pub fn plan_pass(&mut self, now: Millis) {
        if !self.is_empty() {
            self.next_pass_at = earliest(self.next_pass_at, Some(now + WRITE_BACK_DELAY_MS));
        }
    }

    pub fn swap(&mut self, [first, second]: [i32; 2]) {
        let moved = [(second, self.by_db.remove(&first)), (first, self.by_db.remove(&second))];
        self.by_db.extend(moved.into_iter().filter_map(|(db, kept)| Some((db, kept?))));
    }

    pub fn next_pass_at(&self) -> Option<Millis> {
        self.next_pass_at
    }

    /// The next lock to write back in a pass that is due. What a pass leaves is offered again in the next.
    pub fn offer(&mut self, now: Millis) -> Option<LockId> {
        self.next_pass_at.filter(|at| *at <= now)?;
        let last = self.last_offered.take();
        let last = last.as_ref().map(LockId::name);
        self.last_offered = self.by_db.range(last.map_or(0, |last| last.db)..).find_map(|(&db, kept)| {
            let after = last.filter(|last| last.db == db).map_or(Bound::Unbounded, |last| Bound::Excluded(last.key));
            let next = kept.range::<[u8], _>((after, Bound::Unbounded)).next()?;
            Some(LockId::from(Name { db, key: next.borrow() }))
        });
        if self.last_offered.is_none() {
            self.next_pass_at = (!self.is_empty()).then_some(now + WRITE_BACK_DELAY_MS);
        }
        self.last_offered.clone()
    }
}

impl Borrow<[u8]> for Kept {
    fn borrow(&self) -> &[u8] {
        &self.0.0
    }
}

impl Ord for Kept {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.0.cmp(&other.0.0)
    }
}

impl PartialOrd for Kept {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Kept {
    fn eq(&self, other: &Self) -> bool {
        self.0.0 == other.0.0
    }
}

impl Eq for Kept {}
