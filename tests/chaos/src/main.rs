//! Runs clients under faults, records what each believed and when, and checks the histories.

mod check;
mod history;
mod nemesis;
mod run;
mod setup;
mod worker;

use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand, ValueEnum};

use run::Plan;
use setup::Setup;

#[derive(Parser)]
struct Arguments {
    /// Seconds of faults, shared out between the set-ups.
    #[arg(long, default_value_t = 60)]
    duration: u64,
    /// Decides the faults and the workload, though not the scheduler. The default is a new one.
    #[arg(long)]
    seed: Option<u64>,
    /// Run this set-up alone.
    #[arg(long)]
    setup: Option<Setup>,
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
}

#[derive(Subcommand)]
enum Internal {
    #[command(hide = true)]
    Worker(worker::Worker),
}

fn main() -> ExitCode {
    let Arguments { duration, seed, setup, plant, internal } = Arguments::parse();
    if let Some(Internal::Worker(worker)) = internal {
        worker.run();
        return ExitCode::SUCCESS;
    }
    let seed = seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    let setups = setup.map_or(Setup::value_variants().to_vec(), |setup| vec![setup]);
    let each = Duration::from_secs(duration) / setups.len() as u32;
    println!("seed {seed}, {each:.0?} per set-up");
    let failed = setups.into_iter().filter(|setup| !Plan { setup: *setup, duration: each, seed, plant }.run()).count();
    if failed > 0 {
        println!("FAILED with seed {seed}");
        return ExitCode::FAILURE;
    }
    println!("clean");
    ExitCode::SUCCESS
}

/// A value as the command line spells it.
fn spelling(value: impl ValueEnum) -> String {
    value.to_possible_value().expect("no value is skipped").get_name().to_owned()
}
