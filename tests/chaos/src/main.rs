//! Runs clients under faults, records what each believed and when, and checks the histories.

mod actor;
mod check;
mod failover;
mod health;
mod history;
mod jobs;
mod library_user;
mod mailbox_user;
mod nemesis;
mod raw_user;
mod report;
mod run;
mod setup;
mod side;
mod topology;
mod worker;

use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand, ValueEnum};
use lock_conformance::{Face, Library};

use nemesis::Fault;
use run::Plan;
use setup::Setup;

#[derive(Parser)]
struct Arguments {
    /// Seconds of faults, shared out between the set-ups. Each has its main faults even if they take longer.
    #[arg(long, default_value_t = 60)]
    duration: u64,
    /// Decides the faults and the workload, though not the scheduler. The default is a new one.
    #[arg(long)]
    seed: Option<u64>,
    /// Run this set-up alone.
    #[arg(long)]
    setup: Option<Setup>,
    /// Only these of the set-up's faults, each at least once.
    #[arg(long, value_delimiter = ',', requires = "setup")]
    fault: Vec<Fault>,
    /// Only these libraries of tests/conformance/libraries.json.
    #[arg(long, value_delimiter = ',')]
    client: Vec<String>,
    /// Sabotage the run, to show that the checks can fail.
    #[arg(long)]
    plant: Option<Plant>,
    #[command(subcommand)]
    internal: Option<Internal>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Plant {
    /// Locks are deleted behind their holders' backs, as by a server that loses them.
    LostLocks,
    /// Counters are written without LOCK.CALL.
    UnguardedWrites,
    /// Every request for permits asks for just one.
    LightPermits,
    /// MINHOLD is left out.
    NoMinimumHold,
    /// A second lock is taken by another owner, so HOLDING is left out.
    NoHolding,
    /// A lease from a mailbox is counted from when the poll's reply came.
    LateLeases,
    /// Replicas' confirmation and the restart guard are turned off.
    Unprotected,
}

#[derive(Subcommand)]
enum Internal {
    #[command(hide = true)]
    Worker(worker::Worker),
    #[command(hide = true)]
    Jobs(jobs::Jobs),
}

fn main() -> ExitCode {
    let Arguments { duration, seed, setup, fault, client, plant, internal } = Arguments::parse();
    if let Some(internal) = internal {
        match internal {
            Internal::Worker(worker) => worker.run(),
            Internal::Jobs(jobs) => jobs.run(),
        }
        return ExitCode::SUCCESS;
    }
    if let Some(setup) = setup
        && let (main, further) = setup.faults()
        && let Some(stray) = fault.iter().find(|fault| !main.contains(fault) && !further.contains(fault))
    {
        eprintln!("the set-up {} has no fault {}", spelling(setup), spelling(*stray));
        return ExitCode::FAILURE;
    }
    let faces = match build(&client) {
        Ok(faces) => faces,
        Err(error) => {
            eprintln!("{error}");
            return ExitCode::FAILURE;
        }
    };
    let seed = seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    let setups = setup.map_or(Setup::value_variants().to_vec(), |setup| vec![setup]);
    let each = Duration::from_secs(duration) / setups.len() as u32;
    println!("seed {seed}, {each:.0?} per set-up");
    let failed = setups
        .into_iter()
        .filter(|setup| !Plan { setup: *setup, duration: each, seed, plant, only: &fault, faces: &faces }.run())
        .count();
    if failed > 0 {
        println!("FAILED with seed {seed}");
        return ExitCode::FAILURE;
    }
    println!("clean");
    ExitCode::SUCCESS
}

fn build(names: &[String]) -> Result<Vec<Face>, String> {
    Ok(Library::select(names)?.iter().map(Library::build).collect::<Result<Vec<_>, _>>()?.concat())
}

/// A value as the command line spells it.
fn spelling(value: impl ValueEnum) -> String {
    value.to_possible_value().expect("no value is skipped").get_name().to_owned()
}
