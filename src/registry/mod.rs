//! What lives outside the keys: queues, ties and evicted holds, and when each next needs attention.
//!
//! A lock that has none of these, which is the usual case, costs nothing here.

mod evicted;
mod id;
mod ties;

use std::collections::BTreeSet;

use hashbrown::HashMap;

use evicted::Evicted;
pub use id::LockId;
pub use ties::Renewal;
use ties::{TieIndex, Ties};

use crate::lock::{Change, Connection, Effects, Fence, Millis, Name, Queue, Ticket, Token};

#[derive(Default)]
pub struct Entry {
    pub queue: Queue,

    /// AUTORELEASE holds whose connection has closed, until they can be released.
    pub abandoned: Vec<(Token, Fence)>,
    ties: Ties,
    wake_at: Option<Millis>,
    counted_places: usize,
}

impl Entry {
    #[inline]
    fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.abandoned.is_empty() && self.ties.is_empty()
    }
}

pub enum Task {
    Settle(LockId),
    Renew(Renewal),
}

impl Task {
    pub fn lock(&self) -> &LockId {
        match self {
            Self::Settle(id) | Self::Renew(Renewal { lock: id, .. }) => id,
        }
    }
}

#[derive(Default)]
pub struct Registry {
    pub evicted: Evicted,
    entries: HashMap<LockId, Entry>,
    /// Lent to a lock that has no entry, and adopted only if it is then needed.
    spare: Entry,
    wakes: BTreeSet<(Millis, LockId)>,
    /// Locks that were due while writes were paused.
    postponed: BTreeSet<LockId>,
    ties: TieIndex,
    places: usize,
}

impl Registry {
    #[inline]
    pub fn get(&self, name: Name) -> Option<&Entry> {
        if self.entries.is_empty() { None } else { self.entries.get(&name) }
    }

    /// The lock's entry, or an empty one. `record` must follow.
    #[inline]
    pub fn lend(&mut self, name: Name) -> &mut Entry {
        if self.entries.is_empty() { &mut self.spare } else { self.entries.get_mut(&name).unwrap_or(&mut self.spare) }
    }

    /// Brings the indexes up to date after a step on the entry from `lend`.
    #[inline]
    pub fn record(&mut self, name: Name, effects: &Effects, now: Millis, wake_at: Option<Millis>) {
        let is_needed = wake_at.is_some() || !effects.ties.is_empty() || !self.spare.is_idle();
        if is_needed || !self.entries.is_empty() {
            self.reindex(name, effects, now, wake_at, is_needed);
        }
    }

    #[inline(never)]
    fn reindex(&mut self, name: Name, effects: &Effects, now: Millis, wake_at: Option<Millis>, is_needed: bool) {
        let (id, entry) = match self.entries.get_key_value_mut(&name) {
            Some((id, entry)) => (id.clone(), entry),
            None if is_needed => {
                let id = LockId::from(name);
                (id.clone(), self.entries.entry(id).or_insert(std::mem::take(&mut self.spare)))
            }
            None => return,
        };
        for tied in &effects.ties {
            self.ties.tie(&id, &mut entry.ties, tied, now);
        }
        for change in &effects.changes {
            if let Change::Ended(hold, _) = change {
                self.ties.untie(&id, &mut entry.ties, hold.fence);
            }
        }
        self.places = self.places + entry.queue.len() - entry.counted_places;
        entry.counted_places = entry.queue.len();
        match wake_at {
            Some(at) => wake_by(&mut self.wakes, &id, entry, at),
            None if entry.is_idle() => self.remove(&id),
            None => {}
        }
    }

    pub fn postpone(&mut self, id: LockId) {
        self.postponed.insert(id);
    }

    /// The connection of a blocked call has closed.
    pub fn hang_up(&mut self, id: &LockId, ticket: Ticket, now: Millis) {
        if let Some(entry) = self.entries.get_mut(id) {
            entry.queue.hang_up(ticket, now);
            self.places -= entry.counted_places - entry.queue.len();
            entry.counted_places = entry.queue.len();
            wake_by(&mut self.wakes, id, entry, now);
        }
    }

    pub fn has_ties(&self, connection: Connection) -> bool {
        self.ties.has(connection)
    }

    /// Ends a closed connection's ties.
    pub fn close(&mut self, connection: Connection, now: Millis) {
        for (id, fence) in self.ties.take(connection) {
            let Some(entry) = self.entries.get_mut(&id) else { continue };
            let tie = self.ties.untie(&id, &mut entry.ties, fence);
            entry.abandoned.extend(tie.filter(|tie| tie.release_on_close).map(|tie| (tie.token, fence)));
            wake_by(&mut self.wakes, &id, entry, now);
        }
    }

    /// Drops a tie whose hold turned out to be over.
    pub fn untie(&mut self, id: &LockId, fence: Fence, now: Millis) {
        if let Some(entry) = self.entries.get_mut(id) {
            self.ties.untie(id, &mut entry.ties, fence);
            wake_by(&mut self.wakes, id, entry, now);
        }
    }

    /// The key has lost its holds to something other than eviction. Their ties end, and waiters are due.
    pub fn vacate(&mut self, id: &LockId, now: Millis) {
        self.evicted.take(id.name());
        self.loosen(id, now);
    }

    fn loosen(&mut self, id: &LockId, now: Millis) {
        if let Some(entry) = self.entries.get_mut(id) {
            self.ties.untie_all(id, &mut entry.ties);
            entry.abandoned.clear();

            wake_by(&mut self.wakes, id, entry, now);
        }
    }

    /// FLUSHDB, or FLUSHALL for `None`.
    pub fn flush(&mut self, db: Option<i32>, now: Millis) {
        self.evicted.flush(db);
        self.loosen_dbs(|other| db.is_none_or(|db| db == other), now);
    }

    /// SWAPDB. Evicted holds go with the keys; places and ties stay.
    pub fn swap(&mut self, dbs: [i32; 2], now: Millis) {
        if dbs[0] != dbs[1] {
            self.evicted.swap(dbs);
            self.loosen_dbs(|db| dbs.contains(&db), now);
        }
    }

    /// Asks for a step on this lock by `at`.
    pub fn wake(&mut self, id: LockId, at: Millis) {
        wake_by(&mut self.wakes, &id, self.entries.entry(id.clone()).or_default(), at);
    }

    pub fn wake_all(&mut self, now: Millis) {
        for (id, entry) in &mut self.entries {
            wake_by(&mut self.wakes, id, entry, now);
        }
    }

    /// Takes the task that has been due longest. While writes are paused, only queues are looked after.
    pub fn next_task(&mut self, now: Millis, may_write: bool) -> Option<Task> {
        if may_write && let Some(id) = self.postponed.pop_first() {
            return Some(Task::Settle(id));
        }
        let wake_at = self.next_wake_at().filter(|at| *at <= now);
        let renew_at = self.ties.next_renewal_at().filter(|at| may_write && *at <= now);
        if renew_at.is_some_and(|renew_at| wake_at.is_none_or(|wake_at| renew_at < wake_at)) {
            let (id, fence) = self.ties.pop_renewal()?;
            return self.ties.renew(&id, &mut self.entries.get_mut(&id)?.ties, fence, now).map(Task::Renew);
        }
        if wake_at.is_none() {
            return may_write.then(|| self.evicted.offer(now))?.map(Task::Settle);
        }
        let (_, id) = self.wakes.pop_first()?;
        self.entries.get_mut(&id)?.wake_at = None;
        Some(Task::Settle(id))
    }

    /// When a queue or a lease next needs a step.
    #[inline]
    pub fn next_wake_at(&self) -> Option<Millis> {
        self.wakes.first().map(|(at, _)| *at)
    }

    /// When there is next work that cannot be done at all without writing.
    #[inline]
    pub fn next_write_at(&self) -> Option<Millis> {
        let resume_at = (!self.postponed.is_empty()).then_some(0);
        [resume_at, self.ties.next_renewal_at(), self.evicted.next_pass_at()].into_iter().flatten().min()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn tracked_count(&self) -> usize {
        self.entries.len() + self.evicted.len()
    }

    pub fn place_count(&self) -> usize {
        self.places
    }

    pub fn tie_count(&self) -> usize {
        self.ties.count()
    }

    fn loosen_dbs(&mut self, is_affected: impl Fn(i32) -> bool, now: Millis) {
        let affected: Vec<LockId> = self.entries.keys().filter(|id| is_affected(id.name().db)).cloned().collect();
        affected.iter().for_each(|id| self.loosen(id, now));
    }

    fn remove(&mut self, id: &LockId) {
        if let Some(at) = self.entries.remove(id).and_then(|entry| entry.wake_at) {
            self.wakes.remove(&(at, id.clone()));
        }
        if self.entries.len() * 8 + 64 < self.entries.capacity() {
            self.entries.shrink_to(self.entries.len() * 2);
        }
    }
}

/// Only ever moves a wake earlier: an early step is harmless, and a busy lock then leaves the index alone.
fn wake_by(wakes: &mut BTreeSet<(Millis, LockId)>, id: &LockId, entry: &mut Entry, at: Millis) {
    if entry.wake_at.is_some_and(|planned| planned <= at) {
        return;
    }
    if let Some(later) = entry.wake_at.replace(at) {
        wakes.remove(&(later, id.clone()));
    }
    wakes.insert((at, id.clone()));
}
