use std::collections::BTreeSet;

use super::token_table::{ItemId, TokenTable};
use super::{Fence, Hold, Millis, Occupancy};

/// Several holds on one lock, indexed so that the cost per holder stays flat.
#[derive(Clone, Debug, Default)]
pub(super) struct HoldSet {
    holds: TokenTable<Hold>,
    by_deadline: BTreeSet<(Millis, ItemId)>,
    by_age: BTreeSet<(Fence, ItemId)>,
    pub occupancy: Occupancy,
}

impl HoldSet {
    pub fn len(&self) -> usize {
        self.holds.len()
    }

    #[inline(never)]
    pub fn get(&self, token: &[u8]) -> Option<&Hold> {
        Some(&self.holds[self.holds.find(token)?])
    }

    pub fn by_deadline(&self) -> impl Iterator<Item = &Hold> {
        self.by_deadline.iter().map(|(_, id)| &self.holds[*id])
    }

    pub fn oldest_first(&self) -> impl Iterator<Item = &Hold> {
        self.by_age.iter().map(|(_, id)| &self.holds[*id])
    }

    pub fn first_to_end(&self) -> Option<&Hold> {
        self.by_deadline.first().map(|(_, id)| &self.holds[*id])
    }

    pub fn last_deadline(&self) -> Option<Millis> {
        self.by_deadline.last().map(|(deadline, _)| *deadline)
    }

    pub fn insert(&mut self, hold: Hold) {
        let (deadline, fence) = (hold.deadline, hold.fence);
        self.occupancy.add(hold.mode);
        let id = self.holds.insert(hold);
        self.by_deadline.insert((deadline, id));
        self.by_age.insert((fence, id));
    }

    /// Stores a later state of a hold that is here, or else gives it back.
    pub fn update(&mut self, hold: Hold) -> Option<Hold> {
        let is_same_hold = |old: &Hold| (old.fence, old.mode) == (hold.fence, hold.mode);
        let Some(id) = self.holds.find(hold.token.bytes()).filter(|id| is_same_hold(&self.holds[*id])) else {
            return Some(hold);
        };
        self.by_deadline.remove(&(self.holds[id].deadline, id));
        self.by_deadline.insert((hold.deadline, id));
        self.holds[id] = hold;
        None
    }

    #[inline(never)]
    pub fn remove(&mut self, token: &[u8]) -> Option<Hold> {
        let id = self.holds.find(token)?;
        let hold = self.holds.remove(id);
        self.occupancy.remove(hold.mode);
        self.by_deadline.remove(&(hold.deadline, id));
        self.by_age.remove(&(hold.fence, id));
        if self.holds.is_sparse() {
            let mut old = std::mem::take(self);
            old.by_age.into_iter().for_each(|(_, id)| self.insert(old.holds.salvage(id)));
        }
        Some(hold)
    }

    pub fn memory_bytes(&self) -> usize {
        // B-tree nodes are about two thirds full.
        let trees = 2 * self.len() * size_of::<(Millis, ItemId)>() * 3 / 2;
        size_of::<Self>() + self.holds.heap_bytes() + trees
    }
}
