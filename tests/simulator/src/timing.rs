//! Lets time pass, and checks that whatever is due has a timer, and is done.

use crate::ledger::{Bond, fits};
use crate::node::{KeyIndex, Outage, Ownership};
use crate::world::World;
use lock_core::lock::Millis;

const HEARTBEAT_US: i64 = 100_000;
/// Of a queue, for what no callback reports; of an outage, for its end; and before an evicted lock is written back.
const RECHECK_US: i64 = 1_000_000;
const OUTAGE_POLL_US: i64 = 100_000;
const WRITE_BACK_US: i64 = 210_000;
/// Rounding to milliseconds, and the timer's allowance for jitter.
const SLACK_US: i64 = 4000;

impl World<'_> {
    pub fn pass(&mut self, ms: Millis) {
        let end_us = self.clock.steady_us.get() + ms * 1000;
        for turns in 0.. {
            assert!(turns < 1000 + ms * 20, "the timer spins");
            // A tick that is due may come before the end of the turn.
            if turns > 0 || self.primary.timer_delay_us() != Some(0) {
                self.finish_polls();
            }
            let steady_us = self.clock.steady_us.get();
            let timer_us = self.primary.timer_delay_us().map_or(i64::MAX, |delay_us| steady_us + delay_us);
            let next_us = timer_us.min(self.next_heartbeat_us);
            self.clock.pass((next_us.min(end_us) - steady_us).max(0));
            if next_us > end_us || steady_us > end_us {
                break;
            } else if next_us == timer_us {
                self.tick();
            } else {
                self.beat();
            }
            self.check_timer();
        }
    }

    fn finish_polls(&mut self) {
        self.primary.finish_polls();
        if !self.primary.happenings.borrow().is_empty() {
            self.absorb(None);
        }
    }

    pub fn tick(&mut self) {
        self.primary.run_due_timers();
        self.absorb(None);
    }

    fn beat(&mut self) {
        self.next_heartbeat_us = self.clock.steady_us.get() + HEARTBEAT_US;
        if std::mem::replace(&mut self.mended_clock_steps, self.clock_steps) != self.clock_steps {
            // The delay before a write-back may start again.
            let evicted = self.locks.iter_mut().filter_map(|lock| lock.evicted_us.as_mut());
            evicted.for_each(|since_us| *since_us = self.clock.steady_us.get());
        }
        self.primary.engine.heartbeat(&self.primary);
        self.replica.engine.heartbeat(&self.replica);
        if self.replica.timer_delay_us() == Some(0) {
            self.replica.run_due_timers();
        }
        self.absorb(None);
    }

    /// Afterwards, nothing that only a poll can find is still unfound.
    pub fn calm(&mut self) {
        self.set_outage(Outage::None);
        let had_queue: Vec<_> = self.locks.iter().map(|lock| !lock.waiters.0.is_empty()).collect();
        self.pass((RECHECK_US + OUTAGE_POLL_US + 2 * HEARTBEAT_US) / 1000);
        for (key, lock) in self.locks.iter_mut().enumerate() {
            let is_waiting = had_queue[key] && !lock.waiters.0.is_empty();
            assert!(!(is_waiting && lock.has_changed_unseen), "nobody has looked at the key of {:?}", lock.waiters);
            if let Some((_, has_calmed)) = &mut lock.away {
                assert!(lock.waiters.0.is_empty(), "{:?} still wait in a slot that has left", lock.waiters);
                *has_calmed = true;
            }
        }
    }

    pub fn set_outage(&mut self, outage: Outage) {
        if std::mem::replace(&mut self.primary.outage, outage) != Outage::None {
            self.outage_ended_us = self.clock.steady_us.get();
        }
    }

    pub fn check_timer(&self) {
        let delay_us = self.primary.timer_delay_us();
        let require = |due_in_us: i64, what: &dyn std::fmt::Debug| {
            let is_in_time = delay_us.is_some_and(|delay_us| delay_us <= due_in_us.max(0) + SLACK_US);
            assert!(is_in_time, "{what:?} is due in {due_in_us} us, and the timer in {delay_us:?}");
        };
        // After a step of the clock, only what was asked since is on time before the next heartbeat.
        let is_mended = self.mended_clock_steps == self.clock_steps;
        for call in self.calls.values().filter(|call| is_mended || call.clock_steps == self.clock_steps) {
            match call.timeout {
                _ if call.has_hung_up => require(0, call),
                Some((_, latest)) => require(self.until_us(latest), call),
                None => {}
            }
        }
        let mailbox_work = self.primary.mailbox_work();
        if !is_mended {
            return;
        }
        mailbox_work.inspect(|(us, what)| require(self.left_of(self.clock.steady_us.get() + us.max(&0)), what));
        self.untold.first().inspect(|token| require(0, token));
        for (key, lock) in self.locks.iter().enumerate() {
            self.primary
                .engine
                .peek(self.primary.name(key), |queue, _| queue.next_alarm())
                .inspect(|at| require(self.until_us(*at), &lock.waiters));
            if self.primary.outage == Outage::None && self.primary.slots[key] == Ownership::Ours {
                let resumes_in_us = self.left_of(self.outage_ended_us + OUTAGE_POLL_US);
                self.check_writes(key, |due_in_us, what| require(due_in_us.max(resumes_in_us), what));
            }
        }
    }

    fn check_writes(&self, key: KeyIndex, require: impl Fn(i64, &dyn std::fmt::Debug)) {
        let (lock, at_once_us) = (&self.locks[key], self.left_of(self.clock.steady_us.get()));
        lock.evicted_us.inspect(|since_us| require(self.left_of(since_us + WRITE_BACK_US), &"a write-back"));
        for line in lock.ledger.live(self.clock.now()).filter(|_| !self.primary.is_past_expiry(key)) {
            match line.bond {
                Some(Bond::Abandoned) => require(at_once_us, line),
                Some(Bond::Tied { renew_ms: Some(ms), renewed_by, .. }) => {
                    require(self.until_us(renewed_by + (ms / 3).max(1)), line)
                }
                _ => {}
            }
        }
        let Some(head) = lock.waiters.0.first().filter(|_| !lock.has_changed_unseen) else { return };
        let is_blocked = self.calls.values().any(|call| call.key == key && call.token.as_bytes() == head.token.bytes());
        let is_other_type = self.primary.keys[key].borrow().as_ref().is_some_and(|stored| stored.holds().is_none());
        if (is_blocked || head.standing_ms.is_some()) && !is_other_type {
            let lease_end = lock.ledger.holds().map(|hold| self.until_us(hold.deadline + 1)).min();
            let has_room = fits(lock.ledger.holds(), head.mode, head.permit_limit);
            let turn_in_us = if has_room { Some(at_once_us) } else { lease_end };
            turn_in_us.inspect(|us| require(self.left_of(self.grace_end_us()).max(*us), head));
        }
    }

    /// Of a span that the engine has planned on the wall clock, where a small step back goes unmended.
    fn left_of(&self, end_us: i64) -> i64 {
        end_us + if self.clock_steps > 0 { HEARTBEAT_US } else { 0 } - self.clock.steady_us.get()
    }

    fn until_us(&self, at: Millis) -> i64 {
        at * 1000 - self.clock.wall_us.get()
    }
}
