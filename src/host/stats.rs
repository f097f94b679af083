//! `INFO lock`.

use std::cell::Cell;
use std::ffi::c_int;

use super::api::{call, raw, shielded};
use super::state::MODULE;
use crate::command::Error;
use crate::lock::{Answer, Change, Effects, Ending, Hold, Millis, Refusal};

#[derive(Default)]
pub struct Counter(Cell<u64>);

impl Counter {
    /// A span is negative only if the clock stepped back.
    #[inline]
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
    not_held: Counter,
    wait_ms: Counter,
    hold_ms: Counter,
}

impl Stats {
    #[inline]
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

    pub fn count_error(&self, error: &Error) {
        self.not_held.add(matches!(error, Error::Refused(Refusal::NotHeld(_))).into());
    }
}

/// The server puts `lock_` before each name.
pub unsafe extern "C" fn report(info: *mut raw::RedisModuleInfoCtx, _for_crash_report: c_int) {
    shielded(|| {
        // A crash report can come in the middle of a step.
        let Ok(mut engine) = MODULE.engine.try_borrow_mut() else { return };
        MODULE.inbox.deliver(&mut engine);
        let (registry, stats) = (&engine.registry, &MODULE.stats);
        let fields = [
            (c"waiters", registry.place_count() as u64),
            (c"ties", registry.tie_count() as u64),
            (c"tracked_keys", registry.tracked_count() as u64),
            (c"acquired_total", stats.acquired.0.get()),
            (c"released_total", stats.released.0.get()),
            (c"expired_total", stats.expired.0.get()),
            (c"refused_total", stats.refused.0.get()),
            (c"timeouts_total", stats.timeouts.0.get()),
            (c"notheld_total", stats.not_held.0.get()),
            (c"wait_ms_total", stats.wait_ms.0.get()),
            (c"hold_ms_total", stats.hold_ms.0.get()),
        ];
        // SAFETY: the context is valid during this callback.
        unsafe {
            call!(RedisModule_InfoAddSection(info, c"".as_ptr()));
            for (name, value) in fields {
                call!(RedisModule_InfoAddFieldULongLong(info, name.as_ptr(), value));
            }
        }
    });
}
