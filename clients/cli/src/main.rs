//! flock(1) across machines: the lock outlasts the job, and the job does not outlast the lock.

mod arguments;
mod events;
mod guardian;
mod inheritance;
mod job;
mod outcome;
mod server;
mod terminal;
mod wait;

use std::io::ErrorKind;
use std::process::{Command, ExitCode};
use std::sync::mpsc;
use std::thread;
use std::time::Instant;

use clap::Parser;
use nix::sys::signal::killpg;
use nix::unistd::getpgrp;
use redis_lock_client::{Client, Error, Terms};

use arguments::Arguments;
use events::Events;
use guardian::Guardian;
use job::{End, Job};
use outcome::{CANNOT_RUN, LOST, NOT_FOUND, Outcome, USAGE, fail, say};

fn main() -> ExitCode {
    if guardian::is_this_process() {
        return guardian::serve();
    }
    let outcome = match Arguments::try_parse() {
        Ok(arguments) => run(&arguments).unwrap_or_else(|outcome| outcome),
        Err(help) if !help.use_stderr() => help.exit(),
        Err(error) => {
            outcome::write_error(&error.to_string());
            Outcome::Status(USAGE)
        }
    };
    if let Outcome::Keyboard(signal) = outcome {
        // A process can always signal its own group.
        let _ = killpg(getpgrp(), signal);
    }
    match outcome {
        Outcome::Status(status) => status.into(),
        Outcome::Signal(signal) | Outcome::Keyboard(signal) => {
            events::take_default_action(signal);
            (128 + signal as u8).into()
        }
    }
}

fn run(arguments: &Arguments) -> Result<Outcome, Outcome> {
    let events = Events::start().map_err(|error| fail(CANNOT_RUN, format_args!("cannot watch signals: {error}")))?;
    let client = server::client(arguments).map_err(|error| fail(USAGE, error))?;
    let outcome = match arguments.permits {
        Some((weight, total)) => run_locked(&client, arguments, Terms::permits(weight, total), &events),
        None if arguments.shared => run_locked(&client, arguments, Terms::shared(), &events),
        None => run_locked(&client, arguments, Terms::exclusive(), &events),
    };
    let (closing, closed) = mpsc::channel::<()>();
    thread::spawn(move || {
        client.close();
        drop(closing);
    });
    // After that, the lease cleans up.
    let _ = closed.recv_timeout(server::CLEAN_UP);
    outcome
}

fn run_locked<A: Send + 'static>(
    client: &Client,
    arguments: &Arguments,
    terms: Terms<A>,
    events: &Events,
) -> Result<Outcome, Outcome> {
    let Arguments { key, min_hold, max_hold, .. } = arguments;
    let command = arguments.command();
    let terms = min_hold.map_or(terms, |span| terms.min_hold(span));
    let terms = max_hold.map_or(terms, |span| terms.max_hold(span));
    let guardian =
        Guardian::start().map_err(|error| fail(CANNOT_RUN, format_args!("cannot start a process: {error}")))?;
    let asked = Instant::now();
    let guard = wait::acquire(client, arguments, terms, events)?;
    if arguments.verbose {
        say(format_args!("getting the lock took {:.6} seconds", asked.elapsed().as_secs_f64()));
        say(format_args!("executing {:?}", command[0]));
    }
    // So that the minimum also holds if this host crashes.
    if let Some(min_hold) = min_hold.filter(|span| *span > arguments.lease()) {
        wait::lengthen(&guard, min_hold, events)?;
    }

    let mut job = Command::new(&command[0]);
    job.args(&command[1..]).env("LOCK_KEY", key).env("LOCK_TOKEN", guard.token());
    job.env("LOCK_FENCE", guard.fence().to_string());
    let end = Job::new(events, guardian, guard.validity(), arguments.lease()).run(&mut job, !arguments.close);

    Ok(match (end, guard.release()) {
        (Err(error), _) => {
            let status = if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN };
            fail(status, format_args!("cannot run {:?}: {error}", command[0]))
        }
        (Ok(End::Stopped), _) => {
            let or_maximum = if max_hold.is_some() { " or reached --max-hold" } else { "" };
            fail(LOST, format_args!("the lock {key:?} was lost{or_maximum}, so the command was stopped"))
        }
        (Ok(End::ByItself(outcome)), Err(Error::Lost)) => {
            say(format_args!("the lock {key:?} was lost before the command ended"));
            if outcome == Outcome::Status(0) { Outcome::Status(LOST) } else { outcome }
        }
        (Ok(End::ByItself(outcome)), Err(error)) => {
            say(format_args!("the lock {key:?} may stay until its lease ends: {error}"));
            outcome
        }
        (Ok(End::ByItself(outcome)), Ok(())) => outcome,
    })
}
