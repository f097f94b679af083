//! Redlock, for the libraries that have it.

use super::prelude::*;

const fn redlock(scenario: Scenario) -> Scenario {
    scenario.on(&[Topology::Redlock]).needs(&[Feature::Redlock])
}

pub const ALL: &[Scenario] = &[
    redlock(scenario!(a_hold_needs_a_majority_and_no_more)),
    redlock(scenario!(a_lost_vote_is_given_back)),
    redlock(scenario!(three_hundred_threads_are_all_served)).heavy(),
    redlock(scenario!(five_hundred_free_keys_are_all_granted)).heavy(),
];

fn on_each_node(stage: &Stage) -> Vec<Lock> {
    stage.servers().iter().map(|server| Lock { conn: server.conn(), key: "k".into() }).collect()
}

fn a_hold_needs_a_majority_and_no_more(stage: &mut Stage) {
    stage.open_with_short_lease();
    let (a, mut locks) = (stage.owner("a"), on_each_node(stage));
    stage.network.nodes[0].stall(Requests);
    let request = a.lock("k");
    stage.owner("b").try_lock("k").fails(Busy);
    sleep(LEASE);
    assert!(a.is_valid());
    stage.network.nodes[1].stall(Requests);
    locks[1].take_when_free();
    assert!(!a.is_valid(), "two holders");
    stage.driver.loss(request);
    stage.network.restore();
    a.release().fails(Lost);
}

fn a_lost_vote_is_given_back(stage: &mut Stage) {
    stage.open();
    let mut locks = on_each_node(stage);
    locks[..2].iter_mut().for_each(Lock::take);
    stage.owner("a").try_lock("k").fails(Busy);
    eventually("the third node has voted", || !locks[2].conn.info("cmdstat_lock.acquire").is_empty());
    locks[2].wait_until_free();
}

fn ask_at_once<'a>(stage: &Stage<'a>, requests: impl Iterator<Item = Value>) -> Vec<(Owner<'a>, Ticket)> {
    let ask = |(name, request)| (stage.owner(name), stage.owner(name).send("acquire", request));
    requests.enumerate().map(ask).collect()
}

fn three_hundred_threads_are_all_served(stage: &mut Stage) {
    stage.open();
    stage.network.record();
    let holder = stage.owner("holder");
    holder.lock("k");
    let waiters = ask_at_once(stage, (0..300).map(|_| json!({"key": "k", "wait_ms": 15_000})));
    sleep(ms(500));
    holder.release().ok();
    stage.driver.serve(&waiters);
    let votes = stage.network.sent("LOCK.ACQUIRE").len() / stage.servers().len();
    assert!(votes < waiters.len() * 4, "{votes} votes: the threads did not take turns");
}

fn five_hundred_free_keys_are_all_granted(stage: &mut Stage) {
    stage.open();
    stage.network.each(|proxy| proxy.delay_replies(ms(5)));
    stage.driver.serve(&ask_at_once(stage, spread_keys(500).into_iter().map(|key| json!({"key": key, "wait_ms": 0}))));
}
