//! Runs every scenario on every library's drivers.

mod deployment;
mod lock;
mod network;
mod runner;
mod scenarios;
mod session;
mod stage;
mod timing;

use std::process::ExitCode;

use clap::Parser;
use lock_conformance::Library;

use deployment::Topology;
use runner::Runner;

#[derive(Parser)]
struct Arguments {
    /// Only these libraries of libraries.json.
    #[arg(long, value_delimiter = ',')]
    client: Vec<String>,
    /// Only these of their drivers.
    #[arg(long, value_delimiter = ',')]
    driver: Vec<String>,
    #[arg(long, value_delimiter = ',')]
    topology: Vec<Topology>,
    /// Run each library's own tests first.
    #[arg(long)]
    own_tests: bool,
    /// These libraries have passed by themselves, so they join only the scenarios that all libraries run together.
    #[arg(long, value_delimiter = ',')]
    only_together: Vec<String>,
    /// How many scenarios run at once. They spend most of their time waiting.
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u8).range(1..))]
    lanes: u8,
    /// List the scenarios that pass, too.
    #[arg(long)]
    verbose: bool,
    /// Only the scenarios whose names, such as `waiting::waiters_are_served_in_order`, contain one of these.
    words: Vec<String>,
}

fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(failures) if failures.is_empty() => return ExitCode::SUCCESS,
        Ok(failures) => println!("FAILED:\n    {}", failures.join("\n    ")),
        Err(error) => eprintln!("{error}"),
    }
    ExitCode::FAILURE
}

fn run(
    Arguments { client, driver, topology, own_tests, only_together, lanes, verbose, words }: Arguments,
) -> Result<Vec<String>, String> {
    let mut cases = scenarios::all();
    cases.retain(|case| topology.is_empty() || topology.contains(&case.topology));
    cases.retain(|case| words.is_empty() || words.iter().any(|word| case.to_string().contains(word)));
    let (mut faces, mut alone, mut failures) = (Vec::new(), Vec::new(), Vec::new());
    for library in Library::select(&client)? {
        let mut own = library.build()?;
        own.retain(|face| driver.is_empty() || driver.contains(&face.name));
        faces.extend(own.clone());
        if !only_together.contains(&library.name) {
            alone.extend(own);
            failures.extend(own_tests.then(|| library.test().err()).flatten());
        }
    }
    if cases.is_empty() || faces.is_empty() {
        return Err("no scenario or no driver matches".into());
    }
    let runner = Runner::new(faces, lanes.into(), verbose);
    runner.run(&cases, &alone);
    failures.append(&mut runner.failures.lock().expect("no lane panics with it"));
    Ok(failures)
}
