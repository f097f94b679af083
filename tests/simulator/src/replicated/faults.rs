//! Faults, one at a time with the system whole in between.

use super::machine::State;
use super::process::Exit;
use super::setup::{SECOND, Supervisor};
use super::world::{POLL_US, World};
use crate::action::{chance, pick};

#[derive(Clone, Copy, Debug)]
pub enum Event {
    Exit(usize, Exit),
    Start(usize),
    Freeze(usize),
    Wake(usize),
    /// The machines on the smaller side, as bits, and how many voters are there.
    Partition {
        machines: u8,
        voters: usize,
    },
    VoterStops,
    /// Ends a partition, and starts a voter that has stopped.
    Heal,
    /// The stream to a replica stands still.
    Stall {
        replica: usize,
        us: i64,
    },
    /// `CLIENT KILL TYPE master`.
    Disconnect(usize),
    /// SENTINEL FAILOVER, CLUSTER FAILOVER FORCE, or REPLICAOF NO ONE.
    ForcedFailover,
    /// FAILOVER or CLUSTER FAILOVER, which pause writes until the replica has them all.
    PlannedFailover(usize),
    /// Only keeps the system from counting as whole.
    Wait,
}

impl World<'_> {
    pub fn begin_fault(&mut self) {
        if self.whole_since_us.is_none() {
            return;
        }
        self.check_whole();
        let (leader, machines) = (self.leader, self.machines.len());
        let replica = (leader + self.rng.usize(1..machines.max(2))) % machines;
        let victim = if chance(&mut self.rng, 70) { leader } else { replica };
        let longest_us = pick(&mut self.rng, &[1, 3, 3, 10, 25, 80]) * SECOND;
        // Some end just as their failover begins.
        let us = match chance(&mut self.rng, 25) {
            true => self.setup.down_after_us + self.rng.i64(0..2 * SECOND),
            false => self.rng.i64(0..longest_us),
        };
        let exits = [Exit::Crash, Exit::PowerCut, Exit::Shutdown { saves: self.rng.bool() }];
        let exit = pick(&mut self.rng, &exits);
        let plan = match self.rng.u8(..if machines == 1 { 6 } else { 15 }) {
            0..5 => vec![(0, Event::Exit(victim, exit)), (us, Event::Start(victim))],
            5 | 6 => vec![(0, Event::Freeze(victim)), (us, Event::Wake(victim))],
            7..10 => {
                let is_cluster = self.setup.supervisor == Supervisor::Cluster;
                // In a cluster, the voters on the larger side must be most primaries.
                let voters = self.rng.usize(..=self.setup.voters.saturating_sub(1 + usize::from(is_cluster)) / 2);
                let machines = 1 << victim | if self.rng.bool() { 1 << self.rng.usize(..machines) } else { 0 };
                vec![(0, Event::Partition { machines, voters }), (us, Event::Heal)]
            }
            10 => {
                // Too short for the replica to be left out.
                let lag_us = self.rng.i64(0..3 * SECOND);
                let stall = Event::Stall { replica, us: lag_us + SECOND };
                // A server notices only a freeze of over 2 s.
                let (stop, resume, us) = match self.rng.bool() {
                    true => (Event::Exit(leader, exit), Event::Start(leader), us),
                    false => (Event::Freeze(leader), Event::Wake(leader), us + 2 * SECOND + POLL_US),
                };
                vec![(0, stall), (lag_us, stop), (lag_us + us, resume)]
            }
            11 if self.rng.bool() => vec![(0, Event::Stall { replica, us }), (us, Event::Wait)],
            11 => vec![(0, Event::Disconnect(replica))],
            12 if !self.voters.is_empty() => vec![(0, Event::VoterStops), (us, Event::Heal)],
            13 => vec![(0, Event::PlannedFailover(self.candidate().expect("the system is whole")))],
            _ => vec![(0, Event::ForcedFailover)],
        };
        let now_us = self.now_us();
        self.events.extend(plan[1..].iter().map(|(after_us, event)| (now_us + after_us, *event)));
        self.happen(plan[0].1);
    }

    pub fn happen(&mut self, event: Event) {
        trace!(self, "FAULT {event:?}");
        let now_us = self.now_us();
        (self.troubled_us, self.whole_since_us) = (now_us, None);
        match event {
            Event::Exit(machine, exit) => {
                self.exit(machine, exit);
                self.coverage.count(match exit {
                    Exit::Crash => "crashes",
                    Exit::PowerCut => "power cuts",
                    Exit::Shutdown { .. } => "shutdowns",
                });
            }
            Event::Start(machine) => self.start(machine),
            Event::Freeze(machine) => {
                self.end_turn(machine);
                self.machines[machine].state = State::Frozen;
                self.coverage.count("freezes");
            }
            Event::Wake(machine) => {
                let machine = &mut self.machines[machine];
                (machine.state, machine.awake_since_us, machine.unwritable_us) = (State::Running, now_us, now_us);
                // Clients may be served first.
                machine.heartbeat_us = now_us + self.rng.i64(0..POLL_US);
            }
            Event::Partition { machines, voters } => {
                self.machines.iter_mut().enumerate().for_each(|(at, one)| one.is_cut_off = machines >> at & 1 == 1);
                self.voters[..voters].iter_mut().for_each(|voter| voter.is_cut_off = true);
                self.coverage.count("partitions");
            }
            Event::VoterStops => self.voters[0].is_down = true,
            Event::Heal => {
                self.machines.iter_mut().for_each(|machine| machine.is_cut_off = false);
                self.voters.fill(Default::default());
            }
            Event::Stall { replica, us } => {
                let links = self.links.iter_mut().filter(|link| link.replica == replica);
                links.for_each(|link| link.stalled_until_us = now_us + us);
            }
            Event::Disconnect(replica) => self.close_links(replica, true),
            Event::ForcedFailover => self.failover.promotion_us = Some(now_us),
            Event::PlannedFailover(replica) => self.hand_over(replica),
            Event::Wait => {}
        }
    }

    fn hand_over(&mut self, replica: usize) {
        let (now_us, leader) = (self.now_us(), self.leader);
        self.pause(leader, SECOND);
        if self.machines[replica].backlog.end() == self.machines[leader].backlog.end() {
            self.follow(leader, replica);
            self.promote(replica);
            self.coverage.count("planned failovers");
        } else {
            self.events.push((now_us + POLL_US, Event::PlannedFailover(replica)));
        }
    }

    pub fn pause(&mut self, machine: usize, us: i64) {
        let (now_us, machine) = (self.now_us(), &mut self.machines[machine]);
        machine.paused_until_us = machine.paused_until_us.max(now_us + us);
        machine.update_outage(now_us);
    }

    /// The system is whole once nothing has been wrong for as long as it takes to count replicas and sync their number.
    pub fn judge_wholeness(&mut self) {
        if self.whole_since_us.is_some() {
            return;
        }
        let (now_us, leader) = (self.now_us(), self.leader);
        let is_linked = self.links.len() + 1 == self.machines.len()
            && self.links.iter().all(|link| link.is_up() && link.primary == leader && link.stalled_until_us < now_us);
        let is_quiet = self.events.is_empty() && self.failover.promotion_us.is_none();
        if !is_linked || !is_quiet || !self.machines[leader].takes_writes() {
            self.troubled_us = now_us;
        } else if now_us - self.troubled_us > 3 * SECOND + self.setup.disk_wait_us() {
            trace!(self, "WHOLE");
            self.whole_since_us = Some(now_us);
            self.limit_grace_of_replicas();
            self.save_after_swap();
        }
    }
}
