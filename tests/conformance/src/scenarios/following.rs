//! Wherever the user's client reaches the primary, so do locks.

use std::fs;

use lock_harness::Process;

use super::prelude::*;
use super::resending::follow_with;
use crate::network::freeze;

pub const ALL: &[Scenario] = &[
    scenario!(a_frozen_primary_is_left_behind).with_replicas(),
    scenario!(a_cluster_is_followed_beyond_its_only_seed).on(&[Topology::Cluster]),
    scenario!(sentinels_that_were_discovered_are_asked).on(&[Topology::Sentinel]).needs(&[Feature::Discovery]),
    scenario!(a_frozen_sentinel_is_passed_over).on(&[Topology::Sentinel]),
    scenario!(a_replaced_primary_is_left_before_it_is_demoted).on(&[Topology::Sentinel]),
    scenario!(new_credentials_are_used).on_one_server().needs(&[Feature::PasswordFile]),
];

/// No connection breaks, so only a timeout shows it.
fn a_frozen_primary_is_left_behind(stage: &mut Stage) {
    follow_with(stage, json!({"lease_ms": 24_000}), |stage| stage.alter().lose_primary("k", |it| it.freeze()));
}

fn a_cluster_is_followed_beyond_its_only_seed(stage: &mut Stage) {
    let settings = json!({"lease_ms": 15_000, "ports": [stage.proxy("k").port]});
    follow_with(stage, settings, |stage| stage.alter().lose_primary("k", Process::kill));
}

fn sentinels_that_were_discovered_are_asked(stage: &mut Stage) {
    follow_with(stage, json!({"lease_ms": 15_000, "ports": [stage.network.sentinels[0].port]}), |stage| {
        stage.network.sentinels[0].refuse_connections(true);
        stage.network.sentinels[0].cut_connections();
        stage.alter().lose_primary("k", Process::kill);
    });
}

fn a_frozen_sentinel_is_passed_over(stage: &mut Stage) {
    follow_with(stage, json!({"lease_ms": 15_000}), |stage| {
        freeze(&stage.network.sentinels[0]);
        stage.proxy("k").cut_connections();
    });
}

/// It answers TRYAGAIN until the Sentinels demote it, which usually takes 11 s.
fn a_replaced_primary_is_left_before_it_is_demoted(stage: &mut Stage) {
    stage.open();
    stage.warm_up();
    stage.lock("k").conn.ok("ACL SETUSER default -slaveof -replicaof");
    stage.alter().promote_by_sentinel();
    let (a, promoted_at) = (stage.owner("a"), Instant::now());
    eventually("the lock is granted", || a.try_lock("k").error.is_none());
    assert_within(TIMEOUT * 2, "moving", promoted_at, Instant::now());
    stage.lock("k").holder();
    a.release().ok();
}

/// The provider also fails for a while, which must not end the wait.
fn new_credentials_are_used(stage: &mut Stage) {
    let dir = tempfile::tempdir().expect("a temporary directory");
    let (file, next) = (dir.path().join("password"), dir.path().join("next"));
    fs::write(&file, "old").and_then(|()| fs::write(&next, "new")).expect("the directory can be written");
    let mut admin = stage.primary("k").conn();
    admin.ok("ACL SETUSER user on >old ~* &* +@all");
    follow_with(stage, json!({"lease_ms": 15_000, "username": "user", "password_file": file}), |stage| {
        fs::remove_file(&file).expect("the file can be removed");
        admin.ok("ACL SETUSER user resetpass >new");
        stage.proxy("k").cut_connections();
        sleep(ms(1000));
        fs::rename(&next, &file).expect("the file can be renamed");
    });
}
