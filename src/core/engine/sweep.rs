use std::collections::BTreeSet;
use std::mem;

/// A visit to every entry of some databases, an entry at a time.
///
/// It counts down, so that a removal, which moves the last entry into the gap, can make it see one twice but never miss
/// one. What is asked during a pass waits for the next, so that asking often cannot keep a pass from ending.
#[derive(Default)]
pub struct Sweep {
    /// Entries below this index are still to be visited.
    left: usize,
    /// `None` stands for all databases.
    running: BTreeSet<Option<i32>>,
    asked: BTreeSet<Option<i32>>,
}

impl Sweep {
    pub fn ask(&mut self, db: Option<i32>) {
        self.asked.insert(db);
    }

    pub fn is_running(&self) -> bool {
        self.left > 0 || !self.asked.is_empty()
    }

    /// The next index to visit, of `len` entries.
    pub fn next(&mut self, len: usize) -> Option<usize> {
        self.left = self.left.min(len);
        if self.left == 0 && !self.asked.is_empty() {
            (self.left, self.running) = (len, mem::take(&mut self.asked));
        }
        self.left = self.left.checked_sub(1)?;
        Some(self.left)
    }

    pub fn covers(&self, db: i32) -> bool {
        self.running.contains(&None) || self.running.contains(&Some(db))
    }
}
