//! What lives outside the keys: queues, ties and evicted holds, and when each next needs attention.
//!
//! A lock that has none of these, which is the usual case, costs nothing here.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use hashbrown::DefaultHashBuilder;
use indexmap::IndexMap;

use super::blocked::Waiting;
use super::evicted::Evicted;
use super::holding::{Holding, Suspects};
use super::id::LockId;
use super::sweep::Sweep;
use super::ties::{LockTies, Row, Ties};
use super::trash::Trash;
use crate::lock::{Acquire, Change, Effects, Holds, Millis, Name, Queue, Token, earliest};

#[derive(Default)]
pub struct Entry {
    pub queue: Queue,
    pub ties: Option<Box<LockTies>>,
    pub seen: Option<Box<Seen>>,
    wake_at: Option<Millis>,
    counted_places: usize,
}

/// What the deadlock search remembers of a lock's holds. Anything that replaces the key's value voids it.
#[derive(Default)]
pub struct Seen {
    /// In a cluster, while a place in the queue has a HOLDING list: the holds as of the last step.
    pub holds: Option<Holds>,
    /// While there are several holds.
    pub suspects: Option<Suspects>,
    /// `Registry::flush_count` when this was made.
    flushes: u64,
}

impl Seen {
    fn forget(&mut self) {
        self.holds = self.holds.take().map(|_| Holds::default());
        self.suspects = None;
    }
}

impl Entry {
    pub fn has_abandoned(&self) -> bool {
        self.ties.as_ref().is_some_and(|ties| ties.has_abandoned())
    }

    fn seen_since(&mut self, flushes: u64) -> &mut Seen {
        self.seen.get_or_insert_with(|| Box::new(Seen { flushes, ..Seen::default() }))
    }

    fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.ties.is_none()
    }
}

/// Where a lock's entry is, if it has one, until an entry is next removed.
#[derive(Clone, Copy)]
pub struct Position(Option<usize>);

#[derive(Default)]
pub struct Registry {
    pub evicted: Evicted,
    pub ties: Ties,
    pub holding: Holding,
    entries: IndexMap<LockId, Box<Entry>, DefaultHashBuilder>,
    /// Lent to a lock that has no entry, and adopted only if it is then needed.
    spare: Box<Entry>,
    wakes: BTreeSet<(Millis, LockId)>,
    /// Locks that were due while writes were paused.
    postponed: BTreeSet<LockId>,
    sweep: Sweep,
    trash: Trash,
    places: usize,
    flush_count: u64,
    /// What `flush_count` became when a database, or all, were last emptied or swapped.
    last_flushes: BTreeMap<Option<i32>, u64>,
}

impl Registry {
    /// The lock's entry, and its ties unless a flush has ended them.
    pub fn get(&self, name: Name) -> Option<(&Entry, Option<&LockTies>)> {
        let entry = self.entries.get(&name)?;
        Some((entry, entry.ties.as_deref().filter(|ties| self.ties.is_current(name.db, ties))))
    }

    pub fn queue_of(&self, name: Name) -> &Queue {
        &self.entries.get(&name).unwrap_or(&self.spare).queue
    }

    pub fn queues(&self) -> impl Iterator<Item = (Name<'_>, &Queue)> {
        self.entries.iter().map(|(id, entry)| (id.name(), &entry.queue))
    }

    pub fn seen(&self, name: Name) -> Option<&Seen> {
        self.entries.get(&name)?.seen.as_deref().filter(|seen| seen.flushes >= last_flush(&self.last_flushes, name.db))
    }

    /// Gives the request's HOLDING list to its place, if it has one. From then on, steps keep `holds` up to date.
    pub fn note_holding(&mut self, name: Name, request: &Acquire, holds: Option<Holds>) {
        let Some((id, entry)) = self.entries.get_key_value_mut(&name) else { return };
        let list = self.holding.add(id.clone(), request.token, &request.holding);
        if let Some(unused) = entry.queue.set_list(request.token, list) {
            self.holding.remove(unused);
        }
        if holds.is_some() {
            entry.seen_since(self.flush_count).holds = holds;
        }
    }

    /// See `Holding::update`. A step on the lock has just been taken.
    pub fn update_suspects(&mut self, name: Name, holds: &Holds, most: usize) -> bool {
        let Some(entry) = self.entries.get_mut(&name).filter(|_| holds.len() > 1) else { return true };
        self.holding.update(entry.seen_since(self.flush_count).suspects.get_or_insert_default(), holds, most)
    }

    pub fn knows(&self, name: Name) -> bool {
        self.entries.contains_key(&name) || self.evicted.get(name).is_some()
    }

    /// Finds the lock's entry, and takes out of it what a flush has ended.
    #[inline(always)]
    pub fn find(&mut self, name: Name) -> Position {
        if self.entries.is_empty() { Position(None) } else { self.look_up(name) }
    }

    fn look_up(&mut self, name: Name) -> Position {
        let Some((index, _, entry)) = self.entries.get_full_mut(&name) else { return Position(None) };
        if let Some(ended) = entry.ties.take_if(|ties| !self.ties.is_current(name.db, ties)) {
            self.ties.untie_all(name.db, *ended);
        }
        if let Some(seen) = entry.seen.as_mut().filter(|seen| seen.flushes < last_flush(&self.last_flushes, name.db)) {
            seen.forget();
            seen.flushes = self.flush_count;
        }
        Position(Some(index))
    }

    /// The entry, or an empty one. `record` must follow.
    pub fn lend(&mut self, position: Position) -> (&mut Entry, &Ties) {
        (position.0.map_or(&mut self.spare, |index| &mut self.entries[index]), &self.ties)
    }

    /// Brings the indexes up to date after a step on the entry from `lend`. Returns the lock's id, if it has an entry.
    #[inline(always)]
    pub fn record(
        &mut self,
        (name, position): (Name, Position),
        effects: &Effects,
        now: Millis,
        wake_at: Option<Millis>,
    ) -> Option<&LockId> {
        let index = match position.0 {
            Some(index) => index,
            None if wake_at.is_none() && effects.ties.is_empty() && self.spare.is_idle() => return None,
            None => self.entries.insert_full(name.into(), mem::take(&mut self.spare)).0,
        };
        self.reindex(index, effects, now, wake_at)
    }

    fn reindex(&mut self, index: usize, effects: &Effects, now: Millis, wake_at: Option<Millis>) -> Option<&LockId> {
        let (id, entry) = self.entries.get_index_mut(index)?;
        for tied in &effects.ties {
            self.ties.tie(id, &mut entry.ties, tied, now);
        }
        if let Some(ties) = &mut entry.ties {
            for change in &effects.changes {
                if let Change::Ended(hold, _) = change {
                    self.ties.untie(id, ties, hold.fence);
                }
            }
            entry.ties.take_if(|ties| ties.is_empty());
        }
        while let Some(list) = entry.queue.ended_lists.pop() {
            self.holding.remove(list);
        }
        if let Some(suspects) = entry.seen.as_mut().and_then(|seen| seen.suspects.as_mut()) {
            self.holding.follow(suspects, &effects.changes);
        }
        self.places = self.places + entry.queue.len() - entry.counted_places;
        entry.counted_places = entry.queue.len();
        match wake_at {
            Some(at) => wake_by(&mut self.wakes, id, entry, at),
            None if entry.is_idle() => {
                self.remove(index);
                return None;
            }
            None => {}
        }
        self.entries.get_index(index).map(|(id, _)| id)
    }

    /// Asks for a step on this lock by `at`.
    pub fn wake(&mut self, id: &LockId, at: Millis) {
        wake_by(&mut self.wakes, id, self.entries.entry(id.clone()).or_default(), at);
    }

    /// Asks for a step on this lock once writes resume.
    pub fn postpone(&mut self, id: LockId) {
        self.postponed.insert(id);
    }

    /// The connection of a blocked call has closed.
    pub fn hang_up(&mut self, Waiting { lock, token, ticket }: &Waiting, now: Millis) {
        if let Some((index, _, entry)) = self.entries.get_full_mut(lock) {
            entry.queue.hang_up(token.bytes(), *ticket, now);
            self.reindex(index, &Effects::default(), now, Some(now));
        }
    }

    /// The key has lost its holds to something other than eviction. Their ties end, and waiters are due.
    pub fn vacate(&mut self, id: &LockId, now: Millis) {
        self.evicted.take(id.name());
        if let Some(entry) = self.entries.get_mut(id) {
            if let Some(ties) = entry.ties.take() {
                self.ties.untie_all(id.name().db, *ties);
            }
            if let Some(seen) = &mut entry.seen {
                seen.forget();
            }
            wake_by(&mut self.wakes, id, entry, now);
        }
    }

    /// FLUSHDB, or FLUSHALL for `None`.
    pub fn flush(&mut self, db: Option<i32>) {
        self.evicted.flush(db, &mut self.trash);
        self.vacate_db(db);
    }

    /// SWAPDB. Evicted holds go with the keys; places and ties stay.
    pub fn swap(&mut self, dbs: [i32; 2]) {
        if dbs[0] != dbs[1] {
            self.evicted.swap(dbs);
            dbs.into_iter().for_each(|db| self.vacate_db(Some(db)));
        }
    }

    pub fn reconsider(&mut self, now: Millis) {
        self.evicted.plan_pass(now);
        self.sweep.ask(None);
    }

    /// Forgets everything, as a replica must.
    pub fn clear(&mut self) {
        if self.is_empty() {
            return;
        }
        let Self { mut evicted, ties, holding, entries, wakes, postponed, mut trash, .. } = mem::take(self);
        evicted.flush(None, &mut trash);
        ties.throw_away(&mut trash);
        holding.throw_away(&mut trash);
        trash.add(entries);
        trash.add(wakes);
        trash.add(postponed);
        self.trash = trash;
    }

    /// Does one item of each kind of work that a bulk change has left behind. None of it writes: it only asks for steps.
    pub fn do_chores(&mut self, now: Millis, may_write: bool) {
        self.trash.drop_one();
        self.ties.forget_one_ended();
        if let Some(row) = self.ties.pop_closed()
            && let Position(Some(index)) = self.find(row.lock.name())
        {
            if let Some(ties) = &mut self.entries[index].ties {
                self.ties.hang_up(&row, ties);
            }
            self.wake(&row.lock, now);
        }
        let swept = self.sweep.next(self.entries.len()).and_then(|index| self.entries.get_index_mut(index));
        if let Some((id, entry)) = swept.filter(|(id, _)| self.sweep.covers(id.name().db)) {
            wake_by(&mut self.wakes, id, entry, now);
        }
        if may_write && let Some(id) = self.postponed.pop_first().or_else(|| self.evicted.offer(now)) {
            self.wake(&id, now);
        }
    }

    /// Takes the lock that has been due longest.
    pub fn pop_wake(&mut self, now: Millis) -> Option<LockId> {
        self.wakes.first().filter(|(at, _)| *at <= now)?;
        let (_, id) = self.wakes.pop_first()?;
        self.entries.get_mut(&id)?.wake_at = None;
        Some(id)
    }

    /// See `Ties::renew`.
    pub fn renew(&mut self, row: &Row, now: Millis) -> Option<(Token, Millis)> {
        let ties = self.find(row.lock.name()).0.and_then(|index| self.entries[index].ties.as_deref_mut());
        self.ties.renew(row, ties, now)
    }

    /// Drops a tie whose hold turned out to be over.
    pub fn untie(&mut self, row: &Row, now: Millis) {
        if let Some(ties) = self.find(row.lock.name()).0.and_then(|index| self.entries[index].ties.as_deref_mut()) {
            self.ties.untie(&row.lock, ties, row.fence);
            self.wake(&row.lock, now);
        }
    }

    /// When a queue, a lease or a chore next needs a ring, whether or not writes are paused.
    pub fn next_wake_at(&self, now: Millis) -> Option<Millis> {
        let has_chores = self.ties.has_chores() || self.sweep.is_running() || !self.trash.is_empty();
        if has_chores { Some(now) } else { self.wakes.first().map(|(at, _)| *at) }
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
        earliest(self.wakes.first().map(|(at, _)| *at), self.ties.next_renewal_at())
    }

    pub fn entry_count(&self) -> usize {
        self.entries.len()
    }

    pub fn place_count(&self) -> usize {
        self.places
    }

    pub fn is_empty(&self) -> bool {
        let has_write_backs = !self.evicted.is_empty() || self.evicted.next_pass_at().is_some();
        self.entries.is_empty() && self.postponed.is_empty() && !has_write_backs && !self.ties.has_rows()
    }

    fn vacate_db(&mut self, db: Option<i32>) {
        self.flush_count += 1;
        self.last_flushes.insert(db, self.flush_count);
        self.ties.flush(db);
        self.sweep.ask(db);
    }

    fn remove(&mut self, index: usize) {
        if let Some((id, entry)) = self.entries.swap_remove_index(index)
            && let Some(at) = entry.wake_at
        {
            self.wakes.remove(&(at, id));
        }
        if self.entries.len() * 8 + 64 < self.entries.capacity() {
            self.entries.shrink_to(self.entries.len() * 2);
        }
    }
}

fn last_flush(last_flushes: &BTreeMap<Option<i32>, u64>, db: i32) -> u64 {
    last_flushes.get(&None).max(last_flushes.get(&Some(db))).copied().unwrap_or(0)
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
