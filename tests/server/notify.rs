//! NOTIFY: waiting without a connection.

use crate::copies::{in_a_grace_period, in_every_copy};
use crate::eviction::while_evicted;
use crate::maps::*;
use crate::support::*;

const PLACE: &str = "DEPTH 1 KEEPPLACE 60000 NOTIFY n";

struct Listener(Conn);

impl Listener {
    fn on(server: &Server) -> Self {
        let mut conn = server.conn();
        conn.run("PSUBSCRIBE *");
        Self(conn)
    }

    #[track_caller]
    fn hears(&mut self, token: &str) {
        assert_eq!(self.0.read(), format!("[pmessage, *, __lock__:n, {token}]"));
    }

    /// A message that is put off until after a transaction would come within the time that this lets pass.
    #[track_caller]
    fn hears_nothing(&mut self, conn: &mut Conn) {
        let_pass(conn, 15);
        self.0.expect("PING", "[pong, ]");
    }
}

/// `a` holds `k`, and `b` has a place.
fn waiting() -> (Server, Conn, Listener) {
    let (server, mut c) = start();
    c.int("LOCK.ACQUIRE k a 600000");
    c.expect(&format!("LOCK.ACQUIRE k b 600000 {PLACE}"), "nil");
    let listener = Listener::on(&server);
    (server, c, listener)
}

fn lease(c: &mut Conn, key: &str) -> i64 {
    let holder = &info(c, key).holders[0];
    holder.ttl_ms + holder.age_ms
}

#[test]
fn the_server_begins_the_hold_and_the_repeat_claims_it() {
    let (_server, mut c, mut listener) = waiting();
    let replies = c.pipeline(["LOCK.RELEASE k a", "LOCK.HELD k b", "LOCK.ACQUIRE k barger 1000"].map(String::from));
    assert_eq!(replies, [Value::Int(0), Value::Int(1), Value::Nil]);
    listener.hears("b");
    let before = info(&mut c, "k");
    assert_eq!((before.mode.as_str(), before.waiters, lease(&mut c, "k")), ("exclusive", 0, 60000));
    assert_eq!(c.int(&format!("LOCK.ACQUIRE k b 600000 {PLACE}")), before.holders[0].fence);
    assert!(c.int("PTTL k") > 500_000);
    c.expect("LOCK.RELEASE k b", "0");
    listener.hears_nothing(&mut c);
    assert_eq!(["acquired_total", "tracked_keys"].map(|name| c.info_int(&format!("lock_{name}"))), [2, 0]);
}

#[test]
fn a_free_lock_is_granted_in_the_reply_with_its_whole_lease() {
    let (server, mut c) = start();
    let mut listener = Listener::on(&server);
    c.int(&format!("LOCK.ACQUIRE k a 600000 {PLACE}"));
    assert_eq!(lease(&mut c, "k"), 600_000);
    listener.hears_nothing(&mut c);
}

#[test]
fn every_way_a_hold_can_end_brings_one_message() {
    let (server, mut c) = start();
    let mut listener = Listener::on(&server);
    for ending in [
        "LOCK.CANCEL k a",
        "DEL k",
        "FLUSHALL",
        "RENAME k elsewhere",
        "SWAPDB 0 2",
        "PEXPIRE k 0",
        "LOCK.RELEASE k a MINHOLD 30",
        "EVAL return(redis.call('LOCK.RELEASE',KEYS[1],'a')) 1 k",
    ] {
        c.int("LOCK.ACQUIRE k a 600000");
        c.expect(&format!("LOCK.ACQUIRE k b 600000 {PLACE}"), "nil");
        c.run(ending);
        listener.hears("b");
        c.expect("LOCK.RELEASE k b", "0");
    }
    let mut holder = server.conn();
    holder.int("LOCK.ACQUIRE k a 600000 AUTORELEASE");
    c.expect(&format!("LOCK.ACQUIRE k b 600000 {PLACE}"), "nil");
    drop(holder);
    listener.hears("b");
    listener.hears_nothing(&mut c);
}

#[test]
fn an_unclaimed_hold_expires_and_the_next_place_is_told() {
    let (_server, mut c, mut listener) = waiting();
    c.expect(&format!("LOCK.ACQUIRE k b 30 {PLACE}"), "nil");
    c.expect(&format!("LOCK.ACQUIRE k c 50000 {PLACE}"), "nil");
    c.expect("LOCK.RELEASE k a", "0");
    listener.hears("b");
    listener.hears("c");
    assert_eq!((lease(&mut c, "k"), c.info_int("lock_expired_total")), (50000, 1));
    c.expect(&format!("LOCK.ACQUIRE k b 30 {PLACE}"), "nil");
}

#[test]
fn a_place_has_the_terms_of_its_latest_call_with_notify() {
    let (_server, mut c, mut listener) = waiting();
    c.expect("LOCK.ACQUIRE k b 40000 DEPTH 1 KEEPPLACE 50000 MAXHOLD 45000 NOTIFY latest", "nil");
    c.expect("LOCK.ACQUIRE k b 20000 DEPTH 1 KEEPPLACE 30000", "nil");
    c.expect("LOCK.RELEASE k a", "0");
    assert_eq!(listener.0.read(), "[pmessage, *, __lock__:latest, b]");
    assert_eq!(lease(&mut c, "k"), 40000);
    let_pass(&mut c, 10);
    c.int("LOCK.ACQUIRE k b 600000 DEPTH 1 MAXHOLD 600000");
    assert_eq!(lease(&mut c, "k"), 45000, "MAXHOLD runs from the grant");
    assert!(c.int("LOCK.RENEW k b 600000") <= 44990);
}

#[test]
fn a_place_that_has_ended_is_granted_nothing() {
    let (_server, mut c, mut listener) = waiting();
    c.expect("LOCK.CANCEL k b", "1");
    c.expect("LOCK.ACQUIRE k lapsed 600000 DEPTH 1 KEEPPLACE 5 NOTIFY n", "nil");
    let_pass(&mut c, 5);
    // A new place of the same token knows nothing of the old one's NOTIFY.
    c.expect("LOCK.ACQUIRE k b 600000 KEEPPLACE 60000", "nil");
    c.expect("LOCK.RELEASE k a", "0");
    assert_eq!(info(&mut c, "k").mode, "reserved");
    listener.hears_nothing(&mut c);
}

#[test]
fn only_the_repeat_ties_the_hold() {
    let (server, mut c, mut listener) = waiting();
    let (mut first, mut second) = (server.conn(), server.conn());
    let line = format!("LOCK.ACQUIRE k b 600000 AUTORELEASE AUTORENEW {PLACE}");
    first.expect(&line, "nil");
    c.expect("LOCK.RELEASE k a", "0");
    listener.hears("b");
    assert_eq!(c.info_int("lock_ties"), 0);
    c.expect(&format!("CLIENT KILL ID {}", first.int("CLIENT ID")), "1");
    c.expect("LOCK.HELD k b", "1");
    second.int(&line);
    drop(second);
    c.eventually("EXISTS k", "0");
}

#[test]
fn neighbouring_readers_and_permits_enter_together() {
    for mode in ["SHARED LIMIT 3", "PERMITS 2 OF 7"] {
        let (server, mut c, mut listener) = waiting();
        c.expect("LOCK.CANCEL k b", "1");
        c.expect(&format!("LOCK.ACQUIRE k r1 600000 {mode} {PLACE}"), "nil");
        let mut blocked = server.blocked(&format!("LOCK.ACQUIRE k r2 600000 {mode} BLOCK 0"));
        for token in ["r3", "r4"] {
            c.expect(&format!("LOCK.ACQUIRE k {token} 600000 {mode} {PLACE}"), "nil");
        }
        c.expect("LOCK.RELEASE k a", "0");
        blocked.read_int();
        listener.hears("r1");
        listener.hears("r3");
        assert_eq!(info(&mut c, "k").tokens(), ["r1", "r2", "r3"]);
        c.expect("LOCK.RELEASE k r2", "0");
        listener.hears("r4");
    }
}

#[test]
fn a_blocked_call_gets_the_usual_grant_and_one_that_timed_out_gets_the_message() {
    let (server, mut c, mut listener) = waiting();
    let mut blocked = server.blocked(&format!("LOCK.ACQUIRE k b 600000 BLOCK 0 {PLACE}"));
    c.expect(&format!("LOCK.ACQUIRE k c 600000 BLOCK 5 {PLACE}"), "nil");
    c.expect("LOCK.RELEASE k a", "0");
    blocked.read_int();
    assert_eq!(lease(&mut c, "k"), 600_000);
    c.expect("LOCK.RELEASE k b", "0");
    listener.hears("c");
}

#[test]
fn names_and_tokens_may_hold_any_bytes() {
    let (_server, mut c, mut listener) = waiting();
    let (name, token) = (b"\0\r\n\xff".repeat(32), b"\xff \0%s");
    let words = |line: &'static str| line.split(' ').map(str::as_bytes);
    let call: Vec<&[u8]> = words("LOCK.ACQUIRE k")
        .chain([&token[..]])
        .chain(words("1000 DEPTH 1 KEEPPLACE 60000 NOTIFY"))
        .chain([&name[..]])
        .collect();
    assert_eq!(c.binary(&call), Value::Nil);
    c.expect("LOCK.CANCEL k b", "1");
    c.expect("LOCK.RELEASE k a", "0");
    let expected = [[b"__lock__:", &name[..]].concat(), token.to_vec()].map(Value::BulkString);
    assert_eq!(items(listener.0.read_value())[2..], expected);
}

#[test]
fn a_transaction_or_script_can_take_a_place_in_any_database() {
    let (server, mut c) = start();
    let mut listener = Listener::on(&server);
    c.ok("SELECT 3");
    c.int("LOCK.ACQUIRE k a 600000 SHARED LIMIT 1");
    let replies = c.pipeline(["MULTI".into(), format!("LOCK.ACQUIRE k b 600000 BLOCK 0 {PLACE}"), "EXEC".into()]);
    assert_eq!(text(&replies[2]), "[nil]");
    c.expect(&format!("EVAL return(redis.call('LOCK.ACQUIRE',KEYS[1],unpack(ARGV))) 1 k c 600000 {PLACE}"), "nil");
    let replies = c.pipeline(["MULTI", "LOCK.RELEASE k a", "LOCK.RELEASE k b", "EXEC"].map(String::from));
    assert_eq!(text(&replies[3]), "[0, 0]");
    listener.hears("b");
    listener.hears("c");
    c.expect("LOCK.HELD k c", "1");
}

#[test]
fn a_push_never_lands_inside_the_reply_of_the_connection_that_caused_it() {
    let (server, mut c) = start();
    let mut shared = server.conn();
    shared.run("HELLO 3");
    shared.run("SUBSCRIBE __lock__:n");
    let script = "EVAL return{redis.call('LOCK.RELEASE',KEYS[1],'a'),7} 1 k";
    for (lines, expected) in [
        (&["LOCK.RELEASE k a"][..], &["0"][..]),
        (&[script], &["[0, 7]"]),
        (&["MULTI", "ECHO 1", "LOCK.RELEASE k a", "ECHO 2", "EXEC"], &["[1, 0, 2]"]),
        (&["MULTI", script, "ECHO 2", "EXEC"], &["[[0, 7], 2]"]),
        (&["MULTI", "DEL k", "LOCK.ACQUIRE k barger 1000", "ECHO 2", "EXEC"], &["[1, nil, 2]"]),
    ] {
        c.int("LOCK.ACQUIRE k a 600000");
        c.expect(&format!("LOCK.ACQUIRE k b 600000 {PLACE}"), "nil");
        lines.iter().for_each(|line| shared.send(line));
        let received = (0..=lines.len()).map(|_| shared.read_value());
        let (pushes, replies): (Vec<_>, Vec<_>) = received.partition(|value| matches!(value, Value::Push { .. }));
        assert_eq!(replies.iter().map(text).skip(lines.len() - 1).collect::<Vec<_>>(), expected);
        assert!(matches!(&pushes[..], [Value::Push { data, .. }] if text(&data[1]) == "b"), "{pushes:?}");
        c.expect("LOCK.RELEASE k b", "0");
    }
}

#[test]
fn the_releasing_user_needs_no_right_to_publish() {
    let (_server, mut c, mut listener) = waiting();
    c.ok("ACL SETUSER u on nopass ~k resetchannels +lock.release");
    c.ok("AUTH u x");
    c.expect("LOCK.RELEASE k a", "0");
    listener.hears("b");
}

#[test]
fn an_unclaimed_hold_is_stored_and_can_be_claimed_from_any_copy() {
    let grant = |server: &Server| {
        let mut c = server.conn();
        c.int("LOCK.ACQUIRE k a 600000");
        c.expect(&format!("LOCK.ACQUIRE k b 600000 {PLACE}"), "nil");
        c.expect("LOCK.RELEASE k a", "0");
    };
    in_every_copy(grant, |c| {
        c.expect("LOCK.ACQUIRE k a 1000", "nil");
        let fence = c.int(&format!("LOCK.ACQUIRE k b 600000 {PLACE}"));
        assert_eq!(holders(c, "k", "token depth fence"), [format!("b 1 {fence}")]);
    });
}

#[test]
fn an_eviction_is_no_turn_and_loses_no_place() {
    let (_server, mut c, mut listener) = waiting();
    assert_eq!(while_evicted(&mut c, &["LOCK.HELD k b"]), ["0"]);
    listener.hears_nothing(&mut c);
    c.eventually("EXISTS k", "1");
    assert_eq!(while_evicted(&mut c, &["LOCK.RELEASE k a", "LOCK.HELD k b"]), ["0", "1"]);
    listener.hears("b");
}

#[test]
fn a_write_pause_delays_the_grant_and_its_message() {
    let (server, mut c, mut listener) = waiting();
    let _replica = server.replica("");
    let mut holder = server.conn();
    holder.int("LOCK.RENEW k a 600000 AUTORELEASE");
    c.ok("CLIENT PAUSE 60000 WRITE");
    c.expect(&format!("CLIENT KILL ID {}", holder.int("CLIENT ID")), "1");
    listener.hears_nothing(&mut c);
    c.expect("LOCK.HELD k b", "0");
    c.ok("CLIENT UNPAUSE");
    listener.hears("b");
}

#[test]
fn a_message_that_was_put_off_does_no_harm_in_a_write_pause() {
    let (server, mut c, mut listener) = waiting();
    let _replica = server.replica("");
    c.pipeline(["MULTI", "LOCK.RELEASE k a", "EXEC", "CLIENT PAUSE 60000 WRITE"].map(String::from));
    listener.hears("b");
    c.ok("CLIENT UNPAUSE");
}

#[test]
fn a_grace_period_grants_a_place_nothing_until_it_ends() {
    let (server, mut c) = in_a_grace_period(&["LOCK.ACQUIRE k a 600000"]);
    let mut listener = Listener::on(&server);
    c.fails(&format!("LOCK.ACQUIRE k refused 60000 {PLACE}"), "TRYAGAIN", "");
    assert_eq!(info(&mut c, "k").waiters, 0);
    c.ok("CONFIG SET lock.grace-ms 0");
    c.expect(&format!("LOCK.ACQUIRE k b 60000 {PLACE}"), "nil");
    c.ok("CONFIG SET lock.grace-ms 600000");
    c.expect("LOCK.RELEASE k a", "0");
    listener.hears_nothing(&mut c);
    c.expect("LOCK.HELD k b", "0");
    c.ok("CONFIG SET lock.grace-ms 0");
    listener.hears("b");
}

#[test]
fn in_a_cluster_every_node_hears_and_a_moved_slot_grants_nothing_at_its_source() {
    let cluster = Cluster::start(2, false, "");
    let (mut c, mut listeners) = (cluster.nodes[0].conn(), [0, 1].map(|node| Listener::on(&cluster.nodes[node])));
    c.int("LOCK.ACQUIRE b a 600000");
    for token in ["first", "second"] {
        c.expect(&format!("LOCK.ACQUIRE b {token} 600000 {PLACE}"), "nil");
    }
    c.expect("LOCK.RELEASE b a", "0");
    listeners.iter_mut().for_each(|listener| listener.hears("first"));
    cluster.migrate(cluster.slot("b"), 0, 1);
    c.wait_for_info("lock_waiters", 0);
    c.expect("DBSIZE", "0");
    listeners[0].hears_nothing(&mut c);
    let mut target = cluster.nodes[1].conn();
    target.expect(&format!("LOCK.ACQUIRE b second 600000 {PLACE}"), "nil");
    target.int(&format!("LOCK.ACQUIRE b first 600000 {PLACE}"));
}
