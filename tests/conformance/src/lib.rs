//! The libraries and their drivers, for the conformance suite and the chaos run. README.md has the protocol.

mod driver;
mod library;
mod protocol;

pub use driver::{Driver, Ticket};
pub use library::{Face, Library};
pub use protocol::{Failure, Feature, Reply};
/// Requests are written with this.
pub use serde_json::{Value, json};
