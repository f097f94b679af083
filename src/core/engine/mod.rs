//! All locks over time. It is handed a `Server`, and has no clock, no `unsafe` and no global: README.md has its rules.

mod blocked;
mod callbacks;
mod commands;
mod commit;
mod confirm;
mod deadlock;
mod evicted;
mod id;
mod inbox;
mod lazy_free;
mod mailbox;
#[cfg(feature = "peek")]
mod peek;
mod registry;
mod replay;
mod restart;
mod server;
mod shrink;
mod state;
mod stats;
mod status;
mod stop;
mod sweep;
mod tick;
mod ties;
mod timer;
mod view;
mod watchlist;

pub use commands::Outcome;
pub use deadlock::{Deadlock, Failure};
pub use mailbox::{BoxId, Delivery, Poll};
pub use restart::{FoundFile, file as guard_file};
pub use server::{
    ClusterView, Content, Event, GuardFile, Handle, Key, Link, Links, Offset, Replication, Server, SlotState, Voter,
};
pub use state::{Engine, Limits};
pub use stop::{Stop, StopCause};
pub use view::{Queued, View};
