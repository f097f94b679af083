//! What a newcomer meets: the manual's snippets against real servers, the set-up scripts, and the version.

mod links;
mod migrating;
mod monitoring;
mod operations;
mod prerequisites;
mod recipes;
mod redis_cli;
mod sessions;
mod support;
mod version;
