//! What the blocking and the async client do, written once, as futures.
//!
//! Each may be dropped at any await: what must then still reach the server is sent in the background.

mod acquire;
mod hold;
mod ledger;
mod request;
mod server;
mod session;
mod several;

pub(crate) use ledger::{Ledger, Level};
pub(crate) use request::Request;
pub(crate) use session::Session;
pub(crate) use several::enter_all;
