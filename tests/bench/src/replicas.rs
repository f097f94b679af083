//! What a replica's confirmation costs, while the replica is well and when it is killed.

use std::io::{Read, Write};
use std::time::{Duration, Instant};

use lock_harness::{Conn, Server, wait_until};
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};

use crate::Effort;
use crate::contended::GRANTS;
use crate::contender::{key, token};
use crate::results::Results;
use crate::uncontended::TURNS;
use crate::wire::{Inbox, Reply, Wire, encode};

pub const CONFIRMED: &str = "confirmed";
pub const UNCONFIRMED: &str = "REPLICAS 0";
pub const WAIT: &str = "REPLICAS 0, and then WAIT";
pub const PIPELINED_WAIT: &str = "REPLICAS 0 and WAIT in one write";
pub const KILLED: &str = "The replica is killed while 1,000 holds of 30 s are being renewed";
pub const LOST: &str = "holds lost";
pub const LATE_MS: &str = "grants resume after the timeout, ms";

const LEASE: Duration = Duration::from_secs(30);
const TIMEOUT_MS: usize = 15_000;

pub fn table(clients: usize) -> String {
    format!("One replica, {clients} at a time, a lock each")
}

pub fn run(effort: Effort, results: &mut Results) {
    let primary = Server::start();
    let _replica = primary.replica("");
    let ways = [CONFIRMED, UNCONFIRMED, WAIT, PIPELINED_WAIT];
    for clients in [1, 50] {
        for _ in 0..effort.rounds {
            let mut totals = ways.map(|_| (0, Duration::ZERO));
            for _ in 0..TURNS {
                for (way, (grants, elapsed)) in ways.iter().zip(&mut totals) {
                    let (more, took) = drive(&primary, way, clients, effort.millis(100));
                    (*grants, *elapsed) = (*grants + more, *elapsed + took);
                }
            }
            for (way, (grants, elapsed)) in ways.iter().zip(totals) {
                results.add(&table(clients), way, &[(GRANTS, grants as f64 / elapsed.as_secs_f64())]);
            }
        }
    }
    (0..effort.rounds).for_each(|_| kill_replica(effort, results));
}

/// The writes of one acquire + release, each with its number of replies.
fn script(way: &str, number: usize) -> Vec<(Vec<u8>, usize)> {
    let (key, token) = (key(number), token(number));
    let acquire = ["LOCK.ACQUIRE", &key, &token, "30000", "DEPTH", "1", "REPLICAS", "0"];
    let (wait, release): (&[&str], &[&str]) = (&["WAIT", "1", "0"], &["LOCK.RELEASE", &key, &token, "DEPTH", "0"]);
    let writes: &[&[&[&str]]] = match way {
        CONFIRMED => &[&[&acquire[..6]], &[release]],
        UNCONFIRMED => &[&[&acquire], &[release]],
        WAIT => &[&[&acquire], &[wait], &[release]],
        _ => &[&[&acquire, wait], &[release]],
    };
    let write = |commands: &&[&[&str]]| {
        let mut out = Vec::new();
        commands.iter().for_each(|command| encode(&mut out, command));
        (out, commands.len())
    };
    writes.iter().map(write).collect()
}

struct Client {
    stream: TcpStream,
    inbox: Inbox,
    replies: Vec<Reply>,
    script: Vec<(Vec<u8>, usize)>,
    step: usize,
}

impl Client {
    fn send(&mut self) {
        self.stream.write_all(&self.script[self.step].0).expect("the server takes commands");
    }

    /// Returns whether that completed a write's replies.
    fn receive(&mut self) -> bool {
        let mut buffer = [0; 256];
        let len = self.stream.read(&mut buffer).unwrap_or(0);
        self.inbox.take(&buffer[..len], &mut self.replies);
        if self.replies.len() < self.script[self.step].1 {
            return false;
        }
        self.step = (self.step + 1) % self.script.len();
        // A release leaves depth 0. A fence and WAIT's count are higher.
        let is_right = |reply: Reply| matches!(reply, Reply::Integer(number) if (number == 0) == (self.step == 0));
        assert!(self.replies.drain(..).all(is_right));
        true
    }
}

/// One thread drives all connections. Returns the number of grants, and the time that they took.
fn drive(server: &Server, way: &str, count: usize, span: Duration) -> (usize, Duration) {
    let (mut poll, mut events) = (Poll::new().expect("a poll"), Events::with_capacity(count));
    let connect = |number| {
        let stream = Wire::open(server.port).stream;
        stream.set_nonblocking(true).expect("a TCP socket");
        let mut stream = TcpStream::from_std(stream);
        poll.registry().register(&mut stream, Token(number), Interest::READABLE).expect("a new socket");
        Client { stream, inbox: Inbox::default(), replies: Vec::new(), script: script(way, number), step: 0 }
    };
    let mut clients: Vec<_> = (0..count).map(connect).collect();
    let (started, mut grants, mut running) = (Instant::now(), 0, count);
    clients.iter_mut().for_each(Client::send);
    while running > 0 {
        poll.poll(&mut events, None).expect("the poll works");
        for event in &events {
            let client = &mut clients[event.token().0];
            if client.receive() {
                grants += usize::from(client.step == 0);
                if client.step == 0 && started.elapsed() > span { running -= 1 } else { client.send() }
            }
        }
    }
    (grants, started.elapsed())
}

/// Each hold is renewed when a third of its lease has passed, and again after any TRYAGAIN, as the libraries do it.
fn kill_replica(effort: Effort, results: &mut Results) {
    let (holds, timeout) = (effort.count(1000), effort.millis(TIMEOUT_MS));
    let primary = Server::with(&format!("lock.replica-timeout-ms {}", timeout.as_millis()));
    let (mut replica, mut conn) = (primary.replica(""), primary.conn());
    let call = |conn: &mut Conn, verb: &str, number| {
        let sent = Instant::now();
        conn.run(&format!("LOCK.{verb} {} a {}", key(number), LEASE.as_millis())).parse::<i64>().is_ok().then_some(sent)
    };
    // Spread over one period of renewal, so that the kill finds holds of every age.
    let (started, period) = (Instant::now(), effort.millis(LEASE.as_millis() as usize / 3));
    let acquire = |number| {
        std::thread::sleep((period * number as u32 / holds as u32).saturating_sub(started.elapsed()));
        Some(call(&mut conn, "ACQUIRE", number).expect("a free lock"))
    };
    let mut renewed: Vec<Option<Instant>> = (0..holds).map(acquire).collect();

    let (killed, mut resumed) = (Instant::now(), None);
    replica.process.kill();
    wait_until("every hold has been renewed or lost", || {
        resumed = resumed.or_else(|| call(&mut conn, "ACQUIRE", holds).map(|_| killed.elapsed()));
        for (number, last) in renewed.iter_mut().enumerate() {
            if let Some(at) = last.filter(|at| at.elapsed() > period) {
                *last = call(&mut conn, "RENEW", number).or(Some(at)).filter(|_| at.elapsed() < LEASE);
            }
        }
        resumed.is_some() && renewed.iter().flatten().all(|at| *at > killed)
    });
    let late = resumed.unwrap_or_default().saturating_sub(timeout);
    let lost = renewed.iter().filter(|last| last.is_none()).count();
    results.add(KILLED, CONFIRMED, &[(LOST, lost as f64), (LATE_MS, late.as_secs_f64() * 1000.0)]);
}
