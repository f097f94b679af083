//! What becomes of a hold while the reply that reports its lease is held back: by replicas, the disk or a mailbox.

use std::collections::VecDeque;

use hashbrown::HashMap;
use hashbrown::hash_map::Entry;

use super::id::LockId;
use super::shrink::Shrink;
use crate::lock::{Depth, Fence, Hold, Holds, MAX_CALLS_PER_TOKEN, Name, Token};

/// One reply's interest in a hold, from the step that made the lease. `release` or `undo` must end it.
#[must_use]
pub struct Watch {
    pub lock: LockId,
    pub token: Token,
    pub fence: Fence,
    /// An ACQUIRE's reply vouches for a depth as well as a lease.
    reports_depth: bool,
    began: Counts,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Ended {
    /// By its own token's RELEASE or CANCEL.
    OnRequest,
    Otherwise,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    /// Replies that have reported success on the hold.
    successes: u64,
    /// It can be above 1, since an eviction or a RENAME takes a hold from its key, and the hold can come back.
    ends: u64,
    undos: u64,
}

struct Watched {
    token: Token,
    /// `None` if copies of the hold are watched in several databases.
    db: Option<i32>,
    watches: usize,
    counts: Counts,
    last_end: Ended,
}

#[derive(Default)]
pub struct Watchlist {
    holds: HashMap<Fence, Watched>,
    /// How many of them have reached `MAX_CALLS_PER_TOKEN`.
    full: usize,
    undos: VecDeque<(Watch, Depth)>,
}

impl Watchlist {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.holds.is_empty()
    }

    pub fn has_full_holds(&self) -> bool {
        self.full > 0
    }

    pub fn is_full(&self, fence: Fence) -> bool {
        self.holds.get(&fence).is_some_and(|watched| watched.watches >= MAX_CALLS_PER_TOKEN)
    }

    pub fn watch(&mut self, name: Name, hold: &Hold, reports_depth: bool) -> Watch {
        let watched = self.holds.entry(hold.fence).or_insert_with(|| Watched {
            token: hold.token.clone(),
            db: Some(name.db),
            watches: 0,
            counts: Counts::default(),
            last_end: Ended::Otherwise,
        });
        watched.db.take_if(|db| *db != name.db);
        watched.watches += 1;
        self.full += usize::from(watched.watches == MAX_CALLS_PER_TOKEN);
        Watch { lock: name.into(), token: hold.token.clone(), fence: hold.fence, reports_depth, began: watched.counts }
    }

    pub fn release(&mut self, watch: &Watch) {
        if let Entry::Occupied(mut watched) = self.holds.entry(watch.fence) {
            self.full -= usize::from(watched.get().watches == MAX_CALLS_PER_TOKEN);
            watched.get_mut().watches -= 1;
            if watched.get().watches == 0 {
                watched.remove();
                self.holds.shrink_if_sparse();
            }
        }
    }

    /// How the hold has ended since the watch began, if it has. For an ACQUIRE an undo counts as an end, since a call
    /// with DEPTH may have found the undone levels there and added none.
    pub fn end_of(&self, watch: &Watch) -> Option<Ended> {
        match self.holds.get(&watch.fence) {
            Some(watched) if watched.counts.ends > watch.began.ends => Some(watched.last_end),
            Some(watched) if !watch.reports_depth || watched.counts.undos == watch.began.undos => None,
            _ => Some(Ended::Otherwise),
        }
    }

    #[inline(always)]
    pub fn note_success(&mut self, fence: Fence) {
        if !self.is_empty() {
            self.holds.entry(fence).and_modify(|watched| watched.counts.successes += 1);
        }
    }

    pub fn note_undo(&mut self, fence: Fence) {
        self.holds.entry(fence).and_modify(|watched| watched.counts.undos += 1);
    }

    /// Returns whether the hold is watched.
    pub fn note_end(&mut self, fence: Fence, ended: Ended) -> bool {
        let Some(watched) = self.holds.get_mut(&fence) else { return false };
        watched.counts.ends += 1;
        watched.last_end = ended;
        true
    }

    /// Those of these holds that are watched. It walks whichever of the two collections is smaller.
    pub fn fences_among(&self, holds: &Holds) -> Vec<Fence> {
        match holds.len() <= self.holds.len() {
            true => holds.iter().map(|hold| hold.fence).filter(|fence| self.holds.contains_key(fence)).collect(),
            false => self.fences_where(|fence, watched| {
                holds.get(watched.token.bytes()).is_some_and(|hold| hold.fence == fence)
            }),
        }
    }

    /// The watched holds of a database, or of all for `None`.
    pub fn fences_in(&self, db: Option<i32>) -> Vec<Fence> {
        self.fences_where(|_, watched| db.is_none() || watched.db.is_none() || db == watched.db)
    }

    /// Asks a tick to take these levels off the hold, since the reply will never report them.
    pub fn undo(&mut self, watch: Watch, levels: Depth) {
        match levels {
            0 => self.release(&watch),
            _ => self.undos.push_back((watch, levels)),
        }
    }

    pub fn next_undo(&self) -> Option<&LockId> {
        self.undos.front().map(|(watch, _)| &watch.lock)
    }

    /// Takes the undo that `next_undo` named. It is `None` if a reply has since reported success on its hold.
    pub fn take_undo(&mut self) -> Option<(Watch, Depth)> {
        let (watch, levels) = self.undos.pop_front()?;
        self.undos.shrink_if_sparse();
        let is_unreported =
            self.holds.get(&watch.fence).is_some_and(|watched| watched.counts.successes == watch.began.successes);
        self.release(&watch);
        is_unreported.then_some((watch, levels))
    }

    fn fences_where(&self, matches: impl Fn(Fence, &Watched) -> bool) -> Vec<Fence> {
        self.holds.iter().filter(|(fence, watched)| matches(**fence, watched)).map(|(fence, _)| *fence).collect()
    }
}
