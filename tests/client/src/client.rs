use std::cell::Cell;
use std::marker::PhantomData;

use crate::engine::{self, Level, Session};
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
        self.session.names = self.session.names.with_label(Some(label));
        self
    }

    /// Puts this before the name of each lock, but not before the key of a guarded call. Earlier clones keep theirs.
    #[must_use]
    pub fn with_prefix(mut self, prefix: impl AsRef<[u8]>) -> Self {
        self.session.names.prefix = prefix.as_ref().into();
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
        Owner { session: self.session.clone(), holds: engine::Owner::default(), one_thread: PhantomData }
    }

    /// A new owner for the lock of this name. Two handles exclude each other, even on one thread.
    pub fn handle(&self, key: impl Into<Vec<u8>>) -> Lock {
        Lock::new(self.session.clone(), &key.into())
    }

    /// Asks the server for the tokens that hold the lock, oldest first.
    pub fn holders(&self, key: impl AsRef<[u8]>) -> Result<Vec<String>> {
        block_on(self.session.holders(self.session.names.key(key.as_ref())))
    }

    /// Asks the server whether anybody holds the lock.
    pub fn is_locked(&self, key: impl AsRef<[u8]>) -> Result<bool> {
        block_on(self.session.is_locked(self.session.names.key(key.as_ref())))
    }

    /// Ends every wait of this client and its clones with [`Error::Closed`](crate::Error::Closed), and refuses new ones.
    /// It blocks until the server has heard of that, or for one [`Options::timeout`].
    ///
    /// It frees no lock under running work. Guards stay renewed, and the thread and connections end with the last.
    pub fn close(&self) {
        block_on(self.session.close());
    }
}

/// One owner of any number of locks. It belongs to one thread.
///
/// Asking for a lock that it holds re-enters. When it waits, the server is told what it holds, so a cycle of owners on
/// one primary ends in [`Error::Deadlock`](crate::Error::Deadlock) for the one that closes it.
pub struct Owner {
    session: Session,
    holds: engine::Owner,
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
        block_on(self.session.acquire(&self.holds, self.session.names.key(key), terms.settings))
    }

    fn enter_all<Access>(
        &self,
        keys: impl IntoIterator<Item = impl AsRef<[u8]>>,
        terms: Terms<Access>,
    ) -> Result<Vec<Level>> {
        let keys = keys.into_iter().map(|key| self.session.names.key(key.as_ref())).collect();
        block_on(self.session.acquire_all(&self.holds, keys, terms.settings))
    }
}
