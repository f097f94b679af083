//! The client for tokio. It has the same logic, sources and options as the blocking one.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use redis_lock_client::{Terms, aio};
//!
//! # async fn sell(fence: u64) {}
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let client = aio::Client::new(redis::Client::open("redis://127.0.0.1:6400")?);
//! let guard = client.acquire("stock:42", Terms::exclusive().wait(Duration::from_secs(10))).await?;
//! sell(guard.fence()).await;
//! guard.release().await?;
//! # Ok(())
//! # }
//! ```
//!
//! No method blocks the runtime. Connections and renewals are on a thread of the client's own, so a hold stays
//! renewed while the runtime is busy, and a release that was begun goes on when the runtime has shut down.

mod guard;

use std::marker::PhantomData;

pub use guard::{Guard, OwnedGuard};

use crate::engine::{self, Session};
use crate::{Options, Result, Source, Terms};

/// Takes locks. Share it, or clones of it, between tasks: they use one set of connections.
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

    /// As [`crate::Client::with_label`].
    #[must_use]
    pub fn with_label(mut self, label: &str) -> Self {
        self.session.names = self.session.names.with_label(Some(label));
        self
    }

    /// As [`crate::Client::with_prefix`].
    #[must_use]
    pub fn with_prefix(mut self, prefix: impl AsRef<[u8]>) -> Self {
        self.session.names.prefix = prefix.as_ref().into();
        self
    }

    /// As [`crate::Client::acquire`]: each call is a new owner, and its guard can go to a spawned task.
    ///
    /// # Cancel safety
    ///
    /// Safe. The place in the queue is given up, and so is a grant that was on its way.
    pub async fn acquire<Access>(&self, key: impl AsRef<[u8]>, terms: Terms<Access>) -> Result<OwnedGuard<Access>> {
        Owner::new(&self.session).acquire(key, terms).await
    }

    /// As [`crate::Client::acquire_all`].
    ///
    /// # Cancel safety
    ///
    /// Safe. Whatever it had got so far is released.
    pub async fn acquire_all<Access>(
        &self,
        keys: impl IntoIterator<Item = impl AsRef<[u8]>>,
        terms: Terms<Access>,
    ) -> Result<Vec<OwnedGuard<Access>>> {
        Owner::new(&self.session).acquire_all(keys, terms).await
    }

    /// A new owner, for a task that takes one lock while it holds another.
    pub fn owner(&self) -> Owner<'_> {
        Owner::new(&self.session)
    }

    /// Asks the server for the tokens that hold the lock, oldest first. It is safe to cancel.
    pub async fn holders(&self, key: impl AsRef<[u8]>) -> Result<Vec<String>> {
        self.session.holders(self.session.names.key(key.as_ref())).await
    }

    /// Asks the server whether anybody holds the lock. It is safe to cancel.
    pub async fn is_locked(&self, key: impl AsRef<[u8]>) -> Result<bool> {
        self.session.is_locked(self.session.names.key(key.as_ref())).await
    }

    /// As [`crate::Client::close`]. Await it before the process exits, so that dropped guards get released.
    ///
    /// # Cancel safety
    ///
    /// Safe. Once it has been polled, closing goes on.
    pub async fn close(&self) {
        self.session.close().await;
    }
}

/// One owner of any number of locks, as [`crate::Owner`] is.
///
/// Whoever has one of its guards acts as this owner. So that no two tasks do, it acquires through `&mut`, and its
/// guards borrow the client, which keeps them out of `tokio::spawn`.
///
/// ```compile_fail,E0597
/// # async fn f(client: redis_lock_client::aio::Client) {
/// let guard = client.owner().acquire("k", redis_lock_client::Terms::exclusive()).await.unwrap();
/// tokio::spawn(async move { drop(guard) });
/// # }
/// ```
pub struct Owner<'a> {
    session: Session,
    holds: engine::Owner,
    client: PhantomData<&'a Client>,
}

impl<'a> Owner<'a> {
    fn new(session: &Session) -> Self {
        Self { session: session.clone(), holds: engine::Owner::default(), client: PhantomData }
    }

    /// As [`Client::acquire`], for this owner.
    ///
    /// # Cancel safety
    ///
    /// Safe. The owner holds what it held before.
    pub async fn acquire<Access>(&mut self, key: impl AsRef<[u8]>, terms: Terms<Access>) -> Result<Guard<'a, Access>> {
        let key = self.session.names.key(key.as_ref());
        self.session.acquire(&self.holds, key, terms.settings).await.map(Guard::new)
    }

    /// As [`Client::acquire_all`], for this owner.
    ///
    /// # Cancel safety
    ///
    /// Safe. The owner holds what it held before.
    pub async fn acquire_all<Access>(
        &mut self,
        keys: impl IntoIterator<Item = impl AsRef<[u8]>>,
        terms: Terms<Access>,
    ) -> Result<Vec<Guard<'a, Access>>> {
        let keys = keys.into_iter().map(|key| self.session.names.key(key.as_ref())).collect();
        Ok(self.session.acquire_all(&self.holds, keys, terms.settings).await?.into_iter().map(Guard::new).collect())
    }
}
