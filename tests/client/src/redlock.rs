//! One lock over independent primaries, held while a majority of them agree.

use std::sync::Arc;
use std::sync::mpsc::{self, Sender, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use redis::{Cmd, cmd};

use crate::node::{Backoff, Node};
use crate::options::millis;
use crate::watchdog::{Watch, Watchdog};
use crate::{Error, Lease, Options, Result, Source, Validity};

/// Calls for a node that is this far behind are dropped.
const BACKLOG: usize = 4096;
/// The least that a split vote waits for a straggler.
const STRAGGLER: Duration = Duration::from_millis(5);

/// Redlock over 2X+1 independent primaries, of which X may fail. Share it, or clones of it, between threads.
///
/// It is not reentrant or fair, and has no fence: those of different primaries cannot be compared.
#[derive(Clone)]
pub struct Redlock {
    nodes: Arc<[SyncSender<Ballot>]>,
    options: Options,
    watchdog: Watchdog,
}

struct Ballot {
    command: Cmd,
    motion: Motion,
    stale_at: Instant,
    votes: Sender<Result<bool>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Motion {
    /// Losing this vote is harmless, so once a majority has answered, the rest get only this much longer.
    Acquire {
        straggler: Duration,
    },
    Renew,
    /// Sent however late, because an acquire that timed out may still have run.
    Leave,
}

impl Redlock {
    /// Starts one thread per node, which sends that node's calls in order.
    pub fn new(sources: impl IntoIterator<Item = impl Source>, options: Options) -> Self {
        let start = |source| {
            let (node, (ballots, inbox)) = (Node::new(source, options), mpsc::sync_channel(BACKLOG));
            thread::spawn(move || inbox.into_iter().for_each(|ballot| cast(&node, ballot)));
            ballots
        };
        Self { nodes: sources.into_iter().map(start).collect(), options, watchdog: Watchdog::default() }
    }

    /// Tries until it has the lock, or no majority has been reachable for [`Options::retry_for`].
    pub fn lock(&self, key: impl AsRef<[u8]>) -> Result<RedlockGuard> {
        loop {
            if let Some(guard) = self.try_lock_for(key.as_ref(), Duration::MAX, self.options.lease)? {
                return Ok(guard);
            }
        }
    }

    /// One attempt.
    pub fn try_lock(&self, key: impl AsRef<[u8]>) -> Result<Option<RedlockGuard>> {
        self.try_lock_for(key, Duration::ZERO, self.options.lease)
    }

    /// Tries for up to `wait`, with random pauses so that rivals do not split the vote for ever.
    pub fn try_lock_for(&self, key: impl AsRef<[u8]>, wait: Duration, lease: Lease) -> Result<Option<RedlockGuard>> {
        let started = Instant::now();
        let (mut backoff, mut answered_at) = (Backoff::default(), started);
        loop {
            // Growing, in case the deciding node is merely far away.
            let outcome = self.attempt(key.as_ref(), lease, STRAGGLER + started.elapsed() / 20);
            match outcome {
                _ if started.elapsed() >= wait => return outcome,
                Ok(None) => answered_at = Instant::now(),
                Err(_) if answered_at.elapsed() < self.options.retry_for => {}
                _ => return outcome,
            }
            backoff.pause();
        }
    }

    fn attempt(&self, key: &[u8], lease: Lease, straggler: Duration) -> Result<Option<RedlockGuard>> {
        let claim = Claim { redlock: self.clone(), key: key.into(), token: uuid::Uuid::new_v4().to_string() };
        let sent_at = Instant::now();
        let won = self.vote(
            claim.command("LOCK.ACQUIRE").arg(millis(lease.duration())).arg("DEPTH").arg(1),
            Motion::Acquire { straggler },
        );
        let validity = won.map(|won| won.then(|| Validity::new(sent_at, lease.duration())).filter(Validity::is_valid));
        let Ok(Some(validity)) = validity else {
            drop(self.send_to_all(&claim.command("LOCK.CANCEL"), Motion::Leave));
            return validity.map(|_| None);
        };
        let watch = matches!(lease, Lease::Renewed(_)).then(|| {
            let claim = claim.clone();
            self.watchdog.watch(lease.duration(), validity.clone(), move || claim.renew(lease.duration()))
        });
        Ok(Some(RedlockGuard { claim: Some(claim), validity, watch }))
    }

    fn send_to_all(&self, command: &Cmd, motion: Motion) -> mpsc::Receiver<Result<bool>> {
        let (votes, tally) = mpsc::channel();
        let stale_at = Instant::now() + self.options.timeout;
        for node in self.nodes.iter() {
            // A full backlog is a missing vote.
            let _ = node.try_send(Ballot { command: command.clone(), motion, stale_at, votes: votes.clone() });
        }
        tally
    }

    /// Returns as soon as the result is certain.
    fn vote(&self, command: &Cmd, motion: Motion) -> Result<bool> {
        let (started, tally) = (Instant::now(), self.send_to_all(command, motion));
        let majority = self.nodes.len() / 2 + 1;
        let (mut ayes, mut noes, mut failure, mut limit) = (0, 0, None, self.options.timeout);
        while let Ok(vote) = tally.recv_timeout(limit.saturating_sub(started.elapsed())) {
            match vote {
                Ok(true) => ayes += 1,
                Ok(false) => noes += 1,
                Err(error) => failure = Some(Box::new(error)),
            }
            if ayes >= majority || noes + majority > self.nodes.len() {
                return Ok(ayes >= majority);
            }
            if let Motion::Acquire { straggler } = motion
                && ayes + noes == majority
            {
                limit = limit.min(started.elapsed() * 2 + straggler);
            }
        }
        let is_split = matches!(motion, Motion::Acquire { .. }) && ayes + noes >= majority;
        if is_split { Ok(false) } else { Err(Error::NoMajority(failure)) }
    }
}

fn cast(node: &Node, ballot: Ballot) {
    let send = || match node.send::<Option<u64>>(&ballot.command, Duration::ZERO) {
        Err(Error::Lost) => Ok(false),
        reply => reply.map(|reply| reply.is_some()),
    };
    let is_leaving = ballot.motion == Motion::Leave;
    if is_leaving || Instant::now() < ballot.stale_at {
        let vote = match send() {
            // The pooled connection may just have been old.
            Err(error @ Error::Unavailable(_)) if Instant::now() < ballot.stale_at => match send() {
                // The first release may have run, so this says nothing about the hold.
                Ok(false) if is_leaving => Err(error),
                vote => vote,
            },
            vote => vote,
        };
        // The vote may be over.
        let _ = ballot.votes.send(vote);
    }
}

/// One token's attempt on one key.
#[derive(Clone)]
struct Claim {
    redlock: Redlock,
    key: Arc<[u8]>,
    token: String,
}

impl Claim {
    fn command(&self, name: &str) -> Cmd {
        cmd(name).arg(&*self.key).arg(&self.token).clone()
    }

    fn confirmed_by_majority(&self, command: &Cmd, motion: Motion) -> Result<()> {
        self.redlock.vote(command, motion)?.then_some(()).ok_or(Error::Lost)
    }

    fn renew(&self, lease: Duration) -> Result<()> {
        self.confirmed_by_majority(self.command("LOCK.RENEW").arg(millis(lease)), Motion::Renew)
    }
}

/// A hold on a majority of the nodes, released on all of them on drop.
#[must_use = "the lock is released as soon as the guard is dropped"]
pub struct RedlockGuard {
    claim: Option<Claim>,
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
        match self.claim.as_ref().ok_or(Error::Lost)?.renew(lease) {
            Ok(()) if self.validity.extend(sent_at, lease) => Ok(()),
            Ok(()) | Err(Error::Lost) => {
                self.validity.end();
                Err(Error::Lost)
            }
            Err(error) => Err(error),
        }
    }

    /// Fails with [`Error::Lost`] if a majority no longer had the hold.
    pub fn release(mut self) -> Result<()> {
        self.leave()
    }

    fn leave(&mut self) -> Result<()> {
        self.watch = None;
        self.validity.end();
        let Some(claim) = self.claim.take() else { return Ok(()) };
        claim.confirmed_by_majority(claim.command("LOCK.RELEASE").arg("DEPTH").arg(0), Motion::Leave)
    }
}

impl Drop for RedlockGuard {
    fn drop(&mut self) {
        // There is nobody to tell, and the lease cleans up.
        let _ = self.leave();
    }
}
