//! All machines and their clients, the passing of time, and what follows from each thing that an engine does.

use std::cell::RefCell;
use std::rc::Rc;

use fastrand::Rng;

use super::calls::Call;
use super::clients::Sent;
use super::failover::Failover;
use super::faults::Event;
use super::leases::Leases;
use super::levels::Watch;
use super::links::Link;
use super::machine::Machine;
use super::setup::Setup;
use super::stops::Stops;
use super::stream::{Entry, Position};
use super::voters::Voter;
use crate::disk::Disk;
use crate::episode::Coverage;
use crate::node::{Clock, Happening, Node};
use lock_core::command::settings::Settings;
use lock_core::lock::format::{self, Record};
use lock_core::lock::{Connection, Millis};

/// Of heartbeats, and of the simulator's own look at connections, voters and time limits.
pub const POLL_US: i64 = 100_000;

pub struct World<'a> {
    pub setup: Setup,
    pub rng: Rng,
    pub clock: Rc<Clock>,
    pub machines: Vec<Machine>,
    pub links: Vec<Link>,
    pub voters: Vec<Voter>,
    /// The primary, as most voters see it.
    pub leader: usize,
    pub failover: Failover,
    /// The rest of the present fault.
    pub events: Vec<(i64, Event)>,
    /// When something was last wrong, and since when the system has been whole.
    pub troubled_us: i64,
    pub whole_since_us: Option<i64>,
    /// Whether SWAPDB has run since the system was last whole.
    pub has_swapped: bool,
    pub calls: Vec<Call>,
    /// Calls whose success is in a box, and those whose box has lapsed while their hold may last.
    pub boxed: Vec<Call>,
    /// Connections with AUTORENEW, each with its machine.
    pub tied: Vec<(usize, Connection)>,
    pub leases: Leases,
    pub watches: Vec<Watch>,
    pub stops: Stops,
    pub coverage: &'a mut Coverage,
    pub history: Option<&'a mut Vec<String>>,
    poll_us: i64,
    last_id: u64,
}

#[derive(Clone, Copy)]
enum Due {
    Poll,
    Event(usize),
    Heartbeat(usize),
    Timer(usize),
    Disk(usize),
    Entry(usize),
    Ack(usize),
}

impl<'a> World<'a> {
    pub fn new(setup: Setup, mut rng: Rng, coverage: &'a mut Coverage, history: Option<&'a mut Vec<String>>) -> Self {
        let clock = Clock::new(2);
        let machine = |index: usize| {
            let disk = Some(Rc::new(RefCell::new(Disk::new(setup.longest_sync_us, rng.fork()))));
            let node = Node { disk, ..Node::unstarted(&clock, 0, 0, Settings::default()) };
            Machine::new(node, (index > 0).then_some(0))
        };
        let now_us = clock.wall_us.get();
        let mut world = Self {
            machines: (0..setup.machines).map(machine).collect(),
            links: Vec::new(),
            voters: vec![Voter::default(); setup.voters],
            leader: 0,
            failover: Failover::default(),
            events: Vec::new(),
            troubled_us: now_us,
            whole_since_us: None,
            has_swapped: false,
            calls: Vec::new(),
            boxed: Vec::new(),
            tied: Vec::new(),
            leases: Leases::new(setup.keys()),
            watches: Vec::new(),
            stops: Stops::default(),
            poll_us: now_us,
            last_id: 0,
            setup,
            rng,
            clock,
            coverage,
            history,
        };
        trace!(world, "{:?}, at {}", world.setup, world.clock.now());
        (0..world.machines.len()).for_each(|machine| world.start(machine));
        world
    }

    /// The wall clock never steps here, so it serves for all times.
    pub fn now_us(&self) -> i64 {
        self.clock.wall_us.get()
    }

    pub fn now(&self) -> Millis {
        self.clock.now()
    }

    pub fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn pass(&mut self, us: i64) {
        let end_us = self.now_us() + us;
        (0..self.machines.len()).for_each(|machine| self.end_turn(machine));
        for turns in 0.. {
            assert!(turns < 10_000 + us / 50, "something spins");
            let (due_us, due) = self.next_due();
            self.clock.pass((due_us.min(end_us) - self.now_us()).max(0));
            if due_us > end_us {
                break;
            }
            self.run(due);
        }
    }

    fn next_due(&self) -> (i64, Due) {
        let mut next = (self.poll_us, Due::Poll);
        let mut offer = |at_us: Option<i64>, due| match at_us {
            Some(at_us) if at_us < next.0 => next = (at_us, due),
            _ => {}
        };
        self.events.iter().enumerate().for_each(|(index, (at_us, _))| offer(Some(*at_us), Due::Event(index)));
        for (index, machine) in self.machines.iter().enumerate().filter(|(_, machine)| machine.runs()) {
            offer(Some(machine.heartbeat_us), Due::Heartbeat(index));
            offer(machine.node.timer.get().map(|(wall_us, _)| wall_us), Due::Timer(index));
            offer(machine.node.disk().due_us(), Due::Disk(index));
        }
        for (index, link) in self.links.iter().enumerate() {
            offer(self.next_entry_us(link), Due::Entry(index));
            offer(self.next_ack_us(link), Due::Ack(index));
        }
        next
    }

    fn run(&mut self, due: Due) {
        let now_us = self.now_us();
        match due {
            Due::Poll => self.poll(),
            Due::Event(index) => {
                let (_, event) = self.events.remove(index);
                self.happen(event);
            }
            Due::Heartbeat(machine) => self.beat(machine),
            Due::Timer(machine) => self.turn(machine, Node::run_due_timers),
            Due::Disk(machine) => {
                if self.machines[machine].node.disk().advance(now_us) {
                    self.turn(machine, |node| node.engine.synced(node, true));
                }
            }
            Due::Entry(link) => self.deliver_entry(link),
            Due::Ack(link) => self.deliver_ack(link),
        }
    }

    fn poll(&mut self) {
        let now_us = self.now_us();
        self.poll_us = now_us + POLL_US;
        self.poll_voters();
        self.machines.iter_mut().for_each(|machine| machine.update_outage(now_us));
        self.poll_links();
        self.supervise();
        self.judge_wholeness();
        self.check_overdue_calls();
        self.check_mailboxes();
        self.check_levels();
        self.check_stops();
    }

    fn beat(&mut self, machine: usize) {
        self.machines[machine].heartbeat_us = self.now_us() + POLL_US + self.rng.i64(0..2000);
        // The server's own expiry finds a key sooner or later.
        let key = self.rng.usize(..self.setup.keys());
        self.machines[machine].node.expire_if_due(key);
        self.absorb(machine, None);
        self.turn(machine, |node| node.engine.heartbeat(node));
    }

    /// A turn of the event loop with one callback in it.
    pub fn turn(&mut self, machine: usize, callback: impl FnOnce(&Node)) {
        callback(&self.machines[machine].node);
        self.absorb(machine, None);
        self.machines[machine].is_in_turn = true;
        self.end_turn(machine);
    }

    pub fn end_turn(&mut self, machine: usize) {
        let Machine { node, is_in_turn, .. } = &mut self.machines[machine];
        if std::mem::take(is_in_turn) {
            if node.watches_event_loop.get() {
                node.engine.before_sleep(node);
                self.absorb(machine, None);
            }
            self.machines[machine].node.finish_polls();
            self.absorb(machine, None);
        }
    }

    /// Goes through what an engine has done in one callback or command.
    pub fn absorb(&mut self, machine: usize, sent: Option<&Sent>) {
        let happenings = self.machines[machine].node.take_happenings();
        let (offset, mut has_asked) = (self.machines[machine].node.peers.offset, false);
        let is_primary = self.machines[machine].node.is_primary;
        for (at, happening) in happenings {
            match happening {
                Happening::OpenedToWrite(_) => {}
                // A replica passes what it replays on to its AOF.
                Happening::ReplicatedVerbatim(_) if !is_primary => {}
                Happening::ReplicatedVerbatim(key) => {
                    let token = sent.expect("only a command is passed on").token;
                    self.propagate(machine, Entry::Release(key, token));
                    self.hold_ended(machine, key, token.as_bytes(), sent);
                }
                Happening::Replicated(key, change) => {
                    self.propagate(machine, Entry::Apply(key, change[..].into()));
                    for record in format::decode_changes(&change).expect("a change can be read") {
                        trace!(self, "    {machine} key {key}: {}", describe(&record, at));
                        match record {
                            Record::Put(hold) => self.hold_written(machine, key, &hold, (at, sent)),
                            Record::Drop(token) => self.hold_ended(machine, key, token.bytes(), sent),
                        }
                    }
                }
                Happening::Expired(key) => {
                    self.propagate(machine, Entry::Delete(key));
                    self.keys_emptied(machine, |emptied| emptied == key);
                }
                Happening::Answered(handle, answer) => self.answered(machine, handle, answer, (at, sent)),
                Happening::Delivered(handle, until) => self.delivered(machine, handle, until, at),
                Happening::Dropped(handle) => {
                    self.boxed.retain(|call| (call.machine, call.handle) != (machine, handle))
                }
                Happening::Lapsed(handle) => self.lapsed(machine, handle),
                Happening::Published(token) => {
                    self.machines[machine].node.unreported.borrow_mut().excuse(|other, _| *other == token);
                    self.keep_notified_levels(machine, token.bytes());
                }
                Happening::AskedForAcks => {
                    has_asked = true;
                    self.propagate(machine, Entry::GetAck);
                }
                Happening::ToldReplicas(payload) => self.propagate(machine, Entry::Grace(payload.into())),
                Happening::Logged(line) => self.logged(machine, &line),
            }
        }
        let is_alone = self.machines[machine].node.peers.offset == offset + 1;
        assert!(!has_asked || is_alone, "GETACK is wrapped in MULTI, where a replica does not answer it");
    }

    pub fn propagate(&mut self, machine: usize, entry: Entry) {
        let position = Position { offset: self.machines[machine].backlog.end().offset + 1, id: self.new_id() };
        let now_us = self.now_us();
        self.machines[machine].append(position, &entry, now_us);
        self.send_entry(machine, position, &entry);
    }
}

fn describe(record: &Record, now: Millis) -> String {
    match record {
        Record::Put(hold) => format!("put {hold:?}, for {} ms", hold.deadline - now),
        Record::Drop(token) => format!("drop {token:?}"),
    }
}
