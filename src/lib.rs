//! Distributed locks as native Redis commands.
//!
//! This crate connects Redis to `lock-core`, in `core/`, which makes every decision.

mod host;

// The server's allocator, so that `maxmemory` and INFO count locks. Unit tests run without a server.
#[cfg(not(test))]
#[global_allocator]
static ALLOCATOR: host::Allocator = host::Allocator;
