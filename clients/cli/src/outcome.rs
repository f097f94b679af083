//! Exit statuses and messages.

use std::fmt::Display;
use std::io::{self, Write};

use nix::sys::signal::Signal;
use redis_lock_client::Error;

pub const USAGE: u8 = 64;
pub const UNAVAILABLE: u8 = 69;
pub const LOST: u8 = 75;
pub const CANNOT_RUN: u8 = 126;
pub const NOT_FOUND: u8 = 127;

/// How this process is to end.
#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Status(u8),
    /// By this signal, so that a calling shell reacts as it would have to the command.
    Signal(Signal),
    /// The same, for a signal from the keyboard that reached only the job, and is owed to the rest of our group too.
    Keyboard(Signal),
}

pub fn fail(status: u8, message: impl Display) -> Outcome {
    say(message);
    Outcome::Status(status)
}

pub fn status_of(error: &Error) -> u8 {
    match error {
        Error::Invalid(_) => USAGE,
        // A value past one of the server's limits.
        Error::Redis(error) if error.code() == Some("ERR") => USAGE,
        Error::Lost => LOST,
        _ => UNAVAILABLE,
    }
}

pub fn say(message: impl Display) {
    write_error(&format!("redis-lock: {message}\n"));
}

/// Every message passes through here, since one may quote a URL that was typed in the wrong place.
pub fn write_error(text: &str) {
    // With nowhere to write, the exit status still tells.
    let _ = io::stderr().write_all(without_credentials(text).as_bytes());
}

fn without_credentials(text: &str) -> String {
    let hide = |line: &str| {
        let Some((scheme, rest)) = line.split_once("://") else { return line.to_owned() };
        let host = rest.rsplit_once('@').map_or(rest.to_owned(), |(_, host)| format!("***@{host}"));
        // A socket's URL has its password in the query.
        let shown = host.split_once("pass=").map_or(host.clone(), |(before, _)| format!("{before}pass=***"));
        format!("{scheme}://{shown}")
    };
    text.split('\n').map(hide).collect::<Vec<_>>().join("\n")
}
