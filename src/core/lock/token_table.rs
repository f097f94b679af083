//! Items found by their token, each with an id of four bytes for other indexes to refer to.

use std::hash::{BuildHasher, Hasher};
use std::ops::{Index, IndexMut};

use hashbrown::{DefaultHashBuilder, HashTable};
use slab::Slab;

use super::Token;

pub(super) type ItemId = u32;

/// A token has at most one item.
#[derive(Clone, Debug)]
pub(super) struct TokenTable<T> {
    items: Slab<T>,
    ids: HashTable<ItemId>,
    hasher: DefaultHashBuilder,
}

impl<T> Default for TokenTable<T> {
    fn default() -> Self {
        Self { items: Slab::new(), ids: HashTable::new(), hasher: DefaultHashBuilder::default() }
    }
}

impl<T: AsRef<Token>> TokenTable<T> {
    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn find(&self, token: &[u8]) -> Option<ItemId> {
        self.ids.find(hash(&self.hasher, token), |id| self[*id].as_ref().bytes() == token).copied()
    }

    /// The item's token has no other.
    pub fn insert(&mut self, item: T) -> ItemId {
        let Self { items, ids, hasher } = self;
        if items.len() == items.capacity() {
            // Most stay tiny, and the default would start with room for four.
            items.reserve_exact(items.len().max(1));
        }
        let hash_of = |item: &T| hash(hasher, item.as_ref().bytes());
        let hashed = hash_of(&item);
        let id = items.insert(item) as ItemId;
        ids.insert_unique(hashed, id, |id| hash_of(&items[*id as usize]));
        id
    }

    pub fn remove(&mut self, id: ItemId) -> T {
        let hashed = hash(&self.hasher, self[id].as_ref().bytes());
        if let Ok(found) = self.ids.find_entry(hashed, |other| *other == id) {
            found.remove();
        }
        self.items.remove(id as usize)
    }

    /// Takes an item out of a table that is about to be dropped.
    pub fn salvage(&mut self, id: ItemId) -> T {
        self.items.remove(id as usize)
    }

    /// Whether so much room is unused that the owner should move the items to a new table.
    pub fn is_sparse(&self) -> bool {
        self.items.len() * 8 + 64 < self.items.capacity()
    }

    pub fn heap_bytes(&self) -> usize {
        self.items.capacity() * size_of::<T>() + self.ids.allocation_size()
    }
}

#[inline(always)]
fn hash(hasher: &DefaultHashBuilder, token: &[u8]) -> u64 {
    let mut state = hasher.build_hasher();
    state.write(token);
    state.finish()
}

impl<T> Index<ItemId> for TokenTable<T> {
    type Output = T;

    fn index(&self, id: ItemId) -> &T {
        &self.items[id as usize]
    }
}

impl<T> IndexMut<ItemId> for TokenTable<T> {
    fn index_mut(&mut self, id: ItemId) -> &mut T {
        &mut self.items[id as usize]
    }
}
