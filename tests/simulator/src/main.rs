use std::process::ExitCode;

use clap::Parser;
use lock_simulator::Kind;

/// Runs the engine against a made-up server, and checks it after every step.
#[derive(Parser)]
struct Arguments {
    /// The same seed gives the same run. Without one, a new one is chosen.
    #[arg(long)]
    seed: Option<u64>,
    #[arg(long, default_value_t = 2_000_000)]
    steps: u64,
    /// Plays episodes of this kind only. Without it, the kinds take turns.
    #[arg(long)]
    kind: Option<Kind>,
}

fn main() -> ExitCode {
    let Arguments { seed, steps, kind } = Arguments::parse();
    let seed = seed.unwrap_or_else(|| fastrand::u32(..).into());
    println!("seed {seed}, {steps} steps");
    match lock_simulator::simulate(seed, steps, kind) {
        Ok(coverage) => {
            coverage.0.iter().for_each(|(what, count)| println!("{count:>12} {what}"));
            println!("Every check held.");
            ExitCode::SUCCESS
        }
        Err(failure) => {
            eprintln!("{failure:?}");
            ExitCode::FAILURE
        }
    }
}
