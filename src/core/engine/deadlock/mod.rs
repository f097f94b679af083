//! Deadlock detection, for calls with HOLDING. The engine's README explains the search.

mod acquire;
pub mod cache;
pub mod lists;
mod registry;
mod search;

pub use acquire::Failure;
pub use search::Deadlock;
