//! No lock is renewed for ever by mistake.

use super::prelude::*;

pub const ALL: &[Scenario] =
    &[scenario!(a_forgotten_hold_expires_and_others_go_on).on_one_server().needs(&[Feature::Abandon]).own_process()];

fn a_forgotten_hold_expires_and_others_go_on(stage: &mut Stage) {
    stage.open_with_short_lease();
    let (keeper, mut lock) = (stage.owner("keeper"), stage.lock("forgotten-key"));
    keeper.lock("k");
    let forgotten_at = stage.owner("careless").ask("abandon", json!({"key": lock.key})).ok().at;
    eventually("the lock is free", || {
        stage.driver.ask(json!({"op": "collect"})).ok();
        becomes_true(LEASE / 6, || lock.mode() == "free")
    });
    assert_within(LEASE * 2, "expiring", forgotten_at, Instant::now());
    if stage.driver.has(Feature::Log) {
        eventually("there is a warning", || stage.driver.warnings_about(&lock.key) > 0);
    }
    assert!(keeper.is_valid());
    keeper.release().ok();
}
