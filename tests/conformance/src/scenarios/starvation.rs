//! Promise 4: waiters cannot starve a holder, and connections are bounded.

use super::prelude::*;

pub const ALL: &[Scenario] = &[
    // One more than the bound, for the scenario's own connection.
    scenario!(waiters_leave_the_holder_a_connection).on_one_server().config("maxclients 21").needs(&[Feature::Client]),
    scenario!(a_holder_needs_no_new_connection).needs(&[Feature::Client]),
    scenario!(waiters_for_many_locks_share_20_connections).needs(&[Feature::Client]),
    scenario!(five_thousand_waiters_share_20_connections).on_one_server().needs(&[Feature::Client]).heavy(),
];

const CONNECTIONS: usize = 20;

fn crowd<'a, 'k>(stage: &Stage<'a>, keys: impl IntoIterator<Item = &'k str>) -> Vec<(Owner<'a>, Ticket)> {
    let join = |(name, key)| (stage.owner(name), stage.owner(name).wait_for(key));
    keys.into_iter().enumerate().map(join).collect()
}

/// A connection that is being replaced can count twice for a moment, so this takes the median.
fn assert_connections_are_bounded(stage: &Stage) {
    let busiest = || stage.network.nodes.iter().map(|proxy| proxy.connections()).max();
    let mut counts: Vec<usize> = (0..9).flat_map(|_| busiest()).inspect(|_| sleep(ms(20))).collect();
    counts.sort();
    assert!(counts[counts.len() / 2] <= CONNECTIONS, "connections to one node: {counts:?}");
}

fn waiters_leave_the_holder_a_connection(stage: &mut Stage) {
    let (holder, mut lock) = (stage.owner("holder"), stage.lock("k"));
    stage.open_with_short_lease();
    holder.lock("k");
    let waiters = crowd(stage, ["k"; 60]);
    lock.wait_for_waiters(waiters.len());
    sleep(LEASE);
    assert!(holder.is_valid());
    holder.release().ok();
    stage.driver.serve(&waiters);
}

fn a_holder_needs_no_new_connection(stage: &mut Stage) {
    stage.open_with_short_lease();
    let (holder, mut locks) = (stage.owner("holder"), stage.busy_locks(50));
    holder.lock("k");
    let waiters = crowd(stage, locks.iter().map(|lock| &*lock.key));
    locks.iter_mut().for_each(|lock| lock.wait_for_waiters(1));
    stage.network.each(|proxy| proxy.refuse_connections(true));
    sleep(LEASE);
    assert!(holder.is_valid());
    holder.release().ok();
    stage.lock("k").assert_free();
    stage.network.restore();
    locks.iter_mut().for_each(Lock::free);
    stage.driver.serve(&waiters);
}

fn waiters_for_many_locks_share_20_connections(stage: &mut Stage) {
    stage.open();
    let mut locks = stage.busy_locks(60);
    let waiters = crowd(stage, locks.iter().flat_map(|lock| [&*lock.key; 2]));
    locks.iter_mut().for_each(|lock| lock.wait_for_waiters(2));
    assert_connections_are_bounded(stage);
    locks.iter_mut().for_each(Lock::free);
    stage.driver.serve(&waiters);
}

fn five_thousand_waiters_share_20_connections(stage: &mut Stage) {
    stage.open();
    let (holder, mut lock) = (stage.owner("holder"), stage.lock("k"));
    holder.lock("k");
    let waiters = crowd(stage, ["k"; 5000]);
    lock.wait_for_waiters(waiters.len());
    assert_connections_are_bounded(stage);
    holder.release().ok();
    stage.driver.serve(&waiters);
}
