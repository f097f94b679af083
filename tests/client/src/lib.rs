//! A thin, synchronous client for the Redis lock module.
//!
//! ```no_run
//! use redis_lock_client::Client;
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let client = Client::new(redis::Client::open("redis://127.0.0.1:6400")?);
//! let lock = client.handle("stock:42");
//! let guard = lock.lock()?;
//! println!("holding with fence {}", guard.fence());
//! guard.release()?; // Dropping it releases too, but cannot report a lost lock.
//! # Ok(())
//! # }
//! ```

#![deny(missing_docs)]
#![forbid(unsafe_code)]

mod acquire;
mod client;
mod error;
mod guard;
mod hold;
mod lock;
mod node;
mod options;
mod redlock;
mod runtime;
mod sentinel;
mod source;
mod transport;
mod validity;
mod watchdog;

pub use client::Client;
pub use error::{Error, Result};
pub use guard::{Guard, Permit, PermitGuard, Read, ReadGuard, Write, WriteGuard};
pub use lock::Lock;
pub use options::{Lease, Options};
/// The version of `redis` whose types this API takes.
pub use redis;
pub use redlock::{Redlock, RedlockGuard};
pub use sentinel::Sentinel;
pub use source::{Link, Source};
pub use validity::Validity;
