//! Distributed locks as native Redis commands.
//!
//! A request goes `command` (parse) → `engine` (open, settle, decide, store, replicate, wake) → a reply. The engine
//! asks `lock` for each decision, and reaches Redis only through the `Server` that `host` implements.

#![deny(unsafe_code)]

mod command;
mod engine;
#[allow(unsafe_code)]
mod host;
mod lock;

// The server's allocator, so that `maxmemory` and INFO count locks. Unit tests run without a server.
#[cfg(not(test))]
#[global_allocator]
static ALLOCATOR: host::Allocator = host::Allocator;
