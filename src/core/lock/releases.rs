use std::hash::BuildHasher;

use hashbrown::DefaultHashBuilder;

use super::{Fence, Name};

const ROWS: usize = 8192;
const WAYS: usize = 8;

/// A fixed-size memory of final releases sent with FENCE, so that a resend can be told from a lost lock.
///
/// A release is kept as a 64-bit fingerprint in a row chosen by the same hash; each row keeps its newest eight.
pub struct RecentReleases {
    rows: Box<[[u64; WAYS]]>,
    hasher: DefaultHashBuilder,
}

impl Default for RecentReleases {
    fn default() -> Self {
        Self { rows: vec![[0; WAYS]; ROWS].into(), hasher: DefaultHashBuilder::default() }
    }
}

impl RecentReleases {
    pub(super) fn remember(&mut self, name: Name, token: &[u8], fence: Fence) {
        let (row, fingerprint) = self.locate(name, token, fence);
        let row = &mut self.rows[row];
        row.copy_within(..WAYS - 1, 1);
        row[0] = fingerprint;
    }

    pub(super) fn contains(&self, name: Name, token: &[u8], fence: Fence) -> bool {
        let (row, fingerprint) = self.locate(name, token, fence);
        self.rows[row].contains(&fingerprint)
    }

    fn locate(&self, name: Name, token: &[u8], fence: Fence) -> (usize, u64) {
        let hash = self.hasher.hash_one((fence, name, token));
        // The low bit is implied by the row, and setting it keeps a fingerprint apart from an unused 0.
        (hash as usize % ROWS, hash | 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAME: Name = Name { db: 0, key: b"k" };

    #[test]
    fn recent_releases_are_kept_and_old_ones_forgotten() {
        let mut releases = RecentReleases::default();
        (1..=1_000_000).for_each(|fence| releases.remember(NAME, b"t", Fence(fence)));
        assert!((999_900..=1_000_000).all(|fence| releases.contains(NAME, b"t", Fence(fence))));
        assert!((1..100).all(|fence| !releases.contains(NAME, b"t", Fence(fence))));
    }

    #[test]
    fn a_release_is_known_only_by_its_own_lock_and_token() {
        let mut releases = RecentReleases::default();
        releases.remember(NAME, b"t", Fence(1));
        assert!(!releases.contains(NAME, b"other", Fence(1)));
        assert!(!releases.contains(Name { db: 1, ..NAME }, b"t", Fence(1)));
        assert!(!releases.contains(Name { key: b"other", ..NAME }, b"t", Fence(1)));
    }
}
