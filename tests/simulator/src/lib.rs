//! Runs the module's parser, engine and rules against a made-up server. README.md says what is done and checked.

mod action;
mod disk;
mod dispatch;
mod episode;
mod faults;
mod future;
mod ledger;
mod mailboxes;
mod node;
mod polls;
mod replicated;
mod requests;
mod scale;
mod timing;
mod unreported;
mod waiters;
mod world;

pub use episode::{Coverage, Failure, Kind, simulate};
