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
//! No method blocks the runtime. Connections and renewals are on a few threads of the client's own, so a hold stays
//! renewed while the runtime is busy, and a release that was begun goes on when the runtime has shut down.

mod guard;

use std::marker::PhantomData;
use std::sync::Arc;

pub use guard::{Guard, OwnedGuard};

use crate::claim::Origin;
use crate::engine::{Ledger, Request, Session, enter_all};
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
        self.session.origin = Origin::new(Some(label));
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

    /// Asks the server for the tokens that hold the lock, oldest first.
    ///
    /// # Cancel safety
    ///
    /// Safe: it changes nothing.
    pub async fn holders(&self, key: impl AsRef<[u8]>) -> Result<Vec<String>> {
        let key = key.as_ref().to_vec();
        self.session.holders(&key, self.session.patience(true)).await
    }

    /// As [`crate::Client::close`]. Await it before the process exits, so that dropped guards get released.
    ///
    /// # Cancel safety
    ///
    /// Safe. Once it has been polled, closing goes on.
    pub async fn close(&self) {
        let session = self.session.clone();
        // It fails only if the runtime is shutting down.
        let _ = tokio::task::spawn_blocking(move || session.close()).await;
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
    ledger: Arc<Ledger>,
    client: PhantomData<&'a Client>,
}

impl<'a> Owner<'a> {
    fn new(session: &Session) -> Self {
        Self { ledger: Ledger::new(session), client: PhantomData }
    }

    /// As [`Client::acquire`], for this owner.
    ///
    /// # Cancel safety
    ///
    /// Safe. The owner holds what it held before.
    pub async fn acquire<Access>(&mut self, key: impl AsRef<[u8]>, terms: Terms<Access>) -> Result<Guard<'a, Access>> {
        let (key, request) = (key.as_ref().into(), Request::checked(terms.wish, self.ledger.session.options())?);
        self.ledger.enter(key, &request).await.map(Guard::new)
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
        let keys = keys.into_iter().map(|key| key.as_ref().into()).collect();
        let request = Request::checked(terms.wish, self.ledger.session.options())?;
        Ok(enter_all(&self.ledger, keys, &request).await?.into_iter().map(Guard::new).collect())
    }
}
