//! Real servers and topologies on loopback. Everything here panics on failure, and stops what it started on drop.

mod cluster;
mod conn;
mod network;
mod paths;
mod preload;
mod process;
mod proxy;
mod sentinel;
mod server;
mod tls;

use std::thread;
use std::time::{Duration, Instant};

pub use cluster::Cluster;
pub use conn::{Conn, text};
pub use network::{Host, Network};
pub use paths::{module_path, need, project_root, server_binary};
pub use process::{Process, monotonic_us};
pub use proxy::{Direction, Proxy};
pub use sentinel::Sentinels;
pub use server::{Server, free_port};
pub use tls::Authority;

/// Generous, because it only matters when something is wrong.
pub const PATIENCE: Duration = Duration::from_secs(60);

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < PATIENCE, "timed out waiting until {what}");
        thread::sleep(Duration::from_millis(3));
    }
}
