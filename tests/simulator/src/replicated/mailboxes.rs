//! Follows a success from its box to a poll's reply, or to the box's lapse.

use super::calls::Call;
use super::world::World;
use crate::action::chance;
use crate::node::KeyIndex;
use crate::polls::Deed;
use lock_core::lock::Millis;

/// Rounding to milliseconds, and the timer's allowance for jitter.
const SLACK_US: i64 = 4000;

impl World<'_> {
    pub fn act(&mut self) {
        let machine = if chance(&mut self.rng, 70) { self.leader } else { self.rng.usize(..self.machines.len()) };
        let (deed, choice) = (Deed::new(&mut self.rng), self.rng.usize(..30));
        if !self.machines[machine].runs() {
            return;
        }
        trace!(self, "  {machine} box {choice}: {deed:?}");
        self.machines[machine].node.act(deed, choice).inspect(|what| self.coverage.count(what));
        self.machines[machine].is_in_turn = true;
        self.absorb(machine, None);
    }

    pub fn delivered(&mut self, machine: usize, handle: usize, until: Option<Millis>, at: Millis) {
        trace!(self, "  {machine} call {handle} is listed, until {until:?}");
        let index = self.boxed.iter().position(|call| (call.machine, call.handle) == (machine, handle));
        let call = self.boxed.swap_remove(index.expect("it has succeeded"));
        let grant = call.grant.as_ref().expect("it has succeeded");
        let is_short = !grant.has_ended && grant.promised > at + 1 && until < Some(grant.promised - 2);
        let is_long = until > (!grant.has_ended).then_some(grant.deadline);
        assert!(!is_short && !is_long, "{call:?} is reported until {until:?}, at {at}");
        self.keep_levels(machine, call.sent.key, call.sent.token);
        if let Some(until) = until {
            self.report(&call, grant, until, at);
            self.coverage.count("leases reported by a poll");
        } else {
            self.machines[machine].node.unreported.borrow_mut().excuse(|_, fence| fence == grant.hold.fence);
        }
        self.boxed.push(call);
    }

    pub fn lapsed(&mut self, machine: usize, handle: usize) {
        trace!(self, "  {machine} call {handle} lapses");
        self.machines[machine].node.unreported.borrow_mut().lapse(handle);
        let call = self.all_calls().find(|call| (call.machine, call.handle) == (machine, handle));
        let call = call.expect("it waits or has succeeded");
        call.has_hung_up = true;
        let (key, token) = (call.sent.key, call.sent.token);
        self.keep_levels(machine, key, token);
        // One that fails in the same tick takes off only its own levels, and another call may have added more.
        let fails = |call: &Call| (call.machine, call.handle) == (machine, handle) && call.give_up_at() <= self.now();
        if self.calls.iter().any(fails) {
            self.machines[machine].node.unreported.borrow_mut().excuse(|other, _| other.bytes() == token.as_bytes());
        }
    }

    /// The timer has ended this token's hold.
    pub fn check_release(&mut self, machine: usize, key: KeyIndex, token: &[u8]) {
        let (now, unreported) = (self.now(), self.machines[machine].node.unreported.borrow());
        let calls = self.calls.iter().chain(&self.boxed).filter(|call| call.is_of(machine, key, token));
        let grants = calls.filter(|call| call.is_in_box() && call.has_hung_up).filter_map(|call| call.grant.as_ref());
        for grant in grants.filter(|grant| !grant.has_ended && grant.hold.is_live(now)) {
            assert!(!unreported.is_reported(grant.hold.fence), "a lapse releases {grant:?}, which was reported");
            self.coverage.count("holds released by a lapse");
        }
    }

    pub fn check_mailboxes(&mut self) {
        let now = self.now();
        self.boxed.retain(|call| {
            !call.has_hung_up || call.grant.as_ref().is_some_and(|grant| !grant.has_ended && grant.hold.is_live(now))
        });
        for node in self.machines.iter().filter(|machine| machine.runs()).map(|machine| &machine.node) {
            let Some((due_us, what)) = node.mailbox_work() else { continue };
            let delay_us = node.timer_delay_us();
            let is_in_time = delay_us.is_some_and(|delay_us| delay_us <= due_us.max(0) + SLACK_US);
            assert!(is_in_time, "{what} is due in {due_us} us, and the timer in {delay_us:?}");
        }
    }
}
