//! The module's one timer: hand-overs after expiry, time-outs, renewals and write-backs, in bounded slices.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;
use std::time::{Duration, Instant};

use super::api::{Content, Context, OwnedStr, Slot, call, raw, shielded, writes_are_paused};
use super::commit::{self, Subject};
use super::inbox::Notice;
use super::state::{Engine, MODULE, Module, now};
use crate::lock::{Answer, Millis, Refusal, sweep_queue};
use crate::registry::{LockId, Registry, Renewal, Task};

/// How long one ring may keep clients waiting.
const SLICE: Duration = Duration::from_millis(2);
/// Nothing reports the end of a write pause, or that a slot is served again.
const PAUSE_POLL_MS: Millis = 5;
const SLOT_POLL_MS: Millis = 100;

#[derive(Default)]
pub struct Timer {
    armed: Cell<Option<(Millis, raw::RedisModuleTimerID)>>,
    is_ringing: Cell<bool>,
}

impl Timer {
    pub fn ring_soon(&self, module: &Module) {
        self.ring_by(module, 0);
    }

    pub fn plan(&self, module: &Module, registry: &Registry, is_paused: bool) {
        let write_at = registry.next_write_at().map(|at| if is_paused { at.max(now() + PAUSE_POLL_MS) } else { at });
        if let Some(at) = registry.next_wake_at().into_iter().chain(write_at).min() {
            self.ring_by(module, at);
        }
    }

    fn ring_by(&self, module: &Module, at: Millis) {
        // A ring plans the next one as it ends.
        if self.is_ringing.get() || self.armed.get().is_some_and(|(armed_at, _)| armed_at <= at) {
            return;
        }
        let ctx = module.own_context().as_ptr();
        // SAFETY: `armed` never names the timer that is firing, which must not be stopped.
        unsafe {
            if let Some((_, later)) = self.armed.take() {
                call!(RedisModule_StopTimer(ctx, later, ptr::null_mut()));
            }
            let id = call!(RedisModule_CreateTimer(ctx, (at - now()).max(0), Some(ring), ptr::null_mut()));
            self.armed.set(Some((at, id)));
        }
    }
}

unsafe extern "C" fn ring(ctx: *mut raw::RedisModuleCtx, _: *mut c_void) {
    // SAFETY: the context is this callback's.
    let ctx = unsafe { Context::from_raw(ctx) };
    let module: &Module = &MODULE;
    module.timer.armed.set(None);
    module.timer.is_ringing.set(true);
    let is_paused = shielded(|| work(module, ctx)).unwrap_or(true);
    module.timer.is_ringing.set(false);
    shielded(|| {
        let mut engine = module.engine.borrow_mut();
        module.inbox.announce_expired(module);
        module.inbox.deliver(&mut engine);
        module.timer.plan(module, &engine.registry, is_paused);
    });
}

/// Returns whether writes turned out to be paused.
fn work(module: &Module, ctx: Context) -> bool {
    let flags = ctx.flags();
    if !flags.is_primary() {
        module.inbox.post(Notice::Demoted);
        return false;
    }
    let started = Instant::now();
    let engine = &mut *module.engine.borrow_mut();
    module.inbox.deliver(engine);
    let mut is_paused = writes_are_paused();
    let mut must_ask = true;
    while started.elapsed() < SLICE {
        let Some(task) = engine.registry.next_task(now(), !is_paused) else { break };
        let id = task.lock();
        let key = OwnedStr::new(id.name().key);
        let subject = Subject { name: id.name(), key: key.as_str(), releaser: None };
        ctx.select(subject.name.db);
        // The timer grants only where a client's command would: a primary that has lost its replicas may already
        // have a successor. In a cluster each key is asked about, because MIGRATE looks like DEL.
        let slot = match (is_paused, must_ask) {
            (true, _) => Slot::WritesRefused,
            (false, true) => ctx.slot_of(subject.key),
            (false, false) => Slot::Served,
        };
        (is_paused, must_ask) = (slot == Slot::WritesRefused, flags.is_cluster());
        match (slot, &task) {
            (Slot::Served, Task::Settle(_)) => settle(module, engine, ctx, subject),
            (Slot::Served, Task::Renew(renewal)) => renew(module, engine, ctx, subject, renewal),
            (Slot::WritesRefused, _) => wait_out_pause(module, engine, ctx, subject, id),
            (Slot::Elsewhere | Slot::ClusterDown, _) => give_up_slot(module, engine, ctx, subject, id, slot),
        }
    }
    is_paused
}

fn renew(module: &Module, engine: &mut Engine, ctx: Context, subject: Subject, renewal: &Renewal) {
    let Renewal { lock: id, token, fence, ttl_ms } = renewal;
    if commit::step(module, engine, ctx, subject, |lock| lock.renew(token.bytes(), *ttl_ms, Some(*fence), None))
        .is_err()
    {
        engine.registry.untie(id, *fence, now());
    }
}

fn settle(module: &Module, engine: &mut Engine, ctx: Context, subject: Subject) {
    // `RESTORE ... 0` and PERSIST leave a key that would outlive its holds.
    let expiry = module.write_key(ctx, subject.key).expiry().unwrap_or(Millis::MAX);
    commit::step(module, engine, ctx, subject, |lock| {
        if lock.effects.changes.is_empty() && lock.holds.last_deadline().is_some_and(|deadline| deadline < expiry) {
            lock.restate();
        }
    });
}

/// Calls still time out. The rest is done when writes resume.
fn wait_out_pause(module: &Module, engine: &mut Engine, ctx: Context, subject: Subject, id: &LockId) {
    let conditions = module.conditions(&Content::Missing);
    engine.effects.clear();
    let queue = &mut engine.registry.lend(subject.name).queue;
    sweep_queue(queue, &conditions, &mut engine.effects);
    let wake_at = queue.next_alarm();
    engine.registry.postpone(id.clone());
    commit::conclude(module, engine, ctx, subject, &conditions, wake_at);
}

/// Waiters are sent to ask again. Ties and evicted holds wait for the slot to come back, unless the key has left.
fn give_up_slot(module: &Module, engine: &mut Engine, ctx: Context, subject: Subject, id: &LockId, slot: Slot) {
    let conditions = module.conditions(&Content::Missing);
    if slot == Slot::Elsewhere && !matches!(module.read_key(ctx, subject.key).content(), Content::Lock(_)) {
        engine.registry.vacate(id, conditions.now);
    }
    engine.effects.clear();
    let entry = engine.registry.lend(subject.name);
    let refusal = Answer::Refused(Refusal::SlotUnavailable);
    engine.effects.answers.extend(entry.queue.dismiss().map(|connection| (connection, refusal)));
    let has_releases = !entry.abandoned.is_empty();
    commit::conclude(module, engine, ctx, subject, &conditions, has_releases.then_some(conditions.now + SLOT_POLL_MS));
}
