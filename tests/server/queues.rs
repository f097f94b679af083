//! Seeing who waits: LOCK.INFO's queue and COUNT, and LOCK.TOP.

use crate::copies::in_a_grace_period;
use crate::eviction::while_evicted;
use crate::maps::*;
use crate::support::*;

fn names(map: &Value) -> String {
    let Value::Map(pairs) = map else { panic!("expected a map, got {}", text(map)) };
    pairs.iter().map(|(name, _)| text(name)).collect::<Vec<_>>().join(" ")
}

fn crowd(c: &mut Conn, key: &str, waiters: usize) {
    c.int(&format!("LOCK.ACQUIRE {key} holder 600000"));
    c.pipeline((0..waiters).map(|n| format!("LOCK.ACQUIRE {key} w{n} 600000 KEEPPLACE 60000")));
}

fn top(c: &mut Conn, options: &str) -> Vec<String> {
    rows(c.value(&format!("LOCK.TOP{options}")), "key waiters")
}

#[test]
fn new_fields_come_after_the_old_ones() {
    let (_server, mut c) = start();
    c.expect("LOCK.INFO k", "[mode, free, waiters, 0, holders, [], holder_count, 0, permits_in_use, 0, queue, []]");
    crowd(&mut c, "k", 1);
    c.run("HELLO 3");
    let info = c.value("LOCK.INFO k");
    assert_eq!(names(&info), "mode waiters holders holder_count permits_in_use queue");
    let first = |at: usize| items(info.as_map_iter().unwrap().nth(at).unwrap().1.clone()).remove(0);
    assert_eq!(names(&first(2)), "token depth fence ttl_ms age_ms permits");
    assert_eq!(names(&first(5)), "token mode permits waited_ms blocked");
    assert_eq!(names(&items(c.value("LOCK.TOP"))[0]), "key waiters longest_wait_ms");
}

#[test]
fn the_queue_is_listed_in_order_with_each_places_terms() {
    let (server, mut c) = start();
    c.int("LOCK.ACQUIRE k a 600000 SHARED LIMIT 2");
    let started = server_ms(&mut c);
    c.expect("LOCK.ACQUIRE k writer 1000 KEEPPLACE 60000", "nil");
    let_pass(&mut c, 30);
    let _reader = server.blocked("LOCK.ACQUIRE k reader 1000 SHARED BLOCK 0");
    c.expect("LOCK.ACQUIRE k heavy 1000 PERMITS 7 OF 9 KEEPPLACE 60000 BLOCK 1", "nil");
    c.expect("LOCK.ACQUIRE k writer 1000 KEEPPLACE 60000", "nil");
    let expected = ["writer exclusive 0 0", "reader shared 0 1", "heavy shared 7 0"];
    assert_eq!(queue(&mut c, "k", "token mode permits blocked"), expected);
    let waits: Vec<i64> = queue(&mut c, "k", "waited_ms").iter().map(|ms| ms.parse().unwrap()).collect();
    assert!(waits[0] >= waits[1] + 30 && waits[0] <= server_ms(&mut c) - started, "{waits:?}");
    assert_eq!(holders(&mut c, "k", "permits"), ["0"]);
}

#[test]
fn count_limits_both_lists_and_no_total() {
    let (_server, mut c) = start();
    c.pipeline((0..30).map(|n| format!("LOCK.ACQUIRE k r{n} {} PERMITS 2 OF 60", 900_000 - n * 1000)));
    c.pipeline((0..20).map(|n| format!("LOCK.ACQUIRE k w{n} 1000 KEEPPLACE 60000")));
    for (options, holders, places) in [("", 30, 10), (" COUNT 0", 0, 0), (" count 3", 3, 3), (" COUNT 10000", 30, 20)] {
        let info = c.value(&format!("LOCK.INFO k{options}"));
        let first = |prefix: &str, count: usize| (0..count).map(|n| format!("{prefix}{n}")).collect::<Vec<_>>();
        assert_eq!(rows(field(&info, "holders"), "token"), first("r", holders), "with{options}");
        assert_eq!(rows(field(&info, "queue"), "token"), first("w", places), "with{options}");
        assert_eq!(["waiters", "holder_count", "permits_in_use"].map(|name| number(&info, name)), [20, 30, 60]);
        assert_eq!(text(&field(&info, "mode")), "shared");
    }
}

#[test]
fn a_hold_that_has_run_out_is_neither_listed_nor_counted() {
    let (_server, mut c) = start();
    // In one write, so that the server runs no timer between the sleep and the read.
    let lines = [
        "LOCK.ACQUIRE k brief 20 PERMITS 2 OF 9",
        "LOCK.ACQUIRE k a 600000 PERMITS 3 OF 9",
        "DEBUG SLEEP 0.03",
        "LOCK.INFO k COUNT 1",
    ];
    let info = &c.pipeline(lines.map(String::from))[3];
    assert_eq!(["holder_count", "permits_in_use"].map(|name| number(info, name)), [1, 3]);
    assert_eq!(rows(field(info, "holders"), "token"), ["a"]);
}

#[test]
fn a_closed_connections_hold_is_not_counted() {
    let (server, mut c) = start();
    let mut holder = server.conn();
    holder.int("LOCK.ACQUIRE k closed 600000 PERMITS 2 OF 9 AUTORELEASE");
    c.int("LOCK.ACQUIRE k a 600000 PERMITS 3 OF 9");
    let info = &c.pipeline([format!("CLIENT KILL ID {}", holder.int("CLIENT ID")), "LOCK.INFO k".into()])[1];
    assert_eq!(["holder_count", "permits_in_use"].map(|name| number(info, name)), [1, 3]);
}

#[test]
fn a_queue_that_has_lapsed_leaves_the_top() {
    let (_server, mut c) = start();
    crowd(&mut c, "k", 1);
    crowd(&mut c, "j", 0);
    c.expect("LOCK.ACQUIRE j brief 1000 KEEPPLACE 20", "nil");
    wait_until("only k is listed", || top(&mut c, "") == ["k 1"]);
}

#[test]
fn top_lists_this_databases_queues_with_the_most_waiters_first() {
    let (_server, mut c) = start();
    c.expect("LOCK.TOP", "[]");
    c.int("LOCK.ACQUIRE tied a 600000 AUTORENEW");
    (1..=12).for_each(|n| crowd(&mut c, &format!("k{}", n * 5 % 13), n * 5 % 13));
    let most = |count: usize| (1..=12).rev().take(count).map(|n| format!("k{n} {n}")).collect::<Vec<_>>();
    c.ok("SELECT 1");
    crowd(&mut c, "elsewhere", 20);
    assert_eq!(top(&mut c, ""), ["elsewhere 20"]);
    c.ok("SELECT 0");
    assert_eq!(top(&mut c, ""), most(10));
    assert_eq!(top(&mut c, " count 2"), most(2));
    assert_eq!(top(&mut c, " COUNT 1000"), most(12));
}

#[test]
fn top_gives_the_wait_of_the_first_place_even_at_a_reserved_lock() {
    let (_server, mut c) = start();
    let started = server_ms(&mut c);
    crowd(&mut c, "k\r\n\0", 1);
    let_pass(&mut c, 30);
    c.expect("LOCK.ACQUIRE k\r\n\0 late 1000 KEEPPLACE 60000", "nil");
    c.expect("LOCK.RELEASE k\r\n\0 holder", "0");
    assert_eq!(top(&mut c, ""), ["k\r\n\0 2"]);
    let longest = number(&items(c.value("LOCK.TOP"))[0], "longest_wait_ms");
    assert!((30..=server_ms(&mut c) - started).contains(&longest), "{longest}");
}

#[test]
fn queues_can_be_seen_from_anywhere_and_under_any_pressure() {
    let (_server, mut c) = start();
    crowd(&mut c, "k", 2);
    let shows_them = |reply: &str| assert!(reply.contains("k, waiters, 2") && reply.contains("token, w1"), "{reply}");
    shows_them(&text(&c.pipeline(["MULTI", "LOCK.TOP", "LOCK.INFO k COUNT 2", "EXEC"].map(String::from))[3]));
    let script = "EVAL_RO return{redis.call('LOCK.TOP'),redis.call('LOCK.INFO',KEYS[1],'COUNT',2)} 1 k";
    shows_them(&c.run(script));
    shows_them(&while_evicted(&mut c, &[script])[0]);
    c.ok("CONFIG SET maxmemory-policy noeviction maxmemory 1");
    c.ok("CLIENT PAUSE 60000 WRITE");
    shows_them(&(c.run("LOCK.TOP") + &c.run("LOCK.INFO k")));
}

#[test]
fn a_queue_shows_during_a_grace_period() {
    let (server, mut c) = in_a_grace_period(&[]);
    let _waiter = server.blocked("LOCK.ACQUIRE k a 1000 BLOCK 0");
    assert_eq!(top(&mut c, ""), ["k 1"]);
    assert_eq!(queue(&mut c, "k", "token blocked"), ["a 1"]);
}

#[test]
fn a_replica_knows_the_permits_and_no_queue() {
    let (primary, mut c) = start();
    c.int("LOCK.ACQUIRE k a 600000 PERMITS 4 OF 5");
    c.expect("LOCK.ACQUIRE k b 1000 KEEPPLACE 60000", "nil");
    let replica = primary.replica("");
    let expected = "[mode, shared, waiters, 0, holders, [], holder_count, 1, permits_in_use, 4, queue, []]";
    replica.conn().expect("LOCK.INFO k COUNT 0", expected);
    replica.conn().expect("LOCK.TOP", "[]");
}

#[test]
fn top_is_for_administrators() {
    let (server, mut c) = start();
    assert!(c.run("COMMAND INFO lock.top").contains("admin"));
    c.fails("COMMAND GETKEYS LOCK.TOP COUNT 5", "ERR", "no key");
    let mut allows = |rules: &str| {
        c.ok(&format!("ACL SETUSER u reset ~* {rules}"));
        c.run("ACL DRYRUN u LOCK.TOP") == "OK"
    };
    assert!(allows("+lock.top"));
    if server.version() >= (7, 2) {
        assert_eq!(["+@admin", "+@all -@admin", "+@all -@dangerous"].map(&mut allows), [true, false, false]);
    }
    assert!(!(server.conn().run("ACL CAT").contains(" lock") && allows("+@lock")));
}

#[test]
fn command_docs_have_every_option() {
    let (_server, mut c) = start();
    for (name, tokens) in [
        ("acquire", &["NOTIFY", "HOLDING", "PERMITS", "OF"][..]),
        ("release", &["MINHOLD"]),
        ("info", &["COUNT"]),
        ("top", &["COUNT"]),
    ] {
        let docs = c.run(&format!("COMMAND DOCS lock.{name}"));
        assert!(["summary", "since", "complexity"].iter().all(|field| docs.contains(field)), "{docs}");
        assert!(tokens.iter().all(|token| docs.contains(&format!("token, {token}"))), "{docs}");
        assert_eq!(docs.contains("multiple_token"), name == "acquire", "{docs}");
    }
    c.expect("COMMAND GETKEYS LOCK.ACQUIRE k a 1 HOLDING j NOTIFY n PERMITS 1 OF 2", "[k]");
    c.expect("COMMAND GETKEYS LOCK.RELEASE k a MINHOLD 1", "[k]");
    c.expect("COMMAND GETKEYS LOCK.INFO k COUNT 1", "[k]");
}
