//! Shows that the protections are needed, and that the checks can fail.

use std::process::Command;
use std::time::{Duration, Instant};

use lock_harness::{Proxy, Server};
use redis::Value;

const UNCONFIRMED: &str = "lock.replica-timeout-ms 0";

/// The primary is asked for a lock while its replica is cut off, and dies. Says whether the promoted replica then gives
/// the lock to a rival while a first holder still counts on it.
fn failover_gives_two_holders(primary_config: &str, replica_config: &str, options: &str) -> bool {
    let mut primary = Server::with(primary_config);
    let link = Proxy::to(primary.port);
    let replica = Server::with(&format!("replicaof 127.0.0.1 {}\n{replica_config}", link.port));
    replica.catch_up_with(&primary);
    primary.conn().wait_for_info("lock_replicas_counted", u8::from(primary_config != UNCONFIRMED));
    link.black_hole(true);
    let asked_at = Instant::now();
    let is_granted = match primary.conn().value(&format!("LOCK.ACQUIRE k first 3000{options}")) {
        Value::Int(_) => true,
        Value::ServerError(error) if error.code() == "TRYAGAIN" => false,
        other => panic!("the reply is {other:?}"),
    };
    primary.process.kill();
    replica.conn().ok("REPLICAOF NO ONE");
    replica.conn().int("LOCK.ACQUIRE k rival 3000 BLOCK 0");
    is_granted && asked_at.elapsed() < Duration::from_secs(3)
}

#[test]
fn a_failover_with_confirmation_turned_off_gives_two_holders() {
    assert!(failover_gives_two_holders(UNCONFIRMED, "", ""));
}

#[test]
fn the_default_settings_prevent_that() {
    assert!(!failover_gives_two_holders("", "", ""));
}

#[test]
fn the_grace_period_prevents_that() {
    assert!(!failover_gives_two_holders(UNCONFIRMED, "lock.grace-ms 3000", ""));
}

#[test]
fn asking_for_a_replica_prevents_that() {
    assert!(!failover_gives_two_holders(UNCONFIRMED, "", " REPLICAS 1"));
}

/// Stands for a database row.
#[derive(Default)]
struct Store {
    value: u64,
    fence: i64,
}

impl Store {
    fn write(&mut self, value: u64, fence: i64, checks_fences: bool) {
        if !checks_fences || fence >= self.fence {
            *self = Self { value, fence };
        }
    }
}

#[test]
fn a_paused_holder_loses_an_update_unless_its_fence_is_checked() {
    let server = Server::start();
    let mut conn = server.conn();
    for (checks_fences, survivor) in [(false, 1), (true, 10)] {
        let mut store = Store::default();
        let paused = conn.int("LOCK.ACQUIRE k slow 500");
        let read_before_the_pause = store.value;
        let next = conn.int("LOCK.ACQUIRE k quick 30000 BLOCK 0");
        store.write(store.value + 10, next, checks_fences);
        store.write(read_before_the_pause + 1, paused, checks_fences);
        assert_eq!(store.value, survivor);
        conn.fails(&format!("LOCK.CALL k slow {paused} SET t 1"), "NOTHELD", "");
        conn.expect("LOCK.RELEASE k quick", "0");
    }
}

fn planted(plant: &str, finding: &str) {
    planted_in("--setup single", plant, finding);
}

fn planted_in(setup: &str, plant: &str, finding: &str) {
    // Whether a plant does harm in a run this short is up to the scheduler, so seeds are tried in turn.
    let is_caught = (1..=12).any(|seed| {
        let arguments = format!("--client rust {setup} --duration 1 --seed {seed} --plant {plant}");
        let output = Command::new(env!("CARGO_BIN_EXE_lock-chaos")).args(arguments.split(' ')).output().unwrap();
        let report = String::from_utf8(output.stdout).unwrap();
        !output.status.success() && report.contains(finding) && report.contains(&format!("FAILED with seed {seed}"))
    });
    assert!(is_caught);
}

#[test]
fn chaos_catches_a_server_that_loses_locks() {
    planted("lost-locks", "two holders of");
}

#[test]
fn chaos_catches_writes_that_are_not_guarded() {
    planted("unguarded-writes", "lost update on");
}

#[test]
fn chaos_catches_permits_that_weigh_too_little() {
    planted("light-permits", "two holders of");
}

#[test]
fn chaos_catches_a_lock_that_opens_before_its_minimum_hold() {
    planted("no-minimum-hold", "two holders of");
}

#[test]
fn chaos_catches_a_lease_that_is_counted_from_the_polls_reply() {
    planted("late-leases", "two holders of {c}expiring");
}

#[test]
fn chaos_catches_a_deadlock_that_hangs() {
    planted("no-holding", "never answered");
}

#[test]
#[ignore = "needs half a minute"]
fn chaos_catches_a_restart_with_no_guard() {
    planted_in("--setup no-persistence --fault crash", "unprotected", "two holders of");
}

#[test]
#[ignore = "needs half a minute"]
fn chaos_catches_a_sentinel_failover_with_no_confirmation() {
    planted_in("--setup sentinel --fault planned-failover", "unprotected", "two holders of");
}

#[test]
#[ignore = "needs half a minute"]
fn chaos_catches_a_lost_cluster_primary_with_no_confirmation() {
    planted_in("--setup cluster --fault lose-primary", "unprotected", "two holders of");
}
