//! From a lease that a step has made to its reply: at once if that is safe, and otherwise when it has become so.

use super::calls::{Call, ReplicaWait, UNSTAMPED};
use crate::engine::blocked::{Blocked, Report};
use crate::engine::commands::Outcome;
use crate::engine::commit::Cause;
use crate::engine::restart::horizon_for;
use crate::engine::server::Server;
use crate::engine::state::{Engine, State};
use crate::engine::watchlist::Ended;
use crate::lock::{Answer, Change, Connection, Effects, Ending, Fence, Hold, Lease, Millis, Name, Recipient, Refusal};

/// A call waits this long for replicas, or to the end of its BLOCK if that is later.
const CONFIRM_MS: Millis = 1000;

impl Engine {
    /// After each step: sees to the blocked calls that it granted, and to the waiting replies that it affects.
    #[inline(always)]
    pub(in crate::engine) fn report_to_waiters(
        &self,
        server: &impl Server,
        state: &mut State,
        (name, cause): (Name, Cause),
        now: Millis,
    ) {
        state.stepped_at = now;
        if self.confirmation.is_needed(None) {
            self.note_deadlines(&state.effects);
        }
        if !state.effects.answers.is_empty() {
            self.report_handovers(server, state, name, now);
        }
        if !self.watchlist.borrow().is_empty() {
            self.update_waiting_replies(server, &state.effects, cause);
        }
    }

    /// Straight after the step in which the running command succeeded. `block_ms` is its BLOCK, and `mailbox_call` what
    /// it waits as if it has MAILBOX.
    #[inline(always)]
    pub(in crate::engine) fn report_to_caller(
        &self,
        server: &impl Server,
        name: Name,
        answer: Answer,
        (block_ms, mailbox_call): (Option<Millis>, Option<Connection>),
    ) -> Result<Outcome, Refusal> {
        let state = self.state()?;
        let (effects, now) = (&state.effects, state.stepped_at);
        // Every successful ACQUIRE and RENEW leaves a lease, and a reply without one could not be made safe.
        let lease =
            effects.leases.iter().rfind(|lease| lease.recipient == Recipient::Caller).ok_or(Refusal::Unconfirmed)?;
        let hold = effects.changes[lease.change].hold();
        let number = if let Answer::Renewed(left_ms) = answer { left_ms } else { hold.fence.0 };
        if self.may_report(server, lease, hold, now) {
            self.watchlist.borrow_mut().note_success(hold.fence);
            return Ok(Outcome::Number(number));
        }
        let blocks = self.confirmation.is_needed(lease.replicas) || !self.guard.waits_in_place();
        let Some(connection) = mailbox_call.or_else(|| server.waiting_connection().filter(|_| blocks)) else {
            return Ok(Outcome::Number(self.report_without_waiting(server, lease, hold, now).unwrap_or(number)));
        };
        let until = block_ms.map_or(now, |block_ms| if block_ms == 0 { Millis::MAX } else { now + block_ms });
        self.defer(server, (Blocked::new(server, connection), until), (name, lease, hold), answer, now);
        Ok(Outcome::Later)
    }

    /// Answers the calls whose wait is over, one way or the other.
    pub(in crate::engine) fn answer_calls(&self, server: &impl Server) {
        let mut calls = self.confirmation.calls.borrow_mut();
        if calls.is_empty() && calls.due_at().is_none() {
            return;
        }
        let (replicas, horizon) = (self.confirmation.replicas.borrow(), self.guard.synced_horizon());
        let finished = calls.take_finished(&replicas, &self.watchlist.borrow(), horizon, server.now());
        drop((calls, replicas));
        for (Call { caller, report, .. }, failure) in finished {
            match failure {
                None => self.report_lease(server, caller, report),
                Some(failure) => {
                    self.answer(server, caller, failure);
                    self.watchlist.borrow_mut().undo(report.watch, report.added_levels);
                }
            }
        }
        if self.watchlist.borrow().next_undo().is_some() {
            self.timer.tick_soon(server);
        }
    }

    /// Ends the call's wait for confirmation. The caller decides what becomes of its lease, which must not be reported.
    pub(in crate::engine) fn hang_up_unconfirmed_call(
        &self,
        server: &impl Server,
        connection: Connection,
    ) -> Option<Report> {
        let Call { caller, report, .. } = self.confirmation.calls.borrow_mut().take(connection)?;
        self.answer(server, caller, Answer::Cancelled);
        Some(report)
    }

    /// After a demotion. The count of replicas stays, in case an old configuration file restarts the server as a primary.
    pub(in crate::engine) fn refuse_unconfirmed_calls(&self, server: &impl Server) {
        for caller in self.confirmation.calls.take().into_callers() {
            self.answer(server, caller, Answer::Refused(Refusal::NotPrimary));
        }
        self.confirmation.deadlines.take();
    }

    /// No reply that is still held back may report these holds.
    pub(in crate::engine) fn note_ends(
        &self,
        server: &impl Server,
        fences: impl IntoIterator<Item = Fence>,
        ended: Ended,
    ) {
        for fence in fences {
            if self.watchlist.borrow_mut().note_end(fence, ended)
                && self.confirmation.calls.borrow_mut().note_end(fence)
            {
                self.timer.tick_soon(server);
            }
        }
    }

    pub(in crate::engine) fn answer_due_calls(&self, server: &impl Server, now: Millis) {
        if self.confirmation.next_answer_at().is_some_and(|at| at <= now) {
            self.answer_calls(server);
        }
    }

    /// Whether the lease can be reported at once.
    #[inline(always)]
    fn may_report(&self, server: &impl Server, lease: &Lease, hold: &Hold, now: Millis) -> bool {
        if self.must_check_protection.get() {
            self.warn_if_unprotected(server);
        }
        !self.confirmation.is_needed(lease.replicas) && horizon_for(hold.deadline, now) <= self.guard.synced_horizon()
    }

    /// For MULTI and scripts. Returns the lease that replicas have confirmed, if they have to.
    #[cold]
    fn report_without_waiting(&self, server: &impl Server, lease: &Lease, hold: &Hold, now: Millis) -> Option<Millis> {
        if horizon_for(hold.deadline, now) > self.guard.synced_horizon() {
            self.guard.sync_now(server);
        }
        let confirmation = &self.confirmation;
        self.watchlist.borrow_mut().note_success(hold.fence);
        let counts_enough = usize::from(lease.replicas.unwrap_or(0)) <= confirmation.replicas.borrow().counted();
        let confirmed = confirmation.deadlines.borrow().confirmed(hold.fence).filter(|_| counts_enough);
        confirmation.is_needed(lease.replicas).then(|| confirmed.map_or(0, |deadline| (deadline - now).max(0)))
    }

    #[inline(never)]
    fn report_handovers(
        &self,
        server: &impl Server,
        State { queued, effects, .. }: &mut State,
        name: Name,
        now: Millis,
    ) {
        for lease in &effects.leases {
            let Recipient::Blocked { connection, timeout_at } = lease.recipient else { continue };
            let Some((call, _)) = queued.take(connection) else { continue };
            let hold = effects.changes[lease.change].hold();
            let answer = Answer::Granted(hold.fence);
            if !self.may_report(server, lease, hold, now) {
                self.defer(server, (call, timeout_at.unwrap_or(Millis::MAX)), (name, lease, hold), answer, now);
            } else if connection.is_mailbox_call() {
                self.report_lease(server, call, self.watch_lease((name, lease, hold), answer));
            } else {
                self.watchlist.borrow_mut().note_success(hold.fence);
                self.answer(server, call, answer);
            }
        }
    }

    fn watch_lease(&self, (name, lease, hold): (Name, &Lease, &Hold), answer: Answer) -> Report {
        Report {
            answer,
            watch: self.watchlist.borrow_mut().watch(name, hold, matches!(answer, Answer::Granted(_))),
            deadline: hold.deadline,
            added_levels: lease.added_levels,
            began_hold: lease.earlier_deadline == 0,
        }
    }

    /// `until` is when the call's BLOCK ends.
    #[inline(never)]
    fn defer(
        &self,
        server: &impl Server,
        (caller, until): (Blocked, Millis),
        (name, lease, hold): (Name, &Lease, &Hold),
        answer: Answer,
        now: Millis,
    ) {
        let confirmation = &self.confirmation;
        let replicas = confirmation.is_needed(lease.replicas).then(|| ReplicaWait {
            at_least: lease.replicas.unwrap_or(0).into(),
            // One more, because `now` is rounded down.
            give_up_at: until.max(now + CONFIRM_MS + 1),
            offset: UNSTAMPED,
        });
        if replicas.is_some() && !confirmation.watches_event_loop.replace(true) {
            server.watch_event_loop(true);
        }
        let report = self.watch_lease((name, lease, hold), answer);
        let mut calls = confirmation.calls.borrow_mut();
        let was_due_at = calls.due_at();
        calls.add(Call { caller, report, horizon: horizon_for(hold.deadline, now), replicas });
        if let Some(at) = calls.due_at().filter(|at| Some(*at) != was_due_at) {
            self.timer.tick_by(server, at, server.now_us());
        }
    }

    #[inline(never)]
    fn note_deadlines(&self, effects: &Effects) {
        let (replicas, mut deadlines) = (self.confirmation.replicas.borrow(), self.confirmation.deadlines.borrow_mut());
        for lease in &effects.leases {
            let hold = effects.changes[lease.change].hold();
            deadlines.note(&replicas, hold.fence, lease.earlier_deadline, hold.deadline);
        }
        for change in &effects.changes {
            if let Change::Ended(hold, _) = change {
                deadlines.remove(hold.fence);
            }
        }
    }

    #[inline(never)]
    fn update_waiting_replies(&self, server: &impl Server, effects: &Effects, cause: Cause) {
        // A lease is reported by its own call, which may have been waiting when its token's command was refused.
        let is_lease = |change| effects.leases.binary_search_by_key(&change, |lease| lease.change).is_ok();
        for (index, change) in effects.changes.iter().enumerate() {
            let is_callers = cause.caller() == Some(change.hold().token.bytes());
            match change {
                // A RELEASE of one level, or a DOWNGRADE, whose reply does not wait.
                Change::Updated(hold) if is_callers && !is_lease(index) => {
                    self.watchlist.borrow_mut().note_success(hold.fence)
                }
                Change::Ended(hold, ending) => {
                    let is_asked = is_callers && *ending == Ending::Released;
                    let ended = if is_asked { Ended::OnRequest } else { Ended::Otherwise };
                    self.note_ends(server, [hold.fence], ended);
                }
                Change::Began { .. } | Change::Updated(_) => {}
            }
        }
    }
}
