//! The client for the Redis lock module: blocking here, and for tokio in `aio`.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use redis_lock_client::{Client, Terms};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let client = Client::new(redis::Client::open("redis://127.0.0.1:6400")?);
//! let guard = client.acquire("stock:42", Terms::exclusive().wait(Duration::from_secs(10)))?;
//! println!("holding with fence {}", guard.fence());
//! guard.release()?; // Dropping it releases too, but cannot report a lost lock.
//! # Ok(())
//! # }
//! ```
//!
//! The feature `tokio` adds `aio`, and `tls` adds `rediss://`.

#![deny(missing_docs)]
#![forbid(unsafe_code)]

#[cfg(feature = "tokio")]
pub mod aio;
mod claim;
mod client;
mod engine;
mod error;
mod guard;
mod lines;
mod lock;
mod options;
mod redlock;
mod retry;
mod runtime;
mod sentinel;
mod source;
mod terms;
mod transport;
mod validity;
mod watchdog;

/// So that the manual's examples are compiled.
#[cfg(all(doctest, feature = "tokio"))]
#[doc = include_str!("../../../docs/rust-client.md")]
mod manual {}

pub use client::{Client, Owner};
pub use error::{Error, Result};
pub use guard::{Guard, OwnedGuard, PermitGuard, ReadGuard, WriteGuard};
pub use lock::Lock;
pub use options::{Lease, Options};
/// The version of `redis` whose types this API takes.
pub use redis;
pub use redlock::{Redlock, RedlockGuard};
pub use sentinel::Sentinel;
pub use source::{Link, Source};
pub use terms::{Permit, Read, Terms, Write};
pub use validity::Validity;
