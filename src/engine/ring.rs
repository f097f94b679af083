//! The timer's work: hand-overs after expiry, time-outs, renewals, write-backs and chores, in bounded slices.

use super::commit::Cause;
use super::id::LockId;
use super::inbox::Notice;
use super::server::{Content, Key, Server, Slot};
use super::state::{Engine, State};
use super::ties::Row;
use crate::lock::{Millis, Name, Refusal, Renew, earliest, refuse_queue, sweep_queue};

/// Nothing reports that a slot is served again.
const SLOT_POLL_MS: Millis = 100;

/// The timer writes only where a client's command could (3).
struct Gate {
    is_shut: bool,
    must_ask: bool,
}

impl Gate {
    fn slot_of(&mut self, server: &impl Server, name: Name) -> Slot {
        let slot = match (self.is_shut, self.must_ask) {
            (true, _) => Slot::WritesRefused,
            (false, true) => server.slot_of(name),
            (false, false) => Slot::Served,
        };
        // In a cluster each key is asked about, because MIGRATE looks like DEL.
        *self = Self { is_shut: slot == Slot::WritesRefused, must_ask: server.is_cluster() };
        slot
    }
}

impl Engine {
    pub fn ring(&self, server: &impl Server) {
        let ring = self.timer.begin_ring(server);
        let Ok(mut state) = self.state() else { return };
        if !server.is_primary() {
            self.inbox.push(Notice::Demoted);
        }
        self.deliver(server, &mut state);
        let mut gate = Gate { is_shut: server.writes_are_paused(), must_ask: true };
        let end_us = ring.end_us(state.registry.oldest_task_at().filter(|_| !gate.is_shut));
        while self.take_turns(server, &mut state, &mut gate) && server.steady_us() < end_us {}

        self.inbox.announce_expired(server);
        self.inbox.publish_unpublished(server);
        self.deliver(server, &mut state);
        if state.watches_connections && !state.registry.ties.has_rows() {
            state.watches_connections = false;
            server.watch_connections(false);
        }
        let now_us = server.now_us();
        if ring.may_set_timer(now_us) {
            drop(ring);
            self.plan(server, &state.registry, now_us, gate.is_shut);
        }
    }

    /// One piece of each kind of work, so that no kind starves another (7). Returns whether more is due.
    fn take_turns(&self, server: &impl Server, state: &mut State, gate: &mut Gate) -> bool {
        let now = server.now();
        state.registry.do_chores(now, !gate.is_shut);
        if let Some(id) = state.registry.pop_wake(now) {
            match gate.slot_of(server, id.name()) {
                Slot::Served => drop(self.step(server, state, (id.name(), Cause::Wake), |_| ())),
                Slot::WritesRefused => self.wait_out_pause(server, state, id),
                slot => self.give_up_slot(server, state, &id, slot),
            }
        }
        if let Some(row) = state.registry.ties.due_renewal(now) {
            self.renew_tie(server, state, &row, gate.slot_of(server, row.lock.name()), now);
        }
        let write_at = state.registry.next_write_at(now).filter(|_| !gate.is_shut);
        earliest(state.registry.next_wake_at(now), write_at).is_some_and(|at| at <= now)
    }

    fn renew_tie(&self, server: &impl Server, state: &mut State, row: &Row, slot: Slot, now: Millis) {
        if slot == Slot::WritesRefused {
            return;
        }
        let Some((token, ttl_ms)) = state.registry.renew(row, now) else { return };
        if slot != Slot::Served {
            return self.give_up_slot(server, state, &row.lock, slot);
        }
        let renew = Renew { token: token.bytes(), ttl_ms, fence: Some(row.fence), tie: None };
        if self.step(server, state, (row.lock.name(), Cause::Renewal), |lock| lock.renew(&renew)).0.is_err() {
            state.registry.untie(row, now);
        }
    }

    /// Calls still time out. The rest is done when writes resume.
    fn wait_out_pause(&self, server: &impl Server, state: &mut State, id: LockId) {
        let conditions = self.conditions(server, &Content::Missing);
        state.effects.clear();
        let position = state.registry.find(id.name());
        let queue = &mut state.registry.lend(position).0.queue;
        sweep_queue(queue, &conditions, &mut state.effects);
        let wake_at = queue.next_alarm();
        self.conclude(server, state, (id.name(), position), &conditions, wake_at);
        state.registry.postpone(id);
    }

    /// Waiters are sent to ask again. Ties and evicted holds wait for the slot to come back, unless the key has left.
    fn give_up_slot(&self, server: &impl Server, state: &mut State, id: &LockId, slot: Slot) {
        let conditions = self.conditions(server, &Content::Missing);
        if slot == Slot::Elsewhere && !matches!(server.read(id.name()).content(), Content::Lock(_)) {
            state.registry.vacate(id, conditions.now);
        }
        state.effects.clear();
        let position = state.registry.find(id.name());
        let (entry, _) = state.registry.lend(position);
        refuse_queue(&mut entry.queue, Refusal::SlotUnavailable, &mut state.effects);
        let delay_ms = if entry.queue.is_empty() { entry.has_abandoned().then_some(SLOT_POLL_MS) } else { Some(0) };
        self.conclude(server, state, (id.name(), position), &conditions, delay_ms.map(|ms| conditions.now + ms));
    }
}
