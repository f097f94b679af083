//! Everything that the module has is there.

use lock_harness::Server;

use super::prelude::*;

pub const ALL: &[Scenario] = &[
    scenario!(a_maximum_hold_is_known_to_end),
    scenario!(a_maximum_hold_may_be_shorter_than_the_lease).on_one_server(),
    scenario!(a_grant_counts_only_once_a_replica_has_it).with_replicas(),
    scenario!(a_renewal_counts_only_once_a_replica_has_it).with_replicas(),
    scenario!(a_resent_call_still_waits_for_the_replica).with_replicas(),
    scenario!(a_minimum_hold_keeps_the_lock_closed),
    scenario!(the_fence_is_the_servers),
    scenario!(a_guarded_call_runs_only_under_its_hold).needs(&[Feature::Call]),
    scenario!(readers_share_and_writers_do_not),
    scenario!(a_downgrade_lets_in_readers_only).needs(&[Feature::Downgrade]),
    scenario!(permits_have_weights),
    scenario!(a_limit_admits_that_many).on_one_server().needs(&[Feature::Limit]),
    scenario!(replicas_are_left_to_the_server_by_default).on_one_server(),
    scenario!(a_number_of_replicas_goes_with_each_call).on(&[Topology::Sentinel]),
    scenario!(anyone_can_ask_whether_a_key_is_locked).needs(&[Feature::Client]),
    scenario!(a_prefix_is_put_on_keys).on(&[Topology::Cluster]).needs(&[Feature::Client]),
];

fn the_fence_is_the_servers(stage: &mut Stage) {
    stage.open();
    for _ in 0..2 {
        assert_eq!(stage.owner("a").try_lock("k").granted_fence(), stage.lock("k").holder().fence);
        stage.owner("a").release().ok();
    }
}

fn a_guarded_call_runs_only_under_its_hold(stage: &mut Stage) {
    stage.open();
    let (a, mut lock) = (stage.owner("a"), stage.lock("k"));
    a.lock("k");
    assert_eq!(a.call(&["GET", "{k}:n"]).ok().value, Value::Null);
    assert_eq!(a.call(&["INCRBY", "{k}:n", "7"]).ok().value, 7);
    assert_eq!(a.call(&["GET", "{k}:n"]).ok().value, "7");
    // The command's own error is not a loss.
    a.call(&["LPOP", "{k}:n"]).fails(Failed);
    assert!(a.is_valid());
    lock.delete();
    a.call(&["INCR", "{k}:n"]).fails(Lost);
    lock.conn.expect("GET {k}:n", "7");
    assert!(!a.is_valid());
    a.release().fails(Lost);
}

fn readers_share_and_writers_do_not(stage: &mut Stage) {
    stage.open();
    let (read, mut lock) = (json!({"key": "k", "shared": true, "wait_ms": 0}), stage.lock("k"));
    let (first, second, writer) = (stage.owner("first"), stage.owner("second"), stage.owner("writer"));
    first.hold(read.clone());
    second.hold(read.clone());
    let waiting = writer.wait_for("k");
    lock.wait_for_waiters(1);
    first.release().ok();
    assert_eq!((lock.mode(), lock.waiters()), ("shared".into(), 1));
    second.release().ok();
    stage.driver.reply(waiting).ok();
    first.acquire(read).fails(Busy);
    writer.release().ok();
}

fn a_downgrade_lets_in_readers_only(stage: &mut Stage) {
    stage.open();
    let (a, reader, mut lock) = (stage.owner("a"), stage.owner("reader"), stage.lock("k"));
    let fence = a.try_lock("k").granted_fence();
    let waiting = reader.send("acquire", json!({"key": "k", "shared": true}));
    lock.wait_for_waiters(1);
    a.ask("downgrade", json!({})).ok();
    stage.driver.reply(waiting).ok();
    reader.release().ok();
    assert_eq!(lock.holder().fence, fence);
    assert!(a.is_valid());
    stage.owner("writer").try_lock("k").fails(Busy);
    a.release().ok();
    lock.assert_free();
}

fn permits_have_weights(stage: &mut Stage) {
    stage.open();
    let permits = |weight, of| json!({"key": "k", "permits": [weight, of], "wait_ms": 0});
    let [a, b, c] = ["a", "b", "c"].map(|name| stage.owner(name));
    a.hold(permits(3, 5));
    b.acquire(permits(3, 5)).fails(Busy);
    b.hold(permits(2, 5));
    c.acquire(permits(1, 5)).fails(Busy);
    c.hold(permits(1, 6));
    for owner in [a, b, c] {
        owner.release().ok();
    }
    stage.lock("k").assert_free();
}

fn a_limit_admits_that_many(stage: &mut Stage) {
    stage.open();
    let one_of_two = || json!({"key": "k", "limit": 2, "wait_ms": 0});
    let [a, b, c] = ["a", "b", "c"].map(|name| stage.owner(name));
    a.hold(one_of_two());
    b.hold(one_of_two());
    c.acquire(one_of_two()).fails(Busy);
    a.release().ok();
    b.release().ok();
}

fn a_minimum_hold_keeps_the_lock_closed(stage: &mut Stage) {
    stage.open();
    let (a, mut lock) = (stage.owner("a"), stage.lock("k"));
    let request = a.hold(json!({"key": "k", "min_hold_ms": 60_000}));
    let token = lock.holder().token;
    a.release().ok();
    let holder = lock.holder();
    assert_ne!(holder.token, token, "the hold was not released");
    assert!(holder.ttl_ms <= 60_000 && ms(holder.ttl_ms) + request.sent_at.elapsed() > ms(59_990), "{holder:?}");
    a.try_lock("k").fails(Busy);
}

/// The first renewal is granted less than it asked for.
fn a_maximum_hold_is_known_to_end(stage: &mut Stage) {
    stage.open_with_short_lease();
    hold_to_the_maximum(stage, LEASE_MS + 100, || {
        stage.network.record();
        // So that no later renewal brings the news.
        eventually("it renews", || !stage.network.sent("LOCK.RENEW").is_empty());
        sleep(LEASE / 6);
        stage.proxy("k").stall(Requests);
    });
}

fn a_maximum_hold_may_be_shorter_than_the_lease(stage: &mut Stage) {
    stage.open();
    hold_to_the_maximum(stage, 2000, || ());
}

fn hold_to_the_maximum(stage: &Stage, max_hold_ms: u64, meanwhile: impl FnOnce()) {
    let (a, mut lock) = (stage.owner("a"), stage.lock("k"));
    let request = a.hold(json!({"key": "k", "max_hold_ms": max_hold_ms}));
    let granted_at = Instant::now();
    meanwhile();
    lock.take_when_free();
    assert_within(ms(max_hold_ms), "the hold", granted_at, Instant::now());
    assert!(!a.is_valid(), "two holders");
    stage.driver.loss(request);
    stage.network.restore();
    a.release().fails(Lost);
}

fn a_grant_counts_only_once_a_replica_has_it(stage: &mut Stage) {
    stage.open_with(json!({"replicas": 1}));
    let (a, replica) = (stage.owner("a"), stage.replica("k"));
    a.lock("k");
    let mut reader = replica.conn();
    reader.run("READONLY");
    reader.expect("EXISTS k", "1");
    a.release().ok();
    replica.process.freeze();
    a.try_lock("k").fails(Failed);
    stage.lock("k").wait_until_free();
    thaw_replica(stage, replica);
}

fn a_renewal_counts_only_once_a_replica_has_it(stage: &mut Stage) {
    stage.open_with(json!({"replicas": 1, "lease_ms": LEASE_MS}));
    let (a, replica) = (stage.owner("a"), stage.replica("k"));
    a.lock("k");
    replica.process.freeze();
    // Promoted now, the replica would grant the lock.
    sleep(LEASE);
    assert!(!a.is_valid());
    thaw_replica(stage, replica);
    a.release().fails(Lost);
}

fn a_resent_call_still_waits_for_the_replica(stage: &mut Stage) {
    stage.open();
    stage.warm_up();
    let (proxy, replica) = (stage.proxy("k"), stage.replica("k"));
    replica.process.freeze();
    proxy.drop_reply_to("LOCK.ACQUIRE");
    let reply = stage.owner("a").acquire(json!({"key": "k", "wait_ms": 1000}));
    assert!(matches!(reply.error, Some(Busy | Failed)), "the wait ended in {}", reply.outcome());
    assert_eq!(proxy.dropped_replies(), 1);
    thaw_replica(stage, replica);
}

/// Grants are stopped until it has caught up, which the next scenario must not meet.
fn thaw_replica(stage: &Stage, replica: &Server) {
    replica.process.thaw();
    replica.catch_up_with(stage.primary("k"));
}

/// What follows REPLICAS in an ACQUIRE and a RENEW.
fn assert_replicas_sent(stage: &Stage, settings: Value, expected: Option<&str>) {
    stage.network.record();
    stage.open_with(settings);
    stage.owner("a").lock("k");
    eventually("it renews", || !stage.network.sent("LOCK.RENEW").is_empty());
    stage.owner("a").release().ok();
    for words in [stage.network.sent("LOCK.ACQUIRE"), stage.network.sent("LOCK.RENEW")].concat() {
        let number = words.iter().skip_while(|word| *word != "REPLICAS").nth(1);
        assert_eq!(number.map(String::as_str), expected, "it sent {words:?}");
    }
    assert!(stage.network.sent("WAIT").is_empty(), "it sent WAIT");
}

/// `REPLICAS 0` would turn confirmation off.
fn replicas_are_left_to_the_server_by_default(stage: &mut Stage) {
    assert_replicas_sent(stage, json!({"lease_ms": LEASE_MS, "replicas": 0}), None);
}

fn a_number_of_replicas_goes_with_each_call(stage: &mut Stage) {
    assert_replicas_sent(stage, json!({"lease_ms": LEASE_MS, "replicas": 1}), Some("1"));
}

fn is_locked(stage: &Stage, key: &str) -> bool {
    stage.driver.ask(json!({"op": "is_locked", "key": key})).ok().locked.expect("the reply says `locked`")
}

fn anyone_can_ask_whether_a_key_is_locked(stage: &mut Stage) {
    stage.open();
    for key in ["{a}", "{b}"] {
        assert!(!is_locked(stage, key));
        let mut lock = stage.busy_lock(key);
        assert!(is_locked(stage, key));
        lock.conn.ok(&format!("LOCK.DOWNGRADE {key} rival"));
        assert!(is_locked(stage, key));
        lock.free();
        assert!(!is_locked(stage, key));
    }
}

/// In a cluster it changes the key's node.
fn a_prefix_is_put_on_keys(stage: &mut Stage) {
    stage.open_with(json!({"prefix": "{a}:", "lease_ms": LEASE_MS}));
    let (a, mut lock) = (stage.owner("a"), stage.busy_lock("{a}:{b}"));
    assert!(is_locked(stage, "{b}"));
    let waiting = a.wait_for("{b}");
    lock.wait_for_waiters(1);
    lock.free();
    assert_eq!(stage.driver.reply(waiting).granted_fence(), lock.holder().fence);
    stage.lock("{b}").assert_free();
    sleep(LEASE);
    assert!(a.is_valid());
    a.release().ok();
    lock.assert_free();
}
