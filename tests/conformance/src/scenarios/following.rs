//! Wherever the user's client reaches the primary, so do locks.

use std::fs;

use lock_harness::{Process, Server, wait_until};

use super::prelude::*;
use super::resending::follow_with;
use crate::network::freeze;

pub const ALL: &[Scenario] = &[
    scenario!(a_frozen_primary_is_left_behind).with_replicas(),
    scenario!(a_cluster_is_followed_beyond_its_only_seed).on(&[Topology::Cluster]),
    scenario!(sentinels_that_were_discovered_are_asked).on(&[Topology::Sentinel]).needs(&[Feature::Discovery]),
    scenario!(a_frozen_sentinel_is_passed_over).on(&[Topology::Sentinel]),
    scenario!(a_replaced_primary_is_left_before_it_is_demoted).on(&[Topology::Sentinel]),
    scenario!(an_address_is_followed_to_a_new_primary).on_one_server(),
    scenario!(commands_follow_polls_to_a_new_server).on_one_server(),
    scenario!(a_hold_that_the_new_primary_lacks_is_lost_at_once).on_one_server().needs(&[Feature::Client]),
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

/// As with a managed service. The old primary becomes a replica, and keeps the connections that are idle.
fn an_address_is_followed_to_a_new_primary(stage: &mut Stage) {
    stage.open();
    stage.alter();
    let (mut lock, waiting) = stage.queue_for("k");
    lock.wait_until_polled();
    lock.free();
    stage.driver.reply(waiting).ok();
    stage.owner("a").release().ok();
    // One look could fall between two polls.
    wait_until("polling has ended", || !becomes_true(ms(100), || lock.conn.info("blocked_clients") != "0"));
    let (servers, mut waiting) = ([Server::with(""), Server::with("")], None);
    // The first move finds the library idle, and the second finds it waiting.
    for server in &servers {
        let mut next = Lock { conn: server.conn(), key: "k".into() };
        next.take();
        stage.proxy("k").point_at(server.port);
        lock.conn.ok(&format!("REPLICAOF 127.0.0.1 {}", server.port));
        waiting = waiting.or_else(|| Some(stage.owner("a").wait_for("k")));
        lock = next;
        lock.wait_for_waiters(1);
        lock.wait_until_polled();
    }
    lock.free();
    stage.driver.reply(waiting.expect("it has asked")).ok();
    stage.owner("a").release().ok();
    lock.assert_free();
}

/// The address moves while the old server is still a primary, and only the poll's connection breaks.
fn commands_follow_polls_to_a_new_server(stage: &mut Stage) {
    stage.open();
    stage.alter();
    let (mut old, waiting) = stage.queue_for("k");
    old.wait_until_polled();
    let server = Server::with("");
    stage.proxy("k").point_at(server.port);
    stage.proxy("k").drop_reply_to("LOCK.POLL");
    stage.driver.reply(waiting).ok();
    Lock { conn: server.conn(), key: "k".into() }.holder();
    stage.owner("a").release().ok();
}

fn a_hold_that_the_new_primary_lacks_is_lost_at_once(stage: &mut Stage) {
    stage.open_with(json!({"lease_ms": 600_000}));
    stage.alter();
    let (a, mut old) = (stage.owner("a"), stage.lock("k"));
    a.lock("k");
    wait_until("polling has ended", || !becomes_true(ms(100), || old.conn.info("blocked_clients") != "0"));
    let server = Server::with("");
    stage.proxy("k").point_at(server.port);
    old.conn.ok(&format!("REPLICAOF 127.0.0.1 {}", server.port));
    stage.owner("b").lock("other");
    eventually("the loss is known", || !a.is_valid());
    a.release().fails(Lost);
    stage.owner("b").release().ok();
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
