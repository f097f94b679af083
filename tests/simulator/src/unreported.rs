//! Which holds a lapse may release, and which it must.

use std::collections::BTreeSet;

use crate::node::{KeyIndex, Node};
use lock_core::lock::{Fence, Hold, Holds, Token};

/// How often the engine tries while it may not write.
const RETRY_US: i64 = 5000;

/// A hold that began while calls of its token waited. It is not known which of them began it.
struct Begun {
    key: KeyIndex,
    token: Token,
    fence: Fence,
    calls: Vec<usize>,
}

#[derive(Default)]
pub struct Unreported {
    seen: BTreeSet<Fence>,
    reported: BTreeSet<Fence>,
    /// Calls that still waited, or had a lease in their box, when that lapsed.
    lapsed: BTreeSet<usize>,
    /// Each with whether it must be released once all its calls have lapsed.
    holds: Vec<(Begun, bool)>,
}

impl Unreported {
    /// Only the first word of each hold counts. `calls` are those that may have begun it.
    pub fn begin(&mut self, key: KeyIndex, hold: &Hold, calls: impl Iterator<Item = usize>) {
        let calls: Vec<_> = if self.seen.insert(hold.fence) { calls.collect() } else { Vec::new() };
        if !calls.is_empty() {
            self.holds.push((Begun { key, token: hold.token.clone(), fence: hold.fence, calls }, true));
        }
    }

    pub fn report(&mut self, fence: Fence) {
        self.reported.insert(fence);
        self.holds.retain(|(hold, _)| hold.fence != fence);
    }

    pub fn is_reported(&self, fence: Fence) -> bool {
        self.reported.contains(&fence)
    }

    /// For what the engine may take as a report, although it gives nobody a lease.
    pub fn excuse(&mut self, matches: impl Fn(&Token, Fence) -> bool) {
        self.holds.iter_mut().for_each(|(hold, must)| *must &= !matches(&hold.token, hold.fence));
    }

    pub fn lapse(&mut self, call: usize) {
        self.lapsed.insert(call);
    }

    pub fn may_release(&self, fence: Fence) -> bool {
        let has_lapsed = |hold: &Begun| hold.calls.iter().any(|call| self.lapsed.contains(call));
        self.holds.iter().any(|(hold, _)| hold.fence == fence && has_lapsed(hold))
    }
}

impl Node {
    /// How soon the timer must fire, if a hold that has to be released is still there.
    pub fn release_due_us(&self) -> Option<i64> {
        let Unreported { holds, lapsed, .. } = &mut *self.unreported.borrow_mut();
        let mut due_us = None;
        for (Begun { key, token, fence, calls }, must) in holds.iter_mut().filter(|(_, must)| *must) {
            let has_it = |holds: &Holds| {
                holds.get(token.bytes()).is_some_and(|hold| hold.fence == *fence && hold.is_live(self.clock.now()))
            };
            let is_there = match self.keys[*key].borrow().as_ref() {
                Some(stored) => stored.holds().is_some_and(has_it) && !self.is_past_expiry(*key),
                None => self.engine.peek(self.name(*key), |_, evicted| evicted.is_some_and(has_it)),
            };
            // Where its slot is not served, a hold is left to its lease.
            *must = is_there && self.is_primary && self.serves(*key);
            if *must && calls.iter().all(|call| lapsed.contains(call)) {
                due_us = Some(RETRY_US);
            }
        }
        due_us
    }
}
