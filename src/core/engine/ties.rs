//! Holds tied to a connection, indexed by connection and by their next renewal.
//!
//! A close, a DEL or a FLUSH can end any number of ties, so each only makes a note, which lookups honour at once. The
//! rows are removed later, one at a time.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::DefaultHashBuilder;
use indexmap::IndexMap;

use super::id::LockId;
use super::lazy_free::LazyFree;
use crate::lock::{Connection, Fence, Holds, Millis, SLICE, Tied, Token};

/// Tells a tie from any earlier one of the same hold, and a database's ties from those before a flush.
type Serial = u64;

/// One lock's ties.
pub struct LockTies {
    epoch: Serial,
    by_fence: IndexMap<Fence, TiedHold, DefaultHashBuilder>,
    /// AUTORELEASE holds whose connection has closed, until they can be released.
    abandoned: BTreeMap<Fence, Token>,
}

impl LockTies {
    pub fn is_empty(&self) -> bool {
        self.by_fence.is_empty() && !self.has_abandoned()
    }

    pub fn has_abandoned(&self) -> bool {
        !self.abandoned.is_empty()
    }
}

struct TiedHold {
    serial: Serial,
    token: Token,
    connection: Connection,
    release_on_close: bool,
    renewing: Option<Renewing>,
}

#[derive(Clone, Copy)]
struct Renewing {
    ttl_ms: Millis,
    next_at: Millis,
}

impl Renewing {
    fn starting(now: Millis, ttl_ms: Millis) -> Self {
        Self { ttl_ms, next_at: now + (ttl_ms / 3).max(1) }
    }
}

/// An entry of the index by connection or by renewal. Its tie may have ended since.
#[derive(Clone)]
pub struct Row {
    pub lock: LockId,
    pub fence: Fence,
    serial: Serial,
}

struct Database {
    epoch: Serial,
    count: usize,
}

#[derive(Default)]
pub struct Ties {
    databases: BTreeMap<i32, Database>,
    by_connection: BTreeMap<(Connection, Serial), (LockId, Fence)>,
    renewals: BTreeMap<(Millis, Serial), (LockId, Fence)>,
    /// Connections that have closed, and still have rows.
    closed: BTreeSet<Connection>,
    /// Ties that have ended, and still have rows.
    ended: Vec<indexmap::map::IntoValues<Fence, TiedHold>>,
    last_serial: Serial,
}

impl Ties {
    /// Options from the tie's own connection add up, so a nested call cannot weaken the outer one's watchdog.
    /// Another connection takes the tie over, with only the options it sent.
    pub fn tie(&mut self, id: &LockId, ties: &mut Option<Box<LockTies>>, tied: &Tied, now: Millis) {
        let Tied { ref token, fence, tie } = *tied;
        self.last_serial += 1;
        let serial = self.last_serial;
        let database = self.databases.entry(id.name().db).or_insert(Database { epoch: serial, count: 0 });
        database.count += 1;
        let ties = ties.get_or_insert_with(|| {
            let by_fence = IndexMap::with_capacity_and_hasher(1, DefaultHashBuilder::default());
            Box::new(LockTies { epoch: database.epoch, by_fence, abandoned: BTreeMap::new() })
        });
        let earlier = self.remove(id, ties, fence).filter(|earlier| earlier.connection == tie.connection);
        let asked = tie.renew_to_ms.map(|ttl_ms| Renewing::starting(now, ttl_ms));
        let running = earlier.as_ref().and_then(|earlier| earlier.renewing);
        let renewing = running.into_iter().chain(asked).max_by_key(|renewing| renewing.ttl_ms);
        let release_on_close = tie.release_on_close || earlier.is_some_and(|earlier| earlier.release_on_close);
        self.renewals.extend(renewing.map(|renewing| ((renewing.next_at, serial), (id.clone(), fence))));
        self.by_connection.insert((tie.connection, serial), (id.clone(), fence));
        let hold = TiedHold { serial, token: token.clone(), connection: tie.connection, release_on_close, renewing };
        ties.by_fence.insert(fence, hold);
    }

    /// The hold has ended.
    pub fn untie(&mut self, id: &LockId, ties: &mut LockTies, fence: Fence) {
        self.remove(id, ties, fence);
        ties.abandoned.remove(&fence);
    }

    /// All of the lock's holds have ended or left.
    pub fn untie_all(&mut self, db: i32, ties: LockTies) {
        if let Some(database) = self.databases.get_mut(&db).filter(|database| database.epoch == ties.epoch) {
            database.count -= ties.by_fence.len();
        }
        self.ended.push(ties.by_fence.into_values());
    }

    /// Ends the ties of a database, or of all. Each lock's `LockTies` is out of date from now on.
    pub fn flush(&mut self, db: Option<i32>) {
        self.databases.retain(|other, _| db.is_some_and(|db| db != *other));
    }

    pub fn is_current(&self, db: i32, ties: &LockTies) -> bool {
        self.databases.get(&db).is_some_and(|database| database.epoch == ties.epoch)
    }

    pub fn has(&self, connection: Connection) -> bool {
        self.first_row_of(connection).is_some()
    }

    pub fn close(&mut self, connection: Connection) {
        self.closed.insert(connection);
    }

    /// Whether AUTORELEASE has ended the hold, though no step has stored that yet.
    pub fn is_abandoned(&self, ties: &LockTies, fence: Fence) -> bool {
        ties.abandoned.contains_key(&fence) || ties.by_fence.get(&fence).is_some_and(|tie| self.must_release(tie))
    }

    pub fn may_have_abandoned(&self, ties: &LockTies) -> bool {
        ties.has_abandoned() || !self.closed.is_empty()
    }

    /// Every hold for which `is_abandoned` is true.
    pub fn abandoned<'a>(&'a self, ties: &'a LockTies) -> impl Iterator<Item = (Fence, &'a Token)> {
        let unlisted = ties.by_fence.iter().filter(|(_, tie)| self.must_release(tie));
        let unlisted = unlisted.map(|(fence, tie)| (*fence, &tie.token));
        ties.abandoned.iter().map(|(fence, token)| (*fence, token)).chain(unlisted)
    }

    /// The abandoned holds that one step releases: the caller's own, which it must not go on using, and up to `SLICE` others.
    pub fn take_abandoned(&self, ties: &mut LockTies, holds: &Holds, caller: Option<&[u8]>) -> Vec<(Fence, Token)> {
        let own = caller.and_then(|token| holds.get(token)).filter(|hold| self.is_abandoned(ties, hold.fence));
        let mut taken = Vec::from_iter(own.map(|hold| (hold.fence, hold.token.clone())));
        taken.extend(std::iter::from_fn(|| ties.abandoned.pop_first()).take(SLICE));
        if caller.is_some() && ties.by_fence.len() <= SLICE {
            taken.extend(self.abandoned(ties).take(SLICE).map(|(fence, token)| (fence, token.clone())));
        }
        taken
    }

    /// Takes a row of a closed connection. `hang_up` follows, if its lock still has ties.
    pub fn pop_closed(&mut self) -> Option<Row> {
        let connection = *self.closed.first()?;
        let Some(serial) = self.first_row_of(connection) else {
            self.closed.remove(&connection);
            return None;
        };
        self.by_connection.remove(&(connection, serial)).map(|(lock, fence)| Row { lock, fence, serial })
    }

    pub fn hang_up(&mut self, row: &Row, ties: &mut LockTies) {
        if ties.by_fence.get(&row.fence).is_some_and(|tie| tie.serial == row.serial) {
            let tie = self.remove(&row.lock, ties, row.fence);
            ties.abandoned.extend(tie.filter(|tie| tie.release_on_close).map(|tie| (row.fence, tie.token)));
        }
    }

    pub fn next_renewal_at(&self) -> Option<Millis> {
        self.renewals.first_key_value().map(|((at, _), _)| *at)
    }

    pub fn due_renewal(&self, now: Millis) -> Option<Row> {
        let (&(at, serial), (lock, fence)) = self.renewals.first_key_value()?;
        (at <= now).then(|| Row { lock: lock.clone(), fence: *fence, serial })
    }

    /// Takes the row from `due_renewal`. If its tie still stands, plans the next renewal, and returns the token and the lease.
    pub fn renew(&mut self, row: &Row, ties: Option<&mut LockTies>, now: Millis) -> Option<(Token, Millis)> {
        self.renewals.pop_first();
        let tie = ties?.by_fence.get_mut(&row.fence)?;
        if tie.serial != row.serial || self.closed.contains(&tie.connection) {
            return None;
        }
        let renewing = tie.renewing.insert(Renewing::starting(now, tie.renewing?.ttl_ms));
        self.renewals.insert((renewing.next_at, row.serial), (row.lock.clone(), row.fence));
        Some((tie.token.clone(), renewing.ttl_ms))
    }

    pub fn has_deferred_work(&self) -> bool {
        !self.closed.is_empty() || !self.ended.is_empty()
    }

    pub fn forget_one_ended(&mut self) {
        match self.ended.last_mut().and_then(Iterator::next) {
            Some(tie) => self.forget(&tie),
            None => drop(self.ended.pop()),
        }
    }

    pub fn count(&self) -> usize {
        self.databases.values().map(|database| database.count).sum()
    }

    pub fn has_rows(&self) -> bool {
        !self.by_connection.is_empty() || !self.renewals.is_empty()
    }

    pub fn free_lazily(self, lazy_free: &mut LazyFree) {
        lazy_free.add(self.by_connection);
        lazy_free.add(self.renewals);
        lazy_free.add(self.ended.into_iter().flatten());
    }

    fn must_release(&self, tie: &TiedHold) -> bool {
        tie.release_on_close && self.closed.contains(&tie.connection)
    }

    fn first_row_of(&self, connection: Connection) -> Option<Serial> {
        self.by_connection.range((connection, 0)..=(connection, Serial::MAX)).next().map(|((_, serial), _)| *serial)
    }

    fn remove(&mut self, id: &LockId, ties: &mut LockTies, fence: Fence) -> Option<TiedHold> {
        let tie = ties.by_fence.swap_remove(&fence)?;
        self.databases.entry(id.name().db).and_modify(|database| database.count -= 1);
        self.forget(&tie);
        Some(tie)
    }

    fn forget(&mut self, tie: &TiedHold) {
        self.by_connection.remove(&(tie.connection, tie.serial));
        if let Some(renewing) = tie.renewing {
            self.renewals.remove(&(renewing.next_at, tie.serial));
        }
    }
}
