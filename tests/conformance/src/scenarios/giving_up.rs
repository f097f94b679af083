//! Giving up leaves no place and no hold.

use nix::sys::signal::Signal;

use super::prelude::*;

pub const ALL: &[Scenario] = &[
    scenario!(a_timeout_leaves_no_place),
    // A process that must exit on time has only half a second to connect again and cancel.
    scenario!(a_timeout_gives_back_a_grant_on_its_way).heavy(),
    scenario!(cancelling_leaves_no_place).needs(&[Feature::Cancel]),
    scenario!(cancelling_gives_back_a_grant_on_its_way).needs(&[Feature::Cancel]),
    scenario!(cancelling_does_not_overtake_its_request).needs(&[Feature::Cancel]),
    scenario!(cancelling_at_any_moment_leaves_nothing).on_one_server().needs(&[Feature::Cancel]),
    scenario!(cancelling_gives_back_a_grant_in_the_mailbox).needs(&[Feature::Cancel]),
    scenario!(a_killed_waiter_idles_the_lock_briefly).own_process(),
    scenario!(ten_thousand_killed_waiters_idle_it_no_longer).on_one_server().needs(&[Feature::Burst]).heavy(),
];

/// Time for a library to act on a cancellation while a message is kept back. Too little only makes a scenario easier.
const REACTION: Duration = ms(200);

/// A forgotten place can also lapse, so one that is still there has to be cancelled.
fn assert_place_is_given_up(stage: &Stage, lock: &mut Lock) {
    if lock.waiters() > 0 {
        eventually("the place is cancelled", || !stage.network.sent("LOCK.CANCEL").is_empty());
        lock.wait_for_waiters(0);
    }
    lock.free();
    throughout(REACTION, "the lock is free", || lock.mode() == "free");
}

/// A grant that wins the race is a proper hold.
fn finish(stage: &Stage, cancelled: Ticket) {
    let reply = stage.driver.reply(cancelled);
    if reply.error.is_none() {
        stage.owner("a").release().ok();
    } else {
        reply.fails(Cancelled);
    }
}

fn a_timeout_leaves_no_place(stage: &mut Stage) {
    stage.network.record();
    stage.open();
    let mut lock = stage.busy_lock("k");
    stage.owner("a").acquire(json!({"key": "k", "wait_ms": 300})).fails(Busy);
    assert_place_is_given_up(stage, &mut lock);
}

fn a_timeout_gives_back_a_grant_on_its_way(stage: &mut Stage) {
    stage.open();
    stage.warm_up();
    let (a, mut lock) = (stage.owner("a"), stage.lock("k"));
    stage.proxy("k").stall_at("LOCK.ACQUIRE", Replies);
    let request = a.send("acquire", json!({"key": "k", "wait_ms": 100}));
    lock.wait_until_held();
    // It may have asked again on another connection.
    if stage.driver.reply(request).error.is_none() {
        a.release().ok();
    }
    stage.proxy("k").resume(Replies);
    lock.wait_until_free();
}

fn cancelling_leaves_no_place(stage: &mut Stage) {
    stage.network.record();
    stage.open();
    let mut lock = stage.busy_lock("k");
    let waiting = stage.owner("a").wait_for("k");
    lock.wait_for_waiters(1);
    let started = Instant::now();
    stage.driver.cancel(waiting);
    assert_within(Duration::ZERO, "cancelling", started, stage.driver.reply(waiting).fails(Cancelled).at);
    assert_place_is_given_up(stage, &mut lock);
}

fn cancelling_gives_back_a_grant_on_its_way(stage: &mut Stage) {
    stage.open();
    stage.warm_up();
    let (proxy, mut lock) = (stage.proxy("k"), stage.lock("k"));
    proxy.stall_at("LOCK.ACQUIRE", Replies);
    let request = stage.owner("a").wait_for("k");
    lock.wait_until_held();
    stage.driver.cancel(request);
    sleep(REACTION);
    proxy.resume(Replies);
    finish(stage, request);
    lock.wait_until_free();
}

/// A CANCEL on another connection would arrive first, and find nothing to cancel.
fn cancelling_does_not_overtake_its_request(stage: &mut Stage) {
    stage.open();
    stage.warm_up();
    let (proxy, mut lock) = (stage.proxy("k"), stage.lock("k"));
    let grants = |lock: &mut Lock| lock.conn.info("cmdstat_lock.acquire");
    let before = grants(&mut lock);
    proxy.stall_at("LOCK.ACQUIRE", Requests);
    let request = stage.owner("a").wait_for("k");
    eventually("the request is on its way", || proxy.keeps_back(Requests));
    stage.driver.cancel(request);
    sleep(REACTION);
    proxy.resume(Requests);
    eventually("the request arrives", || grants(&mut lock) != before);
    finish(stage, request);
    lock.wait_until_free();
}

fn cancelling_at_any_moment_leaves_nothing(stage: &mut Stage) {
    stage.open();
    stage.warm_up();
    stage.proxy("k").delay_replies(ms(1));
    let mut locks = stage.busy_locks(40);
    for (round, lock) in locks.iter_mut().enumerate() {
        let request = stage.owner("a").wait_for(&lock.key);
        sleep(Duration::from_micros(round as u64 / 2 * 400));
        if round % 2 == 0 {
            lock.free();
            stage.driver.cancel(request);
        } else {
            stage.driver.cancel(request);
            lock.free();
        }
        finish(stage, request);
    }
    locks.iter_mut().for_each(Lock::wait_until_free);
}

fn cancelling_gives_back_a_grant_in_the_mailbox(stage: &mut Stage) {
    stage.open();
    let (proxy, (mut lock, waiting)) = (stage.proxy("k"), stage.grant_unheard("k"));
    stage.driver.cancel(waiting);
    sleep(REACTION);
    proxy.resume(Replies);
    finish(stage, waiting);
    lock.wait_until_free();
}

fn kill_and_take(stage: &Stage, mut lock: Lock) {
    // Between two polls, the server cannot tell a killed process from a busy one. After an answer, a whole poll is ahead.
    if stage.driver.has(Feature::Client) {
        let (mut other, waiting) = stage.queue_for("{k}other");
        other.free();
        stage.driver.reply(waiting).ok();
    }
    lock.wait_until_polled();
    stage.driver.signal(Signal::SIGKILL);
    eventually("the server has seen it go", || !lock.is_polled());
    let killed_at = Instant::now();
    lock.free();
    lock.take_when_free();
    assert_within(ms(1500), "the next grant", killed_at, Instant::now());
}

fn a_killed_waiter_idles_the_lock_briefly(stage: &mut Stage) {
    stage.open();
    let (mut lock, count) = (stage.busy_lock("k"), if stage.driver.has(Feature::Client) { 25 } else { 1 });
    stage.crowd(vec!["k"; count]);
    lock.wait_for_waiters(count);
    kill_and_take(stage, lock);
}

fn ten_thousand_killed_waiters_idle_it_no_longer(stage: &mut Stage) {
    stage.open();
    let mut lock = stage.busy_lock("k");
    stage.driver.send(json!({"op": "burst", "keys": vec!["k"; 10_000]}));
    lock.wait_for_waiters(10_000);
    kill_and_take(stage, lock);
}
