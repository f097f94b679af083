//! The examples and the recipes in docs/, run with the real client libraries against real servers.

mod clients;
mod demos;
mod migrating;
mod monitoring;
mod operations;
mod prerequisites;
mod recipes;
mod scripts;
mod support;
