//! A server that may have forgotten a lease waits for it to end, and one that cannot have grants at once.

use std::time::{Duration, Instant};

use crate::guard_file::{let_horizon_pass, wait_for_header};
use crate::support::*;

fn assert_grants_at_once(server: &Server) {
    server.conn().int("LOCK.ACQUIRE fresh b 30000");
}

fn assert_waits(server: &Server) {
    server.conn().fails("LOCK.ACQUIRE fresh b 30000", "TRYAGAIN", "restart");
}

#[test]
fn a_crash_with_no_persistence_gives_no_second_holder() {
    let (mut server, mut c) = start();
    let sent = Instant::now();
    c.int("LOCK.ACQUIRE k a 1500");
    server.restart();
    let mut c = server.conn();
    assert_eq!([c.info("lock_grants_stopped"), c.info("lock_grants_stopped_by")], ["1", "restart"]);
    assert!((1..=6500).contains(&c.info_int("lock_grants_stopped_ms")));
    assert_waits(&server);
    // A second crash does not end the wait.
    server.restart();
    assert_waits(&server);
    server.conn().int("LOCK.ACQUIRE k b 600000 BLOCK 0");
    assert!(sent.elapsed() >= Duration::from_millis(1500));
}

#[test]
fn every_kind_of_deadline_moves_the_horizon() {
    let (source, mut from) = start();
    from.int("LOCK.ACQUIRE k a 50000");
    let payload = dump(&mut from, "k");
    let replica = source.replica("");
    let covers = |server: &Server, ms| {
        let until = server_ms(&mut server.conn()) + ms;
        wait_for_header(server, |header| header.horizon > until);
    };
    covers(&replica, 40000);
    let (server, mut c) = start();
    c.int("LOCK.ACQUIRE renewed a 600 AUTORENEW");
    covers(&server, 7000);
    c.int("LOCK.ACQUIRE cooling a 1000");
    c.int("LOCK.RELEASE cooling a MINHOLD 30000");
    covers(&server, 25000);
    assert_eq!(restore(&mut c, "imported", &payload), "OK");
    covers(&server, 40000);
}

#[test]
fn a_long_lease_comes_back_as_its_hold_and_closes_only_its_own_key() {
    let (mut server, mut c) = start();
    take_assorted_locks(&server);
    c.int("LOCK.ACQUIRE deleted a 600000");
    c.expect("DEL deleted", "1");
    c.int("LOCK.ACQUIRE released a 600000");
    c.expect("LOCK.RELEASE released a", "0");
    let before = snapshot(&mut c);
    for _ in 0..2 {
        let_horizon_pass(&mut server);
        assert_eq!(snapshot(&mut server.conn()), before);
    }
    let mut c = server.conn();
    c.expect("LOCK.ACQUIRE plain b 1000", "nil");
    c.int("LOCK.RENEW plain a 600000");
    c.expect("DEL plain", "1");
    c.int("LOCK.ACQUIRE plain b 1000");
}

#[test]
fn a_long_lease_displaces_the_older_hold_of_a_stale_snapshot() {
    let (mut server, mut c) = start();
    c.int("LOCK.ACQUIRE k old 600000");
    c.int("LOCK.ACQUIRE renewed a 70000");
    c.ok("SAVE");
    c.expect("LOCK.RELEASE k old", "0");
    c.int("LOCK.ACQUIRE k new 600000");
    c.int("LOCK.RENEW renewed a 600000");
    let before = snapshot(&mut c);
    server.restart();
    assert_eq!(snapshot(&mut server.conn()), before);
}

#[test]
fn a_stale_snapshot_opens_no_place_under_a_limit_while_its_holder_has_a_lease() {
    let (mut server, mut c) = start();
    let take = |c: &mut Conn, token: &str, ttl_ms| c.int(&format!("LOCK.ACQUIRE k {token} {ttl_ms} SHARED LIMIT 2"));
    take(&mut c, "stays", 600000);
    take(&mut c, "leaves", 900000);
    c.ok("SAVE");
    c.expect("LOCK.RELEASE k leaves", "0");
    take(&mut c, "joins", 600000);
    let_horizon_pass(&mut server);
    assert_eq!(info(&mut server.conn(), "k").tokens(), ["stays", "joins"]);
}

#[test]
fn long_leases_follow_flushdb_swapdb_and_restore() {
    let (mut server, mut c) = start();
    for db in 0..3 {
        c.ok(&format!("SELECT {db}"));
        c.int(&format!("LOCK.ACQUIRE k in-{db} 600000"));
    }
    let payload = dump(&mut c, "k");
    c.ok("FLUSHDB");
    c.ok("SWAPDB 0 1");
    c.ok("SELECT 3");
    assert_eq!(restore(&mut c, "k", &payload), "OK");
    assert_eq!(text(&c.binary(&[b"RESTORE", b"k", b"0", &payload, b"REPLACE"])), "OK");
    c.wait_for_info("lock_recorded_leases", 3);
    server.restart();
    let mut c = server.conn();
    for (db, tokens) in [vec!["in-1"], vec!["in-0"], vec![], vec!["in-2"]].into_iter().enumerate() {
        c.ok(&format!("SELECT {db}"));
        assert_eq!(info(&mut c, "k").tokens(), tokens);
    }
}

#[test]
fn a_long_lease_comes_back_in_a_cluster() {
    let mut cluster = Cluster::start(1, false, "");
    cluster.nodes[0].conn().int("LOCK.ACQUIRE k a 600000");
    cluster.nodes[0].restart();
    cluster.nodes[0].conn().eventually("LOCK.HELD k a", "1");
}

#[test]
fn a_clean_shutdown_grants_at_once_unless_it_loses_a_hold() {
    for (config, release, how, is_clean) in [
        ("", false, "SAVE", true),
        ("appendonly yes", false, "NOSAVE", true),
        ("", true, "NOSAVE", true),
        ("", false, "NOSAVE", false),
    ] {
        let (mut server, mut c) = with(config);
        c.ok("SAVE");
        c.int("LOCK.ACQUIRE k a 600000");
        if release {
            c.expect("LOCK.RELEASE k a", "0");
        }
        shut_down_and_restart(&mut server, how);
        server.conn().expect("LOCK.HELD k a", if release { "0" } else { "1" });
        if is_clean { assert_grants_at_once(&server) } else { assert_waits(&server) }
    }
}

#[test]
fn a_clean_shutdown_keeps_a_grace_period_that_is_running() {
    let (mut server, mut c) = start();
    c.int("LOCK.ACQUIRE k a 30000");
    server.restart();
    shut_down_and_restart(&mut server, "SAVE");
    assert_waits(&server);
}

#[test]
fn only_an_aof_that_syncs_every_write_and_will_be_loaded_does_without_the_guard() {
    const ALWAYS: &str = "appendonly yes\nappendfsync always";
    for (config, change, is_lossless) in [
        (ALWAYS, "", true),
        (ALWAYS, "appendfsync everysec", false),
        (ALWAYS, "no-appendfsync-on-rewrite yes", false),
        (ALWAYS, "appendonly no", false),
        ("appendfsync always", "appendonly yes", false),
    ] {
        let (mut server, mut c) = with(config);
        if !change.is_empty() {
            c.ok(&format!("CONFIG SET {change}"));
        }
        c.int("LOCK.ACQUIRE k a 30000");
        server.restart();
        if is_lossless { assert_grants_at_once(&server) } else { assert_waits(&server) }
    }
}

#[test]
fn with_the_guard_off_the_first_grant_says_so_once_and_a_restart_does_not_wait() {
    let (mut server, mut c) = with("lock.restart-guard no");
    assert!(!server.log().contains("not protected"));
    c.int("LOCK.ACQUIRE k a 600000");
    c.ok("CONFIG SET lock.max-depth 5");
    c.int("LOCK.ACQUIRE other a 600000");
    assert_eq!(server.log().matches("locks are not protected: a restart").count(), 1);
    server.restart();
    server.conn().int("LOCK.ACQUIRE k b 30000");
    // Holds that are there when it is turned on are covered.
    server.conn().ok("CONFIG SET lock.restart-guard yes");
    let until = server_ms(&mut server.conn()) + 20000;
    wait_for_header(&server, |header| header.horizon > until);
}

#[test]
fn a_replica_that_copies_a_restarted_primary_inherits_its_grace_period_and_long_leases() {
    let (mut primary, mut c) = start();
    c.int("LOCK.ACQUIRE long a 600000");
    primary.restart();
    let replica = primary.replica("");
    let mut promoted = replica.conn();
    promoted.ok("REPLICAOF NO ONE");
    promoted.expect("LOCK.HELD long a", "1");
    assert_waits(&replica);
}

#[test]
fn a_replica_that_is_emptied_by_a_primary_with_no_past_keeps_to_its_own_file() {
    for config in ["", "repl-diskless-load swapdb"] {
        let ((primary, mut c), empty) = (start(), Server::start());
        let replica = primary.replica(config);
        c.int("LOCK.ACQUIRE long a 600000");
        let mut r = replica.conn();
        r.ok(&format!("REPLICAOF 127.0.0.1 {}", empty.port));
        replica.catch_up_with(&empty);
        r.expect("DBSIZE", "0");
        r.ok("REPLICAOF NO ONE");
        r.eventually("LOCK.HELD long a", "1");
        assert_waits(&replica);
    }
}

#[test]
fn a_restarted_replica_grants_at_once_only_if_it_has_synced_since() {
    for syncs in [true, false] {
        let (primary, mut replica, link) = pair_with_proxy("");
        let mut c = primary.conn();
        c.int("LOCK.ACQUIRE released a 600000");
        wait_for_header(&replica, |header| header.horizon > 0);
        replica.process.kill();
        c.expect("LOCK.RELEASE released a", "0");
        c.wait_for_info("lock_replicas_late", 1);
        link.refuse_connections(!syncs);
        replica.restart();
        if syncs {
            replica.catch_up_with(&primary);
        }
        let mut r = replica.conn();
        r.ok("REPLICAOF NO ONE");
        r.eventually("LOCK.HELD released a", if syncs { "0" } else { "1" });
        if syncs { assert_grants_at_once(&replica) } else { assert_waits(&replica) }
    }
}
