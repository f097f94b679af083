use std::sync::Arc;

use super::hold_set::HoldSet;
use super::{Hold, Millis, Mode, Occupancy};

/// The value of a lock's key: its holds, which can all coexist. Cloning takes constant time.
#[derive(Clone, Debug, Default)]
pub struct Holds(Store);

#[derive(Clone, Debug, Default)]
enum Store {
    #[default]
    Empty,
    One(Hold),
    /// Never empty. Copied only if it changes while a clone lives.
    Many(Arc<HoldSet>),
}

impl Holds {
    pub fn is_empty(&self) -> bool {
        matches!(self.0, Store::Empty)
    }

    pub fn len(&self) -> usize {
        match &self.0 {
            Store::Empty => 0,
            Store::One(_) => 1,
            Store::Many(set) => set.len(),
        }
    }

    pub fn is_exclusive(&self) -> bool {
        matches!(&self.0, Store::One(hold) if hold.mode == Mode::EXCLUSIVE)
    }

    pub fn occupancy(&self) -> Occupancy {
        match &self.0 {
            Store::Empty => Occupancy::default(),
            Store::One(hold) => Occupancy { mode: hold.mode, holds: 1, permits: hold.mode.permits().into() },
            Store::Many(set) => set.occupancy,
        }
    }

    /// The token's hold, even if its lease has ended.
    #[inline(always)]
    pub fn get(&self, token: &[u8]) -> Option<&Hold> {
        match &self.0 {
            Store::Empty => None,
            Store::One(hold) => (hold.token.bytes() == token).then_some(hold),
            Store::Many(set) => set.get(token),
        }
    }

    pub fn first_to_end(&self) -> Option<&Hold> {
        match &self.0 {
            Store::Empty => None,
            Store::One(hold) => Some(hold),
            Store::Many(set) => set.first_to_end(),
        }
    }

    pub fn last_deadline(&self) -> Option<Millis> {
        match &self.0 {
            Store::Empty => None,
            Store::One(hold) => Some(hold.deadline),
            Store::Many(set) => set.last_deadline(),
        }
    }

    /// Oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &Hold> {
        let (one, set) = self.parts();
        one.into_iter().chain(set.into_iter().flat_map(HoldSet::oldest_first))
    }

    /// The holds whose lease has ended, and that no step has removed yet.
    pub fn expired(&self, now: Millis) -> impl Iterator<Item = &Hold> {
        let (one, set) = self.parts();
        one.into_iter().chain(set.into_iter().flat_map(HoldSet::by_deadline)).take_while(move |hold| !hold.is_live(now))
    }

    /// Adds a hold that the occupancy admits, for a token that has none.
    #[inline(always)]
    pub(super) fn insert(&mut self, hold: Hold) {
        match self.0 {
            Store::Empty => self.0 = Store::One(hold),
            _ => self.insert_beside_others(hold),
        }
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, token: &[u8]) -> Option<Hold> {
        if let Store::Many(set) = &mut self.0 {
            let removed = Arc::make_mut(set).remove(token);
            if set.len() == 0 {
                self.0 = Store::Empty;
            }
            return removed;
        }
        self.get(token)?;
        match std::mem::take(&mut self.0) {
            Store::One(hold) => Some(hold),
            _ => None,
        }
    }

    /// Replaces the token's hold. Whatever cannot stand beside the new one goes, so that a replica which has
    /// drifted from its primary still ends up with a valid value.
    pub(super) fn put(&mut self, hold: Hold) {
        let unplaced = match &mut self.0 {
            Store::Many(set) => Arc::make_mut(set).update(hold),
            _ => Some(hold),
        };
        let Some(hold) = unplaced else { return };
        self.remove(hold.token.bytes());
        while let Some(other) = self.first_to_end().filter(|_| !self.occupancy().admits(hold.mode)) {
            let token = other.token.clone();
            self.remove(token.bytes());
        }
        self.insert(hold);
    }

    /// An estimate, for MEMORY USAGE.
    pub fn memory_bytes(&self) -> usize {
        let tokens: usize = self.iter().map(|hold| hold.token.heap_bytes()).sum();
        size_of::<Self>() + self.parts().1.map_or(0, HoldSet::memory_bytes) + tokens
    }

    fn insert_beside_others(&mut self, hold: Hold) {
        let (mut set, first) = match std::mem::take(&mut self.0) {
            Store::Empty => (Arc::default(), None),
            Store::One(first) => (Arc::default(), Some(first)),
            Store::Many(set) => (set, None),
        };
        let members: &mut HoldSet = Arc::make_mut(&mut set);
        first.into_iter().chain([hold]).for_each(|hold| members.insert(hold));
        self.0 = Store::Many(set);
    }

    fn parts(&self) -> (Option<&Hold>, Option<&HoldSet>) {
        match &self.0 {
            Store::Empty => (None, None),
            Store::One(hold) => (Some(hold), None),
            Store::Many(set) => (None, Some(set)),
        }
    }
}

// One more byte would move every lock into the allocator's next size class.
const _: () = assert!(size_of::<Holds>() <= 80);
