//! What the blocking and the async client do, written once. It runs as tasks on the client's own thread.
//!
//! Each task may be cancelled at any await. What must then still reach the server is sent in the background.

mod acquire;
mod call;
mod hold;
mod mailbox;
mod owner;
mod renewer;
mod request;
mod session;
mod several;

pub(crate) use call::Server;
pub(crate) use hold::Key;
pub(crate) use owner::{Level, Owner};
pub(crate) use renewer::{Renewer, start_renewer};
pub(crate) use request::{Names, Request};
pub(crate) use session::Session;
