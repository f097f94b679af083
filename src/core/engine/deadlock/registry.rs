//! Where the registry keeps the search's lists and caches.

use super::cache::SearchCache;
use crate::engine::registry::Registry;
use crate::lock::{Acquire, Holds, Name};

impl Registry {
    pub(super) fn search_cache(&self, name: Name) -> Option<&SearchCache> {
        let cache = self.entries.get(name)?.search_cache.as_deref()?;
        cache.is_current(name.db, &self.flushes).then_some(cache)
    }

    /// Gives the request's HOLDING list to its place, if it has one. From then on, steps keep `holds` up to date.
    pub(super) fn note_holding(&mut self, name: Name, request: &Acquire, holds: Option<Holds>) {
        let Some((id, entry)) = self.entries.get_mut(name) else { return };
        let list = self.lists.add(id.clone(), request.token, &request.holding);
        if let Some(unused) = entry.queue.set_tag(request.token, list) {
            self.lists.remove(unused);
        }
        if holds.is_some() {
            self.flushes.cache_in(&mut entry.search_cache).holds = holds;
        }
    }

    /// See `HoldingLists::update`. A step on the lock has just been taken.
    pub(super) fn update_candidates(&mut self, name: Name, holds: &Holds, most: usize) -> bool {
        let Some((_, entry)) = self.entries.get_mut(name).filter(|_| holds.len() > 1) else { return true };
        self.lists.update(
            self.flushes.cache_in(&mut entry.search_cache).candidates.get_or_insert_default(),
            holds,
            most,
        )
    }
}
