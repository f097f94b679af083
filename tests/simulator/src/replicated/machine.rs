//! One server, with what it keeps on its disk and what the checks remember of it.

use super::setup::{LONG_LEASE_MS, MOST_MACHINES};
use super::stream::{Backlog, Entry, Position, Snapshot};
use super::voters::Contact;
use crate::node::{KeyIndex, Node, Outage};
use lock_core::engine::Offset;
use lock_core::lock::format::{self, Record};
use lock_core::lock::{Hold, Millis};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Running,
    Frozen,
    /// The process has ended, and its connections are closed.
    Stopped,
    /// Nothing answers, so peers see their connections as open.
    PoweredOff,
}

pub struct Machine {
    pub node: Node,
    pub state: State,
    /// Its primary, as its configuration file has it.
    pub follows: Option<usize>,
    /// Whether it is on the smaller side of a partition.
    pub is_cut_off: bool,
    pub backlog: Backlog,
    /// The RDB, or the base of the AOF.
    pub saved: Option<Snapshot>,
    /// Each with the time of its write.
    pub aof: Vec<(i64, Entry)>,
    pub contacts: Vec<Contact>,
    pub heartbeat_us: i64,
    /// Of the replication's work of each second.
    pub cron_us: i64,
    pub ping_us: i64,
    pub paused_until_us: i64,
    pub cluster_down_until_us: i64,
    /// Commands have run since its last `before_sleep`.
    pub is_in_turn: bool,

    /// When it last started, woke or was promoted.
    pub awake_since_us: i64,
    /// When it was last seen unable to write.
    pub unwritable_us: i64,
    /// How much of its stream each other machine has had.
    pub delivered: [Offset; MOST_MACHINES],
    /// The horizon that the holds it has seen need.
    pub needed_horizon: Millis,
    /// The contract allows it no grace period after this.
    pub grace_limit: Millis,
    /// The same, for the last grace period that a primary told it of.
    pub inherited_limit: Millis,
    pub may_have_damaged_file: bool,
}

impl Machine {
    pub fn new(node: Node, follows: Option<usize>) -> Self {
        Self {
            node,
            state: State::Stopped,
            follows,
            is_cut_off: false,
            backlog: Backlog::default(),
            saved: None,
            aof: Vec::new(),
            contacts: Vec::new(),
            heartbeat_us: 0,
            cron_us: 0,
            ping_us: 0,
            paused_until_us: 0,
            cluster_down_until_us: 0,
            is_in_turn: false,
            awake_since_us: 0,
            unwritable_us: 0,
            delivered: [0; MOST_MACHINES],
            needed_horizon: 0,
            grace_limit: 0,
            inherited_limit: 0,
            may_have_damaged_file: false,
        }
    }

    pub fn runs(&self) -> bool {
        self.state == State::Running
    }

    pub fn takes_writes(&self) -> bool {
        self.runs() && self.node.is_primary && self.node.outage == Outage::None
    }

    pub fn update_outage(&mut self, now_us: i64) {
        if !self.takes_writes() {
            self.unwritable_us = now_us;
        }
        self.node.outage = match () {
            () if !self.node.is_primary => Outage::None,
            () if now_us < self.paused_until_us => Outage::Paused,
            () if now_us < self.cluster_down_until_us => Outage::ClusterDown,
            () => Outage::None,
        };
    }

    pub fn snapshot(&self) -> Snapshot {
        let keys = self.node.keys.iter().map(|stored| stored.borrow().clone()).collect();
        Snapshot { keys, position: self.backlog.end() }
    }

    pub fn append(&mut self, position: Position, entry: &Entry, now_us: i64) {
        self.backlog.push(position, entry.clone());
        self.node.peers.offset = position.offset;
        if entry.goes_to_aof() {
            self.aof.push((now_us, entry.clone()));
        }
    }

    pub fn begin_stream(&mut self, start: Position) {
        self.backlog = Backlog::starting_at(start);
        self.node.peers.offset = start.offset;
    }

    pub fn note_hold(&mut self, hold: &Hold, now: Millis) {
        self.needed_horizon = self.needed_horizon.max(hold.deadline.min(now + LONG_LEASE_MS));
    }

    /// What a primary loads from its own disk needs no horizon.
    pub fn note_received(&mut self, hold: &Hold) {
        if !self.node.is_primary {
            self.note_hold(hold, self.node.clock.now());
        }
    }

    pub fn note_replayed(&mut self, entry: &Entry) {
        let Entry::Apply(_, change) = entry else { return };
        for record in format::decode_changes(change).expect("a change can be read") {
            if let Record::Put(hold) = record {
                self.note_received(&hold);
            }
        }
    }

    pub fn holds(&self, key: KeyIndex) -> Vec<Hold> {
        let stored = self.node.keys[key].borrow();
        stored.iter().filter_map(|stored| stored.holds()).flat_map(|holds| holds.iter().cloned()).collect()
    }

    pub fn live_hold(&self, key: KeyIndex, token: &str) -> Option<Hold> {
        let stored = self.node.keys[key].borrow();
        stored.as_ref()?.holds()?.get(token.as_bytes()).filter(|hold| hold.is_live(self.node.clock.now())).cloned()
    }

    /// A number of `INFO lock`.
    pub fn info(&self, name: &str) -> u64 {
        let mut found = None;
        self.node.engine.report(&self.node, |field, value| found = found.or((field == name).then_some(value)));
        found.expect("INFO has the field")
    }
}
