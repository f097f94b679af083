//! The connections between primaries and replicas: their lag, their resyncs and their ends.

use std::collections::VecDeque;

use super::machine::State;
use super::setup::{LONG_LEASE_MS, SECOND};
use super::stream::{Entry, Position, Snapshot};
use super::world::World;
use crate::action::{chance, pick};
use crate::node::Outage;
use lock_core::engine::{self, Offset};
use lock_core::lock::format;

const REPL_TIMEOUT_US: i64 = 60 * SECOND;
const PING_US: i64 = 10 * SECOND;

pub struct Link {
    pub primary: usize,
    pub replica: usize,
    /// One end can have closed without the other knowing.
    pub is_open_at_primary: bool,
    pub is_open_at_replica: bool,
    /// From when the primary lists it, unless it does already.
    online_at_us: Option<i64>,
    /// The copy of a full sync, and when it has arrived.
    copy: Option<(i64, Snapshot)>,
    /// On their way, each with the earliest time of its arrival.
    entries: VecDeque<(i64, Position, Entry)>,
    acks: VecDeque<(i64, Offset)>,
    pub acked: Offset,
    /// When both ends last ran and could reach each other.
    heard_us: i64,
    pub stalled_until_us: i64,
}

impl Link {
    pub fn is_up(&self) -> bool {
        self.is_open_at_primary && self.is_open_at_replica && self.online_at_us.is_none() && self.copy.is_none()
    }
}

pub fn address(machine: usize) -> String {
    ["a:1", "b:1", "c:1"][machine].into()
}

impl World<'_> {
    fn can_reach(&self, one: usize, other: usize) -> bool {
        self.machines[one].is_cut_off == self.machines[other].is_cut_off
    }

    fn arrival_us(&mut self) -> i64 {
        self.now_us() + self.rng.i64(20..=self.setup.longest_lag_us)
    }

    pub fn send_entry(&mut self, primary: usize, position: Position, entry: &Entry) {
        for index in 0..self.links.len() {
            if self.links[index].primary == primary && self.links[index].is_open_at_primary {
                let arrival_us = self.arrival_us();
                self.links[index].entries.push_back((arrival_us, position, entry.clone()));
            }
        }
    }

    pub fn next_entry_us(&self, link: &Link) -> Option<i64> {
        let at_us = link.copy.as_ref().map(|copy| copy.0).or(link.entries.front().map(|entry| entry.0))?;
        let flows =
            link.is_open_at_replica && link.online_at_us.is_none() && self.can_reach(link.primary, link.replica);
        (flows && self.machines[link.replica].runs()).then_some(at_us.max(link.stalled_until_us))
    }

    pub fn next_ack_us(&self, link: &Link) -> Option<i64> {
        let (at_us, _) = link.acks.front()?;
        let flows = link.is_open_at_primary && self.can_reach(link.primary, link.replica);
        (flows && self.machines[link.primary].runs()).then_some(*at_us)
    }

    pub fn deliver_entry(&mut self, index: usize) {
        let Link { primary, replica, .. } = self.links[index];
        let now_us = self.now_us();
        if let Some((_, copy)) = self.links[index].copy.take() {
            self.load_copy(replica, copy);
            self.send_ack(index);
        } else if let Some((sent_us, position, entry)) = self.links[index].entries.pop_front() {
            self.machines[replica].append(position, &entry, now_us);
            self.turn(replica, |node| entry.apply(node));
            match entry {
                Entry::GetAck => self.send_ack(index),

                Entry::Grace(payload) => {
                    let left_ms = format::decode_grace(&payload).ok().flatten().expect("it was applied");
                    trace!(self, "{replica} is told of a grace period of {left_ms} ms");
                    // It counts from its arrival.
                    let delay_ms = (now_us - sent_us + self.setup.longest_lag_us) / 1000 + 2;
                    let limit = self.machines[primary].grace_limit + delay_ms;
                    let machine = &mut self.machines[replica];
                    machine.inherited_limit = limit;
                    machine.grace_limit = machine.grace_limit.max(limit);
                    // A partial resync can repeat an old message, whose time stays in the horizon.
                    machine.needed_horizon = machine.needed_horizon.max(now_us / 1000 + left_ms);
                }
                _ => self.machines[replica].note_replayed(&entry),
            }
        }
        if self.links[index].is_open_at_primary {
            self.machines[primary].delivered[replica] = self.machines[replica].backlog.end().offset;
        }
    }

    fn load_copy(&mut self, replica: usize, copy: Snapshot) {
        trace!(self, "{replica} loads a full copy");
        let now = self.now();
        self.turn(replica, |node| {
            node.engine.full_sync_began(node);
            Entry::Flush(None).apply(node);
            node.engine.full_sync_began(node);
        });
        let machine = &mut self.machines[replica];
        machine.load(&copy, &[]);
        machine.begin_stream(copy.position);
        (machine.saved, machine.aof) = (Some(copy), Vec::new());
        machine.grace_limit = machine.grace_limit.max(now + LONG_LEASE_MS + 2);

        self.coverage.count("full resyncs");
    }

    fn send_ack(&mut self, index: usize) {
        let ack = (self.arrival_us(), self.machines[self.links[index].replica].backlog.end().offset);
        self.links[index].acks.push_back(ack);
    }

    pub fn deliver_ack(&mut self, index: usize) {
        let link = &mut self.links[index];
        link.acked = link.acks.pop_front().expect("one is due").1;
        let primary = link.primary;
        self.list_links(primary);
        self.turn(primary, |_| ());
    }

    fn list_links(&mut self, primary: usize) {
        let is_listed =
            |link: &&Link| link.primary == primary && link.is_open_at_primary && link.online_at_us.is_none();
        let listed = self.links.iter().filter(is_listed);
        self.machines[primary].node.peers.links =
            listed.map(|link| engine::Link { address: address(link.replica), acked: link.acked }).collect();
    }

    fn links_changed(&mut self, primary: usize, has_come_online: bool) {
        self.list_links(primary);
        self.turn(primary, |node| node.engine.replicas_changed(has_come_online));
    }

    /// What it had not sent yet is lost, unless `has_flushed`.
    pub fn close_links(&mut self, machine: usize, has_flushed: bool) {
        for link in &mut self.links {
            link.is_open_at_replica &= link.replica != machine;
            if link.primary == machine && std::mem::take(&mut link.is_open_at_primary) {
                if link.online_at_us.is_some() {
                    link.copy = None;
                }
                if link.online_at_us.is_some() || !has_flushed {
                    link.entries.clear();
                }
            }
        }
        self.list_links(machine);
    }

    pub fn poll_links(&mut self) {
        (0..self.links.len()).for_each(|index| self.poll_link(index));
        self.links.retain(|link| link.is_open_at_primary || link.is_open_at_replica);
        let now_us = self.now_us();
        for index in 0..self.machines.len() {
            let machine = &mut self.machines[index];
            if !machine.runs() || now_us < machine.cron_us {
                continue;
            }
            machine.cron_us = now_us + SECOND - 50_000;
            let own = self.links.iter().position(|link| link.replica == index && link.is_open_at_replica);
            match (machine.follows, own) {
                (Some(_), Some(link)) if self.links[link].copy.is_none() => self.send_ack(link),
                (Some(primary), None) => self.connect(index, primary),
                (None, _) if now_us >= machine.ping_us && machine.node.outage != Outage::Paused => {
                    machine.ping_us = now_us + PING_US;
                    self.propagate(index, Entry::Ping);
                }
                _ => {}
            }
        }
    }

    fn poll_link(&mut self, index: usize) {
        let Link { primary, replica, .. } = self.links[index];
        let now_us = self.now_us();
        let (can_reach, link) = (self.can_reach(primary, replica), &mut self.links[index]);
        let states = [primary, replica].map(|machine| self.machines[machine].state);
        let [primary_runs, replica_runs] = states.map(|state| state == State::Running);
        if can_reach && primary_runs && replica_runs {
            link.heard_us = now_us;
        }
        let has_timed_out = now_us - link.heard_us > REPL_TIMEOUT_US;
        let sees_close = can_reach && !states.contains(&State::PoweredOff);
        let is_drained = link.entries.is_empty() && link.copy.is_none();
        if replica_runs && (has_timed_out || (sees_close && !link.is_open_at_primary && is_drained)) {
            link.is_open_at_replica = false;
        }
        if !primary_runs || !link.is_open_at_primary {
            return;
        }
        if has_timed_out || (sees_close && !link.is_open_at_replica) {
            link.is_open_at_primary = false;
            link.entries.clear();
            link.copy = None;
            trace!(self, "{primary} loses its link to {replica}");
            self.links_changed(primary, false);
        } else if link.online_at_us.take_if(|at_us| *at_us <= now_us && can_reach).is_some() {
            trace!(self, "{primary} lists {replica} as online");
            self.links_changed(primary, true);
        }
    }

    fn connect(&mut self, replica: usize, primary: usize) {
        let source = &self.machines[primary];
        if !source.runs() || !source.node.is_primary || !self.can_reach(primary, replica) {
            return;
        }
        let now_us = self.now_us();
        let missed = source.backlog.after(self.machines[replica].backlog.end()).filter(|_| chance(&mut self.rng, 80));
        let entries =
            missed.into_iter().flatten().map(|(position, entry)| (now_us, *position, entry.clone())).collect();
        // The longest is `repl-diskless-sync-delay`.
        let online_at_us = now_us + missed.map_or_else(|| pick(&mut self.rng, &[0, SECOND, 5 * SECOND]), |_| 0);
        let copy = missed.is_none().then(|| (online_at_us + self.rng.i64(0..SECOND), source.snapshot()));
        if missed.is_some() {
            self.machines[primary].delivered[replica] = self.machines[replica].backlog.end().offset;
            self.coverage.count("partial resyncs");
        }
        trace!(
            self,
            "{replica} connects to {primary}, for a {} resync",
            if copy.is_some() { "full" } else { "partial" }
        );
        self.links.push(Link {
            primary,
            replica,
            is_open_at_primary: true,
            is_open_at_replica: true,
            online_at_us: Some(online_at_us),
            copy,
            entries,
            acks: VecDeque::new(),
            acked: 0,
            heard_us: now_us,
            stalled_until_us: 0,
        });
        self.poll_link(self.links.len() - 1);
    }
}
