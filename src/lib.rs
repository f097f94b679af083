//! Distributed locks as native Redis commands.
//!
//! A request goes `command` (parse) → `lock` (decide) → `host` (store, replicate, notify, wake).

#![deny(unsafe_code)]

mod command;
#[allow(unsafe_code)]
mod host;
mod lock;
mod registry;

// The server's allocator, so that `maxmemory` and INFO count locks. Unit tests run without a server.
#[cfg(not(test))]
#[global_allocator]
static ALLOCATOR: host::Allocator = host::Allocator;
