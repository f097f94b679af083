//! What a newcomer meets: the manual's snippets against real servers, the set-up scripts, and the version.

mod migrating;
mod monitoring;
mod operations;
mod prerequisites;
mod readme;
mod recipes;
mod redis_cli;
mod support;
mod version;
