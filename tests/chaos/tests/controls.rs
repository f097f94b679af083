//! Shows that the protections are needed, and that the checks can fail.

use std::process::Command;
use std::time::Duration;

use lock_harness::{PATIENCE, Proxy, Server, wait_until};
use redis_lock_client::redis::Cmd;
use redis_lock_client::{Client, Error, Lease, Options};

const LEASE: Lease = Lease::Fixed(Duration::from_secs(3));

const UNCONFIRMED: &str = "lock.replica-timeout-ms 0";

/// The primary is asked for a lock while its replica is cut off, and dies. Says whether the promoted replica then gives
/// the lock to a rival while a first holder still counts on it.
fn failover_gives_two_holders(primary_config: &str, replica_config: &str, options: Options) -> bool {
    let mut primary = Server::with(primary_config);
    let link = Proxy::to(primary.port);
    let replica = Server::with(&format!("replicaof 127.0.0.1 {}\n{replica_config}", link.port));
    replica.catch_up_with(&primary);
    primary.conn().wait_for_info("lock_replicas_counted", u8::from(primary_config != UNCONFIRMED));
    link.black_hole(true);
    let lock = Client::with_options(primary.client(), options.retry_for(Duration::ZERO)).handle("k");
    let first = match lock.try_lock_for(Duration::ZERO, LEASE) {
        Err(Error::NotReplicated { .. }) => None,
        Err(Error::Unavailable(error)) if error.code() == Some("TRYAGAIN") => None,
        granted => Some(granted.unwrap().unwrap()),
    };
    primary.process.kill();
    replica.conn().ok("REPLICAOF NO ONE");
    let rival = Client::new(replica.client()).handle("k");
    let second = rival.try_lock_for(PATIENCE, LEASE).unwrap().unwrap();
    first.is_some_and(|first| first.is_valid() && second.is_valid())
}

#[test]
fn a_failover_with_confirmation_turned_off_gives_two_holders() {
    assert!(failover_gives_two_holders(UNCONFIRMED, "", Options::default()));
}

#[test]
fn the_default_settings_prevent_that() {
    assert!(!failover_gives_two_holders("", "", Options::default()));
}

#[test]
fn the_grace_period_prevents_that() {
    assert!(!failover_gives_two_holders(UNCONFIRMED, "lock.grace-ms 3000", Options::default()));
}

#[test]
fn waiting_for_the_replica_prevents_that() {
    let options = Options::default().replicas(1).timeout(Duration::from_millis(500));
    assert!(!failover_gives_two_holders(UNCONFIRMED, "", options));
}

/// Stands for a database row.
#[derive(Default)]
struct Store {
    value: u64,
    fence: u64,
}

impl Store {
    fn write(&mut self, value: u64, fence: u64, checks_fences: bool) {
        if !checks_fences || fence >= self.fence {
            *self = Self { value, fence };
        }
    }
}

#[test]
fn a_paused_holder_loses_an_update_unless_its_fence_is_checked() {
    let server = Server::start();
    let client = Client::new(server.client());
    let (slow, quick) = (client.handle("k"), client.handle("k"));
    for (checks_fences, survivor) in [(false, 1), (true, 10)] {
        let mut store = Store::default();
        let paused = slow.try_lock_for(PATIENCE, Lease::Fixed(Duration::from_millis(500))).unwrap().unwrap();
        let read_before_the_pause = store.value;
        let next = quick.lock().unwrap();
        wait_until("the pause has outlasted the lease", || !paused.is_valid());
        store.write(store.value + 10, next.fence(), checks_fences);
        store.write(read_before_the_pause + 1, paused.fence(), checks_fences);
        assert_eq!(store.value, survivor);
        assert!(matches!(paused.call::<()>(&Cmd::set("t", 1)), Err(Error::Lost)));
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
