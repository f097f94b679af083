//! One call to every node, and the count of their answers.

use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_util::task::AtomicWaker;
use redis::{Cmd, Value};

use crate::claim::Claim;
use crate::retry::Backoff;
use crate::runtime::{Runtime, locked};
use crate::transport::{Call, Failure, Limits, Manner, Outcome, Transport};
use crate::{Error, Options, Result, Source};

/// The nodes. Each has one connection, which takes its calls in order, so a release cannot overtake its acquire.
pub(super) struct Electorate {
    nodes: Vec<Arc<Transport>>,
    pub options: Options,
    pub runtime: Arc<Runtime>,
    /// Held while a call is queued for all nodes. They then see this client's calls in one order, and split no vote.
    order: Mutex<()>,
}

/// One token's attempt on one key.
pub(super) struct Candidate {
    pub claim: Arc<Claim>,
    lease: Duration,
    /// By node: whether the ACQUIRE may have run there.
    reached: Vec<AtomicBool>,
    has_left: AtomicBool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Motion {
    /// Losing this vote is harmless, so once a majority has answered, the rest get only this much longer.
    Acquire {
        straggler: Duration,
    },
    Renew,
    /// Sent however late, because an acquire that timed out may still have run.
    Leave,
}

#[derive(Default)]
pub(super) struct Tally {
    count: Mutex<Count>,
    failure: Mutex<Option<Box<Error>>>,
    counter: AtomicWaker,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Count {
    ayes: usize,
    noes: usize,
    failures: usize,
}

impl Electorate {
    pub fn new(sources: impl IntoIterator<Item = impl Source>, options: Options) -> Self {
        let runtime = Arc::<Runtime>::default();
        let node = |source| Arc::new(Transport::new(source, options, Limits::ONE, runtime.clone()));
        Self { nodes: sources.into_iter().map(node).collect(), options, runtime, order: Mutex::default() }
    }

    pub fn candidate(&self, claim: Arc<Claim>, lease: Duration) -> Arc<Candidate> {
        let reached = self.nodes.iter().map(|_| AtomicBool::new(false)).collect();
        Arc::new(Candidate { claim, lease, reached, has_left: AtomicBool::new(false) })
    }

    pub fn send_to_all(&self, candidate: &Arc<Candidate>, command: &Cmd, motion: Motion) -> Arc<Tally> {
        let (tally, _order) = (Arc::<Tally>::default(), locked(&self.order));
        candidate.has_left.fetch_or(motion == Motion::Leave, SeqCst);
        for (seat, node) in self.nodes.iter().cloned().enumerate() {
            let ballot = Ballot { node, seat, candidate: candidate.clone(), command: command.clone(), motion };
            self.runtime.spawn(ballot.cast(tally.clone(), self.runtime.clone(), self.options.timeout));
        }
        tally
    }

    /// Returns as soon as the result is certain.
    pub async fn vote(
        &self,
        candidate: &Arc<Candidate>,
        command: &Cmd,
        motion: Motion,
        deadline: Option<Instant>,
    ) -> Result<bool> {
        let (started, tally) = (Instant::now(), self.send_to_all(candidate, command, motion));
        let (voters, majority) = (self.nodes.len(), self.nodes.len() / 2 + 1);
        let (mut count, mut limit) = (Count::default(), self.options.timeout);
        while count.ayes + count.noes + count.failures < voters {
            let until = started.checked_add(limit).into_iter().chain(deadline).min();
            let Some(next) = self.runtime.before(until, tally.changed_from(count)).await else { break };
            count = next;
            if count.ayes >= majority || count.noes + majority > voters {
                return Ok(count.ayes >= majority);
            }
            if let Motion::Acquire { straggler } = motion
                && count.ayes + count.noes >= majority
            {
                limit = limit.min(started.elapsed() * 2 + straggler);
            }
        }
        let is_split = matches!(motion, Motion::Acquire { .. }) && count.ayes + count.noes >= majority;
        if is_split { Ok(false) } else { Err(Error::NoMajority(locked(&tally.failure).take())) }
    }
}

impl Drop for Electorate {
    fn drop(&mut self) {
        self.runtime.wind_down();
        self.nodes.iter().for_each(|node| node.close_idle());
    }
}

impl Tally {
    fn add(&self, vote: Result<bool>) {
        let mut count = locked(&self.count);
        match vote {
            Ok(true) => count.ayes += 1,
            Ok(false) => count.noes += 1,
            Err(error) => {
                count.failures += 1;
                *locked(&self.failure) = Some(Box::new(error));
            }
        }
        drop(count);
        self.counter.wake();
    }

    async fn changed_from(&self, seen: Count) -> Count {
        poll_fn(|context| {
            self.counter.register(context.waker());
            Some(*locked(&self.count)).filter(|count| *count != seen).map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

struct Ballot {
    node: Arc<Transport>,
    seat: usize,
    candidate: Arc<Candidate>,
    command: Cmd,
    motion: Motion,
}

impl Ballot {
    async fn cast(self, tally: Arc<Tally>, runtime: Arc<Runtime>, timeout: Duration) {
        let (started, is_acquiring) = (Instant::now(), matches!(self.motion, Motion::Acquire { .. }));
        let is_moot = || is_acquiring && self.candidate.has_left.load(SeqCst);
        let mut vote = self.ask().await;
        // The connection may just have been old.
        if matches!(vote, Err(Error::Unavailable(_))) && started.elapsed() < timeout && !is_moot() {
            vote = match self.ask().await {
                // The first release may have run, so this says nothing about the hold.
                Ok(false) if self.motion == Motion::Leave => vote,
                second => second,
            };
            if is_moot() {
                // This copy may have come after the call that was to undo it.
                let _ = self.send(&self.candidate.claim.command("LOCK.CANCEL")).await;
            }
        }
        let mut is_unanswered = matches!(vote, Err(Error::Unavailable(_)));
        tally.add(vote);
        let mut backoff = Backoff::up_to(Backoff::CROWD);
        let may_be_held = || self.candidate.reached[self.seat].load(SeqCst) && started.elapsed() < self.candidate.lease;
        while self.motion == Motion::Leave && is_unanswered && may_be_held() {
            runtime.sleep_until(backoff.next_try()).await;
            is_unanswered = matches!(self.ask().await, Err(Error::Unavailable(_)));
        }
    }

    async fn ask(&self) -> Result<bool> {
        let outcome = self.send(&self.command).await;
        if matches!((self.motion, &outcome), (Motion::Acquire { .. }, Ok(_) | Err(Failure { may_have_run: true, .. })))
        {
            self.candidate.reached[self.seat].store(true, SeqCst);
        }
        match outcome.map_err(Error::from) {
            Err(Error::Lost) => Ok(false),
            reply => reply.map(|reply| matches!(reply, Value::Int(_))),
        }
    }

    async fn send(&self, command: &Cmd) -> Outcome {
        self.node.send(&self.candidate.claim.key, None, |_| (Call::new(command.clone(), Manner::Quick), None)).await
    }
}
