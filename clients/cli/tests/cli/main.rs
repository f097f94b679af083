//! What is particular to redis-lock. The conformance suite tests what it shares with the libraries.

mod connecting;
mod flock;
mod guarding;
mod recipes;
mod running;
mod signals;
mod support;
mod terminal;
