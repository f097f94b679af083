//! What an operator does at any time, since it is no fault: saves, write pauses, DEL, FLUSHDB, FLUSHALL and SWAPDB.

use super::setup::{Persistence, SECOND};
use super::stream::Entry;
use super::world::World;
use crate::action::chance;
use crate::node::KeyIndex;

impl World<'_> {
    pub fn operate(&mut self) {
        let (index, key) = (self.rng.usize(..self.machines.len()), self.rng.usize(..self.setup.keys()));
        let (per_db, machine) = (self.setup.keys_per_db, &self.machines[index]);
        match self.rng.u8(..12) {
            0..5 if machine.runs() => {
                trace!(self, "{index} saves");
                self.save(index);
            }
            _ if !self.setup.has_operator || !machine.takes_writes() => {}
            5 => self.force_open(index, Entry::Delete(key), |other| other == key),
            // While a box has a lease from before a SWAPDB, a FLUSHDB of either database fails that hold's calls.
            6 if self.rng.bool() || self.setup.mailbox_odds > 0 => self.force_open(index, Entry::Flush(None), |_| true),
            6 => self.force_open(index, Entry::Flush(Some(key / per_db)), |other| other / per_db == key / per_db),
            7 | 8 if self.setup.dbs == 2 && self.whole_since_us.is_some() => self.swap_databases(index),
            9 => self.machines[index].node.is_at_memory_limit = chance(&mut self.rng, 15),
            _ => {
                let us = self.rng.i64(0..3 * SECOND);
                trace!(self, "{index} pauses writes for {us} us");
                self.coverage.count("write pauses");
                self.pause(index, us);
            }
        }
    }

    fn force_open(&mut self, index: usize, entry: Entry, is_hit: impl Fn(KeyIndex) -> bool) {
        (0..self.setup.keys()).filter(|key| is_hit(*key)).for_each(|key| self.give_up(key, None));
        self.change_keys(index, entry, is_hit);
    }

    fn swap_databases(&mut self, index: usize) {
        // A call is taken to be granted by the first write of its token's hold, so none may wait where that hold arrives.
        let (per_db, keys) = (self.setup.keys_per_db, self.setup.keys());
        let meets_own_hold = |key, token| self.machines[index].live_hold((key + per_db) % keys, token).is_some();
        let calls =
            self.calls.iter().filter(|call| call.grant.is_none() && meets_own_hold(call.sent.key, call.sent.token));
        if calls.clone().any(|call| call.sent.has_mailbox) {
            return;
        }
        for connection in calls.map(|call| call.connection).collect::<Vec<_>>() {
            self.close(index, connection);
        }
        self.leases.swap(per_db);
        self.change_keys(index, Entry::Swap, |_| true);
        // Until the next tick, a hold that has moved counts as ended for new calls too.
        self.pass(3000);
        // Nothing confirms a SWAPDB, so a fault could undo one that is new.
        (self.troubled_us, self.whole_since_us) = (self.now_us(), None);
        self.has_swapped = true;
        self.coverage.count("swaps of databases");
    }

    /// An RDB from before a SWAPDB would bring holds back in the wrong database, which the guarantee does not cover.
    pub fn save_after_swap(&mut self) {
        if std::mem::take(&mut self.has_swapped) && self.setup.persistence == Persistence::Snapshots {
            (0..self.machines.len()).for_each(|machine| self.save(machine));
        }
    }

    fn change_keys(&mut self, index: usize, entry: Entry, is_hit: impl Fn(KeyIndex) -> bool) {
        trace!(self, "{index} runs {entry:?}");
        self.keys_emptied(index, &is_hit);
        self.watches.retain(|watch| !is_hit(watch.key));
        self.propagate(index, entry.clone());
        self.turn(index, |node| entry.apply(node));
    }
}
