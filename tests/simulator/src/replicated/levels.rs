//! Checks that the level of a call that was told to try again is taken off.

use super::clients::{Sent, Verb};
use super::world::World;
use crate::node::{KeyIndex, Outage};
use lock_core::lock::Depth;

/// From the last answer, or the end of a pause, to the tick that takes levels off.
const UNDO_US: i64 = 20_000;

/// One token on one lock of one server, from an ACQUIRE until all its calls are over.
#[derive(Debug)]
pub struct Watch {
    pub machine: usize,
    pub key: KeyIndex,
    token: &'static str,
    /// The depth before those calls, or at the last reply or hang-up that lets the hold stay as it is.
    kept: Depth,
    answered_us: i64,
}

impl World<'_> {
    pub fn depth(&self, machine: usize, key: KeyIndex, token: &str) -> Depth {
        self.machines[machine].live_hold(key, token).map_or(0, |hold| hold.depth)
    }

    fn watch(&mut self, machine: usize, key: KeyIndex, token: &str) -> Option<&mut Watch> {
        self.watches.iter_mut().find(|watch| (watch.machine, watch.key, watch.token) == (machine, key, token))
    }

    pub fn watch_levels(&mut self, machine: usize, &Sent { key, token, verb, .. }: &Sent, kept: Depth) {
        if matches!(verb, Verb::Acquire { .. }) && self.watch(machine, key, token).is_none() {
            self.watches.push(Watch { machine, key, token, kept, answered_us: self.now_us() });
        }
    }

    pub fn keep_levels(&mut self, machine: usize, key: KeyIndex, token: &str) {
        let depth = self.depth(machine, key, token);
        if let Some(watch) = self.watch(machine, key, token) {
            watch.kept = depth;
        }
    }

    /// NOTIFY begins a hold with no call. Its message does not name the key.
    pub fn keep_notified_levels(&mut self, machine: usize, token: &[u8]) {
        let watches =
            self.watches.iter_mut().filter(|watch| watch.machine == machine && watch.token.as_bytes() == token);
        watches.for_each(|watch| watch.kept = watch.kept.max(1));
    }

    pub fn note_answer(&mut self, machine: usize, key: KeyIndex, token: &str) {
        let now_us = self.now_us();
        if let Some(watch) = self.watch(machine, key, token) {
            watch.answered_us = now_us;
        }
    }

    pub fn check_levels(&mut self) {
        let mut watches = std::mem::take(&mut self.watches);
        watches.retain(|watch| {
            let machine = &self.machines[watch.machine];
            // There the hold is left to its lease.
            if machine.node.outage == Outage::ClusterDown {
                return false;
            }
            let is_over = machine.takes_writes()
                && self.now_us() > watch.answered_us.max(machine.unwritable_us) + UNDO_US
                && !self.calls.iter().any(|call| call.is_of(watch.machine, watch.key, watch.token.as_bytes()));
            let depth = || self.depth(watch.machine, watch.key, watch.token);
            assert!(!is_over || depth() <= watch.kept, "{watch:?} is left with the depth {}", depth());
            !is_over
        });
        self.watches = watches;
    }
}
