//! How much of each lease the replicas have, for a RENEW that cannot wait. A hold with no entry is wholly confirmed,
//! once the replicas have all that the server loaded or restored.

use hashbrown::HashMap;

use super::replicas::{Batch, Replicas};
use crate::lock::{Fence, Millis};

struct Entry {
    confirmed: Millis,
    /// The earliest change that is not confirmed yet. It is kept when later ones come, so that `confirmed` moves on
    /// however often the hold is renewed.
    next: (Batch, Millis),
    last: (Batch, Millis),
}

#[derive(Default)]
pub struct Deadlines {
    by_fence: HashMap<Fence, Entry>,
    /// The first unconfirmed batch and the number of entries, as of the last pruning.
    pruned: (Batch, usize),
    /// The last batch with changes that have no entry: what the server loaded at its start, and leases that came back.
    unnoted: Batch,
}

impl Deadlines {
    /// A step has moved the hold's deadline from `earlier`.
    pub fn note(&mut self, replicas: &Replicas, fence: Fence, earlier: Millis, deadline: Millis) {
        let change = (replicas.batch(), deadline);
        let earlier = if self.unnoted < replicas.first_unconfirmed_batch() { earlier } else { 0 };
        let entry = self.by_fence.entry(fence).or_insert(Entry { confirmed: earlier, next: change, last: change });
        for (batch, deadline) in [entry.next, entry.last] {
            if batch < replicas.first_unconfirmed_batch() {
                (entry.confirmed, entry.next) = (deadline, change);
            }
        }
        entry.last = change;
    }

    /// A forgotten lease has come back, which the replicas may never have had.
    pub fn note_restored(&mut self, replicas: &Replicas) {
        self.unnoted = replicas.batch();
    }

    /// Straight after `note`.
    pub fn confirmed(&self, fence: Fence) -> Option<Millis> {
        self.by_fence.get(&fence).map(|entry| entry.confirmed)
    }

    pub fn remove(&mut self, fence: Fence) {
        self.by_fence.remove(&fence);
    }

    /// While a replica is late nothing is confirmed, so the entries are visited only each time that they have doubled.
    pub fn prune(&mut self, replicas: &Replicas, now: Millis) {
        let unconfirmed = replicas.first_unconfirmed_batch();
        if unconfirmed > self.pruned.0 || self.by_fence.len() > 2 * self.pruned.1 {
            self.by_fence.retain(|_, Entry { last: (batch, deadline), .. }| *batch >= unconfirmed && *deadline >= now);
            self.by_fence.shrink_to(self.by_fence.len() * 4 + 64);
            self.pruned = (unconfirmed, self.by_fence.len());
        }
    }
}
