//! Deadlock detection, for calls with HOLDING. The engine's README explains the search.

mod acquire;
mod cache;
mod lists;
mod search;

pub use acquire::Failure;
pub use cache::{Flushes, SearchCache};
pub use lists::HoldingLists;
pub use search::Deadlock;
