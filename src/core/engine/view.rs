//! A lock as a command that does not write sees it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::server::{Content, Key, Server, SlotState};
use super::state::Engine;
use super::ties::{LockTies, Ties};
use crate::lock::{Conditions, Fence, Hold, Holds, Millis, Name, NotHeld, Occupancy, Queue, Refusal, live_hold};

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub queue: &'a Queue,
    pub conditions: &'a Conditions,
    pub key_expiry: Option<Millis>,
    holds: &'a Holds,
    /// Given if some holds may be abandoned, and are to count as released.
    ties: Option<(&'a Ties, &'a LockTies)>,
}

impl<'a> View<'a> {
    /// The token's hold, if it is live and is the one that `fence` names.
    pub fn hold(&self, token: &[u8], fence: Option<Fence>) -> Result<&'a Hold, Refusal> {
        match live_hold(self.holds, self.conditions, token, fence)? {
            hold if !self.is_abandoned(hold) => Ok(hold),
            _ if self.holds.len() == 1 => Err(Refusal::NotHeld(NotHeld::Free)),
            _ => Err(Refusal::NotHeld(NotHeld::OtherToken)),
        }
    }

    /// The live holds, oldest first.
    pub fn holders(&self) -> impl Iterator<Item = &'a Hold> {
        self.holds.iter().filter(|hold| hold.is_live(self.conditions.now) && !self.is_abandoned(hold))
    }

    /// The occupancy of the live holds. It takes time only for those that have ended and are still stored.
    pub fn occupancy(&self) -> Occupancy {
        let (mut occupancy, now) = (self.holds.occupancy(), self.conditions.now);
        let abandoned = self.ties.into_iter().flat_map(|(ties, tied)| ties.abandoned(tied));
        let abandoned = abandoned.filter_map(|(fence, token)| {
            self.holds.get(token.bytes()).filter(|hold| hold.fence == fence && hold.is_live(now))
        });
        self.holds.expired(now).chain(abandoned).for_each(|hold| occupancy.remove(hold.mode));
        occupancy
    }

    fn is_abandoned(&self, hold: &Hold) -> bool {
        self.ties.is_some_and(|(ties, tied)| ties.is_abandoned(tied, hold.fence))
    }
}

/// A lock that has a queue. Sorted, those with most waiters come first, and then those that have waited longest.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Queued<'a> {
    pub waiters: Reverse<usize>,
    pub longest_wait_ms: Reverse<Millis>,
    pub key: &'a [u8],
}

impl Engine {
    /// LOCK.TOP.
    pub fn top(
        &self,
        server: &impl Server,
        db: i32,
        count: usize,
        look: impl FnOnce(&[Queued]),
    ) -> Result<(), Refusal> {
        let mut state = self.state()?;
        self.deliver(server, &mut state);
        let now = server.now();
        let mut top: BinaryHeap<Queued> = BinaryHeap::new();
        for (name, queue) in state.registry.entries.queues().filter(|(name, _)| name.db == db) {
            let Some(head) = queue.head() else { continue };
            let (waiters, longest_wait_ms) = (Reverse(queue.len()), Reverse((now - head.since).max(0)));
            let queued = Queued { waiters, longest_wait_ms, key: name.key };
            if top.len() < count {
                top.push(queued);
            } else if let Some(mut least) = top.peek_mut().filter(|least| queued < **least) {
                *least = queued;
            }
        }
        look(&top.into_sorted_vec());
        Ok(())
    }

    /// Writes nothing, so it is safe on a replica and during a pause.
    pub fn inspect<T>(
        &self,
        server: &impl Server,
        name: Name,
        look: impl FnOnce(&View) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        // While a release cannot be written, a failover may yet undo it, so readers are shown what is stored.
        self.view(server, name, || !server.writes_are_paused() && server.slot_of(name) == SlotState::Served, look)
    }

    /// `may_release` says whether an abandoned hold counts as released, which it does once the release could be written.
    pub(super) fn view<T>(
        &self,
        server: &impl Server,
        name: Name,
        may_release: impl FnOnce() -> bool,
        look: impl FnOnce(&View) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let mut state = self.state()?;
        self.deliver(server, &mut state);
        // Asked before the key is opened, since asking can expire it.
        let tied = state.registry.ties_of(name);
        let hides = tied.is_some_and(|tied| state.registry.ties.may_have_abandoned(tied)) && may_release();

        let mut key = server.read(name);
        self.deliver(server, &mut state);
        let (registry, key_expiry) = (&state.registry, key.expiry());
        let content = key.content();
        let conditions = &self.conditions(server, &content);
        let no_holds = Holds::default();
        let holds = match content {
            Content::Lock(holds) => holds,
            Content::Missing => registry.evicted.get(name).unwrap_or(&no_holds),
            Content::String | Content::Other => &no_holds,
        };
        let ties = registry.ties_of(name).map(|tied| (&registry.ties, tied)).filter(|_| hides);
        look(&View { queue: registry.entries.queue_of(name), conditions, key_expiry, holds, ties })
    }
}
