//! The server's side: the only importer of `redis_module`, the only `unsafe` and the only global state.
//!
//! It translates between Redis and the engine, and decides nothing about a lock.

mod allocator;
mod api;
mod data_type;
mod dispatch;
mod events;
mod guard_file;
mod info;
mod load;
mod peers;
mod persistence;
mod register;
mod server;
mod settings;
mod state;
mod version;

#[cfg(not(test))]
pub use allocator::Allocator;
