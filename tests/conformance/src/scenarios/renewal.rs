//! Leases renew themselves, however many there are.

use super::prelude::*;

pub const ALL: &[Scenario] = &[
    scenario!(a_lease_is_renewed_every_third),
    scenario!(a_slow_node_does_not_delay_renewals_on_another).on(&[Topology::Cluster]).needs(&[Feature::Client]),
    scenario!(the_outer_hold_is_renewed_after_an_inner_release).on_one_server().needs(&[Feature::Reentry]),
    scenario!(a_grant_after_a_long_wait_has_a_whole_lease).on_one_server(),
    scenario!(a_fixed_lease_is_not_renewed).on_one_server().needs(&[Feature::FixedMs]),
    scenario!(the_default_lease_is_30_seconds).on_one_server(),
    scenario!(ten_thousand_holds_keep_a_3_second_lease).on_one_server().needs(&[Feature::Client]).heavy(),
    scenario!(five_thousand_holds_keep_a_6_second_lease).on(&[Topology::Cluster]).needs(&[Feature::Client]).heavy(),
];

fn a_lease_is_renewed_every_third(stage: &mut Stage) {
    stage.network.record();
    stage.open_with_short_lease();
    let (a, mut lock) = (stage.owner("a"), stage.lock("k"));
    let request = a.lock("k");
    let fence = lock.holder().fence;
    throughout(LEASE + LEASE / 6, "the hold has its lease", || {
        let holder = lock.holder();
        holder.fence == fence && holder.ttl_ms <= LEASE_MS
    });
    assert!(a.is_valid() && !stage.driver.has_lost(request));
    a.release().ok();
    let (renewals, thirds) =
        (stage.network.sent("LOCK.RENEW").len(), request.sent_at.elapsed().div_duration_f32(LEASE / 3));
    assert!((2..=thirds as usize + 2).contains(&renewals), "{renewals} renewals in {thirds} thirds of the lease");
}

fn a_slow_node_does_not_delay_renewals_on_another(stage: &mut Stage) {
    // A renewal that waited for this timeout would be too late.
    stage.open_with(json!({"lease_ms": LEASE_MS, "timeout_ms": LEASE_MS}));
    let (slow, quick) = (stage.owner("slow"), stage.owner("quick"));
    let lost = slow.lock("{a}");
    quick.lock("{b}");
    stage.proxy("{a}").stall(Requests);
    stage.driver.loss(lost);
    sleep(LEASE / 3);
    assert!(quick.is_valid());
    quick.release().ok();
    stage.network.restore();
    slow.release().fails(Lost);
}

fn the_outer_hold_is_renewed_after_an_inner_release(stage: &mut Stage) {
    stage.open_with_short_lease();
    let a = stage.owner("a");
    a.lock("k");
    a.lock("k");
    a.release().ok();
    sleep(LEASE);
    assert!(a.is_valid());
    a.release().ok();
}

/// Counted from the call that blocked, the lease would be over.
fn a_grant_after_a_long_wait_has_a_whole_lease(stage: &mut Stage) {
    stage.open_with(json!({"lease_ms": 1500}));
    let (a, mut lock) = (stage.owner("a"), stage.busy_lock("k"));
    let waiting = a.wait_for("k");
    lock.wait_for_waiters(1);
    sleep(ms(1700));
    lock.free();
    stage.driver.reply(waiting).ok();
    assert!(a.is_valid());
    a.release().ok();
}

fn a_fixed_lease_is_not_renewed(stage: &mut Stage) {
    stage.open();
    let (a, mut lock) = (stage.owner("a"), stage.lock("k"));
    let request = a.hold(json!({"key": "k", "fixed_ms": 1500}));
    lock.take_when_free();
    assert_within(ms(1500), "the hold", request.sent_at, Instant::now());
    assert!(!a.is_valid());
    a.release().fails(Lost);
}

fn the_default_lease_is_30_seconds(stage: &mut Stage) {
    stage.open();
    let request = stage.owner("a").lock("k");
    let left = ms(stage.lock("k").holder().ttl_ms);
    assert!(left <= ms(30_000) && left + request.sent_at.elapsed() > ms(29_990), "{left:?} is left of the lease");
    stage.owner("a").release().ok();
}

fn ten_thousand_holds_keep_a_3_second_lease(stage: &mut Stage) {
    keep_many(stage, 10_000, 3000);
}

fn five_thousand_holds_keep_a_6_second_lease(stage: &mut Stage) {
    keep_many(stage, 5000, 6000);
}

fn keep_many(stage: &Stage, count: usize, lease_ms: u64) {
    stage.open_with(json!({"lease_ms": lease_ms}));
    let (keys, owners): (_, Vec<Owner>) = (spread_keys(count), (0..50).map(|name| stage.owner(name)).collect());
    for (owner, keys) in owners.iter().zip(keys.chunks(count / owners.len())) {
        owner.send("hoard", json!({"keys": keys}));
    }
    owners.iter().for_each(|_| _ = stage.driver.next_reply().ok());
    // One at a time, even on every connection, renewals would now be too slow.
    stage.network.each(|proxy| proxy.delay_replies(ms(lease_ms / 100)));
    sleep(ms(lease_ms + 100));
    assert!(owners.iter().all(Owner::is_valid), "some holds were lost");
    let mut primaries = vec![stage.primary("{a}"), stage.primary("{b}")];
    primaries.dedup_by_key(|primary| primary.port);
    let held = primaries.iter().map(|primary| primary.conn().int("DBSIZE")).sum::<i64>();
    assert_eq!(held, count as i64, "the locks that the servers have");
}
