//! A crash while the disk is slow, under the redis.conf that we ship and under the other choices in the manual.

use std::fs;
use std::time::{Duration, Instant};

use lock_harness::project_root;

use crate::support::*;

/// While the file `slow` exists, a sync of the AOF takes SYNC_MS, and the file `syncing` shows it. The file `synced` is
/// as long as the part of the AOF that a power cut would leave.
const SLOW_DISK: &str = r#"
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

int fdatasync(int fd) {
    struct stat before;
    if (access("slow", F_OK) != 0 || fstat(fd, &before) != 0) return 0;
    close(creat("syncing", 0600));
    usleep(atoi(getenv("SYNC_MS")) * 1000);
    unlink("syncing");
    return truncate("synced", before.st_size);
}
"#;

fn on_a_slow_disk(changes: &str, sync_ms: &str) -> Server {
    let shipped = fs::read_to_string(project_root().join("redis.conf")).unwrap().replace("\nport ", "\n# port ");
    let server = Server::with_preload(&format!("{shipped}\n{changes}"), SLOW_DISK, &[("SYNC_MS", sync_ms)]);
    fs::write(server.dir().join("synced"), "").unwrap();
    server
}

/// Returns while the disk is busy with another client's write.
fn keep_the_disk_busy(server: &Server) -> Conn {
    fs::write(server.dir().join("slow"), "").unwrap();
    let mut other = server.conn();
    other.send("SET other 1");
    wait_until("the disk is busy", || server.dir().join("syncing").exists());
    other
}

fn crash(server: &mut Server) {
    server.process.kill();
    fs::remove_file(server.dir().join("slow")).unwrap();
}

fn cut_the_power(server: &mut Server) {
    crash(server);
    let synced = fs::metadata(server.dir().join("synced")).unwrap().len();
    let aof = server.dir().join("appendonlydir/appendonly.aof.1.incr.aof");
    fs::File::options().write(true).open(aof).unwrap().set_len(synced).unwrap();
}

#[test]
fn the_shipped_configuration_keeps_a_grant_through_a_crash_on_a_slow_disk() {
    let mut server = on_a_slow_disk("", "1500");
    let mut c = server.conn();
    let _other = keep_the_disk_busy(&server);
    c.int("LOCK.ACQUIRE k a 600000");
    crash(&mut server);
    server.restart();
    server.conn().expect("LOCK.ACQUIRE k b 600000", "nil");
}

#[test]
fn the_shipped_configuration_keeps_a_hand_over_through_a_power_cut() {
    let mut server = on_a_slow_disk("", "300");
    let mut c = server.conn();
    c.int("LOCK.ACQUIRE k first 600000");
    let mut waiter = server.blocked("LOCK.ACQUIRE k a 600000 BLOCK 0");
    let _other = keep_the_disk_busy(&server);
    // So that it is the module's timer that grants.
    c.send("DEL k");
    waiter.read_int();
    cut_the_power(&mut server);
    server.restart();
    server.conn().expect("LOCK.HELD k a", "1");
}

#[test]
fn everysec_without_the_restart_guard_gives_two_holders_after_a_crash() {
    let mut server = on_a_slow_disk("appendfsync everysec\nlock.restart-guard no", "60000");
    let mut c = server.conn();
    let _other = keep_the_disk_busy(&server);
    c.int("LOCK.ACQUIRE k a 600000");
    crash(&mut server);
    server.restart();
    server.conn().int("LOCK.ACQUIRE k b 600000");
}

#[test]
fn everysec_with_a_grace_period_lets_a_forgotten_lease_run_out() {
    let mut server = on_a_slow_disk("appendfsync everysec\nlock.restart-guard no\nlock.grace-ms 2000", "60000");
    let mut c = server.conn();
    c.int("LOCK.ACQUIRE after-the-first-period a 1 BLOCK 0");
    let _other = keep_the_disk_busy(&server);
    let sent = Instant::now();
    c.int("LOCK.ACQUIRE k a 2000");
    cut_the_power(&mut server);
    server.restart();
    let mut c = server.conn();
    c.expect("LOCK.HELD k a", "0");
    c.int("LOCK.ACQUIRE k b 2000 BLOCK 0");
    assert!(sent.elapsed() >= Duration::from_secs(2));
}
