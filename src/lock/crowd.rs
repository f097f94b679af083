use std::collections::BTreeSet;

use super::roster::{Roster, Slot};
use super::{Fence, Hold, Millis, Occupancy};

/// Several holds on one lock, indexed so that the cost per holder stays flat.
#[derive(Clone, Debug, Default)]
pub(super) struct Crowd {
    holds: Roster<Hold>,
    by_deadline: BTreeSet<(Millis, Slot)>,
    by_age: BTreeSet<(Fence, Slot)>,
    pub occupancy: Occupancy,
}

impl Crowd {
    pub fn len(&self) -> usize {
        self.holds.len()
    }

    #[inline(never)]
    pub fn get(&self, token: &[u8]) -> Option<&Hold> {
        Some(&self.holds[self.holds.find(token)?])
    }

    pub fn by_deadline(&self) -> impl Iterator<Item = &Hold> {
        self.by_deadline.iter().map(|(_, slot)| &self.holds[*slot])
    }

    pub fn oldest_first(&self) -> impl Iterator<Item = &Hold> {
        self.by_age.iter().map(|(_, slot)| &self.holds[*slot])
    }

    pub fn first_to_end(&self) -> Option<&Hold> {
        self.by_deadline.first().map(|(_, slot)| &self.holds[*slot])
    }

    pub fn last_deadline(&self) -> Option<Millis> {
        self.by_deadline.last().map(|(deadline, _)| *deadline)
    }

    pub fn insert(&mut self, hold: Hold) {
        let (deadline, fence) = (hold.deadline, hold.fence);
        self.occupancy.add(hold.mode);
        let slot = self.holds.insert(hold);
        self.by_deadline.insert((deadline, slot));
        self.by_age.insert((fence, slot));
    }

    /// Stores a later state of a hold that is here, or else gives it back.
    pub fn update(&mut self, hold: Hold) -> Option<Hold> {
        let is_same_hold = |old: &Hold| (old.fence, old.mode) == (hold.fence, hold.mode);
        let Some(slot) = self.holds.find(hold.token.bytes()).filter(|slot| is_same_hold(&self.holds[*slot])) else {
            return Some(hold);
        };
        self.by_deadline.remove(&(self.holds[slot].deadline, slot));
        self.by_deadline.insert((hold.deadline, slot));
        self.holds[slot] = hold;
        None
    }

    #[inline(never)]
    pub fn remove(&mut self, token: &[u8]) -> Option<Hold> {
        let slot = self.holds.find(token)?;
        let hold = self.holds.remove(slot);
        self.occupancy.remove(hold.mode);
        self.by_deadline.remove(&(hold.deadline, slot));
        self.by_age.remove(&(hold.fence, slot));
        if self.holds.is_sparse() {
            let mut old = std::mem::take(self);
            old.by_age.into_iter().for_each(|(_, slot)| self.insert(old.holds.salvage(slot)));
        }
        Some(hold)
    }

    pub fn memory_bytes(&self) -> usize {
        // B-tree nodes are about two thirds full.
        let trees = 2 * self.len() * size_of::<(Millis, Slot)>() * 3 / 2;
        size_of::<Self>() + self.holds.heap_bytes() + trees
    }
}
