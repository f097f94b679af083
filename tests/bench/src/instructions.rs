//! What the server runs for each common step, counted by callgrind, so that the machine's load does not matter.

use std::fs;
use std::net::Shutdown;
use std::path::Path;

use crate::Effort;
use crate::callgrind::Counted;
use crate::contender::{Kind, LEASE_MS, check_release, is_grant, key, token};
use crate::modules::Module;
use crate::results::Results;
use crate::uncontended::{BATCH, Bench};
use crate::wire::{Reply, Wire, encode};

pub const TOTAL: &str = "instructions";
pub const OWN: &str = "in the module's own code";
pub const PAIR: &str = "Instructions per pipelined acquire + release";
pub const READER: &str = "Instructions for a reader to join and leave 1,000 others";
pub const HAND_OVER: &str = "Instructions per hand-over, 64 waiters";
pub const CONNECTION: &str = "Instructions to connect, PING and close";
pub const NO_MODULE: &str = "without the module";
pub const NO_TIES: &str = "with the module";
pub const ONE_TIE: &str = "with the module, and a tie on another connection";

const WAITERS: usize = 64;

pub fn run(effort: Effort, modules: &[Module], profiles: Option<&Path>, results: &mut Results) {
    for module in [None].into_iter().chain(modules.iter().map(Some)) {
        let mut meter = Meter { counted: Counted::start(module), effort, module, profiles, results };
        if module.is_none() {
            meter.pairs(Kind::Floor);
            meter.hand_overs(Kind::ListItem);
            meter.connections(NO_MODULE);
            continue;
        }
        let kinds = [Kind::Lock, Kind::LockResendable];
        kinds.into_iter().for_each(|kind| meter.pairs(kind));
        kinds.into_iter().for_each(|kind| meter.hand_overs(kind));
        meter.readers();
        meter.connections(NO_TIES);
        let tie = meter.counted.bench.wire.call(&["LOCK.ACQUIRE", "tied", &token(0), LEASE_MS, "AUTORELEASE"]);
        assert!(is_grant(Kind::Lock, &tie));
        meter.connections(ONE_TIE);
    }
}

struct Meter<'a> {
    counted: Counted,
    effort: Effort,
    module: Option<&'a Module>,
    profiles: Option<&'a Path>,
    results: &'a mut Results,
}

impl Meter<'_> {
    /// Repeats `step`, which does the thing `each` times, until it has been done `times` times.
    fn count(&mut self, table: &str, name: &str, [times, each]: [usize; 2], mut step: impl FnMut(&mut Bench)) {
        let steps = self.effort.count(times).div_ceil(each);
        (0..steps.div_ceil(10)).for_each(|_| step(&mut self.counted.bench));
        let profile = self.counted.profile(|bench| (0..steps).for_each(|_| step(bench)));
        let per_time = |count: u64| count as f64 / (steps * each) as f64;
        let mut metrics = vec![(TOTAL, per_time(profile.total()))];
        metrics.extend(self.module.map(|module| (OWN, per_time(profile.inside(&module.path)))));
        let row = self.module.map_or(name.into(), |module| module.row(name));
        self.results.add(table, &row, &metrics);
        if let Some(dir) = self.profiles {
            let title = format!("{} {row} x{}", table.trim_start_matches("Instructions"), steps * each).to_lowercase();
            let words: Vec<_> = title.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
            fs::create_dir_all(dir)
                .and_then(|()| fs::write(dir.join(words.join("-")), profile.0))
                .expect("the directory for profiles is writable");
        }
    }

    fn pairs(&mut self, kind: Kind) {
        // The server remembers a fixed number of fenced releases. In service that memory is full, and no longer grows.
        if kind == Kind::LockResendable {
            (0..self.effort.count(70_000) / BATCH).for_each(|_| _ = self.counted.bench.cycle(kind, 0..BATCH));
        }
        self.count(PAIR, kind.name(), [10_000, BATCH], |bench| _ = bench.cycle(kind, 0..BATCH));
    }

    fn readers(&mut self) {
        let (key, crowd) = (key(0), self.effort.count(1000));
        let join = |bench: &mut Bench, number| {
            bench.commands.acquire(Kind::Lock, &mut bench.wire.out, [&key, &token(number), LEASE_MS], &["SHARED"]);
        };
        (0..crowd).for_each(|number| join(&mut self.counted.bench, number));
        assert!(self.counted.bench.wire.exchange(crowd).iter().all(|reply| is_grant(Kind::Lock, reply)));
        self.count(READER, Kind::Lock.name(), [4000, BATCH / 2], |bench| {
            for number in crowd..crowd + BATCH / 2 {
                join(bench, number);
                encode(&mut bench.wire.out, &["LOCK.RELEASE", &key, &token(number)]);
            }
            for replies in bench.wire.exchange(BATCH).chunks(2) {
                assert!(is_grant(Kind::Lock, &replies[0]));
                check_release(Kind::Lock, &replies[1]);
            }
        });
        assert_eq!(self.counted.bench.wire.call(&["DEL", &key]), Reply::Integer(1));
    }

    /// The holder releases and asks again in one write, so that the server's event loop turns the same way every time.
    fn hand_overs(&mut self, kind: Kind) {
        let (key, bench) = (key(0), &mut self.counted.bench);
        let mut observer = bench.server.conn();
        let ask = |bench: &Bench, wire: &mut Wire, number| {
            bench.commands.acquire(kind, &mut wire.out, [&key, &token(number), LEASE_MS], &["BLOCK", "0"]);
        };
        if kind == Kind::ListItem {
            bench.wire.call(&["RPUSH", &key, &token(0)]);
        }
        let mut wires: Vec<_> = (0..=WAITERS).map(|_| Wire::open(bench.server.port)).collect();
        ask(bench, &mut wires[0], 0);
        let (mut holder, mut grant) = (0, wires[0].exchange(1).remove(0));
        for (number, wire) in wires.iter_mut().enumerate().skip(1) {
            // The reply to PING leaves once the server has run all that came with it.
            encode(&mut wire.out, &["PING"]);
            ask(bench, wire, number);
            wire.exchange(1);
        }
        observer.wait_for_info("blocked_clients", WAITERS);
        self.count(HAND_OVER, kind.name(), [2000, 1], |bench| {
            bench.commands.release(kind, &mut wires[holder].out, &key, &token(holder), &grant);
            ask(bench, &mut wires[holder], holder);
            check_release(kind, &wires[holder].exchange(1)[0]);
            holder = (holder + 1) % wires.len();
            grant = wires[holder].exchange(1).remove(0);
            assert!(is_grant(kind, &grant));
        });
        drop(wires);
        observer.wait_for_info("connected_clients", 2);
        observer.ok("FLUSHALL");
    }

    fn connections(&mut self, name: &str) {
        self.count(CONNECTION, name, [1000, 1], |bench| {
            let mut wire = Wire::open(bench.server.port);
            assert_eq!(wire.call(&["PING"]), Reply::Ok);
            // Waits for the server to close its end, or it might do that and accept the next in one turn of its loop.
            wire.stream.shutdown(Shutdown::Write).expect("a TCP socket");
            assert_eq!(wire.stream.peek(&mut [0]).ok(), Some(0));
        });
    }
}
