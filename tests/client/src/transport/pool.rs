//! The connections to one server.
//!
//! A call that the server may block borrows a connection for itself. The others share a few, and are pipelined when
//! those are busy. Connecting is done on another thread, so no call waits for it longer than it means to.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use redis::{RedisError, RedisResult};

use super::call::{Call, Failure, Job, Manner, Outcome, Ticket, timed_out};
use super::notices::Notices;
use super::wire::Wire;
use crate::runtime::{Runtime, locked, may_block};
use crate::{Error, Link, Options, Source};

/// The most calls in one write.
const BATCH: usize = 1024;
/// Only waiters that all have to block can leave this many behind.
const MAX_IDLE: usize = 64;
/// After a failure to connect, those that are open must do for this long.
const MAKE_DO: Duration = Duration::from_secs(1);
/// With none open, it is this long until the next try.
const RECONNECT: Duration = Duration::from_millis(5);

/// How many connections each kind of call may have.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    shared: usize,
    blocking: usize,
    total: usize,
}

impl Limits {
    pub const ONE: Self = Self { shared: 1, blocking: 0, total: 1 };

    /// It leaves one for the subscription and, if it can, a few for the `redis` crate's search through Sentinels.
    pub fn within(connections: usize) -> Self {
        let total = connections - 1;
        let blocking = total.saturating_mul(3) / 5;
        Self { shared: (total - blocking).min(4), blocking, total }
    }

    pub fn blocking_on_one_lock(self) -> usize {
        self.blocking.div_ceil(2)
    }
}

pub(crate) struct Pool {
    pub notices: Notices,
    source: Box<dyn Source>,
    pub(super) options: Options,
    limits: Limits,
    pub(super) runtime: Arc<Runtime>,
    state: Mutex<State>,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Quick,
    Acknowledged,
    Blocked,
    Opening,
    OpeningToBlock,
}

#[derive(Default)]
struct State {
    idle: Vec<Wire>,
    /// By role: the quick calls, and those that need a WAIT.
    queues: [VecDeque<Job>; 2],
    /// By role.
    loans: [usize; 5],
    /// Raised when the server may be gone or no longer the primary. Older connections are not used again.
    epoch: u64,
    refused_at: Option<Instant>,
    /// The source's connections cannot be pipelined.
    is_opaque: bool,
    corks: usize,
}

impl State {
    fn lent(&self, role: Role) -> usize {
        self.loans[role as usize]
    }

    /// Open, and not in a blocking call.
    fn shared(&self) -> usize {
        self.idle.len() + self.lent(Role::Quick) + self.lent(Role::Acknowledged)
    }

    fn blocking(&self) -> usize {
        self.lent(Role::Blocked) + self.lent(Role::OpeningToBlock)
    }

    fn was_refused(&self) -> bool {
        self.refused_at.is_some_and(|at| at.elapsed() < MAKE_DO)
    }
}

impl Pool {
    pub fn new(source: impl Source, options: Options, limits: Limits, runtime: Arc<Runtime>) -> Arc<Self> {
        let (notices, state) = Default::default();
        Arc::new(Self { notices, source: Box::new(source), options, limits, runtime, state })
    }

    /// A connection for a blocking call, if one can be spared.
    ///
    /// A waiter gets one while its rank is below the room left, so no lock takes more than half of that. One without a
    /// rank has no other way to wait, and is not limited. The last shared connection stays for the holders, unless the
    /// caller is the client's only user.
    pub fn lend(self: &Arc<Self>, rank: Option<usize>, is_alone: impl FnOnce() -> bool) -> Option<Loan> {
        let mut state = locked(&self.state);
        if rank.is_some_and(|rank| rank >= self.limits.blocking.saturating_sub(state.blocking())) {
            return None;
        }
        let can_spare = state.idle.len() + state.lent(Role::Quick) > 1 || is_alone();
        if let Some(wire) = state.idle.pop_if(|_| can_spare) {
            return Some(self.loan(&mut state, Role::Blocked, Some(wire)));
        }
        let is_full = state.shared() + state.lent(Role::Opening) + state.blocking() >= self.limits.total;
        let must_wait = rank.is_some() && (is_full || state.lent(Role::OpeningToBlock) > 0);
        (!must_wait && !state.was_refused()).then(|| self.loan(&mut state, Role::OpeningToBlock, None))
    }

    pub fn room_to_block(&self) -> usize {
        self.limits.blocking.saturating_sub(locked(&self.state).blocking())
    }

    /// Queued calls stay in the queue while the result lives.
    pub(super) fn cork(self: Arc<Self>) -> Cork {
        locked(&self.state).corks += 1;
        Cork(self)
    }

    pub(super) fn epoch(&self) -> u64 {
        locked(&self.state).epoch
    }

    /// One attempt. It has one timeout to be sent, and one to be answered.
    pub async fn send(self: &Arc<Self>, call: Call, loan: Option<Loan>, deadline: Option<Instant>) -> Outcome {
        let (started, timeout, blocks_for) = (Instant::now(), self.options.timeout, call.blocks_for());
        let ticket = self.submit(call, loan, deadline);
        let after = |span: Duration| started.checked_add(span).into_iter().chain(deadline).min();
        if let Some(outcome) = self.runtime.before(after(timeout), ticket.outcome()).await {
            return outcome;
        }
        if ticket.withdraw() {
            return Err(Failure::unsent(timed_out()));
        }
        let outcome =
            self.runtime.before(after(timeout.saturating_mul(2).saturating_add(blocks_for)), ticket.outcome());
        outcome.await.unwrap_or_else(|| Err(Failure::after_sending(timed_out())))
    }

    pub fn close_idle(&self) {
        locked(&self.state).idle.clear();
    }

    pub(super) fn connect(&self) -> RedisResult<Box<dyn Link>> {
        self.source.connect(self.options.timeout)
    }

    fn submit(self: &Arc<Self>, call: Call, loan: Option<Loan>, deadline: Option<Instant>) -> Ticket {
        let own_limit = self.time_limit_on_this_thread(&call, deadline);
        let role = if matches!(call.manner, Manner::Acknowledged(_)) { Role::Acknowledged } else { Role::Quick };
        let (job, ticket) = Job::new(call);
        let loan = match loan {
            Some(loan) => loan,
            None => {
                let mut state = locked(&self.state);
                let is_next = own_limit.is_some() && state.queues[role as usize].is_empty();
                let Some(wire) = state.idle.pop_if(|_| is_next) else {
                    state.queues[role as usize].push_back(job);
                    self.dispatch(state);
                    return ticket;
                };
                self.loan(&mut state, role, Some(wire))
            }
        };
        // A cluster connection of the `redis` crate retries by itself, for longer than any time limit.
        match own_limit.filter(|_| loan.wire.as_ref().is_some_and(|wire| wire.link.supports_pipelining())) {
            Some(limit) => loan.carry(vec![job], Some(limit)),
            None => self.runtime.threads.run(move || loan.carry(vec![job], None)),
        }
        ticket
    }

    /// `None` unless the caller can make this call itself, and still keep its deadline.
    fn time_limit_on_this_thread(&self, call: &Call, deadline: Option<Instant>) -> Option<Duration> {
        let has_one_reply = !call.is_asking && matches!(call.manner, Manner::Quick | Manner::Blocking(_));
        if !may_block() || (!has_one_reply && deadline.is_some()) || matches!(call.manner, Manner::Acknowledged(_)) {
            return None;
        }
        // Linux lets a socket's time limit run over by up to an eighth.
        let left = deadline.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()) / 8 * 7);
        let for_reply = left.saturating_sub(call.blocks_for()).min(self.options.timeout);
        (for_reply >= self.options.timeout / 2).then(|| for_reply.saturating_add(call.blocks_for()))
    }

    fn loan(self: &Arc<Self>, state: &mut State, role: Role, wire: Option<Wire>) -> Loan {
        state.loans[role as usize] += 1;
        Loan { pool: self.clone(), role, wire }
    }

    /// Gives queued calls to idle connections, and opens another if that would help.
    fn dispatch(self: &Arc<Self>, mut state: MutexGuard<State>) {
        if state.corks > 0 {
            return;
        }
        let width = if state.is_opaque { self.limits.total } else { self.limits.shared };
        let mut unserved = 0;
        for (role, most) in [(Role::Acknowledged, width.div_ceil(2)), (Role::Quick, usize::MAX)] {
            while !state.queues[role as usize].is_empty() && state.lent(role) < most {
                let queued = state.queues[role as usize].len();
                let Some(wire) = state.idle.pop() else {
                    unserved += queued;
                    break;
                };
                let batch = state.queues[role as usize].drain(..if wire.is_plain { queued.min(BATCH) } else { 1 });
                let (batch, loan) = (batch.collect(), self.loan(&mut state, role, Some(wire)));
                self.runtime.threads.run(move || loan.carry(batch, None));
            }
        }
        // A release should not have to wait behind a WAIT.
        let lacks_spare = state.lent(Role::Acknowledged) > 0 && state.lent(Role::Acknowledged) == state.shared();
        let (opening, may_open) = (state.lent(Role::Opening), state.shared() == 0 || !state.was_refused());
        if opening < unserved.max(lacks_spare.into()) && state.shared() + opening < width && may_open {
            let loan = self.loan(&mut state, Role::Opening, None);
            self.runtime.threads.run(move || loan.open_for_queue());
        }
        if self.runtime.threads.is_winding_down() {
            state.idle.clear();
        }
    }
}

pub(super) struct Cork(Arc<Pool>);

impl Drop for Cork {
    fn drop(&mut self) {
        let mut state = locked(&self.0.state);
        state.corks -= 1;
        self.0.dispatch(state);
    }
}

/// A connection that is in use, or the right to open one. Dropping it gives that back.
pub(crate) struct Loan {
    pool: Arc<Pool>,
    role: Role,
    wire: Option<Wire>,
}

impl Loan {
    fn open(&mut self) -> RedisResult<Wire> {
        let refused_at = locked(&self.pool.state).refused_at;
        thread::sleep(refused_at.map_or(Duration::ZERO, |at| RECONNECT.saturating_sub(at.elapsed())));
        let link = self.pool.connect();
        let mut state = locked(&self.pool.state);
        state.refused_at = link.is_err().then(Instant::now);
        let wire = Wire::new(link?, state.epoch);
        state.is_opaque = !wire.is_plain;
        if self.role == Role::OpeningToBlock {
            state.loans[self.role as usize] -= 1;
            self.role = Role::Blocked;
            state.loans[self.role as usize] += 1;
        }
        Ok(wire)
    }

    fn open_for_queue(mut self) {
        match self.open() {
            Ok(wire) => self.wire = Some(wire),
            Err(error) => {
                let mut state = locked(&self.pool.state);
                let stranded = if state.shared() == 0 { std::mem::take(&mut state.queues) } else { Default::default() };
                drop(state);
                drop(self);
                stranded.into_iter().flatten().for_each(|job| job.finish(Err(Failure::unsent(error.clone()))));
            }
        }
    }

    /// The connection goes back before the callers hear, so that their next calls find it.
    fn carry(mut self, mut jobs: Vec<Job>, time_limit: Option<Duration>) {
        let outcomes = match self.wire.take().map_or_else(|| self.open(), Ok) {
            Ok(mut wire) => {
                let outcomes = self.exchange(&mut wire, &mut jobs, time_limit);
                self.keep_if_sound(wire, &outcomes);
                outcomes
            }
            Err(error) => jobs.iter().map(|_| Err(Failure::unsent(error.clone()))).collect(),
        };
        drop(self);
        jobs.into_iter().zip(outcomes).for_each(|(job, outcome)| job.finish(outcome));
    }

    fn exchange(&self, wire: &mut Wire, jobs: &mut Vec<Job>, time_limit: Option<Duration>) -> Vec<Outcome> {
        let Options { timeout, replicas, .. } = self.pool.options;
        let fail_all = |count, failure: fn(RedisError) -> Failure, error: RedisError| {
            (0..count).map(|_| Err(failure(error.clone()))).collect()
        };
        let blocks_for = jobs.iter().map(|job| job.call.blocks_for()).max().unwrap_or_default();
        let probe =
            jobs.iter().find_map(|job| if let Manner::Probed(probe) = &job.call.manner { Some(probe) } else { None });
        let limited = wire.limit(time_limit.unwrap_or(timeout.saturating_add(blocks_for)));
        if let Err(error) = limited.and_then(|()| probe.map_or(Ok(()), |probe| wire.probe(probe))) {
            return fail_all(jobs.len(), Failure::unsent, error);
        }
        jobs.retain(Job::start);
        let calls: Vec<&Call> = jobs.iter().map(|job| &job.call).collect();
        if calls.is_empty() {
            return Vec::new();
        }
        wire.exchange(&calls, replicas).unwrap_or_else(|error| fail_all(calls.len(), Failure::after_sending, error))
    }

    fn keep_if_sound(&mut self, mut wire: Wire, outcomes: &[Outcome]) {
        let trouble = outcomes.iter().find_map(|outcome| match &outcome.as_ref().err()?.error {
            Error::Unavailable(error) => match error.code() {
                Some("TRYAGAIN") => None,
                Some("MOVED" | "ASK" | "CLUSTERDOWN") if wire.is_plain => None,
                _ => Some(error),
            },
            Error::Redis(error) if error.code().is_none() => Some(error),
            _ => None,
        });
        let Some(error) = trouble else {
            wire.is_proven |= !outcomes.is_empty();
            self.wire = Some(wire).filter(|wire| wire.link.is_open());
            return;
        };
        let mut state = locked(&self.pool.state);
        if wire.epoch != state.epoch {
            // That was dealt with.
        } else if !wire.is_proven && (error.is_connection_dropped() || error.code() == Some("ERR")) {
            // The server is full, which says nothing against the connections that it has let in.
            state.refused_at = Some(Instant::now());
        } else if self.role == Role::Blocked && error.is_connection_dropped() {
            // Somebody may have ended just this wait, and the holders' last connection may not be replaceable.
            let surplus = state.idle.len().saturating_sub(1);
            state.idle.drain(..surplus);
        } else {
            state.epoch += 1;
            state.idle.clear();
        }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let mut state = locked(&self.pool.state);
        state.loans[self.role as usize] -= 1;
        if let Some(wire) = self.wire.take_if(|wire| wire.epoch == state.epoch && state.idle.len() < MAX_IDLE) {
            state.idle.push(wire);
        }
        self.pool.dispatch(state);
    }
}
