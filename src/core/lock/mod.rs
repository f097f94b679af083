//! Every rule about who gets a lock. No clock, no server, no global: README.md lists the invariants.

mod alarms;
mod calls;
mod effects;
mod fence;
pub mod format;
mod hold;
mod hold_set;
mod holds;
#[cfg(test)]
mod model;
mod queue;
mod releases;
mod request;
mod rules;
mod token;
mod token_table;

pub use effects::{Answer, Change, Effects, Ending, Lease, Message, Recipient, Tied};
pub use fence::{Fence, Fences};
pub use hold::{Depth, Hold, Mode, Occupancy};
pub use holds::Holds;
pub use queue::{Place, Places, Queue, Tag};
pub use releases::RecentReleases;
pub use request::{
    Acquire, Acquired, Address, Connection, MinReplicas, NotHeld, Refusal, Release, Renew, Terms, Ticket, Tie,
};
pub use rules::{Conditions, Lock, MAX_CALLS_PER_TOKEN, Obstacle, SLICE, live_hold, refuse_queue, sweep_queue};
pub use token::Token;

/// A span in milliseconds, or a moment as milliseconds since the Unix epoch.
pub type Millis = i64;

/// The earlier of two moments, either of which may never come.
pub fn earliest(one: Option<Millis>, other: Option<Millis>) -> Option<Millis> {
    match (one, other) {
        (Some(one), Some(other)) => Some(one.min(other)),
        _ => one.or(other),
    }
}

/// Which lock: a key in a database.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Name<'a> {
    pub db: i32,
    pub key: &'a [u8],
}
