//! Threads are bounded, and a callback's failure costs at most its own hold.

use std::{fs, thread};

use super::prelude::*;

pub const ALL: &[Scenario] = &[
    scenario!(a_listener_that_throws_costs_no_other_hold).on_one_server().needs(&[Feature::ThrowOnLoss]),
    scenario!(twenty_thousand_calls_need_few_threads).on_one_server().needs(&[Feature::Burst]).heavy(),
];

fn a_listener_that_throws_costs_no_other_hold(stage: &mut Stage) {
    stage.open_with_short_lease();
    let (thrower, other) = (stage.owner("thrower"), stage.owner("other"));
    let (first, second) = (thrower.hold(json!({"key": "x", "throw_on_loss": true})), other.lock("y"));
    stage.lock("x").delete();
    stage.driver.loss(first);
    sleep(LEASE);
    assert!(other.is_valid(), "renewals have stopped");
    stage.lock("y").delete();
    stage.driver.loss(second);
    thrower.release().fails(Lost);
    other.release().fails(Lost);
}

fn twenty_thousand_calls_need_few_threads(stage: &mut Stage) {
    stage.open();
    stage.warm_up();
    let threads = || fs::read_dir(format!("/proc/{}/task", stage.driver.group())).expect("Linux lists them").count();
    // A runtime also starts threads as it needs them: to compile, to collect garbage, and for I/O.
    let bound = threads() + 8 + 3 * thread::available_parallelism().expect("a number of processors").get();
    let burst = stage.driver.send(json!({"op": "burst", "keys": spread_keys(20_000)}));
    let has_ended = becomes_true(PATIENCE * 2, || {
        let count = threads();
        assert!(count <= bound, "it has {count} threads");
        stage.driver.has_replied(burst)
    });
    assert!(has_ended, "some calls have not ended");
    stage.driver.reply(burst).ok();
    let mut conn = stage.primary("k").conn();
    assert!(conn.info_int("lock_acquired_total") >= 20_000, "the driver left calls out");
    conn.eventually("DBSIZE", "0");
}
