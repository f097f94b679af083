//! Waiters cannot starve a holder, and connections are bounded.

use lock_harness::Proxy;

use super::prelude::*;

pub const ALL: &[Scenario] = &[
    scenario!(a_busy_server_gets_no_more_connections).on_one_server().needs(&[Feature::Client]),
    scenario!(waiters_leave_the_holder_a_connection).on_one_server().config("maxclients 21").needs(&[Feature::Client]),
    scenario!(a_holder_needs_no_new_connection).needs(&[Feature::Client]),
    scenario!(waiters_for_many_locks_share_two_connections).needs(&[Feature::Client]),
    scenario!(five_thousand_waiters_share_two_connections).on_one_server().needs(&[Feature::Client]).heavy(),
];

/// For the user's client, and for what Redis clients open to learn the topology.
const SPARE_CONNECTIONS: usize = 6;

fn bound(stage: &Stage) -> usize {
    if stage.driver.has(Feature::Multiplexing) { 2 } else { 8 }
}

/// A connection that is being replaced can count twice for a moment, so this takes the median.
fn assert_at_most(stage: &Stage, limit: usize, count: fn(&Proxy) -> usize) {
    let busiest = || stage.network.nodes.iter().map(count).max();
    let mut counts: Vec<usize> = (0..9).flat_map(|_| busiest()).inspect(|_| sleep(ms(20))).collect();
    counts.sort();
    assert!(counts[counts.len() / 2] <= limit, "connections to one node: {counts:?}");
}

fn assert_connections_are_bounded(stage: &Stage) {
    assert_at_most(stage, bound(stage), |proxy| proxy.connections_that_sent("LOCK."));
    assert_at_most(stage, bound(stage) + SPARE_CONNECTIONS, Proxy::connections);
}

fn waiters_leave_the_holder_a_connection(stage: &mut Stage) {
    let (holder, mut lock) = (stage.owner("holder"), stage.lock("k"));
    stage.open_with_short_lease();
    holder.lock("k");
    let waiters = stage.crowd(["k"; 60]);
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
    let waiters = stage.crowd(locks.iter().map(|lock| &*lock.key));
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

fn waiters_for_many_locks_share_two_connections(stage: &mut Stage) {
    stage.network.record();
    stage.open();
    let mut locks = stage.busy_locks(60);
    let waiters = stage.crowd(locks.iter().flat_map(|lock| [&*lock.key; 2]));
    locks.iter_mut().for_each(|lock| lock.wait_for_waiters(2));
    assert_connections_are_bounded(stage);
    locks.iter_mut().for_each(Lock::free);
    stage.driver.serve(&waiters);
}

fn five_thousand_waiters_share_two_connections(stage: &mut Stage) {
    stage.network.record();
    stage.open();
    let (holder, mut lock) = (stage.owner("holder"), stage.lock("k"));
    holder.lock("k");
    let waiters = stage.crowd(["k"; 5000]);
    lock.wait_for_waiters(waiters.len());
    assert_connections_are_bounded(stage);
    holder.release().ok();
    stage.driver.serve(&waiters);
}

/// Under a long script, a server is silent at first, and then answers BUSY. Sleeping is the same, and spares a processor.
fn a_busy_server_gets_no_more_connections(stage: &mut Stage) {
    stage.open();
    stage.warm_up();
    let (proxy, mut script, mut admin) = (stage.proxy("k"), stage.primary("k").conn(), stage.primary("k").conn());
    admin.ok("CONFIG SET busy-reply-threshold 1");
    let before = admin.info_int("total_connections_received");
    let endless = redis::cmd("EVAL").arg("while true do end").arg(0).get_packed_command();
    let silence = redis::cmd("DEBUG").arg("SLEEP").arg((TIMEOUT + ms(500)).as_secs_f32()).get_packed_command();
    script.0.send_packed_command(&[silence, endless].concat()).expect("the server takes both");
    let callers = stage.crowd(spread_keys(100).iter().map(String::as_str));
    // A new connection may be opened before the one that it replaces is closed.
    let limit = 2 * bound(stage) + SPARE_CONNECTIONS;
    throughout(TIMEOUT + ms(1000), "connections are bounded", || proxy.connections() <= limit);
    admin.eventually("SCRIPT KILL", "OK");
    stage.driver.serve(&callers);
    // A server that is busy cannot close them, so those that come and go count too.
    let opened = admin.info_int("total_connections_received") - before;
    assert!(opened < 100, "it opened {opened} connections");
}
