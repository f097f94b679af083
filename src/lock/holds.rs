use std::collections::BTreeSet;

use hashbrown::HashMap;

use super::{Hold, Millis, Mode, Token};

/// The value of a lock's key: its holds, which all have one mode.
#[derive(Clone, Debug, Default)]
pub struct Holds(Store);

#[derive(Clone, Debug, Default)]
enum Store {
    #[default]
    Empty,
    One(Hold),
    Many(Box<Crowd>),
}

/// Indexed both ways, so that the cost per holder stays flat. Never empty.
#[derive(Clone, Debug)]
struct Crowd {
    mode: Mode,
    by_token: HashMap<Token, Hold>,
    by_deadline: BTreeSet<(Millis, Token)>,
}

impl Crowd {
    #[inline(never)]
    fn get(&self, token: &[u8]) -> Option<&Hold> {
        self.by_token.get(token)
    }

    fn insert(&mut self, hold: Hold) {
        self.by_deadline.insert((hold.deadline, hold.token.clone()));
        self.by_token.insert(hold.token.clone(), hold);
    }

    #[inline(never)]
    fn remove(&mut self, token: &[u8]) -> Option<Hold> {
        let (token, hold) = self.by_token.remove_entry(token)?;
        self.by_deadline.remove(&(hold.deadline, token));
        if self.by_token.len() * 8 < self.by_token.capacity() {
            self.by_token.shrink_to(self.by_token.len() * 2);
        }
        Some(hold)
    }
}

impl Holds {
    #[inline]
    pub fn is_empty(&self) -> bool {
        matches!(self.0, Store::Empty)
    }

    #[inline]
    pub fn len(&self) -> usize {
        match &self.0 {
            Store::Empty => 0,
            Store::One(_) => 1,
            Store::Many(crowd) => crowd.by_token.len(),
        }
    }

    /// Whether one more hold of `mode` may join these.
    #[inline]
    pub fn admit(&self, mode: Mode) -> bool {
        let present = match &self.0 {
            Store::Empty => return true,
            Store::One(hold) => hold.mode,
            Store::Many(crowd) => crowd.mode,
        };
        present == mode && self.len() < mode.capacity()
    }

    /// The token's hold, even if its lease has ended.
    #[inline(always)]
    pub fn get(&self, token: &[u8]) -> Option<&Hold> {
        match &self.0 {
            Store::Empty => None,
            Store::One(hold) => (hold.token.bytes() == token).then_some(hold),
            Store::Many(crowd) => crowd.get(token),
        }
    }

    #[inline(always)]
    pub fn first_to_end(&self) -> Option<&Hold> {
        match &self.0 {
            Store::Empty => None,
            Store::One(hold) => Some(hold),
            Store::Many(crowd) => crowd.get(crowd.by_deadline.first()?.1.bytes()),
        }
    }

    #[inline]
    pub fn last_deadline(&self) -> Option<Millis> {
        match &self.0 {
            Store::Empty => None,
            Store::One(hold) => Some(hold.deadline),
            Store::Many(crowd) => crowd.by_deadline.last().map(|(deadline, _)| *deadline),
        }
    }

    /// In no particular order.
    pub fn iter(&self) -> impl Iterator<Item = &Hold> {
        let (one, many) = match &self.0 {
            Store::Empty => (None, None),
            Store::One(hold) => (Some(hold), None),
            Store::Many(crowd) => (None, Some(crowd.by_token.values())),
        };
        one.into_iter().chain(many.into_iter().flatten())
    }

    pub fn oldest_first(&self) -> Vec<&Hold> {
        let mut holds: Vec<&Hold> = self.iter().collect();
        holds.sort_unstable_by_key(|hold| (hold.fence, &hold.token));
        holds
    }

    /// Adds a hold that `admit` allows, for a token that has none.
    #[inline(always)]
    pub(super) fn insert(&mut self, hold: Hold) {
        match self.0 {
            Store::Empty => self.0 = Store::One(hold),
            _ => self.insert_beside_others(hold),
        }
    }

    fn insert_beside_others(&mut self, hold: Hold) {
        let empty = || Box::new(Crowd { mode: hold.mode, by_token: HashMap::new(), by_deadline: BTreeSet::new() });
        let mut crowd = match std::mem::take(&mut self.0) {
            Store::Empty => empty(),
            Store::One(first) => {
                let mut crowd = empty();
                crowd.insert(first);
                crowd
            }
            Store::Many(crowd) => crowd,
        };
        crowd.insert(hold);
        self.0 = Store::Many(crowd);
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, token: &[u8]) -> Option<Hold> {
        if let Store::Many(crowd) = &mut self.0 {
            let removed = crowd.remove(token);
            if crowd.by_token.is_empty() {
                self.0 = Store::Empty;
            }
            return removed;
        }
        self.get(token)?;
        match std::mem::take(&mut self.0) {
            Store::One(hold) => Some(hold),
            _ => None,
        }
    }

    /// Replaces the token's hold. Whatever cannot stand beside the new one goes, so that a replica which has
    /// drifted from its primary still ends up with a valid value.
    pub(super) fn put(&mut self, hold: Hold) {
        self.remove(hold.token.bytes());
        while let Some(other) = self.first_to_end().filter(|_| !self.admit(hold.mode)) {
            let token = other.token.clone();
            self.remove(token.bytes());
        }
        self.insert(hold);
    }

    /// An estimate, for MEMORY USAGE.
    pub fn memory_bytes(&self) -> usize {
        let indexes = match &self.0 {
            Store::Many(crowd) => {
                // B-tree nodes are about two thirds full.
                let tree = crowd.by_deadline.len() * size_of::<(Millis, Token)>() * 3 / 2;
                size_of::<Crowd>() + crowd.by_token.allocation_size() + tree
            }
            _ => 0,
        };
        size_of::<Self>() + indexes + self.iter().map(|hold| hold.token.heap_bytes()).sum::<usize>()
    }
}

// One more byte would move every lock into the allocator's next size class.
const _: () = assert!(size_of::<Holds>() <= 80);
