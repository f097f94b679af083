//! The module against real servers, a file per topic.

mod acl;
mod basics;
mod cluster;
mod durability;
mod eviction;
mod fixtures;
mod grace;
mod guarded;
mod input;
mod keyspace;
mod manual;
mod observing;
mod payloads;
mod persistence;
mod replication;
mod resends;
mod settings;
mod shared;
mod support;
mod ties;
mod versions;
mod waiting;
