//! What the server, its other clients and its operator do to locks.

use std::mem;

use crate::action::{Command, Fault, Verb};
use crate::ledger::Ledger;
use crate::node::{Happening, KeyIndex, Node, Outage, Ownership, Stored, Value};
use crate::world::{Known, World};
use lock_core::lock::{Answer, Fence, Holds, Refusal, format};

impl World<'_> {
    pub fn inflict(&mut self, fault: &Fault) {
        match *fault {
            Fault::Outage(outage) => self.set_outage(outage),
            Fault::MemoryLimit(is_reached) => self.primary.is_at_memory_limit = is_reached,
            Fault::Configure(setting, value) => {
                for node in [&mut self.primary, &mut self.replica] {
                    node.settings.set(setting, value);
                    node.engine.set_limits(node.settings.limits());
                    node.engine.reconsider(node);
                }
            }
            Fault::StepClock { ms, is_in_ring } => {
                self.clock_steps += 1;
                self.clock.pending_step_us.set(ms * 1000);
                if is_in_ring && ms < 0 && self.primary.timer_delay_us() == Some(0) {
                    self.primary.run_due_timers();
                }
                self.clock.step(self.clock.pending_step_us.take());
            }
            Fault::Failover => self.fail_over(),
            Fault::Restart { from_aof } => self.restart(from_aof),
            _ if self.primary.outage == Outage::None => self.change_keys(fault),
            _ => {}
        }
        self.absorb(None);
    }

    fn change_keys(&mut self, fault: &Fault) {
        let per_db = self.primary.keys_per_db();
        // A hold that leaves its key has no lease to report, even if it comes back.
        self.boxed.values_mut().for_each(|boxed| boxed.promised = 0);
        match *fault {
            Fault::Sweep(key) => self.primary.expire_if_due(key),
            Fault::Delete(key) if self.reaches(key) => drop(self.remove(key)),
            Fault::Overwrite { key, by_string } if self.reaches(key) || self.locks[key].evicted_us.is_some() => {
                let was_evicted = self.locks[key].evicted_us.is_some();
                self.remove(key);
                self.add(key, Stored { value: if by_string { Value::String } else { Value::Other }, expiry: None });
                if was_evicted {
                    // The evicted holds end at the next step, which finds the key taken.
                    self.primary.engine.cancel(&self.primary, self.primary.name(key), b"nobody").ok();
                }
            }
            Fault::Expire(key, ms) if self.reaches(key) => {
                for node in [&self.primary, &self.replica] {
                    if let Some(stored) = &mut *node.keys[key].borrow_mut() {
                        stored.expiry = ms.map(|ms| self.clock.now() + ms);
                    }
                }
                self.locks[key].has_changed_unseen = true;
            }
            Fault::Rename(from, to) if from != to && self.reaches(from) && self.reaches(to) => {
                if let Some(stored) = self.remove(from) {
                    self.remove(to);
                    self.add(to, stored);
                }
            }
            Fault::Restore(from, to) if self.reaches(from) && self.reaches(to) => {
                let dumped = self.primary.keys[from].borrow().clone();
                if let Some(stored) = dumped {
                    self.restore(to, Stored { expiry: None, ..stored });
                }
            }
            Fault::Flush(db) => {
                for key in (0..self.locks.len()).filter(|key| db.is_none_or(|db| db == key / per_db)) {
                    self.primary.keys[key].take();
                    self.replica.keys[key].take();
                    self.locks[key].ledger = Ledger::default();
                }
                self.primary.engine.flushed(&self.primary, db.map(|db| db as i32));
                self.deliver();
            }
            Fault::SwapDb => {
                for (one, other) in (0..per_db).zip(per_db..) {
                    [&self.primary, &self.replica].iter().for_each(|node| node.keys[one].swap(&node.keys[other]));
                    let [one, other] = self.locks.get_disjoint_mut([one, other]).expect("two keys");
                    mem::swap(&mut one.ledger, &mut other.ledger);
                    mem::swap(&mut one.evicted_us, &mut other.evicted_us);
                    [one, other].iter_mut().for_each(|lock| lock.ledger.untie_all());
                }
                self.primary.engine.swapped(&self.primary, [0, 1]);
                self.deliver();
            }
            Fault::Evict(key) if self.reaches(key) && self.primary.slots[key] == Ownership::Ours => self.evict(key),
            Fault::MoveSlot { key, is_atomic } => self.move_slot(key, is_atomic),
            _ => {}
        }
    }

    /// Evicted holds can be compared only once the engine has read its inbox, as it does for INFO.
    fn deliver(&mut self) {
        if self.locks.iter().any(|lock| lock.evicted_us.is_some()) {
            self.primary.engine.report(&self.primary, |_, _| ());
        }
    }

    /// Whether one of the server's own commands would find the lock. It first expires the key, as they do.
    fn reaches(&mut self, key: KeyIndex) -> bool {
        self.primary.expire_if_due(key);
        self.absorb(None);
        self.primary.serves(key) && self.locks[key].evicted_us.is_none()
    }

    fn remove(&mut self, key: KeyIndex) -> Option<Stored> {
        self.replica.unlink(key);
        let stored = self.primary.unlink(key);
        self.locks[key].ledger = Ledger::default();
        self.locks[key].has_changed_unseen |= stored.as_ref().is_some_and(|stored| stored.holds().is_none());
        stored
    }

    fn add(&mut self, key: KeyIndex, stored: Stored) {
        self.locks[key].ledger = Ledger::of(stored.holds());
        self.locks[key].has_changed_unseen = true;
        self.replica.keys[key].replace(Some(stored.clone()));
        self.primary.keys[key].replace(Some(stored));
    }

    fn restore(&mut self, key: KeyIndex, stored: Stored) {
        let value = stored.holds().map_or(stored.value.clone(), |holds| Value::Lock(load(&self.primary, key, holds)));
        if let Value::Lock(holds) = &value {
            load(&self.replica, key, holds);
            let highest = holds.iter().map(|hold| hold.fence).max().expect("a lock has a hold");
            self.highest_fence = self.highest_fence.max(highest);
            self.replica_fence = self.replica_fence.max(highest);
        }
        self.remove(key);
        self.add(key, Stored { value, ..stored });
    }

    fn evict(&mut self, key: KeyIndex) {
        let last_deadline = self.primary.keys[key].borrow().as_ref().and_then(|stored| stored.holds()?.last_deadline());
        // In its last millisecond, a key that goes counts as expired.
        if last_deadline > Some(self.clock.now()) {
            self.primary.unlink(key);
            self.replica.unlink(key);
            self.primary.engine.evicted(&self.primary, self.primary.name(key));
            self.locks[key].evicted_us = Some(self.clock.steady_us.get());
            self.coverage.count("locks evicted");
        }
    }

    /// Takes the slot one stage further: opened, gone, and after a while back.
    fn move_slot(&mut self, key: KeyIndex, is_atomic: bool) {
        match (self.primary.slots[key], self.locks[key].away.clone()) {
            (_, Some((stored, true))) => {
                (self.primary.slots[key], self.locks[key].away) = (Ownership::Ours, None);
                stored.into_iter().for_each(|stored| self.restore(key, stored));
            }
            (_, Some((_, false))) => self.calm(),
            // The manual asks for `noeviction` while slots move.
            _ if self.locks[key].evicted_us.is_some() => {}
            (Ownership::Ours, None) if !is_atomic => self.primary.slots[key] = Ownership::Migrating,
            (_, None) => {
                let silently = self.primary.keys[key].borrow_mut().take_if(|_| is_atomic);
                let stored = self.remove(key).or(silently);
                (self.primary.slots[key], self.locks[key].away) = (Ownership::Theirs, Some((stored, false)));
                if is_atomic {
                    self.primary.engine.reconsider(&self.primary);
                }
                self.coverage.count("slots moved");
            }
        }
    }

    fn fail_over(&mut self) {
        self.set_outage(Outage::None);
        mem::swap(&mut self.primary, &mut self.replica);
        (self.primary.is_primary, self.replica.is_primary) = (true, false);
        mem::swap(&mut self.primary.slots, &mut self.replica.slots);
        self.primary.engine.promoted(&self.primary);
        self.replica.engine.demoted(&self.replica);
        assert!(self.replica.timer_delay_us().is_some_and(|delay_us| delay_us < 4000), "a demotion sets the timer");
        self.replica.engine.tick(&self.replica);
        self.replica.finish_polls();
        for (_, happening) in self.replica.take_happenings() {
            if let Happening::Answered(handle, answer) = happening {
                let call = self.calls.remove(&handle).expect("a call is answered once");
                assert!(call.has_hung_up || answer == Answer::Refused(Refusal::NotPrimary), "{call:?} gets {answer:?}");
            }
        }
        self.replica.unreported.take();
        assert!(self.calls.is_empty(), "a replica keeps {:?} waiting", self.calls);
        mem::swap(&mut self.highest_fence, &mut self.replica_fence);
        self.begin_anew();
        self.coverage.count("failovers");
    }

    fn restart(&mut self, from_aof: bool) {
        let Node { settings, is_cluster, may_evict, .. } = self.primary;
        let (per_db, slots) = (self.primary.keys_per_db(), self.primary.slots.clone());
        let fresh = Node::new(&self.clock, self.locks.len() / per_db, per_db, settings);
        let old = mem::replace(&mut self.primary, Node { is_loading: true, is_cluster, may_evict, slots, ..fresh });
        self.primary_since_us = self.clock.steady_us.get();
        self.highest_fence = Fence(0);
        let (node, open_us) = (&self.primary, self.clock.open_us.replace(0));
        for (key, stored) in old.keys.into_iter().enumerate() {
            let Some(mut stored) = stored.into_inner() else { continue };
            if let Value::Lock(holds) = &mut stored.value {
                self.highest_fence = holds.iter().map(|hold| hold.fence).fold(self.highest_fence, Fence::max);
                *holds = if from_aof { rewrite(node, key, holds) } else { load(node, key, holds) };
            }
            node.keys[key].replace(Some(stored));
        }
        self.clock.open_us.set(open_us);
        self.primary.happenings.take();
        self.primary.is_loading = false;
        self.calls.clear();
        self.begin_anew();
        self.coverage.count("restarts");
    }

    /// Places, ties and evicted holds do not reach a new primary.
    fn begin_anew(&mut self) {
        self.primary_since_us = self.clock.steady_us.get();
        self.untold.clear();
        self.boxed.clear();
        for lock in &mut self.locks {
            let mut ledger = if lock.evicted_us.is_some() { Ledger::default() } else { mem::take(&mut lock.ledger) };
            ledger.untie_all();
            *lock = Known { ledger, away: lock.away.take(), ..Known::default() };
        }
    }

    /// Everyone leaves, and every lease runs out.
    pub fn wind_up(&mut self) {
        (0..self.connections.len()).for_each(|connection| self.close(connection));
        while !self.primary.mailboxes.borrow().live.is_empty() {
            self.calm();
        }
        self.calm();
        self.inflict(&Fault::StepClock { ms: 1000 * 3_600_000, is_in_ring: false });
        self.calm();
        for key in 0..self.locks.len() {
            let cancel = Command {
                connection: 0,
                is_in_multi: false,
                key,
                token: "a",
                verb: Verb::Cancel,
                right_fence: None,
                renews: false,
                releases: false,
                mailbox: None,
            };
            self.inflict(&Fault::Sweep(key));
            self.primary.slots[key] = Ownership::Ours;
            self.send(&cancel);
            assert!(self.locks[key].ledger.0.is_empty(), "{:?} is left", self.locks[key].ledger);
        }
        // A timer is not stopped when its work ends early.
        self.clock.pass(self.primary.timer_delay_us().unwrap_or(0));
        self.pass(300);
        assert!(self.calls.is_empty() && self.untold.is_empty(), "{:?} and {:?} get no word", self.calls, self.untold);
        for node in [&self.primary, &self.replica] {
            let is_at_rest =
                node.engine.keeps_nothing() && node.timer.get().is_none() && !node.watches_connections.get();
            assert!(is_at_rest, "something is left, with the timer at {:?}", node.timer_delay_us());
        }
    }
}

/// Through the form of an RDB or a DUMP.
pub fn load(node: &Node, key: KeyIndex, holds: &Holds) -> Holds {
    let mut loaded = Holds::default();
    for hold in holds.iter() {
        let mut bytes = Vec::new();
        format::encode_hold(hold, &mut bytes);
        format::load_hold(&bytes, &mut loaded).expect("what was stored can be loaded");
    }
    node.unreported.borrow_mut().excuse(|_, fence| loaded.iter().any(|hold| hold.fence == fence));
    node.engine.loaded(node, Some(node.name(key)), &loaded);
    loaded
}

/// Through the form of a rewritten AOF.
fn rewrite(node: &Node, key: KeyIndex, holds: &Holds) -> Holds {
    format::in_commands(holds, &mut Vec::new(), |change| {
        node.engine.replay_change(node, node.name(key), change).expect("what was stored can be replayed");
    });
    node.keys[key].take().and_then(|stored| stored.holds().cloned()).expect("the AOF makes the lock")
}
