//! MAILBOX and LOCK.POLL: a call gets what it would have got on a connection of its own.

use std::time::{Duration, Instant};

use crate::support::*;

#[derive(Debug, PartialEq)]
pub struct Letter {
    pub number: i64,
    pub id: String,
    pub reply: String,
    pub lease_ms: i64,
}

#[track_caller]
pub fn box_of(reply: &Value) -> String {
    match reply {
        Value::SimpleString(status) if status.starts_with("LATER ") => status["LATER ".len()..].into(),
        other => panic!("expected LATER, got {}", text(other)),
    }
}

/// Sends a call that has to wait, and returns its box.
#[track_caller]
pub fn later(c: &mut Conn, line: &str) -> String {
    box_of(&c.value(line))
}

#[track_caller]
pub fn letters(reply: Value) -> Vec<Letter> {
    let letter = |fields: Vec<Value>| match &fields[..] {
        [
            Value::Int(number),
            id @ Value::BulkString(_),
            reply @ (Value::Int(_) | Value::Nil | Value::BulkString(_)),
            Value::Int(lease_ms),
        ] => Letter { number: *number, id: text(id), reply: text(reply), lease_ms: *lease_ms },
        _ => panic!("{fields:?} is no answer"),
    };
    items(reply).into_iter().map(items).map(letter).collect()
}

/// The answer that follows this number.
#[track_caller]
pub fn next(c: &mut Conn, mailbox: &str, after: i64) -> Letter {
    let mut first = None;
    wait_until("the box has an answer", || {
        first = letters(c.value(&format!("LOCK.POLL k {mailbox} {after} 1000"))).into_iter().next();
        first.is_some()
    });
    first.unwrap()
}

/// A server where `a` holds `k`, and the box in which `b` waits for it under the id 1.
pub fn waiting() -> (Server, Conn, String) {
    let (server, mut c) = start();
    c.int("LOCK.ACQUIRE k a 60000");
    let mailbox = later(&mut c, "LOCK.ACQUIRE k b 60000 DEPTH 1 BLOCK 0 MAILBOX me 1");
    (server, c, mailbox)
}

#[test]
fn a_call_that_need_not_wait_is_answered_at_once_and_makes_no_box() {
    let (_server, mut c) = start();
    c.int("LOCK.ACQUIRE k a 60000");
    c.int("lock.acquire k a 30000 mailbox me 1 block 0 depth 2");
    c.expect("LOCK.ACQUIRE k b 30000 DEPTH 1 MAILBOX me 2", "nil");
    assert!(c.int("LOCK.RENEW k a 30000 MAILBOX me 3") >= 30000);
    c.fails("LOCK.RENEW k b 30000 MAILBOX me 4", "NOTHELD", "");
    assert_eq!(c.info_int("lock_mailboxes"), 0);
}

#[test]
fn a_hand_over_wakes_the_poll_in_either_protocol() {
    for protocol in [2, 3] {
        let (server, mut c, mailbox) = waiting();
        assert!(c.run("LOCK.INFO k").contains("blocked, 1"));
        let mut poller = server.conn();
        poller.run(&format!("HELLO {protocol}"));
        poller.send(&format!("LOCK.POLL k {mailbox} 0 5000"));
        c.wait_for_info("blocked_clients", 1);
        c.expect("LOCK.RELEASE k a", "0");
        let letter = letters(poller.read_value()).remove(0);
        assert_eq!((letter.number, &*letter.id), (1, "1"));
        assert_eq!(letter.reply, info(&mut c, "k").holders[0].fence.to_string());
    }
}

#[test]
fn calls_of_mailboxes_and_connections_share_one_queue() {
    let (server, mut c, mailbox) = waiting();
    let mut blocked = server.blocked("LOCK.ACQUIRE k c 60000 BLOCK 0");
    assert_eq!(later(&mut c, "LOCK.ACQUIRE k d 60000 DEPTH 1 BLOCK 0 MAILBOX me 2"), mailbox);
    assert_ne!(later(&mut c, "LOCK.ACQUIRE k e 60000 DEPTH 1 BLOCK 0 MAILBOX other 2"), mailbox);
    for (holder, successor) in ["a", "b", "c", "d"].into_iter().zip(["b", "c", "d", "e"]) {
        c.expect(&format!("LOCK.RELEASE k {holder}"), "0");
        assert_eq!(info(&mut c, "k").tokens(), [successor]);
    }
    blocked.read_int();
    assert_eq!(c.info_int("lock_mailboxes"), 2);
}

#[test]
fn the_lease_is_counted_from_the_polls_arrival_and_never_too_long() {
    let (server, mut c, mailbox) = waiting();
    let mut poller = server.conn();
    let sent_at = server_ms(&mut c);
    poller.send(&format!("LOCK.POLL k {mailbox} 0 5000"));
    c.wait_for_info("blocked_clients", 1);
    let arrived_by = server_ms(&mut c);
    let_pass(&mut c, 300);
    c.expect("LOCK.RELEASE k a", "0");
    let (lease_ms, end) = (letters(poller.read_value())[0].lease_ms, c.int("PEXPIRETIME k"));
    assert!((end - arrived_by - 2..=end - sent_at).contains(&lease_ms), "{lease_ms}");

    let_pass(&mut c, 300);
    let sent_at = server_ms(&mut c);
    assert!((1..=end - sent_at).contains(&next(&mut c, &mailbox, 0).lease_ms));
}

#[test]
fn a_hold_that_is_over_has_no_lease() {
    for ending in ["LOCK.CANCEL k b", "LOCK.RELEASE k b MINHOLD 60000", "DEL k", "FLUSHALL", "SWAPDB 0 1", "RENAME k j"]
    {
        let (_server, mut c, mailbox) = waiting();
        c.expect("LOCK.RELEASE k a", "0");
        assert!(next(&mut c, &mailbox, 0).lease_ms > 0);
        c.run(ending);
        assert_eq!(next(&mut c, &mailbox, 0).lease_ms, 0, "after {ending}");
    }
    let (_server, mut c, mailbox) = waiting();
    c.expect("LOCK.CANCEL k b", "1");
    later(&mut c, "LOCK.ACQUIRE k c 100 DEPTH 1 BLOCK 0 MAILBOX me 2");
    c.expect("LOCK.RELEASE k a", "0");
    let_pass(&mut c, 110);
    assert_eq!(next(&mut c, &mailbox, 1).lease_ms, 0);
}

#[test]
fn a_time_out_a_cancellation_and_an_error_are_answers() {
    let (_server, mut c, mailbox) = waiting();
    later(&mut c, "LOCK.ACQUIRE k c 60000 DEPTH 1 BLOCK 20 MAILBOX me late");
    assert_eq!(next(&mut c, &mailbox, 0), Letter { number: 1, id: "late".into(), reply: "nil".into(), lease_ms: 0 });
    c.expect("LOCK.CANCEL k b", "1");
    assert_eq!(next(&mut c, &mailbox, 1), Letter { number: 2, id: "1".into(), reply: "nil".into(), lease_ms: 0 });
    later(&mut c, "LOCK.ACQUIRE k d 60000 DEPTH 1 BLOCK 0 MAILBOX me 3");
    c.ok("SET k x");
    assert!(next(&mut c, &mailbox, 2).reply.starts_with("WRONGTYPE "));
}

#[test]
fn a_deadlock_between_calls_of_one_box_is_refused() {
    let (_server, mut c) = start();
    c.int("LOCK.ACQUIRE x a 60000");
    c.int("LOCK.ACQUIRE y b 60000");
    later(&mut c, "LOCK.ACQUIRE y a 60000 DEPTH 1 BLOCK 0 HOLDING a MAILBOX me 1");
    c.fails("LOCK.ACQUIRE x b 60000 DEPTH 1 BLOCK 0 HOLDING b MAILBOX me 2", "DEADLOCK", "");
}

#[test]
fn a_resent_call_joins_the_first_until_its_answer_is_dropped() {
    let (_server, mut c, mailbox) = waiting();
    let copy = "LOCK.ACQUIRE k b 60000 DEPTH 1 BLOCK 10 MAILBOX me 1";
    assert_eq!(later(&mut c, copy), mailbox);
    for other in ["ACQUIRE j b 60000 DEPTH 1", "ACQUIRE k c 60000 DEPTH 1", "RENEW k b 60000"] {
        c.fails(&format!("LOCK.{other} MAILBOX me 1"), "ERR", "id of its own");
    }
    c.expect("LOCK.RELEASE k a", "0");
    assert_eq!(later(&mut c, copy), mailbox);
    let answers = letters(c.value(&format!("LOCK.POLL k {mailbox} 0 1")));
    assert_eq!(answers.len(), 1);
    c.expect(&format!("LOCK.POLL k {mailbox} 1 1"), "[]");
    c.expect(copy, &answers[0].reply);
}

#[test]
fn a_poll_lists_a_thousand_answers_at_most_and_is_safe_to_resend() {
    let (_server, mut c, mailbox) = waiting();
    c.pipeline((2..=1500).map(|n| format!("LOCK.ACQUIRE k t{n} 60000 DEPTH 1 BLOCK 1 MAILBOX me {n}")));
    wait_for_waiters(&mut c, "k", 1);
    let mut numbers = |after| {
        let answers = letters(c.value(&format!("LOCK.POLL k {mailbox} {after} 1")));
        answers.iter().map(|letter| letter.number).collect::<Vec<_>>()
    };
    assert_eq!([numbers(0), numbers(0)], [(); 2].map(|()| Vec::from_iter(1..=1000)));
    assert_eq!([numbers(1000), numbers(0)], [(); 2].map(|()| Vec::from_iter(1001..=1499)));
    c.fails(&format!("LOCK.POLL k {mailbox} 1500 1"), "ERR", "last answer");
    assert_eq!(next(&mut c, &mailbox, 0).number, 1001);
}

#[test]
fn an_empty_poll_waits_for_its_time_unless_a_newer_one_ends_it() {
    let (server, mut c, mailbox) = waiting();
    let sent = Instant::now();
    c.expect(&format!("LOCK.POLL k {mailbox} 0 200"), "[]");
    assert!(sent.elapsed() >= Duration::from_millis(200));

    let mut older = server.blocked(&format!("LOCK.POLL k {mailbox} 0 5000"));
    let mut newer = server.conn();
    newer.send(&format!("LOCK.POLL k {mailbox} 0 5000"));
    assert_eq!(older.read(), "[]");
    c.expect("LOCK.RELEASE k a", "0");
    assert_eq!(letters(newer.read_value()).len(), 1);
}

#[test]
fn bad_input_names_its_cause() {
    let (_server, mut c, mailbox) = waiting();
    let (name, id) = ("n".repeat(129), "i".repeat(65));
    for (line, words) in [
        ("ACQUIRE j a 1000 MAILBOX me 2", "needs DEPTH"),
        ("ACQUIRE j a 1000 DEPTH 1 MAILBOX me", "a name and an id"),
        (&format!("ACQUIRE j a 1000 DEPTH 1 MAILBOX {name} 2"), "1 to 128 bytes"),
        (&format!("RENEW k a 1000 MAILBOX me {id}"), "1 to 64 bytes"),
        ("ACQUIRE j a 1000 DEPTH 1 MAILBOX me 2 KEEPPLACE 10 NOTIFY n", "NOTIFY"),
        ("ACQUIRE j a 1000 DEPTH 1 AUTORENEW MAILBOX me 2", "AUTORENEW"),
        ("RENEW k a 1000 MAILBOX me 2 AUTORELEASE", "AUTORELEASE"),
        (&format!("POLL k {mailbox} -1 10"), "after takes"),
        (&format!("POLL k {mailbox} 0 0"), "1 to 5000"),
        (&format!("POLL k {mailbox} 0 5001"), "1 to 5000"),
    ] {
        c.fails(&format!("LOCK.{line}"), "ERR", words);
    }
    for unknown in ["me", "box0000000000000000", "box\r\n"] {
        c.fails(&format!("LOCK.POLL k {unknown} 0 10"), "NOMAILBOX", "");
    }
    c.fails("EVAL return(redis.call('LOCK.RENEW','k','a',1000,'MAILBOX','me',2)) 0", "ERR", "a script");
    let lines = ["LOCK.ACQUIRE j a 1000 DEPTH 1 MAILBOX me 2".into(), format!("LOCK.POLL k {mailbox} 0 5000")];
    let replies = text(&crate::manual::transaction(&mut c, &lines));
    assert!(replies.starts_with("[ERR MAILBOX cannot be used in MULTI") && replies.ends_with(", []]"), "{replies}");
    c.expect("EXISTS j", "0");
}

#[test]
fn a_poll_works_in_a_write_pause_and_at_the_memory_limit() {
    let (_server, mut c, mailbox) = waiting();
    c.ok("CONFIG SET maxmemory 1");
    assert_eq!(later(&mut c, "LOCK.ACQUIRE k b 60000 DEPTH 1 BLOCK 0 MAILBOX me 1"), mailbox);
    for token in ["b", "c"] {
        c.fails(&format!("LOCK.ACQUIRE k {token} 60000 DEPTH 1 BLOCK 0 MAILBOX me 2"), "OOM", "");
    }
    c.expect("LOCK.RELEASE k a", "0");
    c.ok("CLIENT PAUSE 600000 WRITE");
    assert!(next(&mut c, &mailbox, 0).lease_ms > 0);
    c.expect(&format!("LOCK.POLL k {mailbox} 1 10"), "[]");
}

#[test]
fn a_lease_reaches_the_box_only_when_the_replica_has_it() {
    let (primary, replica, link) = pair_with_proxy("");
    let (mut c, mut copy) = (primary.conn(), replica.conn());
    let mailbox = later(&mut c, "LOCK.ACQUIRE k a 30000 DEPTH 1 MAILBOX me 1");
    assert!(next(&mut c, &mailbox, 0).lease_ms > 0);
    copy.expect("LOCK.HELD k a", "1");
    later(&mut c, "LOCK.RENEW k a 50000 MAILBOX me 2");
    let renewal = next(&mut c, &mailbox, 1);
    assert!(renewal.reply == "50000" && renewal.lease_ms > 30000 && copy.int("PTTL k") > 30000);

    link.stall(Direction::Replies);
    later(&mut c, "LOCK.ACQUIRE new a 60000 DEPTH 1 MAILBOX me 3");
    let refusal = next(&mut c, &mailbox, 2);
    assert!(refusal.reply.starts_with("TRYAGAIN ") && refusal.lease_ms == 0, "{refusal:?}");
    c.eventually("EXISTS new", "0");
}

#[test]
fn a_depth_that_an_unconfirmed_call_loses_is_not_reported_by_another() {
    let (primary, mut c) = start();
    let _replica = primary.replica("");
    c.int("LOCK.ACQUIRE k a 60000");
    let mailbox = later(&mut c, "LOCK.ACQUIRE k a 60000 DEPTH 2 REPLICAS 2 MAILBOX me fails");
    later(&mut c, "LOCK.ACQUIRE k a 60000 DEPTH 2 MAILBOX me copy");
    c.eventually("LOCK.HELD k a", "1");
    assert_eq!(next(&mut c, &mailbox, 0).lease_ms, 0);
}

#[test]
fn one_token_has_at_most_a_thousand_waiting_calls() {
    let (_server, mut c, mailbox) = waiting();
    let replies = c.pipeline((2..=1001).map(|n| format!("LOCK.ACQUIRE k b 60000 DEPTH 1 BLOCK 0 MAILBOX me {n}")));
    assert_eq!(box_of(&replies[998]), mailbox);
    assert!(text(&replies[999]).starts_with("LOCKLIMIT "));
}

#[test]
fn one_hold_has_at_most_a_thousand_calls_that_wait_for_replicas() {
    let server = Server::with("lock.restart-guard no");
    let mut c = server.conn();
    let call = |n| format!("LOCK.ACQUIRE k a 60000 DEPTH 1 BLOCK 0 REPLICAS 9 MAILBOX me {n}");
    c.int("LOCK.ACQUIRE k a 60000");
    let replies = c.pipeline((1..=1001).map(call));
    assert!(text(&replies[1000]).starts_with("LOCKLIMIT "));
    assert_eq!(later(&mut c, &call(1)), box_of(&replies[999]), "a copy still joins its call");
    c.fails("LOCK.RENEW k a 60000 REPLICAS 9 MAILBOX me renewal", "LOCKLIMIT", "");
    c.int("LOCK.ACQUIRE other a 60000 DEPTH 1 MAILBOX me other");
    c.expect("LOCK.RELEASE k a DEPTH 0", "0");
    c.int("LOCK.ACQUIRE k a 60000 DEPTH 1 MAILBOX me again");
}

#[test]
fn a_long_pipeline_is_confirmed_without_blocking_its_connection() {
    let (primary, mut c) = start();
    let _replica = primary.replica("");
    let replies = c.pipeline((0..5000).map(|n| format!("LOCK.ACQUIRE k{n} a 60000 DEPTH 1 BLOCK 0 MAILBOX me {n}")));
    let mailbox = box_of(&replies[0]);
    assert!(replies.iter().all(|reply| box_of(reply) == mailbox));
    let mut after = 0;
    wait_until("all are answered", || {
        for letter in letters(c.value(&format!("LOCK.POLL k {mailbox} {after} 1000"))) {
            assert!(letter.lease_ms > 0, "{letter:?}");
            after = letter.number;
        }
        after == 5000
    });
}

#[test]
fn a_call_whose_slot_moves_gets_tryagain_and_nothing_crosses_the_cluster_bus() {
    let cluster = Cluster::start(3, false, "");
    let (from, to) = (cluster.owner("k"), (cluster.owner("k") + 1) % 3);
    let mut c = cluster.nodes[from].conn();
    let local = (0..).map(|n| format!("j{n}")).find(|key| cluster.owner(key) == from).unwrap();
    c.int("LOCK.ACQUIRE k a 60000");
    let mailbox = later(&mut c, "LOCK.ACQUIRE k b 60000 DEPTH 1 BLOCK 0 MAILBOX me 1");
    later(&mut c, "LOCK.ACQUIRE k c 60000 DEPTH 1 BLOCK 0 MAILBOX me 2");
    c.expect("LOCK.RELEASE k a", "0");
    assert_eq!(next(&mut c, &mailbox, 0).id, "1");
    assert!(!c.run("CLUSTER INFO").contains("publish"));

    let mut poller = cluster.nodes[from].conn();
    let moving = std::thread::scope(|scope| {
        let moving = scope.spawn(|| {
            let mut answers = Vec::new();
            wait_until("the call is answered", || {
                answers = letters(poller.value(&format!("LOCK.POLL {local} {mailbox} 1 1000")));
                !answers.is_empty()
            });
            answers
        });
        cluster.migrate(cluster.slot("k"), from, to);
        moving.join().unwrap()
    });
    assert!(moving[0].reply.starts_with("TRYAGAIN "), "{moving:?}");
    c.fails(&format!("LOCK.POLL k {mailbox} 2 10"), "MOVED", "");
    cluster.nodes[to].conn().fails(&format!("LOCK.POLL k {mailbox} 2 10"), "NOMAILBOX", "");
}

#[test]
#[ignore = "needs half a minute"]
fn a_box_takes_a_million_calls_and_their_memory_comes_back() {
    let (server, mut c, mailbox) = waiting();
    let before = c.info_int("used_memory");
    for chunk in 0..100 {
        let call = |n| format!("LOCK.ACQUIRE k t{n} 60000 DEPTH 1 BLOCK 1 MAILBOX me {chunk}:{n}");
        let replies =
            c.pipeline((i32::from(chunk == 0)..10_000).map(call).chain([format!("LOCK.POLL k {mailbox} 0 1")]));
        assert_eq!(box_of(&replies[replies.len() - 2]), mailbox);
    }
    c.fails("LOCK.ACQUIRE k c 60000 DEPTH 1 BLOCK 0 MAILBOX me 2", "LOCKLIMIT", "mailbox");
    assert_eq!(later(&mut c, "LOCK.ACQUIRE k b 60000 DEPTH 1 BLOCK 0 MAILBOX me 1"), mailbox);
    drop(c);
    let mut c = server.conn();
    wait_until("the memory is back", || c.info_int("used_memory") < before + 3_000_000);
}
