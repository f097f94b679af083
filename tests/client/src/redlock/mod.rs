//! One lock over independent primaries: an ordinary hold on each, which counts while a majority of them do.

mod vote;

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use tokio::sync::watch;
use vote::Majority;

use crate::engine::{Key, Names, Renewer, Request, Server, start_renewer};
use crate::runtime::{Backoff, Runtime, before, block_on, locked};
use crate::{Error, Lease, Options, Result, Source, Terms, Validity};

/// The least that a split vote waits for a slow node.
const STRAGGLER: Duration = Duration::from_millis(5);

/// Redlock over 2X+1 independent primaries, of which X may fail. Share it, or clones of it, between threads.
///
/// It is not reentrant, is fair only among its own threads, and has no fence: those of different primaries cannot be
/// compared.
#[derive(Clone)]
pub struct Redlock {
    /// The sources are not known to be unwind safe, but only the client's own threads touch them.
    nodes: Arc<AssertUnwindSafe<Nodes>>,
    names: Names,
}

struct Nodes {
    servers: Vec<Arc<Server>>,
    runtime: Arc<Runtime>,
    options: Options,
    /// The threads that want one lock take turns, so that they do not split the vote among themselves.
    turns: Mutex<HashMap<Key, Weak<tokio::sync::Mutex<()>>>>,
}

impl Redlock {
    /// Connects on first use. [`Options::replicas`] applies to each node.
    pub fn new(sources: impl IntoIterator<Item = impl Source>, options: Options) -> Self {
        let (runtime, disconnects) = (Arc::<Runtime>::default(), watch::Sender::default());
        let server = |source| Arc::new(Server::new(source, options, runtime.clone(), disconnects.clone()));
        let nodes =
            Nodes { servers: sources.into_iter().map(server).collect(), runtime, options, turns: Mutex::default() };
        Self { nodes: Arc::new(AssertUnwindSafe(nodes)), names: Names::default().with_label(None) }
    }

    /// As [`Client::with_prefix`](crate::Client::with_prefix).
    #[must_use]
    pub fn with_prefix(mut self, prefix: impl AsRef<[u8]>) -> Self {
        self.names.prefix = prefix.as_ref().into();
        self
    }

    /// Tries until it has the lock, also while no majority can be reached.
    pub fn lock(&self, key: impl AsRef<[u8]>) -> Result<RedlockGuard> {
        self.try_lock_for(key, Duration::MAX, self.nodes.options.lease)?.ok_or(Error::Busy)
    }

    /// One attempt.
    pub fn try_lock(&self, key: impl AsRef<[u8]>) -> Result<Option<RedlockGuard>> {
        self.try_lock_for(key, Duration::ZERO, self.nodes.options.lease)
    }

    /// Tries for up to `wait`, with random pauses so that rivals do not split the vote for ever.
    pub fn try_lock_for(&self, key: impl AsRef<[u8]>, wait: Duration, lease: Lease) -> Result<Option<RedlockGuard>> {
        let request = Request::new(Terms::exclusive().wait(wait).lease(lease).settings, &self.nodes.options)?;
        if self.nodes.servers.is_empty() {
            return Err(Error::Invalid("Redlock needs at least one node".into()));
        }
        self.nodes.runtime.start().map_err(|error| Error::Unavailable(error.into()))?;
        block_on(self.nodes.runtime.run(self.clone().acquire(self.names.key(key.as_ref()), request)))
    }

    async fn acquire(self, key: Key, request: Request) -> Result<Option<RedlockGuard>> {
        let Nodes { servers, runtime, options, .. } = &**self.nodes;
        // A thread whose turn does not come in time still votes once, to learn whether the nodes are there.
        let turn = before(request.until, self.nodes.queue(&key).lock_owned()).await;
        let (started, mut backoff) = (Instant::now(), Backoff::default());
        let majority = loop {
            // It grows, in case the deciding node is merely far away.
            let straggler = STRAGGLER + started.elapsed() / 20;
            match Majority::acquire(servers, &key, self.names.token(), request.at_once(options), straggler).await {
                Ok(majority) => break majority,
                Err(Error::Busy) if request.time_left().is_zero() => return Ok(None),
                Err(error) if request.time_left().is_zero() || is_mistake(&error) => return Err(error),
                Err(_) => before(request.until, backoff.pause()).await,
            };
        };
        let validity = majority.validity.clone();
        tokio::spawn(async move {
            validity.ended().await;
            drop(turn);
        });
        let renewer = matches!(request.lease, Lease::Renewed(_)).then(|| {
            let (lease, validity, majority) = (request.lease.duration(), majority.validity.clone(), majority.clone());
            start_renewer(&servers[0], key, lease, validity, move || majority.clone().renew(lease))
        });
        Ok(Some(RedlockGuard(AssertUnwindSafe(Held {
            majority,
            runtime: runtime.clone(),
            renewer,
            is_released: false,
        }))))
    }
}

impl Nodes {
    fn queue(&self, key: &Key) -> Arc<tokio::sync::Mutex<()>> {
        let mut turns = locked(&self.turns);
        turns.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            if turns.len() == turns.capacity() {
                turns.retain(|_, queue| queue.strong_count() > 0);
                let live = turns.len();
                turns.reserve(live);
            }
            let queue = Arc::default();
            turns.insert(key.clone(), Arc::downgrade(&queue));
            queue
        })
    }
}

/// A majority has failed in a way that waiting cannot cure, such as a missing module.
fn is_mistake(error: &Error) -> bool {
    let is_outage = |cause: &Error| matches!(cause, Error::Unavailable(_) | Error::NotReplicated(_));
    matches!(error, Error::NoMajority(Some(cause)) if !is_outage(cause))
}

/// A hold on a majority of the nodes, released on all of them on drop.
#[must_use = "the lock is released as soon as the guard is dropped"]
pub struct RedlockGuard(AssertUnwindSafe<Held>);

struct Held {
    majority: Arc<Majority>,
    runtime: Arc<Runtime>,
    renewer: Option<Renewer>,
    is_released: bool,
}

impl RedlockGuard {
    /// Whether the hold can still be counted on, by the local clock.
    pub fn is_valid(&self) -> bool {
        self.0.majority.validity.is_valid()
    }

    /// For another thread to check, or to wait for the hold's loss.
    pub fn validity(&self) -> Validity {
        self.0.majority.validity.clone()
    }

    /// Makes the lease at least this long, from now, on a majority.
    pub fn renew(&self, lease: Duration) -> Result<()> {
        block_on(self.0.runtime.run(self.0.majority.clone().renew(lease)))
    }

    /// Fails with [`Error::Lost`] if a majority no longer had the hold, or it could no longer be counted on.
    pub fn release(mut self) -> Result<()> {
        self.leave()
    }

    fn leave(&mut self) -> Result<()> {
        (self.0.renewer, self.0.is_released) = (None, true);
        block_on(self.0.runtime.run(self.0.majority.clone().release()))
    }
}

impl Drop for RedlockGuard {
    fn drop(&mut self) {
        if !self.0.is_released {
            // There is nobody to tell, and the lease cleans up.
            let _ = self.leave();
        }
    }
}
