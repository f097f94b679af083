use std::cell::Cell;
use std::marker::PhantomData;
use std::time::Duration;

use crate::engine::{Key, Owner, Session};
use crate::runtime::block_on;
use crate::{Error, Guard, Lease, PermitGuard, ReadGuard, Result, Terms, WriteGuard};

/// One owner of one lock. It belongs to one thread, and acquiring again while one of its guards lives re-enters.
///
/// A handle that holds for writing may also take read and permit guards. One that holds for reading cannot upgrade.
pub struct Lock {
    session: Session,
    holds: Owner,
    key: Key,
    one_thread: PhantomData<Cell<()>>,
}

impl Lock {
    pub(crate) fn new(session: Session, name: &[u8]) -> Self {
        Self { key: session.names.key(name), session, holds: Owner::default(), one_thread: PhantomData }
    }

    /// Waits its turn for exclusive access, however long that takes.
    pub fn lock(&self) -> Result<WriteGuard<'_>> {
        self.enter(Terms::exclusive())
    }

    /// Does not wait. `None` means that somebody else has the lock, or waits for it.
    pub fn try_lock(&self) -> Result<Option<WriteGuard<'_>>> {
        self.try_lock_for(Duration::ZERO, self.session.options.lease)
    }

    /// Waits up to `wait`, and then holds for `lease`.
    pub fn try_lock_for(&self, wait: Duration, lease: Lease) -> Result<Option<WriteGuard<'_>>> {
        self.try_enter(Terms::exclusive(), wait, lease)
    }

    /// `lock`, by the name that pairs with `read`.
    pub fn write(&self) -> Result<WriteGuard<'_>> {
        self.lock()
    }

    /// Waits for access that is shared with other readers.
    pub fn read(&self) -> Result<ReadGuard<'_>> {
        self.enter(Terms::shared())
    }

    /// `read`, with a wait and a lease.
    pub fn try_read_for(&self, wait: Duration, lease: Lease) -> Result<Option<ReadGuard<'_>>> {
        self.try_enter(Terms::shared(), wait, lease)
    }

    /// Waits for one of `limit` permits. Every user of the lock must name the same limit.
    pub fn permit(&self, limit: u32) -> Result<PermitGuard<'_>> {
        self.enter(Terms::limit(limit))
    }

    /// `permit`, with a wait and a lease.
    pub fn try_permit_for(&self, limit: u32, wait: Duration, lease: Lease) -> Result<Option<PermitGuard<'_>>> {
        self.try_enter(Terms::limit(limit), wait, lease)
    }

    /// Asks the server whether anybody holds the lock.
    pub fn is_locked(&self) -> Result<bool> {
        block_on(self.session.is_locked(self.key.clone()))
    }

    /// Asks the server whether this handle holds the lock.
    pub fn is_held_by_me(&self) -> Result<bool> {
        block_on(self.holds.is_held(&self.key))
    }

    /// How many of this handle's guards live.
    pub fn depth(&self) -> u32 {
        self.holds.depth(&self.key)
    }

    fn enter<Access>(&self, terms: Terms<Access>) -> Result<Guard<'_, Access>> {
        block_on(self.session.acquire(&self.holds, self.key.clone(), terms.settings)).map(Guard::new)
    }

    fn try_enter<A>(&self, terms: Terms<A>, wait: Duration, lease: Lease) -> Result<Option<Guard<'_, A>>> {
        match self.enter(terms.wait(wait).lease(lease)) {
            Err(Error::Busy) => Ok(None),
            outcome => outcome.map(Some),
        }
    }
}
