//! The examples and the recipes in docs/, run with the real client libraries against real servers.

mod clients;
mod demos;
mod migrating;
mod recipes;
mod support;
