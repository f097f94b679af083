//! Waiting for the lock, while signals can end the wait.

use std::io::{self, IsTerminal};
use std::thread;
use std::time::{Duration, Instant};

use redis_lock_client::{Client, Error, OwnedGuard, Terms};

use crate::arguments::Arguments;
use crate::events::{Event, Events, FATAL, suspend};
use crate::outcome::{Outcome, fail, say, status_of};

const FIRST_CONTACT: Duration = Duration::from_secs(5);
const LONG_WAIT: Duration = Duration::from_secs(1);
const HOLDERS_SHOWN: usize = 3;

pub fn acquire<A: Send + 'static>(
    client: &Client,
    arguments: &Arguments,
    terms: Terms<A>,
    events: &Events,
) -> Result<OwnedGuard<A>, Outcome> {
    let (waiter, key, wait, done) = (client.clone(), arguments.key.clone(), arguments.wait(), events.sender.clone());
    let waiting = thread::spawn(move || {
        let result = ask(&waiter, key.as_encoded_bytes(), terms, wait);
        let _ = done.send(Event::WaitEnded);
        result
    });
    let mut patience = if io::stderr().is_terminal() { LONG_WAIT } else { Duration::MAX };
    let interruption = loop {
        match events.next(patience) {
            Some(Event::WaitEnded) => break None,
            Some(Event::Signal(signal)) if FATAL.contains(&signal) => {
                client.close();
                break Some(signal);
            }
            Some(Event::Signal(nix::sys::signal::SIGTSTP)) => suspend(false),
            Some(_) => {}
            None => {
                patience = Duration::MAX;
                let (client, key) = (client.clone(), arguments.key.clone());
                thread::spawn(move || name_holders(&client, key.as_encoded_bytes()));
            }
        }
    };
    match (waiting.join().expect("the wait does not panic"), interruption) {
        (_, Some(signal)) => Err(Outcome::Signal(signal)),
        (Ok(guard), None) => Ok(guard),
        (Err(Error::Busy), None) if arguments.verbose => {
            Err(fail(arguments.conflict_exit_code, format_args!("the lock {:?} is busy", arguments.key)))
        }
        // Silently, like flock, or cron would send mail about it.
        (Err(Error::Busy), None) => Err(Outcome::Status(arguments.conflict_exit_code)),
        (Err(error), None) => Err(fail(status_of(&error), format_args!("cannot lock {:?}: {error}", arguments.key))),
    }
}

/// It tries for as long as the hold lasts, since giving up would leave the lock closed with the command not run.
pub fn lengthen<A>(guard: &OwnedGuard<A>, min_hold: Duration, events: &Events) -> Result<(), Outcome> {
    loop {
        match guard.renew(min_hold) {
            Ok(()) => return Ok(()),
            Err(Error::Unavailable(_) | Error::NotReplicated(_)) => {}
            Err(error) => return Err(fail(status_of(&error), format_args!("cannot keep --min-hold: {error}"))),
        }
        while let Some(event) = events.next(Duration::ZERO) {
            match event {
                Event::Signal(signal) if FATAL.contains(&signal) => return Err(Outcome::Signal(signal)),
                Event::Signal(nix::sys::signal::SIGTSTP) => suspend(false),
                _ => {}
            }
        }
    }
}

fn ask<A>(client: &Client, key: &[u8], terms: Terms<A>, wait: Option<Duration>) -> Result<OwnedGuard<A>, Error> {
    if let Some(wait) = wait {
        return client.acquire(key, terms.wait(wait));
    }
    // A wait without limit outlasts any outage, but a mistyped address must not look like one.
    let started = Instant::now();
    loop {
        match client.acquire(key, terms.wait(Duration::ZERO)) {
            Err(Error::Busy | Error::NotReplicated(_)) => return client.acquire(key, terms),
            Err(Error::Unavailable(answer)) if answer.code().is_some() => return client.acquire(key, terms),
            Err(Error::Unavailable(_)) if started.elapsed() < FIRST_CONTACT => thread::sleep(FIRST_CONTACT / 20),
            result => return result,
        }
    }
}

fn name_holders(client: &Client, key: &[u8]) {
    // This is a courtesy, which an ACL may not allow.
    let holders = client.holders(key).unwrap_or_default();
    let mut shown: Vec<String> =
        holders.iter().take(HOLDERS_SHOWN).map(|token| token.escape_debug().to_string()).collect();
    shown.extend((holders.len() > HOLDERS_SHOWN).then(|| format!("and {} more", holders.len() - HOLDERS_SHOWN)));
    let held_by = if shown.is_empty() { String::new() } else { format!(", held by {}", shown.join(", ")) };
    say(format_args!("waiting for {:?}{held_by}", String::from_utf8_lossy(key)));
}
