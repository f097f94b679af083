//! The one way in which a primary changes a lock: open, settle, decide, replicate, store, record, and tell.

use super::id::LockId;
use super::registry::Registry;
use super::server::{Content, Event, Key, Server};
use super::state::{Engine, State};
use super::ties::{LockTies, Ties};
use crate::lock::{
    Answer, Change, Conditions, Ending, Holds, Lock, Message, Millis, Name, Obstacle, Place, Refusal, earliest, format,
};

/// A queue is looked at this often for what no callback reports, such as EXPIRE or a slot's new owner.
const RECHECK_MS: Millis = 1000;
/// Nothing reports that a string key has gone.
const STRING_POLL_MS: Millis = 5;
/// Only memory limits the number of queues that block no connection, so all of them together are polled at this rate.
const IDLE_RECHECKS_PER_MS: usize = 4;
/// Waking the server costs more than polling one queue, so infrequent polls are batched, this far apart.
const IDLE_BATCH_MS: Millis = 50;

/// Why a step is taken.
#[derive(Clone, Copy, PartialEq)]
pub enum Cause<'a> {
    /// A command, with its token.
    Command(&'a [u8]),
    /// A LOCK.RELEASE that any replica can replay as it came.
    Release(&'a [u8]),
    /// A tick's own change: an AUTORENEW, an undo, or the return of a forgotten hold.
    Timer,
    Wake,
}

impl<'a> Cause<'a> {
    pub fn caller(self) -> Option<&'a [u8]> {
        if let Self::Command(token) | Self::Release(token) = self { Some(token) } else { None }
    }
}

impl Engine {
    /// A step for a client's command.
    #[inline(always)]
    pub(super) fn change<T>(
        &self,
        server: &impl Server,
        subject: (Name, Cause),
        decide: impl FnOnce(&mut Lock) -> Result<T, Refusal>,
    ) -> Result<(T, Option<LockId>), Refusal> {
        server.require_primary()?;
        if self.guard.is_restoring() {
            return Err(Refusal::GrantsStopped);
        }
        let (outcome, id) = self.step(server, &mut *self.state()?, subject, decide);
        Ok((outcome.inspect_err(|refusal| self.stats.count_refusal(*refusal))?, id))
    }

    /// Takes one step on a lock. The caller has made sure that this server may write the key. Also returns the
    /// lock's id, if the registry keeps it.
    pub(super) fn step<T>(
        &self,
        server: &impl Server,
        state: &mut State,
        (name, cause): (Name, Cause),
        decide: impl FnOnce(&mut Lock) -> T,
    ) -> (T, Option<LockId>) {
        let mut key = server.write(name);
        // After opening, which may have expired the key.
        self.deliver(server, state);

        let State { registry, releases, effects, payload, .. } = state;
        effects.clear();
        let key_expiry = if cause == Cause::Wake { key.expiry() } else { None };
        let content = key.content();
        let conditions = self.conditions(server, &content);
        let evicted = take_evicted(registry, name, &content);
        let is_write_back = evicted.is_some();
        let mut fresh = evicted.unwrap_or_default();
        let holds = if let Content::Lock(holds) = content { holds } else { &mut fresh };

        let entry_count = registry.entries.len();
        let mut checkout = registry.check_out(name);
        let (entry, ties) = checkout.entry();
        let had_copy = entry.search_cache.as_mut().is_some_and(|cache| cache.before_step());
        let (queue, fences) = (&mut entry.queue, &self.fences);
        let mut lock = Lock { name, holds, queue, fences, releases, conditions: &conditions, effects };
        settle(&mut lock, (ties, entry.ties.as_deref_mut()), cause);
        let outcome = decide(&mut lock);
        if cause == Cause::Wake {
            repair_expiry(&mut lock, key_expiry);
        }

        let is_changed = is_write_back || !lock.effects.changes.is_empty();
        let last_deadline = lock.holds.last_deadline();
        let wake_at = next_wake(&lock, key_expiry.filter(|_| !is_changed), entry_count);
        if let Some(cache) = &mut entry.search_cache {
            cache.after_step(had_copy, lock.holds, lock.queue);
        }
        let wake_at = if entry.has_abandoned() { Some(conditions.now) } else { wake_at };
        let id = checkout.check_in(effects, conditions.now, wake_at).cloned();

        if is_changed {
            replicate(&key, cause, &effects.changes, is_write_back.then_some(&fresh), payload);
            key.store(fresh, last_deadline);
        }
        drop(key);
        self.guard.follow(server, name, &state.effects.changes, conditions.now);
        self.report_to_waiters(server, state, (name, cause), conditions.now);
        self.conclude(server, state, name, &conditions, wake_at);
        (outcome, id)
    }

    /// Tells everyone what a step did: counters, blocked calls, subscribers and the timer.
    #[inline(always)]
    pub(super) fn conclude(
        &self,
        server: &impl Server,
        state: &mut State,
        name: Name,
        conditions: &Conditions,
        wake_at: Option<Millis>,
    ) {
        let State { registry, queued, effects, watches_connections, .. } = state;
        if !effects.ties.is_empty() && !*watches_connections {
            *watches_connections = true;
            server.watch_connections(true);
        }
        self.stats.count_effects(effects, conditions.now);
        // `report_to_waiters` has seen to the grants.
        for (connection, answer) in effects.answers.iter().filter(|(_, answer)| !matches!(answer, Answer::Granted(_))) {
            if let Some((call, _)) = queued.take(*connection) {
                self.answer(server, call, *answer);
            }
        }
        if !effects.messages.is_empty() {
            self.publish(server, &effects.messages);
        }
        if server.events_are_on() {
            self.announce(server, name, &effects.changes);
        }
        if !effects.ties.is_empty() {
            self.plan(server, registry, conditions.now_us, false);
        } else if let Some(at) = wake_at {
            self.timer.tick_by(server, at, conditions.now_us);
        }
    }

    fn publish(&self, server: &impl Server, messages: &[Message]) {
        if server.may_publish() {
            messages.iter().for_each(|message| server.publish(&message.channel, message.token.bytes()));
        } else {
            self.inbox.push_unpublished(messages);
            self.timer.tick_soon(server);
        }
    }

    #[cold]
    fn announce(&self, server: &impl Server, name: Name, changes: &[Change]) {
        self.inbox.announce_expired(server);
        for change in changes {
            match change {
                Change::Began { .. } => server.announce(name, Event::Acquire),
                Change::Ended(hold, _) if hold.is_stand_in() => {}
                Change::Ended(_, Ending::Released) => server.announce(name, Event::Release),
                Change::Ended(_, Ending::Expired) => server.announce(name, Event::Expire),
                Change::Updated(_) => {}
            }
        }
    }
}

/// The holds that the server evicted from this key, unless the key has been given another value since.
#[inline(always)]
fn take_evicted(registry: &mut Registry, name: Name, content: &Content) -> Option<Holds> {
    if registry.evicted.is_empty() {
        return None;
    }
    registry.evicted.take(name).filter(|_| matches!(content, Content::Missing))
}

/// Ends the holds whose time or connection has ended, and serves the queue, before any request is judged.
#[inline(always)]
fn settle(lock: &mut Lock, (ties, tied): (&Ties, Option<&mut LockTies>), cause: Cause) {
    if let Some(tied) = tied.filter(|tied| ties.may_have_abandoned(tied)) {
        for (fence, token) in ties.take_abandoned(tied, lock.holds, cause.caller()) {
            lock.abandon(token.bytes(), fence);
        }
    }
    lock.settle();
}

/// `RESTORE ... 0` and PERSIST leave a key that would outlive its holds. Storing it again sets its expiry.
fn repair_expiry(lock: &mut Lock, key_expiry: Option<Millis>) {
    if lock.effects.changes.is_empty() && key_expiry.is_none_or(|at| Some(at) > lock.holds.last_deadline()) {
        lock.touch();
    }
}

#[inline(always)]
fn replicate(key: &impl Key, cause: Cause, changes: &[Change], written_back: Option<&Holds>, payload: &mut Vec<u8>) {
    if let Some(holds) = written_back {
        // Replicas were sent the eviction's DEL, so they need the whole value.
        format::in_commands(holds, payload, |change| key.replicate(change));
    } else if let [Change::Ended(hold, Ending::Released)] = changes
        && cause == Cause::Release(hold.token.bytes())
    {
        // The client's command says the same, and sending it on costs the server far less than building another.
        key.replicate_verbatim();
    } else {
        format::encode_changes(changes, payload);
        key.replicate(payload);
    }
}

#[inline(always)]
fn next_wake(lock: &Lock, key_expiry: Option<Millis>, entry_count: usize) -> Option<Millis> {
    let next_step_at = lock.next_step_at();
    if lock.queue.is_empty() {
        return next_step_at;
    }
    let Conditions { now, obstacle, .. } = *lock.conditions;
    let polls = obstacle == Some(Obstacle::StringLock) && lock.queue.head().is_some_and(Place::takes_its_turn);
    let recheck_ms = if polls { STRING_POLL_MS } else { RECHECK_MS };
    let idle_ms = if lock.queue.blocks_a_connection() { 0 } else { (entry_count / IDLE_RECHECKS_PER_MS) as Millis };
    let recheck_at = match idle_ms > recheck_ms.max(IDLE_BATCH_MS) {
        true => (now + idle_ms) / IDLE_BATCH_MS * IDLE_BATCH_MS,
        false => now + recheck_ms.max(idle_ms),
    };
    earliest(earliest(next_step_at, key_expiry.map(|at| at + 1)), Some(recheck_at))
}
