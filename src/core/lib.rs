//! All that the lock module decides. It has no clock, no I/O and no global, so a simulator can run it in place of Redis.
//!
//! `command` parses a request, and `engine` carries it out. The engine asks `lock` for each decision about one lock, and
//! reaches the world only through the `Server` that it is handed.

#![forbid(unsafe_code)]

pub mod command;
pub mod engine;
pub mod lock;
