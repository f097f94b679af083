//! One event that concerns 100,000 ties, places or readers, and how long it keeps another client waiting.

use std::thread;

use lock_harness::{Conn, wait_until};

use crate::Effort;
use crate::contender::key;
use crate::modules::Module;
use crate::population::Outcome::{Hold, Place};
use crate::population::{TIE, short_queues};
use crate::results::Results;
use crate::watch::{Stall, add_yardstick, longest_wait};
use crate::wire::Wire;

pub const TABLE: &str = "Another client's wait, during one event and the work that follows it";

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    TiedLocks,
    TiedReaders,
    Readers,
    LongQueue,
    ShortQueues,
    NotifiedReaders,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Event {
    ConfigSet,
    Close,
    Unlink,
    Overwrite,
    Flush,
    Swap,
}

pub const EVENTS: [Event; 6] =
    [Event::ConfigSet, Event::Close, Event::Unlink, Event::Overwrite, Event::Flush, Event::Swap];

impl Shape {
    fn name(self) -> &'static str {
        match self {
            Self::TiedLocks => "100,000 tied locks",
            Self::TiedReaders => "one lock with 100,000 tied readers",
            Self::Readers => "one lock with 100,000 readers",
            Self::LongQueue => "one lock with 100,000 places",
            Self::ShortQueues => "100,000 locks with a place each",
            Self::NotifiedReaders => "one lock that 100,000 NOTIFY readers then enter",
        }
    }

    fn build(self, wire: &mut Wire, count: usize) {
        let mut queue = |options: &[&str]| {
            Hold.fill(wire, 1, &[], |_| (0, count));
            Place.fill(wire, count, options, |owner| (0, owner));
        };
        match self {
            Self::LongQueue => queue(&[]),
            Self::NotifiedReaders => queue(&["SHARED", "DEPTH", "1", "NOTIFY", "readers"]),
            Self::TiedLocks => Hold.fill(wire, count, &TIE, |lock| (lock, lock)),
            Self::TiedReaders => Hold.fill(wire, count, &["SHARED", TIE[0], TIE[1]], |owner| (0, owner)),
            Self::Readers => Hold.fill(wire, count, &["SHARED"], |owner| (0, owner)),
            Self::ShortQueues => short_queues(wire, count),
        }
    }
}

impl Event {
    pub fn name(self) -> &'static str {
        match self {
            Self::ConfigSet => "CONFIG SET",
            Self::Close => "closing the tied connection",
            Self::Unlink => "UNLINK under an eviction policy",
            Self::Overwrite => "SET over the key",
            Self::Flush => "FLUSHALL ASYNC",
            Self::Swap => "SWAPDB",
        }
    }

    fn shapes(self) -> &'static [Shape] {
        use Shape::{LongQueue, NotifiedReaders, Readers, ShortQueues, TiedLocks, TiedReaders};
        match self {
            Self::ConfigSet | Self::Flush | Self::Swap => &[TiedLocks, TiedReaders, LongQueue, ShortQueues],
            Self::Close => &[TiedLocks, TiedReaders],
            Self::Unlink => &[Readers, TiedReaders, LongQueue, NotifiedReaders],
            Self::Overwrite => &[Readers, TiedReaders, LongQueue],
        }
    }

    fn cause(self, conn: &mut Conn, tied: &mut Option<Wire>) {
        match self {
            Self::ConfigSet => conn.ok("CONFIG SET lock.max-depth 1000 lock.grace-ms 0 lock.string-keys held"),
            Self::Close => *tied = None,
            Self::Unlink => conn.expect(&format!("UNLINK {}", key(0)), "1"),
            Self::Overwrite => conn.ok(&format!("SET {} value", key(0))),
            Self::Flush => conn.ok("FLUSHALL ASYNC"),
            Self::Swap => conn.ok("SWAPDB 0 1"),
        }
    }

    /// The line of `INFO lock` that shows the event's work to be done, where there is one.
    fn outcome(self, shape: Shape) -> Option<&'static str> {
        match (self, shape) {
            (Self::ConfigSet, _) => None,
            (_, Shape::TiedLocks | Shape::TiedReaders) => Some("lock_ties:0"),
            (Self::Overwrite, _) | (_, Shape::NotifiedReaders) => Some("lock_waiters:0"),
            _ => None,
        }
    }
}

pub fn run(effort: Effort, modules: &[Module], results: &mut Results) {
    for _ in 0..effort.rounds {
        add_yardstick(effort, TABLE, results);
        for (event, &shape) in
            EVENTS.into_iter().flat_map(|event| event.shapes().iter().map(move |shape| (event, shape)))
        {
            for module in modules.iter().filter(|module| shape != Shape::NotifiedReaders || !module.is_other) {
                let row = module.row(&format!("{}: {}", event.name(), shape.name()));
                results.add(TABLE, &row, &measure(effort, module, event, shape));
            }
        }
    }
}

fn measure(effort: Effort, module: &Module, event: Event, shape: Shape) -> Stall {
    let server = module.start(if event == Event::Unlink { "maxmemory 4gb\nmaxmemory-policy allkeys-lru" } else { "" });
    let (mut conn, mut wire, count) = (server.conn(), Wire::open(server.port), effort.count(100_000));
    shape.build(&mut wire, count);
    let mut tied = Some(wire);
    longest_wait(&server, || {
        event.cause(&mut conn, &mut tied);
        // Work that is put off shows in no counter, so the watch goes on for a while in any case.
        thread::sleep(effort.millis(600));
        if let Some(outcome) = event.outcome(shape) {
            wait_until(outcome, || conn.run("INFO lock").lines().any(|line| line == outcome));
        }
        if event == Event::Close {
            // The other client's lock may be there.
            wait_until("the holds have ended", || {
                conn.int("DBSIZE") <= 1 && conn.int(&format!("EXISTS {}", key(0))) == 0
            });
        }
    })
}
