//! What is kept about locks outside their keys: queues, ties, HOLDING lists and evicted holds.
//!
//! A lock that has none of these, which is the usual case, costs nothing here.

mod bulk;
mod checkout;
mod entries;
mod renewals;

use std::collections::BTreeSet;

pub use entries::Entry;

use self::entries::Entries;
use super::deadlock::cache::Flushes;
use super::deadlock::lists::HoldingLists;
use super::evicted::Evicted;
use super::id::LockId;
use super::lazy_free::LazyFree;
use super::sweep::Sweep;
use super::ties::{LockTies, Ties};
use crate::lock::{Millis, Name, earliest};

#[derive(Default)]
pub struct Registry {
    pub entries: Entries,
    pub evicted: Evicted,
    pub ties: Ties,
    pub lists: HoldingLists,
    pub flushes: Flushes,
    /// Locks that were due while writes were paused.
    pub postponed: BTreeSet<LockId>,
    sweep: Sweep,
    lazy_free: LazyFree,
}

impl Registry {
    /// The lock's ties, unless a flush has ended them.
    pub fn ties_of(&self, name: Name) -> Option<&LockTies> {
        self.entries.get(name)?.ties.as_deref().filter(|ties| self.ties.is_current(name.db, ties))
    }

    pub fn knows(&self, name: Name) -> bool {
        self.entries.get(name).is_some() || self.evicted.get(name).is_some()
    }

    /// When a queue, a lease or deferred work next needs a tick, whether or not writes are paused.
    pub fn next_wake_at(&self, now: Millis) -> Option<Millis> {
        if self.has_deferred_work() { Some(now) } else { self.entries.next_wake_at() }
    }

    /// When there is next work that cannot be done at all without writing.
    pub fn next_write_at(&self, now: Millis) -> Option<Millis> {
        if self.postponed.is_empty() {
            earliest(self.ties.next_renewal_at(), self.evicted.next_pass_at())
        } else {
            Some(now)
        }
    }

    /// The time of the step or renewal that is due first.
    pub fn oldest_task_at(&self) -> Option<Millis> {
        earliest(self.entries.next_wake_at(), self.ties.next_renewal_at())
    }

    pub fn is_empty(&self) -> bool {
        let has_write_backs = !self.evicted.is_empty() || self.evicted.next_pass_at().is_some();
        self.entries.is_empty() && self.postponed.is_empty() && !has_write_backs && !self.ties.has_rows()
    }
}
