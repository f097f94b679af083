//! A deadlock on one primary is an error.

use super::prelude::*;

pub const ALL: &[Scenario] = &[
    scenario!(the_call_that_closes_a_cycle_is_refused).needs(&[Feature::Nesting]),
    scenario!(the_latest_64_holds_count).on_one_server().needs(&[Feature::Nesting]),
    scenario!(another_owners_holds_do_not_count).on_one_server().needs(&[Feature::Nesting]),
];

fn close_cycle(stage: &Stage, held_by_a: &str) {
    let (a, b) = (stage.owner("a"), stage.owner("b"));
    b.lock("{k}b");
    let waiting = a.wait_for("{k}b");
    stage.lock("{k}b").wait_for_waiters(1);
    b.acquire(json!({"key": held_by_a, "wait_ms": 5000})).fails(Deadlock);
    assert!(b.is_valid() && !stage.driver.has_replied(waiting));
    assert_eq!(stage.lock(held_by_a).waiters(), 0);
    b.release().ok();
    stage.driver.reply(waiting).ok();
    a.release().ok();
}

fn the_call_that_closes_a_cycle_is_refused(stage: &mut Stage) {
    stage.open();
    stage.owner("a").lock("{k}a");
    close_cycle(stage, "{k}a");
    stage.owner("a").release().ok();
}

/// The server refuses a call that names more.
fn the_latest_64_holds_count(stage: &mut Stage) {
    stage.open();
    let keys: Vec<String> = (0..70).map(|index| format!("{{k}}{index}")).collect();
    keys.iter().for_each(|key| _ = stage.owner("a").lock(key));
    close_cycle(stage, &keys[69]);
    close_cycle(stage, &keys[70 - 64]);
    keys.iter().for_each(|_| _ = stage.owner("a").release().ok());
}

fn another_owners_holds_do_not_count(stage: &mut Stage) {
    stage.open();
    let [a, b, c] = ["a", "b", "c"].map(|name| stage.owner(name));
    a.lock("x");
    b.lock("y");
    let b_waits = b.wait_for("x");
    stage.lock("x").wait_for_waiters(1);
    c.acquire(json!({"key": "y", "wait_ms": 100})).fails(Busy);
    a.release().ok();
    stage.driver.reply(b_waits).ok();
    b.release().ok();
    b.release().ok();
}
