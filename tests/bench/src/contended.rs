//! Many connections on one lock. Each releases as soon as it is granted, and asks again as soon as it has released.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};

use crate::Effort;
use crate::contender::{Commands, Kind, LEASE_MS, check_release, is_grant, key, token};
use crate::results::{CPU, Results, Waits, jain_index, summary};
use crate::uncontended::{Bench, micros_each};
use crate::wire::{Inbox, Reply, Wire};

pub const POLLING_1_MS: &str = "SET NX + Lua, polling at 1 ms";
pub const GRANTS: &str = "grants/s";
pub const JAIN: &str = "Jain's index";

pub fn table(clients: usize) -> String {
    format!("One lock, {clients} clients")
}

/// A name, the commands, and how long a refused client sleeps if no message wakes it.
type Contender = (&'static str, Kind, Option<Duration>);

const CONTENDERS: [Contender; 6] = [
    (Kind::ListItem.name(), Kind::ListItem, None),
    (Kind::Lock.name(), Kind::Lock, None),
    (Kind::LockResendable.name(), Kind::LockResendable, None),
    (POLLING_1_MS, Kind::Recipe, Some(Duration::from_millis(1))),
    ("SET NX + Lua, polling at 100 ms", Kind::Recipe, Some(Duration::from_millis(100))),
    ("reentrant Lua with pub/sub (our scripts)", Kind::ReentrantLua, None),
];

#[derive(Clone, Copy, PartialEq)]
enum State {
    Asking { was_woken: bool },
    Releasing,
    Sleeping,
}

struct Client {
    stream: TcpStream,
    inbox: Inbox,
    token: String,
    state: State,
    waiting_since: Instant,
    grants: usize,
}

struct Crowd<'a> {
    commands: &'a Commands,
    kind: Kind,
    pause: Option<Duration>,
    key: String,
    poll: Poll,
    clients: Vec<Client>,
    sleepers: VecDeque<(Instant, usize)>,
    waits: Waits,
    sent: usize,
}

pub fn run(effort: Effort, results: &mut Results) {
    let bench = Bench::start("maxclients 5000\ntcp-backlog 4096");
    let mut conn = bench.server.conn();
    // The warm-up and the measurement must each be long enough for every client to have a turn.
    for (clients, warm_up_ms, span_ms) in [(2, 50, 250), (64, 100, 500), (effort.count(4096), 300, 600)] {
        let mut measure = |(_, kind, pause): Contender| {
            let mut crowd = Crowd::connect(&bench, kind, pause, clients);
            crowd.drive(effort.millis(warm_up_ms));
            crowd.forget();
            let (cpu_before, started) = (bench.server.process.cpu_time(), Instant::now());
            crowd.drive(effort.millis(span_ms));
            let metrics = crowd.metrics(bench.server.process.cpu_time() - cpu_before, started);
            drop(crowd);
            conn.wait_for_info("connected_clients", 2);
            conn.ok("FLUSHALL");
            metrics
        };
        for _ in 0..effort.rounds {
            // The first three are closer to each other than one run is to the next, so they alternate three times.
            let [list, bare, lock, others @ ..] = CONTENDERS;
            let turns = [(); 3].map(|()| [list, bare, lock].map(&mut measure));
            for (side, (name, ..)) in [list, bare, lock].into_iter().enumerate() {
                let median = |at: usize| summary(&turns.each_ref().map(|turn| turn[side][at].1))[0];
                let medians = turns[0][side].iter().enumerate().map(|(at, (metric, _))| (*metric, median(at)));
                results.add(&table(clients), name, &medians.collect::<Vec<_>>());
            }
            others.into_iter().for_each(|other| results.add(&table(clients), other.0, &measure(other)));
        }
    }
}

impl<'a> Crowd<'a> {
    fn connect(bench: &'a Bench, kind: Kind, pause: Option<Duration>, count: usize) -> Self {
        let (poll, key) = (Poll::new().expect("an event queue"), key(0));
        let connect = |number| {
            let mut wire = Wire::open(bench.server.port);
            // RESP3, so that messages can share the connection.
            wire.call(&["HELLO", "3"]);
            if kind == Kind::ReentrantLua {
                wire.call(&["SUBSCRIBE", &key]);
            } else if kind == Kind::ListItem && number == 0 {
                wire.call(&["RPUSH", &key, &token(0)]);
            }
            wire.stream.set_nonblocking(true).expect("a TCP socket");
            let mut stream = TcpStream::from_std(wire.stream);
            poll.registry().register(&mut stream, Token(number), Interest::READABLE).expect("a new socket");
            let (inbox, waiting_since) = (Inbox::default(), Instant::now());
            Client { stream, inbox, token: token(number), state: State::Sleeping, waiting_since, grants: 0 }
        };
        let clients = (0..count).map(connect).collect();
        let (commands, sleepers, waits) = (&bench.commands, VecDeque::new(), Waits::default());
        let mut crowd = Self { commands, kind, pause, key, poll, clients, sleepers, waits, sent: 0 };
        (0..count).for_each(|number| crowd.ask(number));
        crowd
    }

    /// Ends the warm-up.
    fn forget(&mut self) {
        self.clients.iter_mut().for_each(|client| client.grants = 0);
        (self.waits, self.sent) = Default::default();
    }

    /// For this long, and until there has been a grant.
    fn drive(&mut self, span: Duration) {
        let (started, mut events) = (Instant::now(), Events::with_capacity(1024));
        let (mut replies, mut buffer) = (Vec::new(), [0; 16384]);
        while started.elapsed() < span || self.waits.0.is_empty() {
            let now = Instant::now();
            while let Some((_, number)) = self.sleepers.pop_front_if(|(at, _)| *at <= now) {
                self.ask(number);
            }
            let timeout = self.sleepers.front().map_or(span, |(at, _)| at.saturating_duration_since(now));
            self.poll.poll(&mut events, Some(timeout)).expect("the event queue works");
            for Token(number) in events.iter().map(|event| event.token()) {
                let client = &mut self.clients[number];
                loop {
                    let len = match client.stream.read(&mut buffer) {
                        Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                        read => read.ok().filter(|len| *len > 0).expect("the server keeps the connection"),
                    };
                    client.inbox.take(&buffer[..len], &mut replies);
                    if len < buffer.len() {
                        break;
                    }
                }
                replies.drain(..).for_each(|reply| self.react(number, &reply));
            }
        }
    }

    fn react(&mut self, number: usize, reply: &Reply) {
        let client = &mut self.clients[number];
        match (client.state, reply) {
            (State::Sleeping, Reply::Push) => self.ask(number),
            (State::Asking { .. }, Reply::Push) => client.state = State::Asking { was_woken: true },
            (State::Releasing, Reply::Push) => {}
            (State::Sleeping, _) => panic!("a reply to nothing: {reply:?}"),
            (State::Releasing, _) => {
                check_release(self.kind, reply);
                client.waiting_since = Instant::now();
                self.ask(number);
            }
            (State::Asking { .. }, _) if is_grant(self.kind, reply) => {
                self.waits.record(client.waiting_since.elapsed());
                (client.state, client.grants) = (State::Releasing, client.grants + 1);
                let mut out = Vec::with_capacity(256);
                self.commands.release(self.kind, &mut out, &self.key, &client.token, reply);
                self.send(number, &out);
            }
            (State::Asking { was_woken: true }, _) => self.ask(number),
            (State::Asking { .. }, _) => {
                client.state = State::Sleeping;
                self.sleepers.extend(self.pause.map(|pause| (Instant::now() + pause, number)));
            }
        }
    }

    fn ask(&mut self, number: usize) {
        let mut out = Vec::with_capacity(256);
        self.clients[number].state = State::Asking { was_woken: false };
        self.commands.acquire(self.kind, &mut out, [&self.key, &self.clients[number].token, LEASE_MS], &["BLOCK", "0"]);
        self.send(number, &out);
    }

    fn send(&mut self, number: usize, command: &[u8]) {
        self.sent += 1;
        self.clients[number].stream.write_all(command).expect("one command fits the socket's buffer");
    }

    fn metrics(&mut self, cpu: Duration, started: Instant) -> Vec<(&'static str, f64)> {
        let grants = self.waits.0.len() as usize;
        // Or a client that starved throughout would not show.
        for client in self.clients.iter().filter(|client| client.waiting_since < started && client.grants == 0) {
            self.waits.record(client.waiting_since.elapsed());
        }
        let mut metrics =
            vec![(CPU, micros_each(cpu, grants)), (GRANTS, grants as f64 / started.elapsed().as_secs_f64())];
        metrics.extend(self.waits.metrics());
        metrics.push(("commands per grant", self.sent as f64 / grants as f64));
        metrics.push((JAIN, jain_index(self.clients.iter().map(|client| client.grants))));
        metrics
    }
}
