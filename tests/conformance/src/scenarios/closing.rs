//! Promise 13: closing ends what the library started, and nothing else.

use lock_harness::Server;
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};

use super::prelude::*;

pub const ALL: &[Scenario] = &[
    scenario!(closing_ends_its_threads_and_connections).needs(&[Feature::Client]).own_process(),
    scenario!(an_idle_library_lets_the_process_exit).own_process(),
];

/// Has it start everything: renewals, blocked calls and a subscription. Then calls `while_busy`.
fn work(stage: &Stage, while_busy: impl FnOnce()) {
    stage.open();
    let (holder, mut lock) = (stage.owner("holder"), stage.lock("k"));
    holder.lock("k");
    let waiters: Vec<_> = (0..25).map(|name| (stage.owner(name), stage.owner(name).wait_for("k"))).collect();
    lock.wait_for_waiters(waiters.len());
    while_busy();
    holder.release().ok();
    stage.driver.serve(&waiters);
}

fn closing_ends_its_threads_and_connections(stage: &mut Stage) {
    let running = || stage.driver.ask(json!({"op": "census"})).ok().running.expect("a census says `running`");
    work(stage, || {
        // A new process can take seconds to load what subscribing needs.
        let channels = |server: &Server| server.conn().run("PUBSUB CHANNELS __lock__:*");
        eventually("it subscribes", || stage.servers().iter().any(|server| channels(server) != "[]"));
        assert!(running() > 0, "the driver's census misses what renews a lease");
    });
    stage.driver.ask(json!({"op": "close"})).ok();
    // Sooner than threads and connections usually end for being idle.
    assert!(becomes_true(SLACK, || running() == 0), "{} threads, tasks or timers are left", running());
    // A cluster client may keep a second connection, for its topology.
    let of_the_user = if stage.topology == Topology::Cluster { 2 } else { 1 };
    let counts = || stage.network.nodes.iter().map(|proxy| proxy.connections());
    let is_closed = becomes_true(SLACK, || counts().all(|count| count <= of_the_user));
    assert!(is_closed, "connections are left: {:?}", counts().collect::<Vec<_>>());
    stage.servers().iter().for_each(|server| server.conn().eventually("PUBSUB CHANNELS __lock__:*", "[]"));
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
