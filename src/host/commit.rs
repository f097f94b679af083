//! The one way in which a primary changes a lock: open, settle, decide, store, replicate, notify, wake.

use std::mem;

use super::api::{Content, Context, Str};
use super::state::{Engine, Module};
use crate::lock::{Change, Conditions, Ending, Holds, Lock, Millis, Name, Obstacle, format};

/// Bounds one replicated command when a whole value is written.
const HOLDS_PER_COMMAND: usize = 256;

/// A queue is looked at this often for what no callback reports, such as EXPIRE or a slot's new owner.
const RECHECK_MS: Millis = 1000;
/// Nothing reports that a string key has gone.
const STRING_POLL_MS: Millis = 5;

/// The lock that a step is about: its name, and its key as the server's string.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub name: Name<'a>,
    pub key: Str<'a>,
    /// The token, if the step is a client's LOCK.RELEASE.
    pub releaser: Option<&'a [u8]>,
}

/// Takes one step on a lock. The caller has made sure that this server may write the key.
#[inline]
pub fn step<T>(
    module: &Module,
    engine: &mut Engine,
    ctx: Context,
    subject: Subject,
    decide: impl FnOnce(&mut Lock) -> T,
) -> T {
    let mut key = module.write_key(ctx, subject.key);
    // After opening, which may have expired the key.
    module.inbox.deliver(engine);

    let Engine { registry, releases, effects, payload, .. } = engine;
    effects.clear();
    let evicted = if registry.evicted.is_empty() { None } else { registry.evicted.take(subject.name) };
    let entry = registry.lend(subject.name);
    let key_expiry = if entry.queue.is_empty() { None } else { key.expiry() };
    let content = key.content();
    let conditions = module.conditions(&content);
    let evicted = evicted.filter(|_| matches!(content, Content::Missing));
    let is_write_back = evicted.is_some();
    let mut fresh = evicted.unwrap_or_default();
    let holds = if let Content::Lock(holds) = content { holds } else { &mut fresh };

    let (name, fences) = (subject.name, &module.fences);
    let mut lock = Lock { name, holds, queue: &mut entry.queue, fences, releases, conditions: &conditions, effects };
    if !entry.abandoned.is_empty() {
        mem::take(&mut entry.abandoned).iter().for_each(|(token, fence)| lock.abandon(token.bytes(), *fence));
    }
    lock.settle();
    let outcome = decide(&mut lock);
    let is_changed = is_write_back || !lock.effects.changes.is_empty();
    let wake_at = next_wake(&lock, key_expiry.filter(|_| !is_changed));

    if is_changed {
        if is_write_back {
            // Replicas were sent the eviction's DEL.
            in_commands(lock.holds, payload, |change| ctx.replicate(subject.key, change));
        } else if let [Change::Ended(hold, Ending::Released)] = &lock.effects.changes[..]
            && subject.releaser == Some(hold.token.bytes())
        {
            // The command says all there is to say, and passing it on costs the server far less than building one.
            ctx.replicate_verbatim();
        } else {
            format::encode_changes(&lock.effects.changes, payload);
            ctx.replicate(subject.key, payload);
        }
        let last_deadline = lock.holds.last_deadline();
        key.store(fresh, last_deadline);
    }
    drop(key);
    conclude(module, engine, ctx, subject, &conditions, wake_at);
    outcome
}

/// What follows the write, or follows a step that could not write and touched only the queue.
#[inline(always)]
pub fn conclude(
    module: &Module,
    engine: &mut Engine,
    ctx: Context,
    subject: Subject,
    conditions: &Conditions,
    wake_at: Option<Millis>,
) {
    engine.registry.record(subject.name, &engine.effects, conditions.now, wake_at);
    module.stats.count_effects(&engine.effects, conditions.now);
    for (connection, answer) in &engine.effects.answers {
        engine.blocked.answer(*connection, *answer);
    }
    if Context::events_are_on() {
        announce(module, &engine.effects.changes, ctx, subject.key);
    }
    if !engine.registry.is_empty() {
        module.timer.plan(module, &engine.registry, false);
    }
}

/// Encodes a whole value as the payloads of LOCK.APPLY commands.
pub fn in_commands(holds: &Holds, payload: &mut Vec<u8>, mut send: impl FnMut(&[u8])) {
    let mut changes = holds.iter().cloned().map(Change::Updated).peekable();
    while changes.peek().is_some() {
        format::encode_changes(&changes.by_ref().take(HOLDS_PER_COMMAND).collect::<Vec<_>>(), payload);
        send(payload);
    }
}

#[inline(always)]
fn next_wake(lock: &Lock, key_expiry: Option<Millis>) -> Option<Millis> {
    let next_step_at = lock.next_step_at();
    if lock.queue.is_empty() {
        return next_step_at;
    }
    let Conditions { now, obstacle, .. } = *lock.conditions;
    let recheck_at = now + if obstacle == Some(Obstacle::StringLock) { STRING_POLL_MS } else { RECHECK_MS };
    [next_step_at, key_expiry.map(|at| at + 1), Some(recheck_at)].into_iter().flatten().min()
}

#[inline(never)]
fn announce(module: &Module, changes: &[Change], ctx: Context, key: Str) {
    module.inbox.announce_expired(module);
    for change in changes {
        match change {
            Change::Began { .. } => ctx.notify(c"lock.acquire", key),
            Change::Ended(_, Ending::Released) => ctx.notify(c"lock.release", key),
            Change::Ended(_, Ending::Expired) => ctx.notify(c"lock.expire", key),
            Change::Updated(_) => {}
        }
    }
}
