//! How a server starts and ends, and what its persistence brings back.

use super::links::address;
use super::machine::{Machine, State};
use super::setup::{Persistence, SECOND, Supervisor};
use super::stream::{Entry, Position, Snapshot};
use super::voters::Contact;
use super::world::{POLL_US, World};
use crate::faults::load;
use crate::node::{Node, Value};
use lock_core::command::settings::{Setting, Settings};
use lock_core::engine::FoundFile;
use lock_core::lock::Millis;

/// The contract's limit on how far the horizon is ahead of need.
const MOST_LEAD_MS: Millis = 5000;
/// A cluster's primary takes no write for this long after its start.
const WRITABLE_DELAY_US: i64 = 2 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Crash,
    PowerCut,
    Shutdown { saves: bool },
}

impl Machine {
    pub fn load(&mut self, snapshot: &Snapshot, aof: &[(i64, Entry)]) {
        self.node.is_loading = true;
        for (key, mut stored) in snapshot.keys.iter().cloned().enumerate() {
            if let Some(Value::Lock(holds)) = stored.as_mut().map(|stored| &mut stored.value) {
                *holds = load(&self.node, key, holds);
                holds.iter().for_each(|hold| self.note_received(hold));
            }
            self.node.keys[key].replace(stored);
        }
        for (_, entry) in aof {
            entry.apply(&self.node);
            self.note_replayed(entry);
        }
        self.node.is_loading = false;
        self.node.happenings.take();
    }
}

impl World<'_> {
    pub fn start(&mut self, index: usize) {
        let (now_us, id, setup) = (self.now_us(), self.new_id(), &self.setup);
        let (machine, is_cluster) = (&mut self.machines[index], setup.supervisor == Supervisor::Cluster);
        let mut settings = Settings::default();
        settings.set(Setting::ReplicaTimeoutMs, setup.replica_timeout_ms);
        // A cluster's replica learns its role only after it has loaded its data.
        let (is_primary, disk) = (machine.follows.is_none() || is_cluster, machine.node.disk.take());
        let fresh = Node::unstarted(&self.clock, setup.dbs, setup.keys_per_db, settings);
        machine.node = Node { is_primary, is_cluster, disk, ..fresh };
        machine.node.peers.never_promoted.extend(setup.never_promoted.map(address));
        machine.contacts = vec![Contact::new(now_us); setup.voters];
        (machine.state, machine.awake_since_us, machine.unwritable_us) = (State::Running, now_us, now_us);
        (machine.heartbeat_us, machine.paused_until_us) = (now_us + self.rng.i64(0..POLL_US), 0);
        machine.cluster_down_until_us = if is_cluster { now_us + WRITABLE_DELAY_US } else { 0 };
        machine.delivered.fill(0);

        let (node, bytes) = (&machine.node, machine.node.disk().cached.clone());
        let found = bytes.as_deref().map(|bytes| FoundFile { bytes, is_own: true });
        node.engine.start(node, found, setup.persistence == Persistence::AofAlways);
        self.absorb(index, None);

        let machine = &mut self.machines[index];
        let (saved, aof) = match self.setup.persistence {
            Persistence::None => (None, Vec::new()),
            Persistence::Snapshots => (machine.saved.clone(), Vec::new()),
            Persistence::AofEverySecond | Persistence::AofAlways => (machine.saved.clone(), machine.aof.clone()),
        };
        // Only an RDB says where in the stream it was made.
        let position = saved.as_ref().filter(|_| self.setup.persistence == Persistence::Snapshots);
        machine.begin_stream(position.map_or(Position { offset: 0, id }, |saved| saved.position));
        machine.load(&saved.unwrap_or_default(), &aof);
        if is_cluster && machine.follows.is_some() {
            machine.node.is_primary = false;
            self.turn(index, |node| node.engine.demoted(node));
        }
        self.machines[index].update_outage(now_us);
    }

    pub fn exit(&mut self, index: usize, exit: Exit) {
        let (now_us, persistence) = (self.now_us(), self.setup.persistence);
        let mut is_clean = persistence == Persistence::AofAlways;
        if let Exit::Shutdown { saves } = exit {
            if saves {
                self.save(index);
            }
            let is_saved = persistence != Persistence::None && (saves || persistence != Persistence::Snapshots);
            let node = &self.machines[index].node;
            let has_lock_keys = node.keys.iter().any(|stored| stored.borrow().is_some());
            node.engine.shutting_down(node, is_saved, has_lock_keys);
            self.absorb(index, None);
            is_clean |= is_saved || !has_lock_keys;
        }
        let machine = &mut self.machines[index];
        // Each writing and reading of the file may round a grace period up.
        machine.grace_limit += 3;
        if is_clean {
            machine.needed_horizon = 0;
        } else {
            machine.grace_limit = machine.grace_limit.max(machine.needed_horizon + MOST_LEAD_MS);
        }
        (machine.state, machine.is_in_turn) = (State::Stopped, false);
        if exit == Exit::PowerCut {
            (machine.state, machine.may_have_damaged_file) = (State::PoweredOff, true);
            machine.node.disk().cut_power();
            if persistence != Persistence::AofAlways {
                let synced_us = now_us - self.rng.i64(0..2 * SECOND);
                machine.aof.retain(|(written_us, _)| *written_us < synced_us);
                if machine.node.is_primary {
                    // The contract's exception: a new record takes half a second, a heartbeat and the disk's time.
                    self.leases.shorten_since((now_us - 6 * SECOND / 10 - self.setup.disk_wait_us()) / 1000 - 5);
                }
            }
        }
        machine.node.disk().end_process();
        // A new file has no header until the thread that syncs it has run.
        machine.may_have_damaged_file |= machine.node.disk().lacks_first_header();
        let has_flushed = matches!(exit, Exit::Shutdown { .. }) || (exit == Exit::Crash && self.rng.bool());
        self.close_links(index, has_flushed);
        self.calls.retain(|call| call.machine != index);
        self.boxed.retain(|call| call.machine != index);
        self.tied.retain(|(machine, _)| *machine != index);
        self.watches.retain(|watch| watch.machine != index);
    }

    /// SAVE, or a rewrite of the AOF.
    pub fn save(&mut self, index: usize) {
        let machine = &mut self.machines[index];
        (machine.saved, machine.aof) = (Some(machine.snapshot()), Vec::new());
    }
}
