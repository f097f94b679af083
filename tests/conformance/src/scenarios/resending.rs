//! Calls are safe to resend, and holds and waits follow their lock.

use lock_harness::{Process, wait_until};

use super::prelude::*;

pub const ALL: &[Scenario] = &[
    scenario!(a_hold_and_a_wait_outlive_their_primary).with_replicas(),
    scenario!(a_hold_and_a_wait_follow_a_planned_failover).with_replicas(),
    scenario!(a_hold_and_a_wait_follow_their_slot).on(&[Topology::Cluster]),
    scenario!(a_hold_and_a_wait_follow_a_restart).on_one_server().config("appendonly yes\nappendfsync always"),
    scenario!(a_call_whose_reply_is_lost_counts_once),
    scenario!(a_reentry_whose_reply_is_lost_counts_once).needs(&[Feature::Reentry]),
    scenario!(a_late_copy_of_an_earlier_call_leaves_the_hold_alone).on_one_server(),
    scenario!(a_closed_idle_connection_costs_nothing),
    scenario!(a_wait_outlasts_a_server_that_refuses_writes).on_one_server(),
    scenario!(a_wait_outlasts_a_server_that_has_too_many_clients),
    scenario!(a_guarded_call_runs_once_after_an_idle_connection_was_closed).needs(&[Feature::Call]),
    scenario!(a_guarded_call_is_not_resent).needs(&[Feature::Call]),
    scenario!(an_answer_that_is_lost_is_polled_again),
    scenario!(an_answer_that_comes_twice_leaves_the_hold_alone).on_one_server(),
    scenario!(an_answer_may_overtake_its_calls_reply).on_one_server().needs(&[Feature::Client]),
    scenario!(an_unanswered_release_is_no_error).on_one_server(),
    scenario!(an_unanswered_release_is_logged_and_resent).on_one_server().needs(&[Feature::Client]),
    scenario!(an_unanswered_release_with_a_minimum_hold_is_an_error).on_one_server(),
    scenario!(a_resent_release_that_finds_no_hold_is_no_error).on_one_server(),
];

/// A minimum hold that is longer than the lease is checked with a RELEASE.
fn a_late_copy_of_an_earlier_call_leaves_the_hold_alone(stage: &mut Stage) {
    stage.open();
    stage.network.record();
    stage.owner("a").hold(json!({"key": "k", "min_hold_ms": 60_000}));
    let mut lock = stage.lock("k");
    let token = lock.holder().token;
    let calls = stage.network.calls();
    assert!(calls.iter().any(|words| words[0] == "LOCK.RELEASE"), "it sent {calls:?}");
    for words in calls {
        lock.conn.run(&words.join(" "));
        assert_eq!(lock.holder().token, token, "after {words:?}");
    }
}

fn a_wait_outlasts_a_server_that_refuses_writes(stage: &mut Stage) {
    stage.open();
    let mut lock = stage.lock("k");
    lock.conn.ok("CONFIG SET min-replicas-to-write 1");
    let waiting = stage.owner("a").wait_for("k");
    wait_until("it has been refused", || lock.conn.run("INFO errorstats").contains("errorstat_NOREPLICAS"));
    lock.conn.ok("CONFIG SET min-replicas-to-write 0");
    stage.driver.reply(waiting).ok();
    stage.owner("a").release().ok();
}

/// A node of a Cluster words the refusal differently.
fn a_wait_outlasts_a_server_that_has_too_many_clients(stage: &mut Stage) {
    stage.open();
    stage.warm_up();
    let mut lock = stage.lock("k");
    let refusals = |lock: &mut Lock| lock.conn.info("rejected_connections").parse::<u64>().expect("a count");
    let (limit, before) = (lock.conn.info("maxclients"), refusals(&mut lock));
    lock.conn.ok("CONFIG SET maxclients 1");
    stage.proxy("k").cut_connections();
    let waiting = stage.owner("a").wait_for("k");
    wait_until("it has been refused", || refusals(&mut lock) > before + 2 || stage.driver.has_replied(waiting));
    lock.conn.ok(&format!("CONFIG SET maxclients {limit}"));
    stage.driver.reply(waiting).ok();
    stage.owner("a").release().ok();
}

fn a_hold_and_a_wait_outlive_their_primary(stage: &mut Stage) {
    follow(stage, |deployment| deployment.lose_primary("k", Process::kill));
}

fn a_hold_and_a_wait_follow_a_planned_failover(stage: &mut Stage) {
    follow(stage, |deployment| deployment.fail_over("k"));
}

fn a_hold_and_a_wait_follow_their_slot(stage: &mut Stage) {
    follow(stage, |deployment| deployment.move_slot("k"));
}

fn a_hold_and_a_wait_follow_a_restart(stage: &mut Stage) {
    follow(stage, Deployment::restart);
}

fn follow(stage: &mut Stage, change: impl FnOnce(&mut Deployment)) {
    // Long enough for a failover on a busy machine.
    follow_with(stage, json!({"lease_ms": 15_000}), |stage| change(stage.alter()));
}

/// A hold and a wait for `k` both go on after the change.
pub fn follow_with(stage: &mut Stage, settings: Value, change: impl FnOnce(&mut Stage)) {
    let lease_ms = settings["lease_ms"].as_u64().expect("a lease");
    stage.open_with(settings);
    let (holder, waiter) = (stage.owner("holder"), stage.owner("waiter"));
    let fence = holder.acquire(json!({"key": "k"})).granted_fence();
    let waiting = waiter.wait_for("k");
    stage.lock("k").wait_for_waiters(1);
    change(stage);
    let (changed_at, mut lock) = (Instant::now(), stage.lock("k"));
    lock.wait_for_waiters(1);
    eventually("the hold is renewed there", || ms(lock.holder().ttl_ms) + changed_at.elapsed() > ms(lease_ms + 50));
    assert!(holder.is_valid() && !stage.driver.has_replied(waiting));
    holder.release().ok();
    assert!(stage.driver.reply(waiting).granted_fence() > fence);
    waiter.release().ok();
    lock.assert_free();
}

fn a_call_whose_reply_is_lost_counts_once(stage: &mut Stage) {
    stage.open_with_short_lease();
    let (a, proxy, mut lock) = (stage.owner("a"), stage.proxy("k"), stage.lock("k"));
    ["LOCK.ACQUIRE", "LOCK.RENEW", "LOCK.RELEASE"].into_iter().for_each(|name| proxy.drop_reply_to(name));
    let fence = a.acquire(json!({"key": "k", "wait_ms": 2000})).granted_fence();
    let holder = lock.holder();
    assert_eq!((holder.fence, holder.depth), (fence, 1));
    eventually("a renewal's reply is lost", || proxy.dropped_replies() == 2);
    assert!(a.is_valid());
    a.release().ok();
    assert_eq!(proxy.dropped_replies(), 3);
    lock.assert_free();
}

fn a_reentry_whose_reply_is_lost_counts_once(stage: &mut Stage) {
    stage.open();
    let (a, proxy, mut lock) = (stage.owner("a"), stage.proxy("k"), stage.lock("k"));
    a.lock("k");
    ["LOCK.ACQUIRE", "LOCK.RELEASE"].into_iter().for_each(|name| proxy.drop_reply_to(name));
    a.lock("k");
    assert_eq!(lock.holder().depth, 2);
    a.release().ok();
    assert_eq!(lock.holder().depth, 1);
    a.release().ok();
    lock.assert_free();
}

fn close_idle_connections(stage: &Stage) {
    stage.network.each(|proxy| proxy.cut_connections());
    // A client that watches its sockets sees them close before the next call.
    sleep(ms(300));
}

fn a_closed_idle_connection_costs_nothing(stage: &mut Stage) {
    stage.open();
    stage.warm_up();
    close_idle_connections(stage);
    stage.owner("a").try_lock("k").ok();
    close_idle_connections(stage);
    stage.owner("a").release().ok();
    stage.lock("k").assert_free();
}

fn a_guarded_call_runs_once_after_an_idle_connection_was_closed(stage: &mut Stage) {
    stage.open();
    let a = stage.owner("a");
    a.lock("k");
    assert_eq!(a.call(&["INCR", "{k}:n"]).ok().value, 1);
    close_idle_connections(stage);
    assert_eq!(a.call(&["INCR", "{k}:n"]).ok().value, 2);
    a.release().ok();
}

fn a_guarded_call_is_not_resent(stage: &mut Stage) {
    stage.open();
    let a = stage.owner("a");
    a.lock("k");
    stage.proxy("k").drop_reply_to("LOCK.CALL");
    a.call(&["INCR", "{k}:n"]).fails(Failed);
    assert_eq!(a.call(&["INCR", "{k}:n"]).ok().value, 2);
    a.release().ok();
    stage.lock("k").conn.expect("GET {k}:n", "2");
}

fn an_answer_that_is_lost_is_polled_again(stage: &mut Stage) {
    stage.open();
    let (proxy, (mut lock, waiting)) = (stage.proxy("k"), stage.grant_unheard("k"));
    let fence = lock.holder().fence;
    eventually("the answer is on its way", || proxy.keeps_back(Replies));
    proxy.cut_connections();
    proxy.resume(Replies);
    assert_eq!(stage.driver.reply(waiting).granted_fence(), fence, "the waiter missed its turn");
    stage.owner("a").release().ok();
    lock.assert_free();
}

/// A library that cancels every grant that it does not await would free the lock under the work.
fn an_answer_that_comes_twice_leaves_the_hold_alone(stage: &mut Stage) {
    stage.open();
    let (proxy, (mut lock, waiting)) = (stage.proxy("k"), stage.queue_for("k"));
    lock.wait_until_polled();
    // Each poll's `after` is put back to 0, so the answer is never dropped.
    proxy.rewrite(Requests, "\r\n$1\r\n1\r\n$4\r\n", "\r\n$1\r\n0\r\n$4\r\n");
    proxy.delay_replies(ms(20));
    stage.network.record();
    lock.free();
    let fence = stage.driver.reply(waiting).granted_fence();
    eventually("it has come again", || stage.network.sent("LOCK.POLL").len() >= 2);
    throughout(ms(500), "the work has its hold", || lock.holders().iter().any(|holder| holder.fence == fence));
    stage.owner("a").release().ok();
}

/// The two come on different connections.
fn an_answer_may_overtake_its_calls_reply(stage: &mut Stage) {
    stage.open();
    let (proxy, (mut other, polling)) = (stage.proxy("k"), stage.queue_for("other"));
    other.wait_until_polled();
    let mut lock = stage.busy_lock("k");
    proxy.stall_at("LOCK.ACQUIRE", Replies);
    let waiting = stage.owner("b").wait_for("k");
    lock.wait_for_waiters(1);
    stage.network.record();
    lock.free();
    eventually("the answer has been taken", || !stage.network.sent("LOCK.POLL").is_empty());
    let fence = lock.holder().fence;
    proxy.resume(Replies);
    assert_eq!(stage.driver.reply(waiting).granted_fence(), fence);
    stage.owner("b").release().ok();
    other.free();
    stage.driver.reply(polling).ok();
    stage.owner("a").release().ok();
}

fn release_in_an_outage(stage: &Stage, acquire: Value) -> Reply {
    stage.open();
    stage.owner("a").hold(acquire);
    stage.network.take_down();
    stage.owner("a").release()
}

/// The work was done under its lock.
fn an_unanswered_release_is_no_error(stage: &mut Stage) {
    release_in_an_outage(stage, json!({"key": "k"})).ok();
}

fn an_unanswered_release_is_logged_and_resent(stage: &mut Stage) {
    release_in_an_outage(stage, json!({"key": "unreleased-key"})).ok();
    if stage.driver.has(Feature::Log) {
        eventually("it is logged", || stage.driver.warnings_about("unreleased-key") > 0);
    }
    stage.network.restore();
    let mut lock = stage.lock("unreleased-key");
    assert!(becomes_true(TIMEOUT * 5, || lock.mode() == "free"), "the lock is left to expire");
}

/// The lock may open too soon.
fn an_unanswered_release_with_a_minimum_hold_is_an_error(stage: &mut Stage) {
    release_in_an_outage(stage, json!({"key": "k", "min_hold_ms": 60_000})).fails(Failed);
}

/// The library cannot tell this from a first copy that ran on a server that has since forgotten it.
fn a_resent_release_that_finds_no_hold_is_no_error(stage: &mut Stage) {
    stage.open();
    let (a, proxy) = (stage.owner("a"), stage.proxy("k"));
    a.lock("k");
    proxy.stall_at("LOCK.RELEASE", Requests);
    let release = a.send("release", json!({}));
    eventually("the release is on its way", || proxy.keeps_back(Requests));
    stage.lock("k").delete();
    proxy.cut_connections();
    stage.driver.reply(release).ok();
}
