//! What retrying cannot cure is an error at once, with a message that names its cause.

use lock_harness::Server;

use super::prelude::*;

pub const ALL: &[Scenario] = &[
    scenario!(a_missing_module_is_named).on_one_server(),
    scenario!(a_module_that_is_too_old_is_named).on_one_server(),
    scenario!(a_missing_permission_is_named).on_one_server(),
    scenario!(a_wrong_password_is_named_and_not_shown).on_one_server(),
    scenario!(a_wrong_kind_of_client_is_named).on_one_server().needs(&[Feature::WrongClient]),
    scenario!(a_lease_of_zero_is_named).on_one_server(),
    scenario!(a_maximum_hold_of_zero_is_named).on_one_server(),
    scenario!(a_key_of_another_type_is_named),
    scenario!(only_an_integer_is_a_grant).on_one_server(),
    scenario!(a_missing_password_is_named).on_one_server(),
    scenario!(a_missing_password_for_the_sentinels_is_named).on(&[Topology::Sentinel]).own_process(),
    scenario!(a_closed_client_is_not_waited_for).needs(&[Feature::Client]).own_process(),
    scenario!(a_minimum_hold_that_is_too_long_is_refused_before_the_work).on_one_server(),
];

/// The wait has no limit, so a library that keeps retrying never replies.
#[track_caller]
fn assert_named(stage: &Stage, settings: Value, mut acquire: Value, any_of: &[&str]) -> String {
    acquire["key"] = "k".into();
    let message = stage.open_and_acquire(settings, acquire).fails(Failed).message;
    let words = message.to_lowercase();
    assert!(any_of.iter().any(|word| words.contains(word)), "the message has none of {any_of:?}: {message}");
    message
}

fn a_missing_module_is_named(stage: &mut Stage) {
    stage.replace_server(Server::try_start("", |_| ()).expect("a server starts"));
    assert_named(stage, json!({}), json!({}), &["module"]);
}

/// To the library, such a module is one that does not know MAILBOX.
fn a_module_that_is_too_old_is_named(stage: &mut Stage) {
    stage.proxy("k").rewrite(Requests, "$7\r\nMAILBOX", "$7\r\nUNKNOWN");
    stage.proxy("k").rewrite(Replies, "UNKNOWN", "MAILBOX");
    assert_named(stage, json!({}), json!({}), &["0.3.0"]);
}

fn a_missing_permission_is_named(stage: &mut Stage) {
    stage.lock("k").conn.ok("ACL SETUSER user on >secret ~* &* +@all -lock.acquire");
    assert_named(stage, json!({"username": "user", "password": "secret"}), json!({}), &["permission"]);
}

fn a_wrong_password_is_named_and_not_shown(stage: &mut Stage) {
    stage.lock("k").conn.ok("ACL SETUSER user on >secret ~* &* +@all");
    let settings = json!({"username": "user", "password": "hunter2"});
    let message = assert_named(stage, settings, json!({}), &["password", "auth"]);
    assert!(!message.contains("hunter2"), "the message shows the password: {message}");
}

fn a_wrong_kind_of_client_is_named(stage: &mut Stage) {
    assert_named(stage, json!({"wrong_client": true}), json!({}), &["client", "pipeline"]);
    stage.lock("k").assert_free();
}

fn a_lease_of_zero_is_named(stage: &mut Stage) {
    assert_named(stage, json!({"lease_ms": 0}), json!({}), &["lease"]);
}

/// It must not be taken for "no maximum".
fn a_maximum_hold_of_zero_is_named(stage: &mut Stage) {
    assert_named(stage, json!({}), json!({"max_hold_ms": 0}), &["max"]);
}

fn a_key_of_another_type_is_named(stage: &mut Stage) {
    stage.lock("k").conn.expect("RPUSH k item", "1");
    assert_named(stage, json!({}), json!({}), &["type"]);
}

/// A client inside MULTI gets QUEUED. Here the reply is OK, since WATCH takes any arguments.
fn only_an_integer_is_a_grant(stage: &mut Stage) {
    stage.open();
    stage.proxy("k").rewrite(Requests, "$12\r\nLOCK.ACQUIRE", "$5\r\nWATCH");
    stage.owner("a").try_lock("k").fails(Failed);
}

fn a_missing_password_is_named(stage: &mut Stage) {
    stage.lock("k").conn.ok("ACL SETUSER default >secret");
    assert_named(stage, json!({}), json!({}), &["password", "auth"]);
}

fn a_missing_password_for_the_sentinels_is_named(stage: &mut Stage) {
    let mut sentinels: Vec<_> = stage.sentinels().iter().map(Server::conn).collect();
    sentinels.iter_mut().for_each(|conn| conn.ok("ACL SETUSER default >secret"));
    // A client that connects in `open` may only say that no Sentinel is available.
    assert_named(stage, json!({}), json!({}), &["password", "auth", "sentinel"]);
    sentinels.iter_mut().for_each(|conn| conn.ok("ACL SETUSER default nopass"));
}

/// Some clients connect again when they are used, so the lock may be granted.
fn a_closed_client_is_not_waited_for(stage: &mut Stage) {
    stage.open();
    stage.warm_up();
    stage.driver.ask(json!({"op": "disconnect"})).ok();
    stage.network.each(|proxy| proxy.cut_connections());
    let request = stage.owner("a").wait_for("k");
    let reply = stage.driver.reply(request);
    assert!(matches!(reply.error, None | Some(Failed)), "the wait ended in {}", reply.outcome());
    assert_within(TIMEOUT, "the wait", request.sent_at, reply.at);
}

/// Otherwise the release fails, and a job that has run can run again.
fn a_minimum_hold_that_is_too_long_is_refused_before_the_work(stage: &mut Stage) {
    let mut lock = stage.lock("k");
    lock.conn.ok("CONFIG SET lock.max-ttl-ms 60000");
    assert_named(stage, json!({}), json!({"min_hold_ms": 60_001}), &["min"]);
    assert!(becomes_true(SLACK, || lock.mode() == "free"), "the lock is left to expire");
}
