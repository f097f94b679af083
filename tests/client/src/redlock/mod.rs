//! One lock over independent primaries, held while a majority of them agree.

mod vote;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use vote::{Candidate, Electorate, Motion};

use crate::claim::{Claim, Key, Origin};
use crate::lines::Lines;
use crate::options::millis;
use crate::retry::{Backoff, Patience};
use crate::runtime::block_on;
use crate::watchdog::Watch;
use crate::{Error, Lease, Options, Result, Source, Validity};

/// The least that a split vote waits for a straggler.
const STRAGGLER: Duration = Duration::from_millis(5);

/// Redlock over 2X+1 independent primaries, of which X may fail. Share it, or clones of it, between threads.
///
/// It is not reentrant, is fair only among its own threads, and has no fence: those of different primaries cannot be
/// compared.
#[derive(Clone)]
pub struct Redlock(Arc<Shared>);

struct Shared {
    /// The sources are not known to be unwind safe, but only the client's own threads touch them.
    electorate: AssertUnwindSafe<Electorate>,
    /// Only the first thread in a lock's line votes.
    lines: Lines,
    origin: Origin,
    /// The last vote found no majority. Then all vote, so that each hears of it in time.
    is_failing: AtomicBool,
}

impl Redlock {
    /// Connects on first use: one connection per node, on which calls are pipelined.
    pub fn new(sources: impl IntoIterator<Item = impl Source>, options: Options) -> Self {
        let electorate = AssertUnwindSafe(Electorate::new(sources, options));
        Self(Arc::new(Shared {
            electorate,
            lines: Lines::new(0),
            origin: Origin::new(None),
            is_failing: AtomicBool::new(false),
        }))
    }

    /// Tries until it has the lock, or no majority has been reachable for [`Options::retry_for`].
    pub fn lock(&self, key: impl AsRef<[u8]>) -> Result<RedlockGuard> {
        loop {
            if let Some(guard) = self.try_lock_for(key.as_ref(), Duration::MAX, self.0.electorate.options.lease)? {
                return Ok(guard);
            }
        }
    }

    /// One attempt.
    pub fn try_lock(&self, key: impl AsRef<[u8]>) -> Result<Option<RedlockGuard>> {
        self.try_lock_for(key, Duration::ZERO, self.0.electorate.options.lease)
    }

    /// Tries for up to `wait`, with random pauses so that rivals do not split the vote for ever.
    pub fn try_lock_for(&self, key: impl AsRef<[u8]>, wait: Duration, lease: Lease) -> Result<Option<RedlockGuard>> {
        block_on(self.campaign(key.as_ref().into(), wait, lease))
    }

    async fn campaign(&self, key: Key, wait: Duration, lease: Lease) -> Result<Option<RedlockGuard>> {
        let Shared { electorate, lines, origin, is_failing } = &*self.0;
        let (started, options) = (Instant::now(), &electorate.options);
        let patience = Patience::new(options, options.is_bounded == Some(true), wait);
        let spot = lines.join(&Claim::new(key.clone(), origin));
        let until = |at: Instant| started.checked_add(wait).into_iter().chain([at]).min();
        let (mut backoff, mut answered_at, mut voting_since) = (Backoff::default(), started, None);
        loop {
            spot.begin_round(false);
            if spot.rank() > 0 && started.elapsed() < wait && !is_failing.load(SeqCst) {
                electorate.runtime.before(until(Instant::now() + Backoff::CROWD), spot.called()).await;
                answered_at = Instant::now();
                continue;
            }
            // Growing, in case the deciding node is merely far away.
            let straggler = STRAGGLER + voting_since.get_or_insert_with(Instant::now).elapsed() / 20;
            let outcome = self.attempt(&key, lease, straggler, patience.deadline).await;
            is_failing.store(outcome.is_err(), SeqCst);
            match &outcome {
                _ if started.elapsed() >= wait => return outcome,
                Ok(None) => answered_at = Instant::now(),
                // A mistake, such as a missing module, is not waited out without limit.
                Err(Error::NoMajority(Some(cause))) if !matches!(**cause, Error::Unavailable(_)) => {
                    if answered_at.elapsed() >= options.retry_for {
                        return outcome;
                    }
                }
                Err(_) if answered_at.elapsed() < patience.retry_for => {}
                _ => return outcome,
            }
            electorate.runtime.before(until(backoff.next_try()), spot.called()).await;
        }
    }

    async fn attempt(
        &self,
        key: &Key,
        lease: Lease,
        straggler: Duration,
        deadline: Option<Instant>,
    ) -> Result<Option<RedlockGuard>> {
        let (electorate, span) = (&self.0.electorate, lease.duration());
        let candidate = electorate.candidate(Claim::new(key.clone(), &self.0.origin), span);
        let (mut acquire, sent_at) = (candidate.claim.command("LOCK.ACQUIRE"), Instant::now());
        acquire.arg(millis(span)).arg("DEPTH").arg(1);
        let won = electorate.vote(&candidate, &acquire, Motion::Acquire { straggler }, deadline).await;
        let validity = won.map(|won| won.then(|| Validity::new(sent_at, span)).filter(Validity::is_valid));
        let Ok(Some(validity)) = validity else {
            electorate.send_to_all(&candidate, &candidate.claim.command("LOCK.CANCEL"), Motion::Leave);
            return validity.map(|_| None);
        };
        let mandate = Mandate { redlock: self.clone(), candidate };
        let watch = matches!(lease, Lease::Renewed(_)).then(|| {
            let mandate = mandate.clone();
            Watch::start(&electorate.runtime, span, validity.clone(), move || mandate.clone().renew(span))
        });
        Ok(Some(RedlockGuard { mandate: Some(mandate), validity, watch }))
    }
}

/// A candidate that has won.
#[derive(Clone)]
struct Mandate {
    redlock: Redlock,
    candidate: Arc<Candidate>,
}

impl Mandate {
    async fn confirmed_by_majority(&self, command: &redis::Cmd, motion: Motion) -> Result<()> {
        let electorate = &self.redlock.0.electorate;
        let patience = Patience::new(&electorate.options, electorate.options.is_bounded == Some(true), Duration::ZERO);
        electorate.vote(&self.candidate, command, motion, patience.deadline).await?.then_some(()).ok_or(Error::Lost)
    }

    async fn renew(self, lease: Duration) -> Result<Duration> {
        let mut renew = self.candidate.claim.command("LOCK.RENEW");
        self.confirmed_by_majority(renew.arg(millis(lease)), Motion::Renew).await.map(|()| lease)
    }
}

/// A hold on a majority of the nodes, released on all of them on drop.
#[must_use = "the lock is released as soon as the guard is dropped"]
pub struct RedlockGuard {
    mandate: Option<Mandate>,
    validity: Validity,
    watch: Option<Watch>,
}

impl RedlockGuard {
    /// Whether the hold can still be counted on, by the local clock.
    pub fn is_valid(&self) -> bool {
        self.validity.is_valid()
    }

    /// For another thread to check, or to wait for the hold's loss.
    pub fn validity(&self) -> Validity {
        self.validity.clone()
    }

    /// Makes the lease at least this long, from now, on a majority.
    pub fn renew(&self, lease: Duration) -> Result<()> {
        let sent_at = Instant::now();
        match block_on(self.mandate.clone().ok_or(Error::Lost)?.renew(lease)) {
            Ok(_) if self.validity.extend(sent_at, lease) => Ok(()),
            Ok(_) | Err(Error::Lost) => {
                self.validity.end();
                Err(Error::Lost)
            }
            Err(error) => Err(error),
        }
    }

    /// Fails with [`Error::Lost`] if a majority no longer had the hold, or it could no longer be counted on.
    pub fn release(mut self) -> Result<()> {
        self.leave()
    }

    fn leave(&mut self) -> Result<()> {
        self.watch = None;
        let was_valid = self.validity.is_valid();
        self.validity.end();
        let Some(mandate) = self.mandate.take() else { return Ok(()) };
        let claim = &mandate.candidate.claim;
        let outcome =
            block_on(mandate.confirmed_by_majority(claim.command("LOCK.RELEASE").arg("DEPTH").arg(0), Motion::Leave));
        mandate.redlock.0.lines.call_front(&claim.key, || 1);
        if was_valid { outcome } else { Err(Error::Lost) }
    }
}

impl Drop for RedlockGuard {
    fn drop(&mut self) {
        // There is nobody to tell, and the lease cleans up.
        let _ = self.leave();
    }
}
