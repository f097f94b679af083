//! Runs the module's parser, engine and rules against a made-up server. README.md says what is done and checked.

mod action;
mod dispatch;
mod episode;
mod faults;
mod future;
mod ledger;
mod node;
mod requests;
mod scale;
mod timing;
mod waiters;
mod world;

pub use episode::{Coverage, Failure, simulate};
