//! The totals of `INFO lock`.

use std::cell::Cell;

use crate::lock::{Answer, Change, Effects, Ending, Hold, Millis, Refusal};

#[derive(Default)]
pub struct Counter(Cell<u64>);

impl Counter {
    /// A span is negative only if the clock stepped back.
    pub fn add(&self, amount: i64) {
        self.0.set(self.0.get().wrapping_add(amount.max(0) as u64));
    }
}

/// The upper bounds of a histogram's buckets, but for the last, which has none.
const BOUNDS_MS: [Millis; 16] = [1, 2, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 60_000, 300_000];

#[derive(Default)]
struct Histogram {
    buckets: [Counter; BOUNDS_MS.len() + 1],
    sum_ms: Counter,
}

impl Histogram {
    fn record(&self, span_ms: Millis) {
        self.buckets[BOUNDS_MS.iter().take_while(|bound| span_ms > **bound).count()].add(1);
        self.sum_ms.add(span_ms);
    }

    /// Each field counts the spans up to its bound.
    fn report(&self, name: &str, field: &mut impl FnMut(&str, u64)) {
        let bounds = BOUNDS_MS.iter().map(Millis::to_string).chain(["inf".into()]);
        let mut count = 0;
        for (bucket, bound) in self.buckets.iter().zip(bounds) {
            count += bucket.0.get();
            field(&format!("{name}_le_{bound}"), count);
        }
    }
}

#[derive(Default)]
pub struct Stats {
    acquired: Counter,
    released: Counter,
    expired: Counter,
    pub refused: Counter,
    timeouts: Counter,
    not_held: Counter,
    pub deadlocks: Counter,
    pub abandoned_searches: Counter,
    waits: Histogram,
    holds: Histogram,
}

impl Stats {
    #[inline(always)]
    pub fn count_effects(&self, effects: &Effects, now: Millis) {
        for change in &effects.changes {
            match change {
                Change::Began { waited_ms, .. } => {
                    self.acquired.add(1);
                    self.waits.record(*waited_ms);
                }
                Change::Ended(hold, Ending::Released) => self.count_end(&self.released, hold, now),
                Change::Ended(hold, Ending::Expired) => self.count_expiry(hold),
                Change::Updated(_) => {}
            }
        }
        for (_, answer) in &effects.answers {
            self.timeouts.add((*answer == Answer::TimedOut).into());
        }
    }

    pub fn count_expiry(&self, hold: &Hold) {
        self.count_end(&self.expired, hold, hold.deadline);
    }

    pub fn count_refusal(&self, refusal: Refusal) {
        self.not_held.add(matches!(refusal, Refusal::NotHeld(_)).into());
    }

    pub fn report(&self, field: &mut impl FnMut(&str, u64)) {
        for (name, counter) in [
            ("acquired_total", &self.acquired),
            ("released_total", &self.released),
            ("expired_total", &self.expired),
            ("refused_total", &self.refused),
            ("timeouts_total", &self.timeouts),
            ("notheld_total", &self.not_held),
            ("wait_ms_total", &self.waits.sum_ms),
            ("hold_ms_total", &self.holds.sum_ms),
            ("deadlocks_total", &self.deadlocks),
            ("deadlock_searches_abandoned_total", &self.abandoned_searches),
        ] {
            field(name, counter.0.get());
        }
        self.waits.report("wait_ms", field);
        self.holds.report("hold_ms", field);
    }

    /// A MINHOLD stand-in is not counted, because the hold that it replaced was.
    #[inline(always)]
    fn count_end(&self, ending: &Counter, hold: &Hold, at: Millis) {
        if !hold.is_stand_in() {
            ending.add(1);
            self.holds.record(at - hold.granted_at);
        }
    }
}
