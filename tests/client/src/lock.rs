use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use crate::claim::Key;
use crate::engine::{Ledger, Request};
use crate::runtime::block_on;
use crate::terms::{Mode, Wish};
use crate::{Error, Guard, Lease, PermitGuard, ReadGuard, Result, WriteGuard};

/// One owner of one lock. It belongs to one thread, and acquiring again while one of its guards lives re-enters.
///
/// A handle that holds for writing may also take read and permit guards. One that holds for reading cannot upgrade.
/// While the server is unavailable, it and its guards resend for [`Options::retry_for`](crate::Options::retry_for),
/// unless [`Options::bounded_waits`](crate::Options::bounded_waits) is on.
pub struct Lock {
    ledger: Arc<Ledger>,
    key: Key,
    one_thread: PhantomData<Cell<()>>,
}

impl Lock {
    pub(crate) fn new(ledger: Arc<Ledger>, key: Key) -> Self {
        Self { ledger, key, one_thread: PhantomData }
    }

    /// Waits its turn for exclusive access, however long that takes.
    pub fn lock(&self) -> Result<WriteGuard<'_>> {
        self.enter(Wish::new(Mode::Exclusive))
    }

    /// Does not wait. `None` means that somebody else has the lock, or waits for it.
    pub fn try_lock(&self) -> Result<Option<WriteGuard<'_>>> {
        self.try_lock_for(Duration::ZERO, self.ledger.session.options().lease)
    }

    /// Waits up to `wait`, and then holds for `lease`.
    pub fn try_lock_for(&self, wait: Duration, lease: Lease) -> Result<Option<WriteGuard<'_>>> {
        self.try_enter(Mode::Exclusive, wait, lease)
    }

    /// `lock`, by the name that pairs with `read`.
    pub fn write(&self) -> Result<WriteGuard<'_>> {
        self.lock()
    }

    /// Waits for access that is shared with other readers.
    pub fn read(&self) -> Result<ReadGuard<'_>> {
        self.enter(Wish::new(Mode::Shared))
    }

    /// `read`, with a wait and a lease.
    pub fn try_read_for(&self, wait: Duration, lease: Lease) -> Result<Option<ReadGuard<'_>>> {
        self.try_enter(Mode::Shared, wait, lease)
    }

    /// Waits for one of `limit` permits. Every user of the lock must name the same limit.
    pub fn permit(&self, limit: u32) -> Result<PermitGuard<'_>> {
        self.enter(Wish::new(Mode::Limited(limit)))
    }

    /// `permit`, with a wait and a lease.
    pub fn try_permit_for(&self, limit: u32, wait: Duration, lease: Lease) -> Result<Option<PermitGuard<'_>>> {
        self.try_enter(Mode::Limited(limit), wait, lease)
    }

    /// Asks the server whether anybody holds the lock.
    pub fn is_locked(&self) -> Result<bool> {
        let session = &self.ledger.session;
        Ok(!block_on(session.holders(&self.key, session.patience(false)))?.is_empty())
    }

    /// Asks the server whether this handle holds the lock.
    pub fn is_held_by_me(&self) -> Result<bool> {
        block_on(self.ledger.is_held(&self.key, self.ledger.session.patience(false)))
    }

    /// How many of this handle's guards live.
    pub fn depth(&self) -> u32 {
        self.ledger.depth(&self.key)
    }

    fn enter<Access>(&self, wish: Wish) -> Result<Guard<'_, Access>> {
        let request = Request::new(wish, self.ledger.session.options(), false);
        block_on(self.ledger.enter(self.key.clone(), &request)).map(Guard::new)
    }

    fn try_enter<Access>(&self, mode: Mode, wait: Duration, lease: Lease) -> Result<Option<Guard<'_, Access>>> {
        match self.enter(Wish { wait, lease: Some(lease), ..Wish::new(mode) }) {
            Err(Error::Busy) => Ok(None),
            outcome => outcome.map(Some),
        }
    }
}
