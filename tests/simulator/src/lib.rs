//! Runs the module's parser, engine and rules against a made-up server. README.md says what is done and checked.

// The module's own files. Some of what they export is for its host alone.
#[allow(dead_code, unused_imports)]
#[path = "../../../src/command/mod.rs"]
mod command;
#[allow(dead_code, unused_imports)]
#[path = "../../../src/engine/mod.rs"]
mod engine;
#[allow(dead_code, unused_imports)]
#[path = "../../../src/lock/mod.rs"]
mod lock;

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
