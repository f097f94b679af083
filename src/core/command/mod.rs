//! The wire: which commands and settings exist, how their arguments are read, and what they reply.

mod error;
pub mod guarded;
pub mod number;
pub mod parse;
pub mod reply;
pub mod settings;
pub mod table;

pub use error::{Error, Quoted, deadlock_report};
