//! HOLDING and the error DEADLOCK.

use crate::copies::{in_a_grace_period, in_every_copy};
use crate::eviction::while_evicted;
use crate::maps::*;
use crate::support::*;

/// Takes a place, for a caller that keeps its own token's holds.
fn ask(key: &str, token: &str) -> String {
    format!("LOCK.ACQUIRE {key} {token} 600000 KEEPPLACE 60000 HOLDING {token}")
}

/// Alice holds `x` and waits for `y`, which Bob holds. He closes the cycle by asking for `x`.
fn open_cycle(c: &mut Conn) {
    c.int("LOCK.ACQUIRE x alice 600000");
    c.int("LOCK.ACQUIRE y bob 600000");
    c.expect(&ask("y", "alice"), "nil");
}

#[test]
fn the_call_that_closes_a_cycle_is_refused_and_nobody_else() {
    let (server, mut c) = start();
    c.int("LOCK.ACQUIRE x alice 600000");
    c.int("LOCK.ACQUIRE y bob 600000");
    let mut alice = server.blocked("LOCK.ACQUIRE y alice 600000 BLOCK 0 HOLDING alice");
    let before = snapshot(&mut c);
    c.fails("LOCK.ACQUIRE x bob 600000 BLOCK 0 HOLDING bob", "DEADLOCK", "");
    c.fails(&ask("x", "bob"), "DEADLOCK", "");
    assert_eq!(snapshot(&mut c), before);
    assert_eq!(["waiters", "deadlocks_total"].map(|name| c.info_int(&format!("lock_{name}"))), [1, 2]);
    c.expect("LOCK.RELEASE y bob", "0");
    alice.read_int();
}

#[test]
fn only_a_call_that_would_wait_and_has_holding_is_refused() {
    let (_server, mut c) = start();
    open_cycle(&mut c);
    c.expect("LOCK.ACQUIRE x bob 600000 HOLDING bob", "nil");
    c.int(&ask("y", "bob"));
    c.int(&ask("free", "bob"));
    c.expect("LOCK.ACQUIRE x bob 600000 KEEPPLACE 60000 HOLDING nobody", "nil");
    c.expect("LOCK.ACQUIRE x bob 600000 BLOCK 5", "nil");
    assert_eq!(c.info_int("lock_deadlocks_total"), 0);
}

#[test]
fn a_caller_can_be_in_its_own_way_under_another_token() {
    let (_server, mut c) = start();
    c.int("LOCK.ACQUIRE k outer 600000 SHARED");
    let others: String = (1..64).map(|n| format!(" HOLDING idle{n}")).collect();
    c.fails(&format!("LOCK.ACQUIRE k inner 1000 BLOCK 0{others} HOLDING outer"), "DEADLOCK", "outer");
    c.fails("LOCK.ACQUIRE k inner 1000 BLOCK 0 HOLDING outer HOLDING outer", "DEADLOCK", "outer");
    c.int("LOCK.ACQUIRE k inner 1000 SHARED BLOCK 0 HOLDING outer");
    assert_eq!(c.info_int("lock_waiters"), 0);
}

#[test]
fn a_cycle_can_run_through_the_order_of_a_queue() {
    let (_server, mut c) = start();
    c.int("LOCK.ACQUIRE x alice 600000 SHARED");
    c.int("LOCK.ACQUIRE y bob 600000");
    c.expect("LOCK.ACQUIRE x writer 600000 KEEPPLACE 60000", "nil");
    c.expect(&ask("y", "alice"), "nil");
    c.fails(&format!("{} SHARED", ask("x", "bob")), "DEADLOCK", "");
    c.expect("LOCK.CANCEL x writer", "1");
    c.int(&format!("{} SHARED", ask("x", "bob")));
}

#[test]
fn permits_deadlock_only_when_too_few_can_come_back() {
    let (_server, mut c) = start();
    c.int("LOCK.ACQUIRE x alice 600000 PERMITS 6 OF 10");
    c.int("LOCK.ACQUIRE x passer-by 600000 PERMITS 4 OF 10");
    c.int("LOCK.ACQUIRE y bob 600000");
    c.expect(&ask("y", "alice"), "nil");
    c.fails(&format!("{} PERMITS 5 OF 10", ask("x", "bob")), "DEADLOCK", "");
    c.expect(&format!("{} PERMITS 5 OF 11", ask("x", "bob")), "nil");
    c.fails(&format!("{} PERMITS 5 OF 10", ask("x", "bob")), "DEADLOCK", "");
    c.expect("LOCK.RELEASE x passer-by", "0");
    assert_eq!(info(&mut c, "x").waiters, 1);
    c.expect(&ask("x", "behind"), "nil");
}

#[test]
fn a_named_hold_counts_once_among_a_crowd() {
    let (_server, mut c) = start();
    c.pipeline((0..50).map(|n| format!("LOCK.ACQUIRE k t{n} 600000 PERMITS 2 OF 100")));
    let twice = "KEEPPLACE 60000 HOLDING t7 HOLDING t7";
    c.fails(&format!("LOCK.ACQUIRE k b 1000 PERMITS 99 OF 100 {twice}"), "DEADLOCK", "t7");
    c.expect(&format!("LOCK.ACQUIRE k b 1000 PERMITS 98 OF 100 {twice}"), "nil");
}

#[test]
fn a_named_token_that_joins_a_crowd_after_a_search_counts() {
    let (_server, mut c) = start();
    c.int("LOCK.ACQUIRE x first 600000 SHARED");
    c.int("LOCK.ACQUIRE x second 600000 SHARED");
    c.int("LOCK.ACQUIRE y bob 600000");
    c.expect(&ask("y", "alice"), "nil");
    c.expect(&ask("x", "bob"), "nil");
    c.expect("LOCK.CANCEL x bob", "1");
    c.int("LOCK.ACQUIRE x alice 600000 SHARED");
    c.fails(&ask("x", "bob"), "DEADLOCK", "");
}

#[test]
fn a_place_keeps_its_latest_list_and_a_refusal_leaves_it_as_it_was() {
    let (_server, mut c) = start();
    open_cycle(&mut c);
    c.expect("LOCK.ACQUIRE y alice 600000 KEEPPLACE 60000", "nil");
    c.fails(&ask("x", "bob"), "DEADLOCK", "");
    c.expect("LOCK.ACQUIRE y alice 600000 KEEPPLACE 60000 HOLDING nobody", "nil");
    c.expect(&ask("x", "bob"), "nil");
    c.fails(&ask("y", "alice"), "DEADLOCK", "");
    assert_eq!(queue(&mut c, "y", "token"), ["alice"]);
    c.expect(&ask("x", "bob"), "nil");
}

#[test]
fn a_cycle_that_has_been_broken_is_no_deadlock() {
    let (_server, mut c) = start();
    for breaker in [
        "DEL y",
        "UNLINK y",
        "PEXPIRE y 0",
        "RENAME y elsewhere",
        "MOVE y 1",
        "SET y string",
        "LOCK.CANCEL y alice",
        "LOCK.RELEASE y bob MINHOLD 600000",
        "LOCK.RELEASE x alice MINHOLD 600000",
    ] {
        open_cycle(&mut c);
        c.fails(&ask("x", "bob"), "DEADLOCK", "");
        // In a transaction, so that no timer tidies up in between.
        let replies = c.pipeline(["MULTI", breaker, &ask("x", "bob"), "EXEC"].map(String::from));
        assert!(text(&replies[3]).ends_with(", nil]"), "after {breaker}: {}", text(&replies[3]));
        c.pipeline(["FLUSHALL", "LOCK.CANCEL x bob", "LOCK.CANCEL y alice"].map(String::from));
    }
}

#[test]
fn a_hold_or_place_that_has_run_out_is_no_deadlock() {
    let (_server, mut c) = start();
    c.ok("DEBUG SET-ACTIVE-EXPIRE 0");
    for (lease, place, cut) in [(20, 60000, "PING"), (600_000, 20, "PING"), (600_000, 60000, "PEXPIRE y 20")] {
        c.int("LOCK.ACQUIRE x alice 600000");
        // In one write, so that the server runs no timer between the sleep and the call.
        let replies = c.pipeline([
            format!("LOCK.ACQUIRE y bob {lease} SHARED"),
            // One keeps the key there without Bob, and the other is ahead of Alice.
            "LOCK.ACQUIRE y reader 600000 SHARED".into(),
            "LOCK.ACQUIRE y writer 600000 KEEPPLACE 60000".into(),
            format!("LOCK.ACQUIRE y alice 600000 KEEPPLACE {place} HOLDING alice"),
            cut.into(),
            "DEBUG SLEEP 0.03".into(),
            ask("x", "bob"),
        ]);
        assert_eq!(text(&replies[6]), "nil", "with a lease of {lease}, a place of {place} and {cut}");
        c.pipeline(["FLUSHALL", "LOCK.CANCEL x bob", "LOCK.CANCEL y alice", "LOCK.CANCEL y writer"].map(String::from));
    }
}

#[test]
fn a_lapsed_place_holds_back_nobody_in_a_cycle() {
    let (_server, mut c) = start();
    c.int("LOCK.ACQUIRE x alice 600000");
    c.int("LOCK.ACQUIRE y bob 600000 SHARED");
    let replies = c.pipeline([
        "LOCK.ACQUIRE y writer 600000 KEEPPLACE 20".into(),
        format!("{} SHARED", ask("y", "alice")),
        "DEBUG SLEEP 0.03".into(),
        ask("x", "bob"),
    ]);
    assert_eq!(replies[3], Value::Nil);
}

#[test]
fn a_closed_connection_leaves_no_deadlock() {
    let (server, mut c) = start();
    let kill_and_ask = |c: &mut Conn, id: i64| {
        let replies = c.pipeline([format!("CLIENT KILL ID {id}"), ask("x", "bob")]);
        assert_eq!(replies, [Value::Int(1), Value::Nil]);
        c.pipeline(["FLUSHALL", "LOCK.CANCEL x bob", "LOCK.CANCEL y alice"].map(String::from));
    };
    let (mut holder, mut waiter) = (server.conn(), server.conn());
    open_cycle(&mut c);
    holder.int("LOCK.RENEW y bob 600000 AUTORELEASE");
    kill_and_ask(&mut c, holder.int("CLIENT ID"));

    c.int("LOCK.ACQUIRE x alice 600000");
    c.int("LOCK.ACQUIRE y bob 600000");
    let id = waiter.int("CLIENT ID");
    waiter.send("LOCK.ACQUIRE y alice 600000 BLOCK 0 HOLDING alice");
    wait_for_waiters(&mut c, "y", 1);
    kill_and_ask(&mut c, id);
}

#[test]
fn a_cycle_is_found_across_databases_until_a_flush_or_swap_breaks_it() {
    for breaker in ["FLUSHDB", "FLUSHDB ASYNC", "SWAPDB 5 6"] {
        let (_server, mut c) = start();
        c.int("LOCK.ACQUIRE k alice 600000");
        c.ok("SELECT 5");
        c.int("LOCK.ACQUIRE k bob 600000");
        c.expect(&ask("k", "alice"), "nil");
        c.ok("SELECT 0");
        c.fails(&ask("k", "bob"), "DEADLOCK", "");
        assert_eq!(info(&mut c, "k").tokens(), ["alice"], "the caller is still in its own database");
        let replies =
            c.pipeline(["MULTI", "SELECT 5", breaker, "SELECT 0", &ask("k", "bob"), "EXEC"].map(String::from));
        assert_eq!(text(&replies[5]), "[OK, OK, OK, nil]", "after {breaker}");
    }
}

#[test]
fn a_cycle_is_found_across_the_slots_of_a_node_until_one_leaves() {
    let cluster = Cluster::start(2, false, "");
    let ([x, y], mut c) = (["b", "c"], cluster.nodes[0].conn());
    assert_ne!(cluster.slot(x), cluster.slot(y));
    c.int(&format!("LOCK.ACQUIRE {x} alice 600000"));
    c.int(&format!("LOCK.ACQUIRE {y} bob 600000"));
    c.expect(&ask(y, "alice"), "nil");
    let script = format!("EVAL return(redis.call(unpack(ARGV))) 1 {x} {}", ask(x, "bob"));
    let in_multi = |c: &mut Conn| text(&c.pipeline(["MULTI", &ask(x, "bob"), "EXEC"].map(String::from))[2]);
    c.fails(&ask(x, "bob"), "DEADLOCK", "");
    c.fails(&script, "DEADLOCK", "");
    assert!(in_multi(&mut c).starts_with("[DEADLOCK"));
    c.expect(&format!("LOCK.HELD {y} bob"), "1");
    assert_eq!(rows(c.value("LOCK.TOP"), "key waiters"), ["c 1"]);

    // Bob's hold counts as it is now, not as it was when Alice began to wait.
    c.expect(&format!("LOCK.RENEW {y} bob 900000"), "900000");
    c.fails(&ask(x, "bob"), "DEADLOCK", "");
    for breaker in [format!("DEL {y}"), format!("LOCK.RELEASE {y} bob MINHOLD 600000"), "FLUSHALL".into()] {
        let replies = c.pipeline([breaker.clone(), format!("LOCK.ACQUIRE {x} alice 600000"), ask(x, "bob")]);
        assert_eq!(replies[2], Value::Nil, "after {breaker}");
        c.pipeline([format!("LOCK.CANCEL {x} bob"), format!("LOCK.CANCEL {y} alice"), format!("DEL {y}")]);
        c.int(&format!("LOCK.ACQUIRE {y} bob 600000"));
        c.expect(&ask(y, "alice"), "nil");
        c.fails(&ask(x, "bob"), "DEADLOCK", "");
    }
    cluster.migrate(cluster.slot(y), 0, 1);
    c.expect(&ask(x, "bob"), "nil");
}

#[test]
fn a_cycle_is_found_in_transactions_and_scripts_where_a_place_is_taken() {
    let (_server, mut c) = start();
    open_cycle(&mut c);
    let single_try = "LOCK.ACQUIRE x bob 600000 BLOCK 0 HOLDING bob";
    let replies = c.pipeline(["MULTI", single_try, &ask("x", "bob"), "EXEC"].map(String::from));
    assert!(text(&replies[3]).starts_with("[nil, DEADLOCK"), "{}", text(&replies[3]));
    c.expect(&format!("EVAL return(redis.call(unpack(ARGV))) 1 x {single_try}"), "nil");
    c.fails(&format!("EVAL return(redis.call(unpack(ARGV))) 1 x {}", ask("x", "bob")), "DEADLOCK", "");
}

#[test]
fn a_cycle_is_found_through_evicted_holds_and_after_a_reload() {
    let (_server, mut c) = start();
    open_cycle(&mut c);
    assert!(while_evicted(&mut c, &[&ask("x", "bob")])[0].starts_with("DEADLOCK"));
    c.eventually("DBSIZE", "2");
    c.ok("DEBUG RELOAD");
    c.fails(&ask("x", "bob"), "DEADLOCK", "");
}

#[test]
fn a_copy_has_the_holds_of_a_cycle_but_not_its_places() {
    in_every_copy(
        |server| open_cycle(&mut server.conn()),
        |c| {
            c.expect(&ask("x", "bob"), "nil");
            c.fails(&ask("y", "alice"), "DEADLOCK", "");
        },
    );
}

#[test]
fn a_call_that_a_write_pause_held_back_is_judged_when_it_runs() {
    let (server, mut c) = start();
    open_cycle(&mut c);
    c.ok("CLIENT PAUSE 60000 WRITE");
    let mut bob = server.conn();
    bob.send(&ask("x", "bob"));
    c.wait_for_info("blocked_clients", 1);
    c.ok("CLIENT UNPAUSE");
    assert!(bob.read().starts_with("DEADLOCK"));
}

#[test]
fn a_grace_period_is_no_deadlock_and_hides_none() {
    let (server, mut c) = in_a_grace_period(&["LOCK.ACQUIRE x alice 600000", "LOCK.ACQUIRE y bob 600000"]);
    let mut patient = server.blocked("LOCK.ACQUIRE free bob 600000 BLOCK 0 HOLDING bob");
    let _alice = server.blocked("LOCK.ACQUIRE y alice 600000 BLOCK 0 HOLDING alice");
    c.fails("LOCK.ACQUIRE x bob 600000 BLOCK 0 HOLDING bob", "DEADLOCK", "");
    c.fails(&ask("x", "bob"), "TRYAGAIN", "");
    c.ok("CONFIG SET lock.grace-ms 0");
    patient.read_int();
}

#[test]
fn other_callers_keys_go_only_to_the_log_escaped_and_not_too_often() {
    let (server, mut c) = start();
    c.int("LOCK.ACQUIRE mine alice 600000");
    c.int("LOCK.ACQUIRE secret\n%s bob 600000");
    c.expect(&ask("secret\n%s", "alice"), "nil");
    let started = server_ms(&mut c);
    let replies = c.pipeline((0..200).map(|_| format!("{} HOLDING idle", ask("mine", "asker")) + " HOLDING bob"));
    let seconds = (server_ms(&mut c) - started) as usize / 1000;
    let reply = text(&replies[0]);
    assert!(["DEADLOCK", "mine", "bob"].iter().all(|word| reply.contains(word)), "{reply}");
    assert!(!["secret", "alice", "idle"].iter().any(|word| reply.contains(word)), "{reply}");
    let log = server.log();
    assert!((1..=1 + seconds).contains(&log.lines().filter(|line| line.contains(r"secret\n%s")).count()), "{log}");
    assert_eq!(c.info_int("lock_deadlocks_total"), 200);
}

#[test]
fn a_long_cycle_is_found_and_an_endless_search_is_given_up_and_counted() {
    for (length, reply, abandoned) in [(3300, "DEADLOCK", 0), (3400, "nil", 1)] {
        let (_server, mut c) = start();
        c.pipeline((0..=length).map(|n| format!("LOCK.ACQUIRE k{n} t{n} 600000")));
        // In this order no holder is waiting yet when it is waited for.
        let replies = c.pipeline((0..length).map(|n| ask(&format!("k{}", n + 1), &format!("t{n}"))));
        assert!(replies.iter().all(|reply| *reply == Value::Nil));
        assert!(c.run(&ask("k0", &format!("t{length}"))).starts_with(reply), "in a cycle of {length}");
        assert_eq!(c.info_int("lock_deadlock_searches_abandoned_total"), abandoned);
    }
}

#[test]
fn a_long_queue_behind_an_idle_holder_is_not_searched() {
    let (_server, mut c) = start();
    c.int("LOCK.ACQUIRE k holder 600000");
    c.pipeline((0..12_000).map(|n| ask("k", &format!("t{n}"))));
    let counts = ["waiters", "deadlock_searches_abandoned_total"].map(|name| c.info_int(&format!("lock_{name}")));
    assert_eq!(counts, [12_000, 0]);
}
