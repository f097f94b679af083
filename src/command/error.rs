use std::fmt;

use crate::lock::Refusal;

/// An error reply. The message starts with its code.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("ERR {0}")]
    Invalid(Box<str>),
    #[error(transparent)]
    Refused(#[from] Refusal),
}

impl Error {
    #[cold]
    pub fn invalid(cause: impl fmt::Display) -> Self {
        Self::Invalid(cause.to_string().into())
    }
}

/// Shows a user's bytes as short, printable data, which cannot end a reply or forge a log line.
pub struct Quoted<'a>(pub &'a [u8]);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (shown, rest) = self.0.split_at(self.0.len().min(48));
        write!(out, "'{}{}'", shown.escape_ascii(), if rest.is_empty() { "" } else { "..." })
    }
}
