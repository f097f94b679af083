use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::Arc;

use crate::claim::Origin;
use crate::engine::{Ledger, Level, Request, Session, enter_all};
use crate::runtime::block_on;
use crate::{Guard, Lock, Options, OwnedGuard, Result, Source, Terms};

/// Takes locks. Share it, or clones of it, between threads: they use one set of connections.
#[derive(Clone)]
pub struct Client {
    session: Session,
}

impl Client {
    /// Connects on first use.
    pub fn new(source: impl Source) -> Self {
        Self::with_options(source, Options::default())
    }

    /// As `new`, with other settings.
    pub fn with_options(source: impl Source, options: Options) -> Self {
        Self { session: Session::new(source, options) }
    }

    /// Puts this before the `host:pid:uuid` of its tokens, for whoever looks at LOCK.INFO. Earlier clones keep theirs.
    #[must_use]
    pub fn with_label(mut self, label: &str) -> Self {
        self.session.origin = Origin::new(Some(label));
        self
    }

    /// Takes a lock as a new owner, so it never re-enters. The guard can go to another thread.
    ///
    /// It returns within the terms' wait plus one [`Options::timeout`], whatever the server does, and fails with
    /// [`Error::Busy`](crate::Error::Busy) if the lock was not to be had.
    pub fn acquire<Access>(&self, key: impl AsRef<[u8]>, terms: Terms<Access>) -> Result<OwnedGuard<Access>> {
        self.owner().enter(key.as_ref(), terms).map(OwnedGuard::new)
    }

    /// Takes all of these locks or none, within one wait. It gives a guard for each distinct key, in byte order.
    pub fn acquire_all<Access>(
        &self,
        keys: impl IntoIterator<Item = impl AsRef<[u8]>>,
        terms: Terms<Access>,
    ) -> Result<Vec<OwnedGuard<Access>>> {
        Ok(self.owner().enter_all(keys, terms)?.into_iter().map(OwnedGuard::new).collect())
    }

    /// A new owner, for code that takes one lock while it holds another.
    pub fn owner(&self) -> Owner {
        Owner { ledger: Ledger::new(&self.session), one_thread: PhantomData }
    }

    /// A new owner for the lock of this name. Two handles exclude each other, even on one thread.
    pub fn handle(&self, key: impl Into<Vec<u8>>) -> Lock {
        Lock::new(Ledger::new(&self.session), key.into().into())
    }

    /// Asks the server for the tokens that hold the lock, oldest first.
    pub fn holders(&self, key: impl AsRef<[u8]>) -> Result<Vec<String>> {
        block_on(self.session.holders(key.as_ref(), self.session.patience(true)))
    }

    /// Ends every wait with [`Error::Closed`](crate::Error::Closed), and the threads and connections of this client and
    /// its clones. It blocks until that is done, or for one [`Options::timeout`].
    ///
    /// It frees no lock under running work. A guard that still lives is no longer renewed, and can still be released.
    pub fn close(&self) {
        self.session.close();
    }
}

/// One owner of any number of locks. It belongs to one thread.
///
/// Asking for a lock that it holds re-enters. When it waits, the server is told what it holds, so a cycle of owners on
/// one primary ends in [`Error::Deadlock`](crate::Error::Deadlock) for the one that closes it.
pub struct Owner {
    ledger: Arc<Ledger>,
    one_thread: PhantomData<Cell<()>>,
}

impl Owner {
    /// As [`Client::acquire`], for this owner.
    pub fn acquire<Access>(&self, key: impl AsRef<[u8]>, terms: Terms<Access>) -> Result<Guard<'_, Access>> {
        self.enter(key.as_ref(), terms).map(Guard::new)
    }

    /// As [`Client::acquire_all`], for this owner.
    pub fn acquire_all<Access>(
        &self,
        keys: impl IntoIterator<Item = impl AsRef<[u8]>>,
        terms: Terms<Access>,
    ) -> Result<Vec<Guard<'_, Access>>> {
        Ok(self.enter_all(keys, terms)?.into_iter().map(Guard::new).collect())
    }

    fn enter<Access>(&self, key: &[u8], terms: Terms<Access>) -> Result<Level> {
        block_on(self.ledger.enter(key.into(), &Request::checked(terms.wish, self.ledger.session.options())?))
    }

    fn enter_all<Access>(
        &self,
        keys: impl IntoIterator<Item = impl AsRef<[u8]>>,
        terms: Terms<Access>,
    ) -> Result<Vec<Level>> {
        let keys = keys.into_iter().map(|key| key.as_ref().into()).collect();
        block_on(enter_all(&self.ledger, keys, &Request::checked(terms.wish, self.ledger.session.options())?))
    }
}
