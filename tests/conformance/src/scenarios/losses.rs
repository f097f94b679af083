//! Promise 7: a loss is known before anyone else can have the lock.

use nix::sys::signal::Signal;

use super::prelude::*;

pub const ALL: &[Scenario] = &[
    scenario!(a_cut_off_holder_knows_before_the_next_is_granted),
    scenario!(a_lease_counts_from_when_its_renewal_was_sent).on_one_server(),
    scenario!(a_paused_holder_knows_when_it_wakes).on_one_server(),
    scenario!(a_deleted_lock_is_noticed_at_the_next_renewal),
    scenario!(a_release_reports_a_loss_and_spares_the_next_holder),
    scenario!(a_loss_does_not_hide_the_works_own_error).on_one_server().needs(&[Feature::Fail]),
];

fn a_cut_off_holder_knows_before_the_next_is_granted(stage: &mut Stage) {
    stage.open_with_short_lease();
    let (a, mut lock) = (stage.owner("a"), stage.lock("k"));
    let request = a.lock("k");
    stage.network.freeze();
    lock.take_when_free();
    let taken_at = Instant::now();
    assert!(!a.is_valid(), "two holders");
    // Less than the usual slack, which would excuse a library that waits for its renewal to time out.
    let late = stage.driver.loss(request).saturating_duration_since(taken_at);
    assert!(late < ms(500), "the work was told {late:?} after the next grant");
    stage.network.restore();
    a.release().fails(Lost);
    lock.free();
    a.lock("k");
    assert!(a.is_valid());
    a.release().ok();
}

fn a_lease_counts_from_when_its_renewal_was_sent(stage: &mut Stage) {
    stage.open_with_short_lease();
    let (a, proxy, mut lock) = (stage.owner("a"), stage.proxy("k"), stage.lock("k"));
    a.lock("k");
    proxy.stall_at("LOCK.RENEW", Replies);
    eventually("a renewal's reply is on its way", || proxy.keeps_back(Replies));
    proxy.stall(Requests);
    sleep(LEASE / 3);
    proxy.resume(Replies);
    lock.take_when_free();
    assert!(!a.is_valid(), "two holders");
    stage.network.restore();
    a.release().fails(Lost);
}

/// Its timers have not run, and the server cannot tell it.
fn a_paused_holder_knows_when_it_wakes(stage: &mut Stage) {
    stage.open_with_short_lease();
    let (a, mut lock) = (stage.owner("a"), stage.lock("k"));
    let request = a.lock("k");
    stage.driver.signal(Signal::SIGSTOP);
    stage.network.freeze();
    lock.take_when_free();
    let check = a.send("check", json!({}));
    stage.driver.signal(Signal::SIGCONT);
    assert_eq!(stage.driver.reply(check).ok().valid, Some(false), "two holders");
    stage.driver.loss(request);
    stage.network.restore();
    a.release().fails(Lost);
}

fn a_deleted_lock_is_noticed_at_the_next_renewal(stage: &mut Stage) {
    stage.open_with(json!({"lease_ms": 4500}));
    let (a, mut lock) = (stage.owner("a"), stage.lock("k"));
    let request = a.lock("k");
    let deleted_at = Instant::now();
    lock.delete();
    assert_within(ms(1500), "noticing", deleted_at, stage.driver.loss(request));
    eventually("the hold is invalid", || !a.is_valid());
    lock.assert_free();
    a.release().fails(Lost);
}

fn a_release_reports_a_loss_and_spares_the_next_holder(stage: &mut Stage) {
    stage.open();
    let (a, mut lock) = (stage.owner("a"), stage.lock("k"));
    a.lock("k");
    lock.delete();
    lock.take();
    a.release().fails(Lost);
    a.try_lock("k").fails(Busy);
    lock.free();
    a.try_lock("k").ok();
    a.release().ok();
}

fn a_loss_does_not_hide_the_works_own_error(stage: &mut Stage) {
    stage.open();
    let (a, mut lock) = (stage.owner("a"), stage.lock("k"));
    a.lock("k");
    a.ask("release", json!({"fail": true})).fails(Work);
    lock.assert_free();
    a.lock("k");
    lock.delete();
    a.ask("release", json!({"fail": true})).fails(Work);
}
