//! How long a mailbox lives, and what its end gives back.

use std::time::{Duration, Instant};

use crate::mailbox::{later, letters, next, waiting};
use crate::support::*;

/// Closes a poll while it waits, as the death of its process does.
fn hang_up(server: &Server, mailbox: &str, after: i64) {
    drop(server.blocked(&format!("LOCK.POLL k {mailbox} {after} 5000")));
    server.conn().wait_for_info("blocked_clients", 0);
}

/// For showing that a lapse has given nothing back.
fn wait_until_lapsed(c: &mut Conn) {
    c.wait_for_info("lock_mailboxes", 0);
    let_pass(c, 100);
}

#[test]
fn a_dead_process_idles_a_lock_for_a_second_however_many_waiters_it_had() {
    let (server, mut c, mailbox) = waiting();
    c.pipeline((2..5000).map(|n| format!("LOCK.ACQUIRE k t{n} 600000 DEPTH 1 BLOCK 0 MAILBOX me {n}")));
    let mut live = server.blocked("LOCK.ACQUIRE k live 60000 BLOCK 0");
    let poll = server.blocked(&format!("LOCK.POLL k {mailbox} 0 5000"));
    let died = Instant::now();
    drop(poll);
    c.wait_for_info("blocked_clients", 1);
    c.expect("LOCK.RELEASE k a", "0");
    live.read_int();
    assert!((1000..4500).contains(&died.elapsed().as_millis()), "{:?}", died.elapsed());
    assert!(c.info_int("lock_acquired_total") <= 3, "the lock went round the dead waiters");
    c.fails(&format!("LOCK.POLL k {mailbox} 0 10"), "NOMAILBOX", "");
    assert_ne!(later(&mut c, "LOCK.ACQUIRE k b 60000 DEPTH 1 BLOCK 0 MAILBOX me 1"), mailbox);
}

#[test]
fn a_box_that_is_not_polled_lasts_five_seconds_and_a_kept_place_outlasts_it() {
    let made = Instant::now();
    let (_server, mut c, _) = waiting();
    later(&mut c, "LOCK.ACQUIRE k c 60000 DEPTH 1 BLOCK 0 KEEPPLACE 60000 MAILBOX me 2");
    wait_until_lapsed(&mut c);
    assert!(made.elapsed() >= Duration::from_secs(5));
    let queue = c.run("LOCK.INFO k");
    assert!(queue.contains("waiters, 1,") && queue.contains("blocked, 0"), "{queue}");
}

#[test]
fn a_poll_that_comes_back_in_time_keeps_the_box() {
    let (server, mut c, mailbox) = waiting();
    let mut poller = server.conn();
    let closing = server.blocked(&format!("LOCK.POLL k {mailbox} 0 5000"));
    drop(closing);
    poller.send(&format!("LOCK.POLL k {mailbox} 0 5000"));
    let_pass(&mut c, 2000);
    c.expect("LOCK.RELEASE k a", "0");
    assert!(letters(poller.read_value())[0].lease_ms > 0);
}

#[test]
fn a_hold_stays_if_any_reply_has_reported_it() {
    let reports = [
        "LOCK.POLL k ? 0 1",
        "LOCK.ACQUIRE k b 60000 DEPTH 1",
        "LOCK.ACQUIRE k b 60000 DEPTH 1 MAILBOX other 1",
        "LOCK.RENEW k b 60000",
        "EVAL return(redis.call('LOCK.RENEW','k','b',60000)) 0",
    ];
    let cases = reports.map(|report| {
        let (server, mut c, mailbox) = waiting();
        c.expect("LOCK.RELEASE k a", "0");
        c.run(&report.replace('?', &mailbox));
        (report, server, c)
    });
    for (report, _server, mut c) in cases {
        wait_until_lapsed(&mut c);
        assert_eq!(c.int("LOCK.HELD k b"), 1, "after {report}");
    }
}

#[test]
fn a_hold_stays_if_it_has_been_on_another_server_meanwhile() {
    let (_server, mut c, _) = waiting();
    c.expect("LOCK.RELEASE k a", "0");
    let payload = dump(&mut c, "k");
    c.expect("DEL k", "1");
    assert_eq!(restore(&mut c, "k", &payload), "OK");
    wait_until_lapsed(&mut c);
    c.expect("LOCK.HELD k b", "1");
}

#[test]
fn a_lapse_leaves_a_hold_that_its_calls_only_renewed_or_reentered() {
    let (primary, mut c) = start();
    let _replica = primary.replica("");
    c.int("LOCK.ACQUIRE k a 60000");
    later(&mut c, "LOCK.RENEW k a 60000 MAILBOX me 1");
    later(&mut c, "LOCK.ACQUIRE k a 60000 DEPTH 2 MAILBOX me 2");
    later(&mut c, "LOCK.ACQUIRE new a 60000 DEPTH 1 MAILBOX me 3");
    c.eventually("EXISTS new", "0");
    c.expect("LOCK.HELD k a", "2");
}

#[test]
fn a_lapse_releases_a_grant_that_still_waits_for_replicas() {
    let (server, mut c) = start();
    let mailbox = later(&mut c, "LOCK.ACQUIRE k a 600000 DEPTH 1 BLOCK 0 REPLICAS 1 MAILBOX me 1");
    c.pipeline((2..20).map(|n| format!("LOCK.ACQUIRE k t{n} 600000 DEPTH 1 BLOCK 0 REPLICAS 1 MAILBOX me {n}")));
    hang_up(&server, &mailbox, 0);
    c.eventually("EXISTS k", "0");
    assert_eq!([c.info_int("lock_unconfirmed_calls"), c.info_int("lock_acquired_total")], [0, 1]);
}

#[test]
fn time_in_which_no_poll_could_be_served_does_not_count() {
    let cases = ["DEBUG SLEEP 6", "CLIENT PAUSE 6000 ALL"].map(|stall| {
        let (server, mut c, mailbox) = waiting();
        c.send(stall);
        (server, c, mailbox)
    });
    for (_server, mut c, mailbox) in cases {
        assert_eq!(c.read(), "OK");
        c.expect("LOCK.RELEASE k a", "0");
        let_pass(&mut c, 300);
        assert!(next(&mut c, &mailbox, 0).lease_ms > 0);
    }
}

#[test]
fn a_demotion_and_a_restart_end_every_box() {
    let (mut server, mut c, mailbox) = waiting();
    let mut poller = server.blocked(&format!("LOCK.POLL k {mailbox} 0 5000"));
    let primary = Server::start();
    c.ok(&format!("REPLICAOF 127.0.0.1 {}", primary.port));
    let reply = poller.read();
    assert!(reply.starts_with("NOMAILBOX") || reply.starts_with("UNBLOCKED"), "{reply}");
    c.ok("REPLICAOF NO ONE");
    c.fails(&format!("LOCK.POLL k {mailbox} 0 10"), "NOMAILBOX", "");

    let waits = "LOCK.ACQUIRE j b 1000 DEPTH 1 BLOCK 0 REPLICAS 9 MAILBOX me 1";
    let second = later(&mut c, waits);
    server.restart();
    let mut c = server.conn();
    c.fails(&format!("LOCK.POLL k {second} 0 10"), "NOMAILBOX", "");
    assert!(![mailbox, second].contains(&later(&mut c, waits)));
}
