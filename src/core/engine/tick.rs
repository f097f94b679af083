//! The timer's work: hand-overs after expiry, time-outs, renewals, write-backs and deferred work, in bounded slices.

use super::commit::Cause;
use super::id::LockId;
use super::inbox::Notice;
use super::server::{Content, Key, Server, SlotState};
use super::state::{Engine, State};
use super::ties::Row;
use crate::lock::{Millis, Name, Refusal, Renew, earliest, refuse_queue, sweep_queue};

/// Nothing reports that a slot is served again.
const SLOT_POLL_MS: Millis = 100;
const RESTORE_SLICE_US: i64 = 500_000;

/// Keeps a tick from writing where a client's command could not.
struct Gate {
    is_shut: bool,
    must_ask: bool,
}

impl Gate {
    fn slot_of(&mut self, server: &impl Server, name: Name) -> SlotState {
        let slot = match (self.is_shut, self.must_ask) {
            (true, _) => SlotState::WritesRefused,
            (false, true) => server.slot_of(name),
            (false, false) => SlotState::Served,
        };
        // In a cluster each key is asked about, because MIGRATE looks like DEL.
        *self = Self { is_shut: slot == SlotState::WritesRefused, must_ask: server.is_cluster() };
        slot
    }
}

impl Engine {
    pub fn tick(&self, server: &impl Server) {
        let tick = self.timer.begin_tick(server);
        let Ok(mut state) = self.state() else { return };
        if !server.is_primary() {
            self.inbox.push(Notice::Demoted);
        }
        self.deliver(server, &mut state);
        let mut gate = Gate { is_shut: server.writes_are_paused(), must_ask: true };
        let end_us = tick.end_us(state.registry.oldest_task_at().filter(|_| !gate.is_shut));
        while self.take_turns(server, &mut state, &mut gate) && server.steady_us() < end_us {}

        self.inbox.announce_expired(server);
        self.inbox.publish_unpublished(server);
        self.deliver(server, &mut state);
        if state.watches_connections && !state.registry.ties.has_rows() {
            state.watches_connections = false;
            server.watch_connections(false);
        }
        self.confirmation.stop_watching_if_idle(server);
        let now_us = server.now_us();
        if tick.may_set_timer(now_us) {
            drop(tick);
            self.plan(server, &state.registry, now_us, gate.is_shut);
        }
    }

    /// Brings forgotten leases back in a long slice, since no lock is served until they all are.
    pub(super) fn restore_holds(&self, server: &impl Server) {
        let Ok(mut state) = self.state() else { return };
        let mut gate = Gate { is_shut: server.writes_are_paused(), must_ask: true };
        let end_us = server.steady_us() + RESTORE_SLICE_US;
        while !gate.is_shut && server.steady_us() < end_us && self.guard.is_restore_due(server.now()) {
            self.restore_one_hold(server, &mut state, &mut gate, server.now());
        }
    }

    /// One piece of each kind of work, so that no kind starves another. Returns whether more is due.
    fn take_turns(&self, server: &impl Server, state: &mut State, gate: &mut Gate) -> bool {
        let now = server.now();
        state.registry.do_deferred_work(now, !gate.is_shut);
        if let Some(id) = state.registry.entries.pop_wake(now) {
            match gate.slot_of(server, id.name()) {
                SlotState::Served => drop(self.step(server, state, (id.name(), Cause::Wake), |_| ())),
                SlotState::WritesRefused => self.wait_out_pause(server, state, id),
                slot => self.give_up_slot(server, state, &id, slot),
            }
        }
        if let Some(row) = state.registry.ties.due_renewal(now) {
            self.renew_tie(server, state, &row, gate.slot_of(server, row.lock.name()), now);
        }
        self.answer_due_calls(server, now);
        self.tend_mailboxes(server, state, now);
        self.guard.do_deferred_work(server, now);
        if !gate.is_shut && server.is_primary() {
            self.undo_one_call(server, state, gate);
            self.restore_one_hold(server, state, gate, now);
        }
        let write_at = self.next_write_at(server, &state.registry, now).filter(|_| !gate.is_shut);
        earliest(self.next_wake_at(server, &state.registry, now), write_at).is_some_and(|at| at <= now)
    }

    /// Takes off what a call added before it got TRYAGAIN or its box lapsed. Where the slot is not served here, the
    /// hold is left to expire.
    fn undo_one_call(&self, server: &impl Server, state: &mut State, gate: &mut Gate) {
        let Some(lock) = self.watchlist.borrow().next_undo().cloned() else { return };
        let slot = gate.slot_of(server, lock.name());
        if slot == SlotState::WritesRefused {
            return;
        }
        let undo = self.watchlist.borrow_mut().take_undo();
        if let Some((watch, levels)) = undo.filter(|_| slot == SlotState::Served) {
            let subject = (watch.lock.name(), Cause::Timer);
            self.step(server, state, subject, |lock| lock.undo(watch.token.bytes(), watch.fence, levels));
            self.watchlist.borrow_mut().note_undo(watch.fence);
        }
    }

    fn restore_one_hold(&self, server: &impl Server, state: &mut State, gate: &mut Gate, now: Millis) {
        let Some((id, hold)) = self.guard.next_forgotten(server, now) else { return };
        match gate.slot_of(server, id.name()) {
            SlotState::WritesRefused => return,
            SlotState::ClusterDown => return self.guard.postpone_restoring(now),
            SlotState::Elsewhere => {}
            SlotState::Served => {
                self.fences.raise(hold.fence);
                self.confirmation.restored();
                let (mut restored, fence) = (std::mem::take(&mut state.restored), hold.fence);
                let subject = (id.name(), Cause::Timer);
                self.step(server, state, subject, |lock| lock.restore(hold, |fence| restored.contains(&fence)));
                restored.insert(fence);
                state.restored = restored;
            }
        }
        self.guard.drop_next_forgotten(server);
        if !self.guard.is_restoring() {
            state.restored = Default::default();
        }
    }

    fn renew_tie(&self, server: &impl Server, state: &mut State, row: &Row, slot: SlotState, now: Millis) {
        if slot == SlotState::WritesRefused {
            return;
        }
        let Some((token, ttl_ms)) = state.registry.renew(row, now) else { return };
        if slot != SlotState::Served {
            return self.give_up_slot(server, state, &row.lock, slot);
        }
        let renew =
            Renew { token: token.bytes(), ttl_ms, fence: Some(row.fence), tie: None, replicas: None, mailbox: None };
        if self.step(server, state, (row.lock.name(), Cause::Timer), |lock| lock.renew(&renew)).0.is_err() {
            state.registry.untie(row, now);
        }
    }

    /// For a lock that is due while writes are paused: times its calls out, and postpones the rest of its step.
    fn wait_out_pause(&self, server: &impl Server, state: &mut State, id: LockId) {
        let conditions = self.conditions(server, &Content::Missing);
        state.effects.clear();
        let mut checkout = state.registry.check_out(id.name());
        let queue = &mut checkout.entry().0.queue;
        sweep_queue(queue, &conditions, &mut state.effects);
        let wake_at = queue.next_alarm();
        checkout.check_in(&state.effects, conditions.now, wake_at);
        self.conclude(server, state, id.name(), &conditions, wake_at);
        state.registry.postponed.insert(id);
    }

    /// For a lock whose slot is not served here: its waiters get TRYAGAIN. Its ties and evicted holds stay until the slot
    /// is back, unless the key has left.
    fn give_up_slot(&self, server: &impl Server, state: &mut State, id: &LockId, slot: SlotState) {
        let conditions = self.conditions(server, &Content::Missing);
        if slot == SlotState::Elsewhere && !matches!(server.read(id.name()).content(), Content::Lock(_)) {
            state.registry.vacate(id, conditions.now);
        }
        state.effects.clear();
        let mut checkout = state.registry.check_out(id.name());
        let (entry, _) = checkout.entry();
        refuse_queue(&mut entry.queue, Refusal::SlotUnavailable, &mut state.effects);
        let delay_ms = if entry.queue.is_empty() { entry.has_abandoned().then_some(SLOT_POLL_MS) } else { Some(0) };
        let wake_at = delay_ms.map(|ms| conditions.now + ms);
        checkout.check_in(&state.effects, conditions.now, wake_at);
        self.conclude(server, state, id.name(), &conditions, wake_at);
    }
}
