//! A loss is known before anyone else can have the lock.

use nix::sys::signal::Signal;

use super::prelude::*;

pub const ALL: &[Scenario] = &[
    scenario!(a_cut_off_holder_knows_before_the_next_is_granted),
    scenario!(a_lease_counts_from_when_its_renewal_was_sent).on_one_server(),
    scenario!(a_paused_holder_knows_when_it_wakes).on_one_server(),
    scenario!(a_deleted_lock_is_noticed_at_the_next_renewal),
    scenario!(a_release_reports_a_loss_and_spares_the_next_holder),
    scenario!(a_release_finds_an_overwritten_lock_lost).on_one_server(),
    scenario!(a_downgrade_finds_an_overwritten_lock_lost).on_one_server().needs(&[Feature::Downgrade]),
    scenario!(a_loss_does_not_hide_the_works_own_error).on_one_server().needs(&[Feature::Fail]),
    scenario!(a_lease_counts_from_when_its_poll_was_sent).on_one_server(),
    scenario!(a_grant_that_ran_out_on_its_way_is_asked_for_again).on_one_server(),
    scenario!(a_loss_is_noticed_as_soon_as_a_connection_breaks),
    scenario!(a_loss_is_logged_once).on_one_server().needs(&[Feature::Log]),
];

fn a_release_finds_an_overwritten_lock_lost(stage: &mut Stage) {
    stage.open();
    stage.owner("a").lock("k");
    stage.lock("k").conn.ok("SET k data");
    stage.owner("a").release().fails(Lost);
}

fn a_downgrade_finds_an_overwritten_lock_lost(stage: &mut Stage) {
    stage.open();
    stage.owner("a").lock("k");
    stage.lock("k").conn.ok("SET k data");
    // Java's downgrade takes the read lock, which goes on to ask for a new hold, and so reports the key's type.
    assert!(matches!(stage.owner("a").ask("downgrade", json!({})).error, Some(Lost | Failed)));
    assert!(!stage.owner("a").is_valid());
}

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

fn a_lease_counts_from_when_its_poll_was_sent(stage: &mut Stage) {
    stage.open_with_short_lease();
    let (a, proxy, (mut lock, waiting)) = (stage.owner("a"), stage.proxy("k"), stage.grant_unheard("k"));
    proxy.stall(Requests);
    sleep(LEASE / 3);
    proxy.resume(Replies);
    lock.take_when_free();
    // A library may want a renewal before it starts the work.
    let has_started = stage.driver.has_replied(waiting);
    assert!(!has_started || !a.is_valid(), "two holders");
    stage.network.restore();
    lock.free();
    stage.driver.reply(waiting).ok();
    assert_eq!(a.release().error, has_started.then_some(Lost));
}

fn a_grant_that_ran_out_on_its_way_is_asked_for_again(stage: &mut Stage) {
    stage.open_with_short_lease();
    let (mut lock, waiting) = stage.grant_unheard("k");
    lock.take_when_free();
    stage.network.restore();
    eventually("it asks again", || {
        assert!(!stage.driver.has_replied(waiting), "the wait ended in {}", stage.driver.reply(waiting).outcome());
        lock.waiters() == 1
    });
    lock.free();
    assert_eq!(stage.driver.reply(waiting).granted_fence(), lock.holder().fence);
    stage.owner("a").release().ok();
}

/// As after a restart. The next renewal is ten seconds away.
fn a_loss_is_noticed_as_soon_as_a_connection_breaks(stage: &mut Stage) {
    stage.open();
    let request = stage.owner("a").lock("k");
    stage.lock("k").delete();
    let cut_at = Instant::now();
    stage.proxy("k").cut_connections();
    assert_within(TIMEOUT, "noticing", cut_at, stage.driver.loss(request));
    eventually("the hold is invalid", || !stage.owner("a").is_valid());
    stage.owner("a").release().fails(Lost);
}

fn a_loss_is_logged_once(stage: &mut Stage) {
    stage.open_with_short_lease();
    stage.owner("a").lock("lost-key");
    stage.lock("lost-key").delete();
    eventually("it is logged", || stage.driver.warnings_about("lost-key") > 0);
    // Neither the lease's end nor the release is news.
    sleep(LEASE);
    stage.owner("a").release().fails(Lost);
    assert_eq!(stage.driver.warnings_about("lost-key"), 1);
}
