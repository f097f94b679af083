//! Closing ends what the library started, and never opens a lock under running work.

use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};

use super::prelude::*;

pub const ALL: &[Scenario] = &[
    scenario!(closing_ends_waits_and_keeps_live_holds).needs(&[Feature::Shutdown]).own_process(),
    scenario!(closing_ends_its_threads_and_connections).needs(&[Feature::Client]).own_process(),
    scenario!(an_idle_library_lets_the_process_exit).own_process(),
];

/// Has it start everything: renewals, waits and a poll. Then calls `while_busy`.
fn work(stage: &Stage, while_busy: impl FnOnce()) {
    stage.open();
    let (holder, mut lock) = (stage.owner("holder"), stage.lock("k"));
    holder.lock("k");
    // Where each waiter is a process, 25 that start at once can take longer than they allow for reaching the server.
    let waiters = stage.crowd(vec!["k"; if stage.driver.has(Feature::Client) { 25 } else { 2 }]);
    eventually("all are queued", || {
        if let Some((_, ended)) = waiters.iter().find(|(_, waiting)| stage.driver.has_replied(*waiting)) {
            panic!("a wait ended in {}", stage.driver.reply(*ended).outcome());
        }
        lock.waiters() == waiters.len()
    });
    while_busy();
    holder.release().ok();
    stage.driver.serve(&waiters);
}

fn running(stage: &Stage) -> u64 {
    stage.driver.ask(json!({"op": "census"})).ok().running.expect("a census says `running`")
}

/// Sooner than threads and connections usually end for being idle.
fn assert_nothing_is_left(stage: &Stage) {
    assert!(becomes_true(SLACK, || running(stage) == 0), "{} threads, tasks or timers are left", running(stage));
    // A cluster client may keep a second connection, for its topology.
    let of_the_user = if stage.topology == Topology::Cluster { 2 } else { 1 };
    let counts = || stage.network.nodes.iter().map(|proxy| proxy.connections());
    let is_closed = becomes_true(SLACK, || counts().all(|count| count <= of_the_user));
    assert!(is_closed, "connections are left: {:?}", counts().collect::<Vec<_>>());
}

/// One that stays open is the user's, where a renewal could wait behind the user's commands.
fn assert_its_own_connections_are_closed(stage: &Stage) {
    let are_closed = || stage.network.nodes.iter().all(|proxy| proxy.connections_that_sent("LOCK.") == 0);
    assert!(becomes_true(SLACK, are_closed), "a connection that carried the library's calls is still open");
}

fn closing_ends_its_threads_and_connections(stage: &mut Stage) {
    stage.network.record();
    work(stage, || {
        stage.lock("k").wait_until_polled();
        assert!(running(stage) > 0, "the driver's census misses what renews a lease");
    });
    stage.driver.ask(json!({"op": "close"})).ok();
    assert_nothing_is_left(stage);
    assert_its_own_connections_are_closed(stage);
}

fn closing_ends_waits_and_keeps_live_holds(stage: &mut Stage) {
    stage.network.record();
    stage.open_with_short_lease();
    let (holder, mut lock) = (stage.owner("holder"), stage.lock("k"));
    let (held, (mut busy, waiting)) = (holder.lock("k"), stage.queue_for("busy"));
    let shutdown = stage.driver.send(json!({"op": "shutdown"}));
    let ended = stage.driver.reply(waiting);
    assert!(matches!(ended.error, Some(Failed | Cancelled)), "the wait ended in {}", ended.outcome());
    assert_within(Duration::ZERO, "ending the wait", shutdown.sent_at, ended.at);
    busy.wait_for_waiters(0);
    stage.owner("late").acquire(json!({"key": "free"})).fails(Failed);
    let fence = lock.holder().fence;
    throughout(LEASE + LEASE / 6, "the work has its hold", || lock.holder().fence == fence);
    assert!(holder.is_valid() && !stage.driver.has_lost(held));
    holder.release().ok();
    lock.assert_free();
    stage.driver.reply(shutdown).ok();
    assert_nothing_is_left(stage);
    assert_its_own_connections_are_closed(stage);
}

fn an_idle_library_lets_the_process_exit(stage: &mut Stage) {
    work(stage, || ());
    stage.driver.end_input();
    let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    let status = || waitid(Id::Pid(stage.driver.group()), flags).expect("the driver is a child");
    // Some Redis clients take two seconds to shut down.
    becomes_true(TIMEOUT * 2 + SLACK, || status() != WaitStatus::StillAlive);
    assert_eq!(status(), WaitStatus::Exited(stage.driver.group(), 0));
}
