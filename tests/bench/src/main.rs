//! The lock beside its alternatives. README.md explains the method.

mod callgrind;
mod chart;
mod contended;
mod contender;
mod crowds;
mod instructions;
mod libraries;
mod long_leases;
mod mazes;
mod memory;
mod modules;
mod population;
mod publish;
mod ratios;
mod replicas;
mod results;
mod scale;
mod searches;
mod stalls;
mod timers;
mod uncontended;
mod waiters;
mod watch;
mod wire;

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};
use lock_harness::{Server, project_root};

use modules::Module;
use results::Results;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Part {
    Instructions,
    Uncontended,
    Contended,
    Replicas,
    LongLeases,
    Libraries,
    Waiters,
    #[value(alias = "expiry")]
    Timers,
    Memory,
    Scale,
    Crowds,
    Stalls,
    Searches,
}

#[derive(Parser)]
struct Arguments {
    /// Each contender runs once per round, in turn.
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// One round at a twentieth of the size. It shows that the benchmark works; its figures mean nothing.
    #[arg(long)]
    quick: bool,
    /// Print the JSON in place of the table. Both are saved either way.
    #[arg(long)]
    json: bool,
    /// Write the figures into docs/performance.md and docs/performance/.
    #[arg(long, conflicts_with_all = ["quick", "beside"])]
    publish: bool,
    /// Another build of the module, to measure beside this one.
    #[arg(long, value_name = "FILE", value_parser = modules::existing_file)]
    beside: Option<PathBuf>,
    /// Keep callgrind's files in this directory, for callgrind_annotate.
    #[arg(long, value_name = "DIR")]
    profiles: Option<PathBuf>,
    /// The default is all of them.
    parts: Vec<Part>,
}

#[derive(Clone, Copy)]
pub struct Effort {
    pub rounds: usize,
    divisor: usize,
}

impl Effort {
    pub fn count(self, full: usize) -> usize {
        full / self.divisor
    }

    pub fn millis(self, full: usize) -> Duration {
        Duration::from_millis(self.count(full) as u64)
    }
}

fn main() -> std::io::Result<()> {
    let Arguments { rounds, quick, json: prints_json, publish, beside, profiles, parts } = Arguments::parse();
    let effort = if quick { Effort { rounds: 1, divisor: 20 } } else { Effort { rounds: rounds.max(1), divisor: 1 } };
    let (server, modules) = (server_name(), Module::all(beside));
    let mut results = Results::default();
    for part in Part::value_variants().iter().filter(|part| parts.is_empty() || parts.contains(part)) {
        let started = Instant::now();
        match part {
            Part::Instructions => instructions::run(effort, &modules, profiles.as_deref(), &mut results),
            Part::Uncontended => uncontended::run(effort, &mut results),
            Part::Contended => contended::run(effort, &mut results),
            Part::Replicas => replicas::run(effort, &mut results),
            Part::LongLeases => long_leases::run(effort, &modules, &mut results),
            Part::Libraries => libraries::run(effort, &mut results),
            Part::Waiters => waiters::run(effort, &mut results),
            Part::Timers => timers::run(effort, &modules, &mut results),
            Part::Memory => memory::run(effort, &modules, &mut results),
            Part::Scale => scale::run(effort, &mut results),
            Part::Crowds => crowds::run(effort, &mut results),
            Part::Stalls => stalls::run(effort, &modules, &mut results),
            Part::Searches => searches::run(effort, &mut results),
        }
        eprintln!("{part:?} took {} s", started.elapsed().as_secs());
    }

    let ratios = ratios::all(&results);
    let report = format!(
        "# {server}\n\nMedian of {} rounds (least to most).\n\n{}\n{}",
        effort.rounds,
        ratios::table(&ratios),
        results.tables()
    );
    let json =
        serde_json::json!({ "server": server, "targets": ratios::json(&ratios), "measurements": results.json() });
    let dir = project_root().join("target/bench");
    let stem = server.to_lowercase().replace(' ', "-");
    fs::create_dir_all(&dir)?;
    fs::write(dir.join(format!("{stem}.md")), &report)?;
    fs::write(dir.join(format!("{stem}.json")), serde_json::to_string_pretty(&json)?)?;
    fs::write(dir.join(format!("{stem}.svg")), chart::draw(&server, &results))?;
    println!("{}", if prints_json { json.to_string() } else { report });
    eprintln!("The table, the JSON and the chart are in target/bench/{stem}.*");
    if publish {
        publish::write(&server, &stem, &results)?;
    }
    Ok(())
}

fn server_name() -> String {
    let server = Server::start();
    let mut conn = server.conn();
    match conn.info("valkey_version") {
        version if version.is_empty() => format!("Redis {}", conn.info("redis_version")),
        version => format!("Valkey {version}"),
    }
}
