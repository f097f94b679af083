//! Items found by their token, each in a numbered slot that other indexes can point to in four bytes.

use std::hash::{BuildHasher, Hasher};
use std::ops::{Index, IndexMut};

use hashbrown::{DefaultHashBuilder, HashTable};
use slab::Slab;

use super::Token;

pub(super) type Slot = u32;

/// A token has at most one item.
#[derive(Clone, Debug)]
pub(super) struct Roster<T> {
    items: Slab<T>,
    slots: HashTable<Slot>,
    hasher: DefaultHashBuilder,
}

impl<T> Default for Roster<T> {
    fn default() -> Self {
        Self { items: Slab::new(), slots: HashTable::new(), hasher: DefaultHashBuilder::default() }
    }
}

impl<T: AsRef<Token>> Roster<T> {
    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn find(&self, token: &[u8]) -> Option<Slot> {
        self.slots.find(hash(&self.hasher, token), |slot| self[*slot].as_ref().bytes() == token).copied()
    }

    /// The item's token has no other.
    pub fn insert(&mut self, item: T) -> Slot {
        let Self { items, slots, hasher } = self;
        if items.len() == items.capacity() {
            // Most stay tiny, and the default would start with room for four.
            items.reserve_exact(items.len().max(1));
        }
        let hash_of = |item: &T| hash(hasher, item.as_ref().bytes());
        let hashed = hash_of(&item);
        let slot = items.insert(item) as Slot;
        slots.insert_unique(hashed, slot, |slot| hash_of(&items[*slot as usize]));
        slot
    }

    pub fn remove(&mut self, slot: Slot) -> T {
        let hashed = hash(&self.hasher, self[slot].as_ref().bytes());
        if let Ok(found) = self.slots.find_entry(hashed, |other| *other == slot) {
            found.remove();
        }
        self.items.remove(slot as usize)
    }

    /// Takes an item out of a roster that is about to be dropped.
    pub fn salvage(&mut self, slot: Slot) -> T {
        self.items.remove(slot as usize)
    }

    /// Whether so many slots are empty that the owner should move the items to a new roster.
    pub fn is_sparse(&self) -> bool {
        self.items.len() * 8 + 64 < self.items.capacity()
    }

    pub fn heap_bytes(&self) -> usize {
        self.items.capacity() * size_of::<T>() + self.slots.allocation_size()
    }
}

#[inline(always)]
fn hash(hasher: &DefaultHashBuilder, token: &[u8]) -> u64 {
    let mut state = hasher.build_hasher();
    state.write(token);
    state.finish()
}

impl<T> Index<Slot> for Roster<T> {
    type Output = T;

    fn index(&self, slot: Slot) -> &T {
        &self.items[slot as usize]
    }
}

impl<T> IndexMut<Slot> for Roster<T> {
    fn index_mut(&mut self, slot: Slot) -> &mut T {
        &mut self.items[slot as usize]
    }
}
