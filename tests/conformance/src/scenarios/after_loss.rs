//! A loss ends with its hold.

use super::prelude::*;

pub const ALL: &[Scenario] = &[
    scenario!(a_lost_hold_that_is_not_released_stops_no_other_owner).on_one_server(),
    scenario!(nor_does_it_stop_its_own_owner).on_one_server().needs(&[Feature::Nesting]),
];

/// Owner `a` loses its hold, and `next` takes the lock.
fn lose_and_take_again(stage: &Stage, next: &str) {
    stage.open_with_short_lease();
    let (next, mut lock) = (stage.owner(next), stage.lock("k"));
    let lost = stage.owner("a").lock("k");
    lock.delete();
    stage.driver.loss(lost);
    for _ in 0..2 {
        assert_eq!(next.try_lock("k").granted_fence(), lock.holder().fence);
        assert!(next.is_valid());
        next.release().ok();
        lock.assert_free();
    }
    assert!(stage.owner("a").release().error.is_some(), "the lost hold's release succeeded");
}

fn a_lost_hold_that_is_not_released_stops_no_other_owner(stage: &mut Stage) {
    lose_and_take_again(stage, "b");
}

/// A pooled thread may skip the release of a lock that it no longer has.
fn nor_does_it_stop_its_own_owner(stage: &mut Stage) {
    lose_and_take_again(stage, "a");
}
