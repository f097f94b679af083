//! When each box that no poll waits on will lapse, by a clock that stands still while no client could have polled.

use std::collections::BTreeSet;

use super::id::BoxId;

/// The clock is read at least this often while any box can lapse.
const READ_INTERVAL_US: i64 = 100_000;
/// So a longer gap between two readings means that the server was frozen or busy.
const LONGEST_GAP_US: i64 = 250_000;

/// A moment on that clock.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct LapseTime(i64);

#[derive(Default)]
pub struct Lapses {
    due: BTreeSet<(LapseTime, BoxId)>,
    clock_us: i64,
    read_at_us: i64,
    is_paused: bool,
}

impl Lapses {
    pub fn is_empty(&self) -> bool {
        self.due.is_empty()
    }

    /// Replaces the box's `time`, with one that is `life_us` from now or with none.
    pub fn set(&mut self, (id, time): (BoxId, &mut Option<LapseTime>), life_us: Option<i64>, steady_us: i64) {
        if let Some(old) = time.take() {
            self.due.remove(&(old, id));
        }
        *time = life_us.map(|life_us| LapseTime(self.read(steady_us) + life_us));
        self.due.extend(time.map(|time| (time, id)));
    }

    /// Only this moves the clock on, since callbacks also run inside a busy script, where ticks do not.
    /// A module cannot tell a pause of writes from one of all commands, in which polls are not served.
    pub fn pop_due(&mut self, steady_us: i64, is_paused: bool) -> Option<BoxId> {
        self.is_paused |= is_paused;
        (self.clock_us, self.read_at_us, self.is_paused) = (self.read(steady_us), steady_us, is_paused);
        self.due.first().filter(|(time, _)| time.0 <= self.clock_us)?;
        self.due.pop_first().map(|(_, id)| id)
    }

    /// When to call `pop_due` next, on the steady clock.
    pub fn next_look_us(&self) -> Option<i64> {
        let left_us = self.due.first()?.0.0 - self.clock_us;
        Some(
            self.read_at_us
                + if self.is_paused && left_us > 0 { READ_INTERVAL_US } else { left_us.min(READ_INTERVAL_US) },
        )
    }

    fn read(&self, steady_us: i64) -> i64 {
        self.clock_us + if self.is_paused { 0 } else { (steady_us - self.read_at_us).min(LONGEST_GAP_US) }
    }
}
