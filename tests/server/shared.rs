use crate::support::*;

#[test]
fn readers_coexist_each_with_its_own_depth_lease_and_fence() {
    let (_server, mut c) = start();
    let (first, second) = (c.int("LOCK.ACQUIRE k a 900000 SHARED"), c.int("LOCK.ACQUIRE k b 60000 SHARED"));
    assert!(first < second);
    assert_eq!(c.int("LOCK.ACQUIRE k a 1 SHARED"), first);
    let lock = info(&mut c, "k");
    assert_eq!((lock.mode.as_str(), lock.tokens()), ("shared", vec!["a", "b"]));
    assert_eq!([lock.holders[0].depth, lock.holders[1].depth], [2, 1]);
    c.expect("LOCK.ACQUIRE k writer 1000", "nil");
    assert!(c.int("PTTL k") > 800_000);
    c.expect("LOCK.RELEASE k a DEPTH 0", "0");
    assert!(c.int("PTTL k") <= 60_000);
}

#[test]
fn writers_do_not_starve_and_neighbouring_readers_enter_together() {
    let (server, mut c) = start();
    c.int("LOCK.ACQUIRE k r0 60000 SHARED");
    let _waiters = ["w1 60000", "r1 60000 SHARED", "r2 60000 SHARED", "w2 60000", "r3 60000 SHARED"]
        .map(|request| server.blocked(&format!("LOCK.ACQUIRE k {request} BLOCK 0")));
    c.expect("LOCK.ACQUIRE k late 60000 SHARED", "nil");
    for (leaver, holders) in
        [("r0", &["w1"][..]), ("w1", &["r1", "r2"]), ("r1", &["r2"]), ("r2", &["w2"]), ("w2", &["r3"])]
    {
        c.expect(&format!("LOCK.RELEASE k {leaver}"), "0");
        assert_eq!(info(&mut c, "k").tokens(), holders);
    }
}

#[test]
fn readers_enter_when_the_writer_ahead_gives_up() {
    let (server, mut c) = start();
    c.int("LOCK.ACQUIRE k r0 600000 SHARED");
    for (way, block_ms) in [("time-out", 200), ("cancel", 0), ("disconnect", 0)] {
        let writer = server.blocked(&format!("LOCK.ACQUIRE k w 60000 BLOCK {block_ms}"));
        let mut reader = server.blocked(&format!("LOCK.ACQUIRE k {way} 60000 SHARED BLOCK 0"));
        match way {
            "cancel" => c.expect("LOCK.CANCEL k w", "1"),
            "disconnect" => drop(writer),
            _ => {}
        }
        reader.read_int();
    }
}

#[test]
fn a_limit_admits_that_many_and_only_its_own_kind() {
    let (server, mut c) = start();
    c.int("LOCK.ACQUIRE k a 600000 SHARED LIMIT 2");
    for other_kind in ["", " SHARED", " SHARED LIMIT 3"] {
        c.expect(&format!("LOCK.ACQUIRE k x 60000{other_kind}"), "nil");
    }
    c.int("LOCK.ACQUIRE k b 600000 SHARED LIMIT 2");
    c.expect("LOCK.ACQUIRE k x 60000 SHARED LIMIT 2", "nil");
    let _waiters =
        ["c", "d"].map(|token| server.blocked(&format!("LOCK.ACQUIRE k {token} 60000 SHARED LIMIT 2 BLOCK 0")));
    c.expect("LOCK.RELEASE k a", "0");
    assert_eq!(info(&mut c, "k").tokens(), ["b", "c"]);
}

#[test]
fn one_crashed_permit_comes_back_alone() {
    let (server, mut c) = start();
    c.int("LOCK.ACQUIRE k steady 600000 SHARED LIMIT 2");
    let mut tied = server.conn();
    tied.int("LOCK.ACQUIRE k tied 600000 SHARED LIMIT 2 AUTORELEASE");
    let _lapsing = server.blocked("LOCK.ACQUIRE k lapsing 50 SHARED LIMIT 2 BLOCK 0 AUTORENEW MAXHOLD 100");
    let mut last = server.blocked("LOCK.ACQUIRE k last 600000 SHARED LIMIT 2 BLOCK 0");
    drop(tied);
    last.read_int();
    assert_eq!(info(&mut c, "k").tokens(), ["steady", "last"]);
}

#[test]
fn downgrade_lets_readers_in_with_no_gap() {
    let (server, mut c) = start();
    let fence = c.int("LOCK.ACQUIRE k w 60000");
    assert_eq!(c.int("LOCK.ACQUIRE k w 60000 SHARED"), fence);
    assert_eq!(info(&mut c, "k").mode, "exclusive");
    let mut reader = server.blocked("LOCK.ACQUIRE k r 60000 SHARED BLOCK 0");
    let _writer = server.blocked("LOCK.ACQUIRE k w2 60000 BLOCK 0");
    c.fails("LOCK.DOWNGRADE k w FENCE 1", "NOTHELD", "fence");
    c.fails("LOCK.DOWNGRADE k r", "NOTHELD", "another token");
    for _ in 0..2 {
        c.ok(&format!("LOCK.DOWNGRADE k w FENCE {fence}"));
    }
    reader.read_int();
    let lock = info(&mut c, "k");
    assert_eq!((lock.tokens(), lock.holders[0].fence, lock.holders[0].depth), (vec!["w", "r"], fence, 2));
}

#[test]
fn there_is_no_upgrade_or_change_of_mode() {
    let (_server, mut c) = start();
    c.int("LOCK.ACQUIRE k a 60000 SHARED LIMIT 1");
    for other_kind in ["", " SHARED", " SHARED LIMIT 2"] {
        c.fails(&format!("LOCK.ACQUIRE k a 60000 BLOCK 0{other_kind}"), "ERR", "cannot be upgraded");
    }
    c.fails("LOCK.DOWNGRADE k a", "ERR", "LIMIT");
    c.expect("LOCK.ACQUIRE k b 60000 KEEPPLACE 60000", "nil");
    c.fails("LOCK.ACQUIRE k b 60000 SHARED", "ERR", "already waits");
}

#[test]
fn a_crowd_of_readers_that_lapses_lets_the_writer_in() {
    let (_server, mut c) = start();
    c.int("LOCK.ACQUIRE k steady 600000 SHARED");
    c.pipeline((0..20_000).map(|n| format!("LOCK.ACQUIRE k r{n} 500 SHARED")));
    c.wait_for_info("lock_expired_total", 20_000);
    c.expect("LOCK.RELEASE k steady", "0");
    c.int("LOCK.ACQUIRE k writer 1000");
}
