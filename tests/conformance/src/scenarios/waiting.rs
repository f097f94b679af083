//! Waiting is first come, first served, and a waiter sends nothing until its turn.

use std::fs;

use lock_harness::project_root;

use super::prelude::*;

pub const ALL: &[Scenario] = &[
    scenario!(a_waiter_sends_nothing_until_its_turn).on(&[Topology::Single, Topology::Cluster]),
    scenario!(waiters_stay_queued_at_the_memory_limit).on_one_server(),
    scenario!(waiters_are_served_in_order),
    scenario!(a_hot_lock_changes_hands_in_one_round_trip),
    scenario!(a_free_lock_costs_two_commands),
    scenario!(waiters_for_many_locks_are_told_at_once).needs(&[Feature::Client]),
    scenario!(they_are_told_under_the_manuals_acl).on_one_server().needs(&[Feature::Client]),
    scenario!(they_are_told_again_after_a_lost_connection).needs(&[Feature::Client]),
    scenario!(they_send_nothing_over_the_cluster_bus).on(&[Topology::Cluster]).needs(&[Feature::Client]),
    scenario!(the_manuals_acl_is_enough_under_sentinel).on(&[Topology::Sentinel]),
];

fn waiters_are_served_in_order(stage: &mut Stage) {
    stage.open();
    let mut lock = stage.busy_lock("k");
    let join = |turn: usize| {
        let waiting = stage.owner(turn).wait_for("k");
        lock.wait_for_waiters(turn + 1);
        (stage.owner(turn), waiting)
    };
    let waiters: Vec<_> = (0..25).map(join).collect();
    // Whoever loses its place between two polls falls behind this one, which never leaves.
    let _last = stage.primary("k").blocked("LOCK.ACQUIRE k last 600000 BLOCK 0");
    sleep(ms(2500));
    lock.free();
    let order: Vec<usize> = stage.driver.serve(&waiters).into_iter().map(|(turn, _)| turn).collect();
    assert!(order.is_sorted(), "they were served in the order {order:?}");
}

/// A busy machine can only make a hand-over slower, so one quick enough shows it.
fn a_hot_lock_changes_hands_in_one_round_trip(stage: &mut Stage) {
    stage.open();
    let (owners, mut lock) = ([stage.owner("a"), stage.owner("b")], stage.lock("k"));
    owners[0].lock("k");
    let mut times = Vec::new();
    let is_quick =
        [100, 100, 200, 200, 400, 400, 700, 700].map(ms).into_iter().enumerate().any(|(turn, round_trip)| {
            let waiting = owners[(turn + 1) % 2].wait_for("k");
            lock.wait_for_waiters(1);
            sleep(ms(100));
            stage.proxy("k").delay_replies(round_trip);
            let release = owners[turn % 2].send("release", json!({}));
            times.push((stage.driver.reply(waiting).ok().at - release.sent_at).div_duration_f32(round_trip));
            stage.driver.reply(release).ok();
            stage.proxy("k").delay_replies(Duration::ZERO);
            times[turn] < 2.0
        });
    assert!(is_quick, "hand-overs took {times:.1?} round trips");
    owners[times.len() % 2].release().ok();
}

fn a_free_lock_costs_two_commands(stage: &mut Stage) {
    stage.open();
    stage.warm_up();
    stage.network.record();
    let started = Instant::now();
    stage.owner("a").lock("k");
    stage.owner("a").release().ok();
    let names: Vec<String> = stage.network.calls().into_iter().map(|mut words| words.remove(0)).collect();
    assert!(names.len() == 2, "it sent {names:?}");
    assert_few_polls(stage, started);
}

/// One each for many more locks than a node has connections.
fn wait_for_many<'a>(stage: &Stage<'a>) -> (Vec<Lock>, Vec<(Owner<'a>, Ticket)>) {
    let mut locks: Vec<Lock> = (0..50).map(|index| stage.busy_lock(&format!("lock:{{a}}{index}"))).collect();
    let waiters =
        locks.iter().map(|lock| (stage.owner(&lock.key), stage.owner(&lock.key).wait_for(&lock.key))).collect();
    locks.iter_mut().for_each(|lock| lock.wait_for_waiters(1));
    (locks, waiters)
}

/// The latest go first, so that none inherits a connection. A few may be late on a busy machine.
fn assert_all_are_told(stage: &Stage, mut locks: Vec<Lock>, waiters: &[(Owner, Ticket)]) {
    let mut late = Vec::new();
    for (lock, (owner, waiting)) in locks.iter_mut().zip(waiters).rev() {
        let freed_at = Instant::now();
        lock.free();
        let delay = stage.driver.reply(*waiting).ok().at - freed_at;
        late.extend((delay > ms(300)).then_some(delay));
        assert!(late.len() < 8, "waiters were served after {late:?}");
        owner.release().ok();
    }
}

fn waiters_for_many_locks_are_told_at_once(stage: &mut Stage) {
    stage.open();
    let (locks, waiters) = wait_for_many(stage);
    assert_all_are_told(stage, locks, &waiters);
}

fn open_under_the_manuals_acl(stage: &Stage) {
    let manual = fs::read_to_string(project_root().join("docs/operations.md")).expect("the manual can be read");
    let mut rules = manual.lines().filter(|line| line.starts_with("ACL SETUSER locker on"));
    // There is a rule for servers with the category @lock, and one for those without.
    let mut conn = stage.primary("k").conn();
    assert!(rules.any(|rule| conn.run(rule) == "OK"), "the server takes none of the manual's rules");
    stage.open_with(json!({"username": "locker", "password": "change-me"}));
}

fn they_are_told_under_the_manuals_acl(stage: &mut Stage) {
    open_under_the_manuals_acl(stage);
    let (locks, waiters) = wait_for_many(stage);
    assert_all_are_told(stage, locks, &waiters);
}

fn the_manuals_acl_is_enough_under_sentinel(stage: &mut Stage) {
    open_under_the_manuals_acl(stage);
    let (mut lock, waiting) = stage.queue_for("lock:k");
    lock.free();
    stage.driver.reply(waiting).ok();
    stage.owner("a").release().ok();
    lock.assert_free();
}

fn they_are_told_again_after_a_lost_connection(stage: &mut Stage) {
    stage.open();
    let (locks, waiters) = wait_for_many(stage);
    stage.proxy(&locks[0].key).cut_connections();
    stage.network.record();
    eventually("it polls again", || !stage.network.sent("LOCK.POLL").is_empty());
    assert_all_are_told(stage, locks, &waiters);
}

fn they_send_nothing_over_the_cluster_bus(stage: &mut Stage) {
    let published = || -> Vec<Option<String>> {
        let count = |info: String| info.lines().find(|line| line.contains("publish_sent")).map(String::from);
        stage.servers().iter().map(|server| count(server.conn().run("CLUSTER INFO"))).collect()
    };
    let before = published();
    stage.open();
    let (locks, waiters) = wait_for_many(stage);
    assert_all_are_told(stage, locks, &waiters);
    assert_eq!(published(), before);
}

/// One at a time for each node, however many wait.
fn assert_few_polls(stage: &Stage, since: Instant) {
    for proxy in &stage.network.nodes {
        let polls = proxy.recorded().iter().filter(|words| words[0] == "LOCK.POLL").count();
        assert!(polls as u128 <= 3 + since.elapsed().as_millis() / 500, "{polls} polls in {:.1?}", since.elapsed());
    }
}

/// For longer than a poll can last. Only a face whose owners share a client can be held to this with many.
fn a_waiter_sends_nothing_until_its_turn(stage: &mut Stage) {
    stage.open();
    let mut locks = stage.busy_locks(if stage.driver.has(Feature::Client) { 50 } else { 1 });
    let waiters = stage.crowd(locks.iter().map(|lock| &*lock.key));
    locks.iter_mut().for_each(|lock| lock.wait_for_waiters(1));
    stage.network.record();
    let started = Instant::now();
    sleep(ms(5500));
    assert_eq!(stage.network.calls(), Vec::<Vec<String>>::new(), "the calls of idle waiters");
    assert_few_polls(stage, started);
    locks.iter_mut().for_each(Lock::free);
    stage.driver.serve(&waiters);
}

/// The server refuses every ACQUIRE then, but still hands a lock over.
fn waiters_stay_queued_at_the_memory_limit(stage: &mut Stage) {
    stage.open();
    let mut lock = stage.busy_lock("k");
    let waiters = stage.crowd(["k"; 5]);
    lock.wait_for_waiters(waiters.len());
    lock.conn.ok("CONFIG SET maxmemory 1");
    throughout(ms(3000), "they are queued", || lock.waiters() == waiters.len());
    lock.free();
    stage.driver.serve(&waiters);
}
