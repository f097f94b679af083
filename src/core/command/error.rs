use std::fmt;

use crate::engine::Deadlock;
use crate::lock::{Refusal, Token};

/// An error reply. The message starts with its code.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("ERR {0}")]
    Invalid(Box<str>),
    #[error("DEADLOCK {0}")]
    Deadlock(Box<str>),
    #[error(transparent)]
    Refused(#[from] Refusal),
}

impl Error {
    #[cold]
    pub fn invalid(cause: impl fmt::Display) -> Self {
        Self::Invalid(cause.to_string().into())
    }

    /// Names nothing but what the caller sent.
    pub fn deadlock(key: &[u8], deadlock: &Deadlock) -> Self {
        let cause = match &deadlock.token {
            Some(token) => format!(
                "it waits, directly or through others, for a hold of the token {} in HOLDING",
                Named(token.bytes())
            ),
            None => "it waits for others that wait for each other".into(),
        };
        Self::Deadlock(format!("this call's turn on {} would never come: {cause}", Named(key)).into())
    }
}

/// The line for the server's log, if one is due.
pub fn deadlock_report(deadlock: &Deadlock) -> Option<String> {
    let names = deadlock.locks.iter().map(|id| format!("{} in db {}", Named(id.name().key), id.name().db));
    let names = names.collect::<Vec<_>>().join(", ");
    (!names.is_empty()).then(|| format!("refused a call that would deadlock, on the locks {names}"))
}

/// Shows a user's bytes as short, printable data, which cannot end a reply or forge a log line.
pub struct Quoted<'a>(pub &'a [u8]);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        quote(self.0, 48, out)
    }
}

/// `Quoted`, but long enough to tell one key or token from the next.
struct Named<'a>(&'a [u8]);

impl fmt::Display for Named<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        quote(self.0, Token::MAX_BYTES, out)
    }
}

fn quote(bytes: &[u8], most: usize, out: &mut fmt::Formatter) -> fmt::Result {
    let (shown, rest) = bytes.split_at(bytes.len().min(most));
    write!(out, "'{}{}'", shown.escape_ascii(), if rest.is_empty() { "" } else { "..." })
}
