//! A wait of d ends by d and one command timeout, whatever the server does.

use super::prelude::*;

pub const ALL: &[Scenario] = &[
    scenario!(a_wait_without_limit_outlasts_an_outage).on_one_server(),
    scenario!(a_wait_ends_on_time_in_a_grace_period).config("lock.grace-ms 600000"),
    scenario!(a_wait_for_a_busy_lock_ends_on_time),
    scenario!(a_wait_ends_on_time_on_a_frozen_server),
    scenario!(a_first_wait_ends_on_time_on_a_frozen_server),
    scenario!(a_wait_ends_on_time_when_the_server_goes),
    scenario!(a_release_ends_on_a_frozen_server),
    scenario!(the_command_timeout_can_be_set).on_one_server().needs(&[Feature::TimeoutMs]),
    scenario!(a_wait_goes_on_through_a_grace_period).on_one_server().config("lock.grace-ms 600000"),
    scenario!(a_wait_goes_on_with_too_few_replicas).on_one_server(),
];

/// Starts a wait, and returns a function that sees it end in time, without the lock.
fn start_wait<'a>(stage: &Stage<'a>, wait_ms: u64, timeout: Duration) -> impl FnOnce() -> Reply + use<'a> {
    let (driver, request) = (stage.driver, stage.owner("a").send("acquire", json!({"key": "k", "wait_ms": wait_ms})));
    move || {
        let reply = driver.reply(request);
        assert!(matches!(reply.error, Some(Busy | Failed)), "the wait ended in {}", reply.outcome());
        assert_within(ms(wait_ms) + timeout, "the wait", request.sent_at, reply.at);
        reply
    }
}

fn a_wait_for_a_busy_lock_ends_on_time(stage: &mut Stage) {
    stage.open();
    stage.busy_lock("k");
    for wait_ms in [0, 700] {
        let started = Instant::now();
        let waited = start_wait(stage, wait_ms, Duration::ZERO)().fails(Busy).at - started;
        // The server's clock counts whole milliseconds.
        assert!(waited + ms(5) >= ms(wait_ms), "it gave up after {waited:?}");
    }
}

fn a_wait_ends_on_time_on_a_frozen_server(stage: &mut Stage) {
    stage.open();
    stage.warm_up();
    stage.network.freeze();
    start_wait(stage, 200, TIMEOUT)();
}

/// Connecting, and asking Sentinel or Cluster for the way, count too.
fn a_first_wait_ends_on_time_on_a_frozen_server(stage: &mut Stage) {
    stage.open();
    stage.network.freeze();
    start_wait(stage, 200, TIMEOUT)();
}

fn a_wait_ends_on_time_when_the_server_goes(stage: &mut Stage) {
    stage.open();
    let mut lock = stage.busy_lock("k");
    let finish = start_wait(stage, 2000, TIMEOUT);
    lock.wait_for_waiters(1);
    stage.network.take_down();
    finish();
    // Nobody is known to hold it, so this is not `busy`.
    start_wait(stage, 0, TIMEOUT)().fails(Failed);
}

/// The answer is TRYAGAIN, which cluster clients retry by themselves.
fn a_wait_ends_on_time_in_a_grace_period(stage: &mut Stage) {
    stage.open();
    stage.lock("k").conn.fails("LOCK.ACQUIRE k rival 1000", "TRYAGAIN", "");
    start_wait(stage, 0, TIMEOUT)();
    start_wait(stage, 300, TIMEOUT)();
}

fn a_release_ends_on_a_frozen_server(stage: &mut Stage) {
    stage.open();
    stage.owner("a").lock("k");
    stage.network.freeze();
    let started = Instant::now();
    assert_within(TIMEOUT * 2, "the release", started, stage.owner("a").release().at);
}

fn the_command_timeout_can_be_set(stage: &mut Stage) {
    stage.open_with(json!({"timeout_ms": 300}));
    stage.network.freeze();
    start_wait(stage, 0, ms(300))();
}

fn a_wait_without_limit_outlasts_an_outage(stage: &mut Stage) {
    stage.open();
    let mut lock = stage.busy_lock("k");
    let waiting = stage.owner("a").wait_for("k");
    lock.wait_for_waiters(1);
    stage.network.take_down();
    throughout(TIMEOUT * 6, "the wait goes on", || !stage.driver.has_replied(waiting));
    stage.network.restore();
    lock.free();
    stage.driver.reply(waiting).ok();
    stage.owner("a").release().ok();
}

fn assert_wait_lasts(stage: &Stage) {
    let started = Instant::now();
    let waited = start_wait(stage, 3000, TIMEOUT)().at - started;
    assert!(waited + ms(5) >= ms(3000), "it gave up after {waited:?}");
}

fn a_wait_goes_on_through_a_grace_period(stage: &mut Stage) {
    stage.open();
    assert_wait_lasts(stage);
}

fn a_wait_goes_on_with_too_few_replicas(stage: &mut Stage) {
    stage.open_with(json!({"replicas": 2}));
    assert_wait_lasts(stage);
    stage.lock("k").wait_until_free();
}
