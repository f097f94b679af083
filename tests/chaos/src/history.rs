//! What clients record: one line of JSON per event, written at once, so that `kill -9` loses nothing.

use std::io::Write;

use serde::{Deserialize, Serialize};

/// Microseconds on the machine's monotonic clock, which all processes share.
pub type Time = u64;

/// Added to a thread's number for the lock that it takes while it holds another.
pub const SECOND_LOCK: u32 = 100;

/// The margin is for the server's wall clock, and its whole milliseconds.
pub fn lease_end(sent_at: Time, lease_ms: u64) -> Time {
    sent_at + lease_ms.saturating_sub(2) * 999
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Mode {
    Exclusive,
    Shared,
    Limited(usize),
    Permits { weight: u32, of: u32 },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    pub at: Time,
    /// The process, and the thread in it.
    pub actor: (u32, u32),
    pub step: Step,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    Asked {
        key: String,
        mode: Mode,
    },
    /// Nil or an error.
    Refused(String),
    /// The call would have closed a cycle.
    Deadlocked,
    /// The server published the token of a waiter that had no call blocked.
    Notified,
    /// A call's answer came from a mailbox.
    Answered,
    /// A poll got NOMAILBOX, so its call is sent again.
    MailboxGone,
    /// Redlock has no fence.
    Granted {
        fence: Option<u64>,
    },
    /// The holder counts on its hold until then.
    ValidUntil(Time),
    /// An exclusive holder has read, and is about to write: the worst moment to be stopped.
    Exposed,
    Downgrading,
    Leaving,
    /// It was released with MINHOLD, and so keeps others out until then.
    ClosedUntil(Time),
    Depth {
        expected: u32,
        seen: u32,
    },
    /// The lock's counter was read, and this, one more, was written.
    Wrote(u64),
}

impl Event {
    pub fn record(&self) {
        let line = serde_json::to_string(self).expect("an event is JSON") + "\n";
        std::io::stdout().write_all(line.as_bytes()).expect("the history can be written");
    }
}
