//! The one way in which a primary changes a lock: open, settle, decide, store, replicate, notify, wake (1).

use super::id::LockId;
use super::registry::Position;
use super::server::{Content, Event, Key, Server};
use super::state::{Engine, State};
use crate::lock::{
    Change, Conditions, Ending, Lock, Message, Millis, Name, Obstacle, Place, Refusal, earliest, format,
};

/// A queue is looked at this often for what no callback reports, such as EXPIRE or a slot's new owner.
const RECHECK_MS: Millis = 1000;
/// Nothing reports that a string key has gone.
const STRING_POLL_MS: Millis = 5;
/// Bounds the looks at queues that have no blocked call, whose number only memory limits.
const IDLE_RECHECKS_PER_MS: usize = 4;
/// Waking the server costs more than a look, so slow looks are taken in batches, this far apart.
const IDLE_BATCH_MS: Millis = 50;

/// Why a step is taken.
#[derive(Clone, Copy, PartialEq)]
pub enum Cause<'a> {
    /// A command, with its token.
    Command(&'a [u8]),
    /// A LOCK.RELEASE that any replica can replay as it came.
    Release(&'a [u8]),
    Renewal,
    Wake,
}

impl Engine {
    /// A step for a client's command.
    pub(super) fn change<T>(
        &self,
        server: &impl Server,
        subject: (Name, Cause),
        decide: impl FnOnce(&mut Lock) -> Result<T, Refusal>,
    ) -> Result<(T, Option<LockId>), Refusal> {
        server.require_primary()?;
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
        let evicted = if registry.evicted.is_empty() { None } else { registry.evicted.take(name) };
        let (position, entry_count) = (registry.find(name), registry.entry_count());
        let (entry, ties) = registry.lend(position);
        let is_wake = matches!(cause, Cause::Wake);
        let key_expiry = if is_wake { key.expiry() } else { None };
        let content = key.content();
        let conditions = self.conditions(server, &content);
        let evicted = evicted.filter(|_| matches!(content, Content::Missing));
        let is_write_back = evicted.is_some();
        let mut fresh = evicted.unwrap_or_default();
        let holds = if let Content::Lock(holds) = content { holds } else { &mut fresh };

        // A copy that outlived the step would make it copy a crowd.
        let was_copied = entry.seen.as_mut().is_some_and(|seen| seen.holds.take().is_some());
        let (queue, fences) = (&mut entry.queue, &self.fences);
        let mut lock = Lock { name, holds, queue, fences, releases, conditions: &conditions, effects };
        if let Some(tied) = entry.ties.as_deref_mut().filter(|tied| ties.may_have_abandoned(tied)) {
            let caller = if let Cause::Command(token) | Cause::Release(token) = cause { Some(token) } else { None };
            for (fence, token) in ties.take_abandoned(tied, lock.holds, caller) {
                lock.abandon(token.bytes(), fence);
            }
        }
        lock.settle();
        let outcome = decide(&mut lock);
        let last_deadline = lock.holds.last_deadline();
        // `RESTORE ... 0` and PERSIST leave a key that would outlive its holds.
        if is_wake && lock.effects.changes.is_empty() && key_expiry.is_none_or(|at| Some(at) > last_deadline) {
            lock.restate();
        }
        let is_changed = is_write_back || !lock.effects.changes.is_empty();
        let mut wake_at = next_wake(&lock, key_expiry.filter(|_| !is_changed), entry_count);
        if let Some(seen) = &mut entry.seen {
            seen.holds = (was_copied && lock.queue.has_lists()).then(|| lock.holds.clone());
            seen.suspects.take_if(|_| lock.holds.len() < 2);
        }
        if entry.has_abandoned() {
            wake_at = Some(conditions.now);
        }

        if is_write_back {
            // Replicas were sent the eviction's DEL.
            format::in_commands(&fresh, payload, |change| key.replicate(change));
        } else if let [Change::Ended(hold, Ending::Released)] = &effects.changes[..]
            && cause == Cause::Release(hold.token.bytes())
        {
            // The command says all there is to say, and passing it on costs the server far less than building one.
            key.pass_on();
        } else if is_changed {
            format::encode_changes(&effects.changes, payload);
            key.replicate(payload);
        }
        if is_changed {
            key.store(fresh, last_deadline);
        }
        drop(key);
        (outcome, self.conclude(server, state, (name, position), &conditions, wake_at))
    }

    /// What follows the write, or follows a step that could not write and touched only the queue.
    #[inline(always)]
    pub(super) fn conclude(
        &self,
        server: &impl Server,
        state: &mut State,
        (name, position): (Name, Position),
        conditions: &Conditions,
        wake_at: Option<Millis>,
    ) -> Option<LockId> {
        let State { registry, blocked, effects, watches_connections, .. } = state;
        let id = registry.record((name, position), effects, conditions.now, wake_at).cloned();
        if !effects.ties.is_empty() && !*watches_connections {
            *watches_connections = true;
            server.watch_connections(true);
        }
        self.stats.count_effects(effects, conditions.now);
        for (connection, answer) in &effects.answers {
            blocked.answer(server, *connection, *answer);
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
            self.timer.ring_by(server, at, conditions.now_us);
        }
        id
    }

    fn publish(&self, server: &impl Server, messages: &[Message]) {
        if server.may_publish() {
            messages.iter().for_each(|message| server.publish(&message.channel, message.token.bytes()));
        } else {
            self.inbox.push_unpublished(messages);
            self.timer.ring_soon(server);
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

#[inline(always)]
fn next_wake(lock: &Lock, key_expiry: Option<Millis>, entry_count: usize) -> Option<Millis> {
    let next_step_at = lock.next_step_at();
    if lock.queue.is_empty() {
        return next_step_at;
    }
    let Conditions { now, obstacle, .. } = *lock.conditions;
    let polls = obstacle == Some(Obstacle::StringLock) && lock.queue.head().is_some_and(Place::takes_its_turn);
    let recheck_ms = if polls { STRING_POLL_MS } else { RECHECK_MS };
    let idle_ms = if lock.queue.has_blocked_call() { 0 } else { (entry_count / IDLE_RECHECKS_PER_MS) as Millis };
    let recheck_at = match idle_ms > recheck_ms.max(IDLE_BATCH_MS) {
        true => (now + idle_ms) / IDLE_BATCH_MS * IDLE_BATCH_MS,
        false => now + recheck_ms.max(idle_ms),
    };
    earliest(earliest(next_step_at, key_expiry.map(|at| at + 1)), Some(recheck_at))
}
