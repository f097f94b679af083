//! The guarantee: the leases that clients have been told of, by any server, never conflict.

use super::setup::LONG_LEASE_MS;
use crate::node::KeyIndex;
use lock_core::lock::{Fence, Millis, Mode};

#[derive(Clone, Copy, Debug)]
pub struct Lease {
    pub token: &'static str,
    pub fence: Fence,
    pub mode: Mode,
    /// When the server made it, and its last millisecond.
    pub made_at: Millis,
    pub until: Millis,
    /// False for `REPLICAS 0`, which the guarantee does not cover.
    pub is_guaranteed: bool,
}

/// For each key, oldest first. A token's last one stays after its end, so that its holder may try to renew it.
pub struct Leases(Vec<Vec<Lease>>);

impl Leases {
    pub fn new(keys: usize) -> Self {
        Self(vec![Vec::new(); keys])
    }

    pub fn last_of(&self, key: KeyIndex, token: &str) -> Option<Lease> {
        self.0[key].iter().rfind(|lease| lease.token == token).copied()
    }

    pub fn is_guaranteed(&self, key: KeyIndex, fence: Fence) -> bool {
        self.0[key].iter().any(|lease| lease.fence == fence && lease.is_guaranteed)
    }

    pub fn report(&mut self, key: KeyIndex, new: Lease, now: Millis) {
        let leases = &mut self.0[key];
        if new.is_guaranteed && new.until >= now {
            let others = || leases.iter().filter(|old| old.token != new.token && old.is_guaranteed && old.until >= now);
            let first = others().next().map(|old| old.token);
            let fits = match new.mode {
                Mode::EXCLUSIVE => first.is_none(),
                Mode::SHARED => others().all(|old| old.mode == new.mode),
                _ => others().all(|old| old.mode == new.mode && Some(old.token) == first),
            };
            assert!(fits, "A SECOND HOLDER of key {key} at {now}: {new:?} beside {:?}", Vec::from_iter(others()));
        }
        leases.retain(|old| old.token != new.token || old.until >= now);
        leases.push(new);
    }

    /// For one token, or for all.
    pub fn give_up(&mut self, key: KeyIndex, token: Option<&str>) {
        self.0[key].retain(|lease| token.is_some_and(|token| token != lease.token));
    }

    pub fn downgrade(&mut self, key: KeyIndex, token: &str) {
        let own = self.0[key].iter_mut().filter(|lease| lease.token == token && lease.mode == Mode::EXCLUSIVE);
        own.for_each(|lease| lease.mode = Mode::SHARED);
    }

    pub fn swap(&mut self, keys_per_db: usize) {
        self.0.rotate_left(keys_per_db);
    }

    /// Leaves the leases that were made since then with their first 60 s.
    pub fn shorten_since(&mut self, since: Millis) {
        let recent = self.0.iter_mut().flatten().filter(|lease| lease.made_at >= since);
        recent.for_each(|lease| lease.until = lease.until.min(lease.made_at + LONG_LEASE_MS));
    }
}
