//! For libraries that wait with KEEPPLACE and NOTIFY, and send WAIT. Delete this with the last `before_mailbox` in
//! libraries.json.

use lock_conformance::Face;
use lock_harness::{Proxy, Server};

use super::Case;
use super::closing::work_and_close;
use super::features::{a_grant_counts_only_once_a_replica_has_it, a_renewal_counts_only_once_a_replica_has_it};
use super::mistakes::assert_named;
use super::prelude::*;
use super::starvation::{assert_at_most, queue_five_thousand, wait_for_many_locks};
use super::waiting::{assert_all_are_told, wait_for_many};

/// The module would otherwise wait for the replica by itself, whatever the library does.
const UNCONFIRMED: &str = "lock.replica-timeout-ms 0";

pub const ALL: &[Scenario] = &[
    scenario!(a_grant_counts_only_once_a_replica_has_it).with_replicas().config(UNCONFIRMED),
    scenario!(a_renewal_counts_only_once_a_replica_has_it).with_replicas().config(UNCONFIRMED),
    scenario!(a_wait_that_is_resent_alone_does_not_count).with_replicas().config(UNCONFIRMED),
    scenario!(closing_ends_its_subscription).needs(&[Feature::Client]).own_process(),
    scenario!(a_module_without_permits_is_named).on_one_server(),
    scenario!(waiters_for_many_locks_share_20_connections).needs(&[Feature::Client]),
    scenario!(five_thousand_waiters_share_20_connections).on_one_server().needs(&[Feature::Client]).heavy(),
    scenario!(a_wait_does_not_poll),
    scenario!(they_are_told_again_after_a_lost_subscription).needs(&[Feature::Client]),
    scenario!(a_lost_message_only_delays_a_waiter).needs(&[Feature::Client]),
];

/// How the names begin of the scenarios that such a library does not run.
const NEWER: &[&str] = &[
    "abandoned::",
    "after_loss::",
    "closing::closing_ends_waits_and_keeps_live_holds",
    "closing::closing_ends_its_threads_and_connections",
    "deadlines::a_wait_goes_on_through_a_grace_period",
    "deadlines::a_wait_goes_on_with_too_few_replicas",
    "features::a_grant_counts_only_once_a_replica_has_it",
    "features::a_renewal_counts_only_once_a_replica_has_it",
    "features::a_resent_call_still_waits_for_the_replica",
    "features::replicas_are_left_to_the_server_by_default",
    "features::a_number_of_replicas_goes_with_each_call",
    "features::anyone_can_ask_whether_a_key_is_locked",
    "features::a_prefix_is_put_on_keys",
    "following::",
    "giving_up::cancelling_gives_back_a_grant_in_the_mailbox",
    "giving_up::a_killed_waiter_idles_the_lock_briefly",
    "giving_up::ten_thousand_killed_waiters_idle_it_no_longer",
    "losses::a_lease_counts_from_when_its_poll_was_sent",
    "losses::a_grant_that_ran_out_on_its_way_is_asked_for_again",
    "losses::a_loss_is_noticed_as_soon_as_a_connection_breaks",
    "losses::a_loss_is_logged_once",
    "mistakes::a_module_that_is_too_old_is_named",
    "mistakes::a_missing_password_is_named",
    "mistakes::a_missing_password_for_the_sentinels_is_named",
    "mistakes::a_closed_client_is_not_waited_for",
    "mistakes::a_minimum_hold_that_is_too_long_is_refused_before_the_work",
    "resending::an_answer_that_is_lost_is_polled_again",
    "resending::an_answer_that_comes_twice_leaves_the_hold_alone",
    "resending::an_answer_may_overtake_its_calls_reply",
    "resending::an_unanswered_release_is_no_error",
    "resending::an_unanswered_release_is_logged_and_resent",
    "resending::an_unanswered_release_with_a_minimum_hold_is_an_error",
    "resending::a_resent_release_that_finds_no_hold_is_no_error",
    "starvation::a_busy_server_gets_no_more_connections",
    "starvation::waiters_for_many_locks_share_two_connections",
    "starvation::five_thousand_waiters_share_two_connections",
    "threads::",
    "waiting::a_waiter_sends_nothing_until_its_turn",
    "waiting::waiters_stay_queued_at_the_memory_limit",
    "waiting::they_are_told_again_after_a_lost_connection",
    "waiting::they_send_nothing_over_the_cluster_bus",
    "waiting::the_manuals_acl_is_enough_under_sentinel",
];

pub fn is_for(face: &Face, case: &Case) -> bool {
    let left_out = if face.is_before_mailbox { NEWER } else { &["before_mailbox::"] };
    !left_out.iter().any(|start| case.name().starts_with(start))
}

fn closing_ends_its_subscription(stage: &mut Stage) {
    work_and_close(stage, || {
        // A new process can take seconds to load what subscribing needs.
        let channels = |server: &Server| server.conn().run("PUBSUB CHANNELS __lock__:*");
        eventually("it subscribes", || stage.servers().iter().any(|server| channels(server) != "[]"));
    });
    stage.servers().iter().for_each(|server| server.conn().eventually("PUBSUB CHANNELS __lock__:*", "[]"));
}

/// A new connection has written nothing, so its WAIT counts every replica at once.
fn a_wait_that_is_resent_alone_does_not_count(stage: &mut Stage) {
    stage.open_with(json!({"replicas": 1}));
    stage.warm_up();
    let (proxy, replica) = (stage.proxy("k"), stage.replica("k"));
    let mut primary = stage.lock("k").conn;
    replica.process.freeze();
    let request = stage.owner("a").send("acquire", json!({"key": "k", "wait_ms": 1000}));
    eventually("a WAIT is running", || {
        primary.run("CLIENT LIST").lines().any(|client| client.contains("flags=b ") && client.contains("cmd=wait"))
    });
    proxy.cut_connections();
    let reply = stage.driver.reply(request);
    assert!(matches!(reply.error, Some(Busy | Failed)), "the wait ended in {}", reply.outcome());
    replica.process.thaw();
}

/// To the library, such a module is one that does not know an option.
fn a_module_without_permits_is_named(stage: &mut Stage) {
    stage.proxy("k").rewrite(Requests, "$7\r\nPERMITS", "$7\r\nUNKNOWN");
    assert_named(stage, json!({}), json!({"permits": [1, 2]}), &["too old", "older", "upgrade", "newer"]);
}

fn assert_20_connections(stage: &Stage) {
    assert_at_most(stage, 20, Proxy::connections);
}

fn waiters_for_many_locks_share_20_connections(stage: &mut Stage) {
    wait_for_many_locks(stage, assert_20_connections);
}

fn five_thousand_waiters_share_20_connections(stage: &mut Stage) {
    queue_five_thousand(stage, assert_20_connections);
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
