//! Promise 5: waiting is first come, first served, without polling.

use std::fs;

use lock_harness::project_root;

use super::prelude::*;

pub const ALL: &[Scenario] = &[
    scenario!(waiters_are_served_in_order),
    scenario!(a_wait_does_not_poll),
    scenario!(a_hot_lock_changes_hands_in_one_round_trip),
    scenario!(a_free_lock_costs_two_commands),
    scenario!(waiters_without_a_connection_are_told_at_once).needs(&[Feature::Client]),
    scenario!(they_are_told_again_after_a_lost_subscription).needs(&[Feature::Client]),
    scenario!(they_are_told_under_the_manuals_acl).on_one_server().needs(&[Feature::Client]),
    scenario!(a_lost_message_only_delays_a_waiter).needs(&[Feature::Client]),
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
    // Whoever loses its place at the end of a round, or between refreshes, falls behind this one, which never leaves.
    let _last = stage.primary("k").blocked("LOCK.ACQUIRE k last 600000 BLOCK 0");
    sleep(ms(2500));
    lock.free();
    let order: Vec<usize> = stage.driver.serve(&waiters).into_iter().map(|(turn, _)| turn).collect();
    assert!(order.is_sorted(), "they were served in the order {order:?}");
}

fn a_wait_does_not_poll(stage: &mut Stage) {
    stage.network.record();
    stage.open();
    let mut lock = stage.busy_lock("k");
    let waiting = stage.owner("a").wait_for("k");
    lock.wait_for_waiters(1);
    sleep(ms(1500));
    let sent = stage.network.sent("LOCK.");
    assert!(sent.len() as u128 <= 4 + waiting.sent_at.elapsed().as_millis() / 400, "it sent {sent:?}");
    lock.free();
    stage.driver.reply(waiting).ok();
    stage.owner("a").release().ok();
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
    stage.owner("a").lock("k");
    stage.owner("a").release().ok();
    let names: Vec<String> = stage.network.sent("LOCK.").into_iter().map(|mut words| words.remove(0)).collect();
    assert!(names.len() == 2, "it sent {names:?}");
}

/// One each for more locks than a node has connections, so that most cannot block.
fn wait_for_many<'a>(stage: &Stage<'a>) -> (Vec<Lock>, Vec<(Owner<'a>, Ticket)>) {
    let mut locks: Vec<Lock> = (0..50).map(|index| stage.busy_lock(&format!("lock:{{a}}{index}"))).collect();
    let waiters =
        locks.iter().map(|lock| (stage.owner(&lock.key), stage.owner(&lock.key).wait_for(&lock.key))).collect();
    locks.iter_mut().for_each(|lock| lock.wait_for_waiters(1));
    (locks, waiters)
}

/// The latest go first, so that none inherits a connection. One that is not told has to wait for its
/// next refresh. A few may be late on a busy machine.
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

fn waiters_without_a_connection_are_told_at_once(stage: &mut Stage) {
    stage.open();
    let (locks, waiters) = wait_for_many(stage);
    assert_all_are_told(stage, locks, &waiters);
}

fn they_are_told_again_after_a_lost_subscription(stage: &mut Stage) {
    stage.open();
    let (locks, waiters) = wait_for_many(stage);
    let subscribers = |action: &str| stage.servers().iter().map(|server| server.conn().run(action)).collect::<String>();
    let is_subscribed = || subscribers("PUBSUB CHANNELS").contains("__lock__:");
    eventually("it subscribes", is_subscribed);
    subscribers("CLIENT KILL TYPE pubsub");
    eventually("it subscribes again", is_subscribed);
    assert_all_are_told(stage, locks, &waiters);
}

fn they_are_told_under_the_manuals_acl(stage: &mut Stage) {
    let manual = fs::read_to_string(project_root().join("docs/operations.md")).expect("the manual can be read");
    let mut rules = manual.lines().filter(|line| line.starts_with("ACL SETUSER locker on"));
    // There is a rule for servers with the category @lock, and one for those without.
    let mut conn = stage.primary("k").conn();
    assert!(rules.any(|rule| conn.run(rule) == "OK"), "the server takes none of the manual's rules");
    stage.open_with(json!({"username": "locker", "password": "change-me"}));
    let (locks, waiters) = wait_for_many(stage);
    assert_all_are_told(stage, locks, &waiters);
}

fn a_lost_message_only_delays_a_waiter(stage: &mut Stage) {
    // The library is subscribed, as far as it can tell, to a channel on which nothing is published.
    stage.network.each(|proxy| proxy.rewrite(Requests, "__lock__:", "__lost__:"));
    stage.network.each(|proxy| proxy.rewrite(Replies, "__lost__:", "__lock__:"));
    stage.open();
    let (mut locks, waiters) = wait_for_many(stage);
    let mut fences = Vec::new();
    for lock in &mut locks {
        lock.free();
        fences.push(lock.holders().pop().map(|holder| holder.fence));
    }
    // A refresh comes before the hold that was begun for the waiter expires.
    for ((owner, waiting), begun) in waiters.iter().zip(fences) {
        let fence = stage.driver.reply(*waiting).granted_fence();
        assert!(begun.is_none_or(|begun| begun == fence), "a waiter missed its turn");
        owner.release().ok();
    }
}
