//! All locks over time. It is handed a `Server`, and has no clock, no `unsafe` and no global: README.md has its rules.

mod blocked;
mod callbacks;
mod commands;
mod commit;
mod deadlock;
mod evicted;
mod holding;
mod id;
mod inbox;
mod peek;
mod registry;
mod replay;
mod ring;
mod server;
mod state;
mod stats;
mod sweep;
mod ties;
mod timer;
mod trash;
mod view;
mod waiting;

pub use deadlock::Deadlock;
pub use server::{Content, Event, Handle, Key, Server, Slot};
pub use state::{Engine, Limits};
pub use view::{Queued, View};
pub use waiting::Failure;
