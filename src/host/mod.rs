//! The server's side: the only importer of `redis_module`, the only `unsafe` and the only global state.
//!
//! On a primary, holds change in two places only, lock commands and the timer, and both go through `commit`. Every other callback
//! leaves a note in the `inbox`, because writing from there corrupts replication or aborts a paused server.

mod allocator;
mod api;
mod blocked;
mod call;
mod commit;
mod data_type;
mod dispatch;
mod events;
mod inbox;
mod load;
mod register;
mod replay;
mod settings;
mod state;
mod stats;
mod timer;
mod version;

#[cfg(not(test))]
pub use allocator::Allocator;
