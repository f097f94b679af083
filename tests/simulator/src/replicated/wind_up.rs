//! The end of an episode: the last fault ends, everyone leaves, and nothing may be left.

use super::clients::{Sent, Verb};
use super::setup::SECOND;
use super::world::World;
use crate::action::{TOKENS, chance};
use lock_core::engine::guard_file::{self, Record};

impl World<'_> {
    pub fn wind_up(&mut self) {
        trace!(self, "EVERYONE LEAVES");
        for seconds in 0.. {
            assert!(seconds < 200, "the system does not become whole");
            if self.whole_since_us.is_some() && self.machines[self.leader].takes_writes() {
                break;
            }
            self.pass(SECOND);
        }
        let calls = self.calls.iter().map(|call| (call.machine, call.connection));
        for (machine, connection) in calls.chain(self.tied.iter().copied()).collect::<Vec<_>>() {
            self.close(machine, connection);
        }
        while !self.machines[self.leader].node.mailboxes.borrow().live.is_empty() {
            self.pass(SECOND);
        }
        // Waiting for long leases takes as long as the rest of an episode.
        if chance(&mut self.rng, 85) {
            for (key, token) in (0..self.setup.keys()).flat_map(|key| TOKENS.map(|token| (key, token))) {
                self.send(self.leader, Sent::new(key, token, Verb::Release, format!("CANCEL {token}")));
            }
        }
        // A place that is kept, and then a hold that NOTIFY begins for it.
        self.pass(5 * SECOND);
        for seconds in 0.. {
            assert!(seconds < 300, "a lock stays");
            if self.machines[self.leader].node.keys.iter().all(|stored| stored.borrow().is_none()) {
                break;
            }
            self.pass(SECOND);
        }
        self.pass(2 * SECOND);
        self.check_whole();
        assert!(self.calls.is_empty(), "{:?} get no answer", self.calls);
        (0..self.machines.len()).for_each(|machine| self.check_nothing_is_left(machine));
    }

    fn check_nothing_is_left(&mut self, index: usize) {
        // A timer is not stopped when its work ends early, and one for `BLOCK 0` waits for the lease's end.
        self.machines[index].node.timer.take();
        self.turn(index, |node| node.engine.tick(node));
        let machine = &self.machines[index];
        let node = &machine.node;
        assert!(node.keys.iter().all(|stored| stored.borrow().is_none()), "{index} has a key left");
        assert!(node.engine.keeps_nothing() && node.timer.get().is_none(), "{index} has work left");
        assert_eq!([machine.info("unconfirmed_calls"), machine.info("recorded_leases")], [0, 0], "on {index}");
        let needs_hook = node.is_primary && self.setup.promotable() > 0;
        assert!(needs_hook || !node.watches_event_loop.get(), "{index} still watches the event loop");
        for (block, content) in guard_file::blocks(node.disk().cached.as_deref().unwrap_or_default()) {
            let is_empty = matches!(content, Ok(None | Some(Record::Database { .. })));
            assert!(is_empty, "the file of {index} has {content:?} left, at {block:?}");
        }
    }
}
