//! All locks over time. It is handed a `Server`, and has no clock, no `unsafe` and no global: README.md has its rules.

mod blocked;
mod callbacks;
mod commands;
mod commit;
mod deadlock;
mod evicted;
mod id;
mod inbox;
mod lazy_free;
#[cfg(feature = "peek")]
mod peek;
mod registry;
mod replay;
mod server;
mod state;
mod stats;
mod sweep;
mod tick;
mod ties;
mod timer;
mod view;

pub use deadlock::{Deadlock, Failure};
pub use server::{Content, Event, Handle, Key, Server, SlotState};
pub use state::{Engine, Limits};
pub use view::{Queued, View};
