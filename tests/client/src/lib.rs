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

mod adapter;
#[cfg(feature = "tokio")]
pub mod aio;
mod client;
mod engine;
mod error;
mod guard;
mod lock;
mod options;
mod redlock;
mod runtime;
mod terms;
mod validity;

/// So that the manual's examples are compiled.
#[cfg(all(doctest, feature = "tokio"))]
#[doc = include_str!("../../../docs/rust-client.md")]
mod manual {}

pub use adapter::{Link, Sentinel, Source};
pub use client::{Client, Owner};
pub use error::{Error, Result};
pub use guard::{Guard, OwnedGuard, PermitGuard, ReadGuard, WriteGuard};
pub use lock::Lock;
pub use options::{Lease, Options};
/// The version of `redis` whose types this API takes.
pub use redis;
pub use redlock::{Redlock, RedlockGuard};
pub use terms::{Permit, Read, Terms, Write};
pub use validity::Validity;
