//! Promise 8: calls are safe to resend, and holds and waits follow their lock.

use super::prelude::*;

const REPLICATED: &[Topology] = &[Topology::Sentinel, Topology::Cluster];

pub const ALL: &[Scenario] = &[
    scenario!(a_hold_and_a_wait_outlive_their_primary).on(REPLICATED),
    scenario!(a_hold_and_a_wait_follow_a_planned_failover).on(REPLICATED),
    scenario!(a_hold_and_a_wait_follow_their_slot).on(&[Topology::Cluster]),
    scenario!(a_hold_and_a_wait_follow_a_restart).on_one_server().config("appendonly yes\nappendfsync always"),
    scenario!(a_call_whose_reply_is_lost_counts_once),
    scenario!(a_reentry_whose_reply_is_lost_counts_once).needs(&[Feature::Reentry]),
    scenario!(a_closed_idle_connection_costs_nothing),
    scenario!(a_guarded_call_runs_once_after_an_idle_connection_was_closed).needs(&[Feature::Call]),
    scenario!(a_guarded_call_is_not_resent).needs(&[Feature::Call]),
];

fn a_hold_and_a_wait_outlive_their_primary(stage: &mut Stage) {
    follow(stage, |deployment| deployment.lose_primary("k"));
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
    const LEASE_MS: u64 = 15_000;
    stage.open_with(json!({"lease_ms": LEASE_MS}));
    let (holder, waiter) = (stage.owner("holder"), stage.owner("waiter"));
    let fence = holder.try_lock("k").granted_fence();
    let waiting = waiter.wait_for("k");
    stage.lock("k").wait_for_waiters(1);
    change(stage.alter());
    let (changed_at, mut lock) = (Instant::now(), stage.lock("k"));
    lock.wait_for_waiters(1);
    eventually("the hold is renewed there", || ms(lock.holder().ttl_ms) + changed_at.elapsed() > ms(LEASE_MS + 50));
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
