//! The histograms of wait and hold times in INFO.

use crate::support::*;

const BOUNDS: [i64; 17] =
    [1, 2, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10000, 30000, 60000, 300_000, i64::MAX];

/// The sum, and the count of each bucket.
fn read(c: &mut Conn, name: &str) -> (i64, [i64; 17]) {
    let info = c.run("INFO lock");
    let get = |field: &str| {
        let prefix = format!("lock_{name}_ms_{field}:");
        info.lines().find_map(|line| line.strip_prefix(&prefix)?.parse().ok()).expect(&prefix)
    };
    (get("total"), BOUNDS.map(|bound| get(&if bound == i64::MAX { "le_inf".into() } else { format!("le_{bound}") })))
}

/// `action` adds one time, which is in every bucket whose bound it does not exceed. Returns that time.
#[track_caller]
fn measure(c: &mut Conn, name: &str, action: impl FnOnce(&mut Conn)) -> i64 {
    let (sum, counts) = read(c, name);
    action(c);
    wait_until("it is counted", || read(c, name).1 != counts);
    let (new_sum, new_counts) = read(c, name);
    let ms = new_sum - sum;
    assert_eq!(new_counts, std::array::from_fn(|at| counts[at] + i64::from(ms <= BOUNDS[at])), "for {ms} ms");
    ms
}

#[test]
fn every_grant_is_one_wait() {
    let (server, mut c) = start();
    assert_eq!(measure(&mut c, "wait", |c| _ = c.int("LOCK.ACQUIRE k a 600000")), 0);
    let blocked = measure(&mut c, "wait", |c| {
        let mut waiter = server.blocked("LOCK.ACQUIRE k b 600000 BLOCK 0");
        c.int("LOCK.ACQUIRE k a 600000");
        c.expect("LOCK.ACQUIRE k gives-up 600000 BLOCK 30", "nil");
        c.expect("LOCK.RELEASE k a DEPTH 0", "0");
        waiter.read_int();
    });
    let notified = measure(&mut c, "wait", |c| {
        let line = "LOCK.ACQUIRE k c 600000 DEPTH 1 KEEPPLACE 60000 NOTIFY n";
        c.expect(line, "nil");
        let_pass(c, 11);
        c.expect("LOCK.RELEASE k b", "0");
        c.int(line);
    });
    assert!(blocked >= 30 && notified >= 11, "{blocked} and {notified}");
}

#[test]
fn every_hold_that_ends_is_counted_once_and_a_bound_is_inclusive() {
    let (_server, mut c) = with("hz 500");
    for lease in [1, 2, 3, 5, 25, 26] {
        assert_eq!(measure(&mut c, "hold", |c| _ = c.int(&format!("LOCK.ACQUIRE k a {lease}"))), lease);
    }
    for ending in ["RELEASE k a", "CANCEL k a", "RELEASE k a MINHOLD 600000"] {
        let held = measure(&mut c, "hold", |c| {
            c.int("LOCK.ACQUIRE k a 600000");
            let_pass(c, 6);
            c.int(&format!("LOCK.{ending}"));
        });
        assert!((6..600_000).contains(&held), "{held}");
    }
}

#[test]
fn a_replica_and_a_restarted_server_count_nothing_that_they_were_told() {
    let (mut primary, mut c) = with("appendonly yes\nappendfsync always");
    let replica = primary.replica("");
    c.pipeline(["LOCK.ACQUIRE k a 600000", "LOCK.RELEASE k a", "LOCK.ACQUIRE k b 600000"].map(String::from));
    replica.catch_up_with(&primary);
    primary.restart();
    for mut c in [replica.conn(), primary.conn()] {
        assert_eq!(["wait", "hold"].map(|name| read(&mut c, name)), [(0, [0; 17]); 2]);
    }
}
