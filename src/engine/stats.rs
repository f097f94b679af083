//! The totals of `INFO lock`.

use std::cell::Cell;

use crate::lock::{Answer, Change, Effects, Ending, Hold, Millis};

#[derive(Default)]
pub struct Counter(Cell<u64>);

impl Counter {
    /// A span is negative only if the clock stepped back.
    pub fn add(&self, amount: i64) {
        self.0.set(self.0.get().wrapping_add(amount.max(0) as u64));
    }
}

#[derive(Default)]
pub struct Stats {
    acquired: Counter,
    released: Counter,
    expired: Counter,
    pub refused: Counter,
    timeouts: Counter,
    pub not_held: Counter,
    wait_ms: Counter,
    hold_ms: Counter,
}

impl Stats {
    pub fn count_effects(&self, effects: &Effects, now: Millis) {
        for change in &effects.changes {
            match change {
                Change::Began { waited_ms, .. } => {
                    self.acquired.add(1);
                    self.wait_ms.add(*waited_ms);
                }
                Change::Ended(hold, Ending::Released) => {
                    self.released.add(1);
                    self.hold_ms.add(now - hold.granted_at);
                }
                Change::Ended(hold, Ending::Expired) => self.count_expiry(hold),
                Change::Updated(_) => {}
            }
        }
        for (_, answer) in &effects.answers {
            self.timeouts.add((*answer == Answer::TimedOut).into());
        }
    }

    pub fn count_expiry(&self, hold: &Hold) {
        self.expired.add(1);
        self.hold_ms.add(hold.deadline - hold.granted_at);
    }

    pub fn report(&self, field: &mut impl FnMut(&str, u64)) {
        for (name, counter) in [
            ("acquired_total", &self.acquired),
            ("released_total", &self.released),
            ("expired_total", &self.expired),
            ("refused_total", &self.refused),
            ("timeouts_total", &self.timeouts),
            ("notheld_total", &self.not_held),
            ("wait_ms_total", &self.wait_ms),
            ("hold_ms_total", &self.hold_ms),
        ] {
            field(name, counter.0.get());
        }
    }
}
