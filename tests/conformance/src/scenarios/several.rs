//! Several locks at once, all or none.

use super::prelude::*;

pub const ALL: &[Scenario] = &[
    scenario!(all_the_locks_share_one_deadline).on_one_server().needs(&[Feature::Keys]),
    scenario!(a_wait_holds_and_renews_only_earlier_keys).needs(&[Feature::Keys]),
    scenario!(losing_one_lock_is_a_loss).on_one_server().needs(&[Feature::Keys]),
    scenario!(a_key_that_is_lost_during_the_wait_is_taken_again).on_one_server().needs(&[Feature::Keys]),
    scenario!(later_keys_are_free_while_an_earlier_ones_node_is_away).on(&[Topology::Cluster]).needs(&[Feature::Keys]),
    scenario!(it_takes_all_or_none).needs(&[Feature::Keys]),
    scenario!(free_locks_cost_one_round_trip).needs(&[Feature::Keys]),
    scenario!(cancelling_gives_back_the_earlier_keys).needs(&[Feature::Keys, Feature::Cancel]),
];

/// In byte order, which differs from that of a dictionary and of UTF-16.
const KEYS: [&str; 4] = ["{a}Z", "{a}a", "{b}\u{ff5e}", "{b}\u{1f600}"];
const SHUFFLED: [&str; 4] = [KEYS[3], KEYS[1], KEYS[2], KEYS[0]];

fn it_takes_all_or_none(stage: &mut Stage) {
    stage.open();
    let (a, mut locks) = (stage.owner("a"), KEYS.map(|key| stage.lock(key)));
    locks[2].take();
    for wait_ms in [0, 100] {
        a.acquire(json!({"keys": SHUFFLED, "wait_ms": wait_ms})).fails(Busy);
        [0, 1, 3].into_iter().for_each(|index| locks[index].assert_free());
        locks[2].wait_for_waiters(0);
    }
    locks[2].free();
    a.hold(json!({"keys": SHUFFLED.repeat(2), "wait_ms": 0}));
    locks.iter_mut().for_each(|lock| assert_eq!(lock.holder().depth, 1, "a repeated key counts once"));
    a.release().ok();
    locks.iter_mut().for_each(Lock::assert_free);
}

fn free_locks_cost_one_round_trip(stage: &mut Stage) {
    stage.open();
    let (a, mut locks) = (stage.owner("a"), KEYS.map(|key| stage.lock(key)));
    a.hold(json!({"keys": SHUFFLED}));
    a.release().ok();
    stage.network.each(|proxy| proxy.stall(Replies));
    stage.network.record();
    let request = a.send("acquire", json!({"keys": SHUFFLED}));
    let is_all_sent = becomes_true(SLACK, || locks.iter_mut().all(|lock| lock.mode() == "exclusive"));
    stage.network.restore();
    stage.driver.reply(request).ok();
    let sent = stage.network.calls();
    assert!(is_all_sent && sent.len() == KEYS.len(), "it waited for a reply among {sent:?}");
    a.release().ok();
}

fn a_wait_holds_and_renews_only_earlier_keys(stage: &mut Stage) {
    stage.open_with_short_lease();
    let (a, [mut first, mut second, mut third, mut last]) = (stage.owner("a"), KEYS.map(|key| stage.lock(key)));
    first.take();
    third.take();
    let waiting = a.send("acquire", json!({"keys": SHUFFLED}));
    first.wait_for_waiters(1);
    eventually("it holds no later key", || second.mode() == "free" && last.mode() == "free" && third.waiters() == 0);
    first.free();
    third.wait_for_waiters(1);
    last.wait_until_free();
    let fences = [first.holder().fence, second.holder().fence];
    throughout(LEASE, "it holds the earlier keys only", || {
        [first.holder().fence, second.holder().fence] == fences && last.mode() == "free"
    });
    third.free();
    stage.driver.reply(waiting).ok();
    assert!(a.is_valid() && last.mode() == "exclusive");
    a.release().ok();
}

fn all_the_locks_share_one_deadline(stage: &mut Stage) {
    stage.open();
    let (mut first, _second) = (stage.busy_lock(KEYS[0]), stage.busy_lock(KEYS[1]));
    let waiting = stage.owner("a").send("acquire", json!({"keys": SHUFFLED, "wait_ms": 3000}));
    sleep(ms(2500));
    first.free();
    assert_within(ms(3000), "the wait", waiting.sent_at, stage.driver.reply(waiting).fails(Busy).at);
    first.wait_until_free();
}

fn losing_one_lock_is_a_loss(stage: &mut Stage) {
    stage.open_with_short_lease();
    let (a, mut locks) = (stage.owner("a"), KEYS.map(|key| stage.lock(key)));
    let request = a.hold(json!({"keys": SHUFFLED}));
    locks[1].delete();
    stage.driver.loss(request);
    assert!(!a.is_valid());
    a.release().fails(Lost);
    locks.iter_mut().for_each(Lock::assert_free);
}

fn a_key_that_is_lost_during_the_wait_is_taken_again(stage: &mut Stage) {
    stage.open_with_short_lease();
    let (a, mut first, mut second) = (stage.owner("a"), stage.lock(KEYS[0]), stage.busy_lock(KEYS[1]));
    let waiting = a.send("acquire", json!({"keys": KEYS[..2]}));
    second.wait_for_waiters(1);
    first.delete();
    // By then it must know, whether from a renewal or from its clock.
    sleep(LEASE);
    second.free();
    stage.driver.reply(waiting).ok();
    assert!(a.is_valid() && first.mode() == "exclusive" && second.mode() == "exclusive");
    a.release().ok();
}

fn later_keys_are_free_while_an_earlier_ones_node_is_away(stage: &mut Stage) {
    // A stalled try can arrive after its CANCEL, and then holds its key for a lease.
    stage.open_with(json!({"lease_ms": 10_000}));
    let (a, mut later) = (stage.owner("a"), stage.lock(KEYS[2]));
    assert_ne!(stage.primary(KEYS[0]).port, stage.primary(KEYS[2]).port);
    a.hold(json!({"keys": SHUFFLED}));
    a.release().ok();
    stage.proxy(KEYS[0]).stall(Requests);
    let waiting = a.send("acquire", json!({"keys": SHUFFLED}));
    sleep(TIMEOUT);
    assert!(becomes_true(TIMEOUT + SLACK, || later.mode() == "free"), "it keeps a later key");
    stage.network.restore();
    stage.driver.reply(waiting).ok();
    a.release().ok();
}

fn cancelling_gives_back_the_earlier_keys(stage: &mut Stage) {
    stage.open();
    let mut locks = KEYS.map(|key| stage.lock(key));
    locks[3].take();
    let waiting = stage.owner("a").send("acquire", json!({"keys": SHUFFLED}));
    locks[3].wait_for_waiters(1);
    stage.driver.cancel(waiting);
    stage.driver.reply(waiting).fails(Cancelled);
    locks[3].wait_for_waiters(0);
    locks[..3].iter_mut().for_each(Lock::wait_until_free);
}
