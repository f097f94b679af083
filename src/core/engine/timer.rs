//! When the server's timer is set, and for how long a tick may work.

use std::cell::Cell;

use super::server::Server;
use crate::lock::Millis;

/// How long a tick may keep clients waiting, on a server that is not busy.
const SLICE_US: i64 = 2000;
const LONGEST_TICK_US: i64 = 1_000_000;
/// For each such span that the oldest task is overdue, a tick may work for once more as long as clients kept it waiting.
const BACKLOG_STEP_MS: Millis = 250;
const MOST_TURNS: i64 = 4;
/// Two readings of the clocks differ by less than this unless the wall clock has stepped.
const JITTER_US: i64 = 2000;
/// A smaller step back delays nothing by more than a heartbeat.
const NOTICEABLE_STEP_US: i64 = 100_000;

/// The server files a timer under its wall clock but sleeps by its steady one, so it fires once both have passed.
#[derive(Clone, Copy)]
struct Due {
    wall_us: i64,
    steady_us: i64,
}

#[derive(Default)]
pub struct Timer {
    due: Cell<Option<Due>>,
    is_ticking: Cell<bool>,
    /// The furthest that the wall clock has been ahead of the steady one when something was planned.
    highest_offset_us: Cell<Option<i64>>,
}

impl Timer {
    /// Makes sure of a tick by the wall clock's `at`, also if that clock has stepped since the timer was set.
    pub fn tick_by(&self, server: &impl Server, at: Millis, now_us: i64) {
        // A tick plans the next one as it ends.
        if self.is_ticking.get() {
            return;
        }
        let now = self.read_clocks(server, now_us);
        let delay_ms = (at - now_us / 1000).max(0);
        let delay_us = delay_ms * 1000;
        let wanted = Due { wall_us: now_us + delay_us, steady_us: now.steady_us + delay_us };
        let is_soon_enough =
            |due: Due| due.wall_us / 1000 <= wanted.wall_us / 1000 && due.steady_us <= wanted.steady_us + JITTER_US;
        if !self.due.get().is_some_and(is_soon_enough) {
            server.set_timer(delay_ms);
            self.due.set(Some(wanted));
        }
    }

    pub fn tick_soon(&self, server: &impl Server) {
        self.tick_by(server, 0, server.now_us());
    }

    pub fn begin_tick(&self, server: &impl Server) -> Tick<'_> {
        let began = self.read_clocks(server, server.now_us());
        self.is_ticking.set(true);
        Tick { timer: self, due: self.due.take().unwrap_or(began), began }
    }

    /// Whether the wall clock has stepped back, so that polls and renewals that were planned before it are now far off.
    pub fn has_stepped_back(&self, server: &impl Server, now_us: i64) -> bool {
        let offset_us = now_us - server.steady_us();
        let has_stepped = self.highest_offset_us.get() > Some(offset_us + NOTICEABLE_STEP_US);
        if has_stepped {
            self.highest_offset_us.set(None);
        }
        has_stepped
    }

    fn read_clocks(&self, server: &impl Server, wall_us: i64) -> Due {
        let steady_us = server.steady_us();
        self.highest_offset_us.set(self.highest_offset_us.get().max(Some(wall_us - steady_us)));
        Due { wall_us, steady_us }
    }
}

/// One run of the timer. While it lasts, requests to set the timer are ignored.
pub struct Tick<'a> {
    timer: &'a Timer,
    due: Due,
    began: Due,
}

impl Tick<'_> {
    /// When to give way to clients, on the steady clock. The tick gets as long as they kept it waiting, which is half of
    /// a busy server's time, and up to four fifths as the oldest task gets later.
    pub fn end_us(&self, oldest_task_at: Option<Millis>) -> i64 {
        let turn_us = (self.began.steady_us - self.due.steady_us).max(SLICE_US);
        let behind_ms = oldest_task_at.map_or(0, |at| self.began.wall_us / 1000 - at);
        let turns = (1 + behind_ms / BACKLOG_STEP_MS).clamp(1, MOST_TURNS);
        self.began.steady_us + (turn_us * turns).min(LONGEST_TICK_US)
    }

    /// The server reads its clock once and then runs every timer that is due by that reading. After a step back, that
    /// would be each new one, for as long as the step, with no client served.
    pub fn may_set_timer(&self, now_us: i64) -> bool {
        now_us >= self.due.wall_us.max(self.began.wall_us)
    }
}

impl Drop for Tick<'_> {
    fn drop(&mut self) {
        self.timer.is_ticking.set(false);
    }
}
