//! A server under callgrind, and the instructions that it runs for a piece of work.

use std::fs;
use std::path::Path;

use lock_harness::Server;

use crate::modules::Module;
use crate::uncontended::Bench;

/// Each ECHO writes the counts since the last one to the next of `counts.1`, `counts.2` and so on.
const VALGRIND: [&str; 8] = [
    "valgrind",
    "--tool=callgrind",
    "--dump-before=echoCommand",
    "--callgrind-out-file=counts",
    "--compress-strings=no",
    "--vgdb=no",
    // The server's periodic work follows the clock, not the load, so it is left out.
    "--toggle-collect=serverCron",
    "--collect-atstart=yes",
];

/// Each ring of the server's timer is also a turn of its event loop, which is counted.
const CONFIG: &str = "hz 1\ndynamic-hz no\n";

pub struct Counted {
    pub bench: Bench,
    dumps: usize,
}

/// The text of one of callgrind's files.
pub struct Profile(pub String);

impl Counted {
    pub fn start(module: Option<&Module>) -> Self {
        let config = module.map(Module::config).unwrap_or_default() + CONFIG;
        Self { bench: Bench::on(Server::under(&VALGRIND, &config)), dumps: 0 }
    }

    pub fn profile(&mut self, work: impl FnOnce(&mut Bench)) -> Profile {
        self.dump();
        work(&mut self.bench);
        self.dump();
        let file = self.bench.server.dir().join(format!("counts.{}", self.dumps));
        Profile(fs::read_to_string(file).expect("callgrind finds echoCommand among the server's symbols"))
    }

    fn dump(&mut self) {
        self.bench.wire.call(&["ECHO", "dump"]);
        self.dumps += 1;
    }
}

impl Profile {
    pub fn total(&self) -> u64 {
        self.own_costs().map(|(_, cost)| cost).sum()
    }

    /// In this file's own code, without what it calls in the server, the allocator or the C library.
    pub fn inside(&self, file: &Path) -> u64 {
        self.own_costs().filter(|(object, _)| Path::new(object) == file).map(|(_, cost)| cost).sum()
    }

    fn own_costs(&self) -> impl Iterator<Item = (&str, u64)> {
        let (mut object, mut previous) = ("", "");
        self.0.lines().filter_map(move |line| {
            // The line after `calls=` has the cost of the callee, which is listed again under its own name.
            let is_call = std::mem::replace(&mut previous, line).starts_with("calls=");
            object = line.strip_prefix("ob=").unwrap_or(object);
            let is_cost = line.starts_with(|first: char| first.is_ascii_digit() || "+-*".contains(first));
            let cost = line.split(' ').nth(1).filter(|_| is_cost && !is_call)?;
            Some((object, cost.parse().expect("a count")))
        })
    }
}
