use crate::support::*;

#[test]
fn a_resent_acquire_keeps_its_depth() {
    let (_server, mut c) = start();
    let fence = c.int("LOCK.ACQUIRE k a 60000 DEPTH 1");
    for (depth, held) in [(1, "1"), (2, "2"), (2, "2"), (1, "2"), (3, "3"), (2, "3")] {
        assert_eq!(c.int(&format!("LOCK.ACQUIRE k a 60000 DEPTH {depth}")), fence);
        c.expect("LOCK.HELD k a", held);
    }
}

#[test]
fn a_nested_acquire_reports_that_the_outer_hold_is_lost() {
    let (_server, mut c) = start();
    c.fails("LOCK.ACQUIRE k a 60000 DEPTH 2", "NOTHELD", "free");
    c.int("LOCK.ACQUIRE k b 60000");
    c.fails("LOCK.ACQUIRE k a 60000 DEPTH 2 BLOCK 0 KEEPPLACE 1000", "NOTHELD", "another token");
    assert_eq!(info(&mut c, "k").waiters, 0);
}

#[test]
fn a_resent_release_does_not_free_the_outer_hold() {
    let (_server, mut c) = start();
    c.int("LOCK.ACQUIRE k a 60000");
    c.int("LOCK.ACQUIRE k a 60000 DEPTH 4");
    for (depth, left) in [(3, "3"), (3, "3"), (2, "2"), (3, "2"), (0, "0")] {
        c.expect(&format!("LOCK.RELEASE k a DEPTH {depth}"), left);
    }
    c.fails("LOCK.RELEASE k a DEPTH 0", "NOTHELD", "free");
}

#[test]
fn a_resent_final_release_leaves_the_same_tokens_next_hold_alone() {
    let (_server, mut c) = start();
    let fence = c.int("LOCK.ACQUIRE k a 60000");
    let release = format!("LOCK.RELEASE k a DEPTH 0 FENCE {fence}");
    c.expect(&release, "0");
    c.expect(&release, "0");
    c.int("LOCK.ACQUIRE k a 60000");
    c.expect(&release, "0");
    c.fails(&format!("LOCK.RENEW k a 90000 FENCE {fence}"), "NOTHELD", "fence");
    c.fails(&format!("LOCK.RELEASE k b FENCE {fence}"), "NOTHELD", "another token");
    c.fails(&format!("LOCK.RELEASE other a FENCE {fence}"), "NOTHELD", "free");
    c.expect("LOCK.HELD k a", "1");
}

#[test]
fn a_hold_that_expired_or_was_deleted_is_never_reported_as_released() {
    let (_server, mut c) = start();
    let (expired, deleted) = (c.int("LOCK.ACQUIRE e a 20"), c.int("LOCK.ACQUIRE d a 60000"));
    c.expect("DEL d", "1");
    c.eventually("LOCK.HELD e a", "0");
    for _ in 0..2 {
        c.fails(&format!("LOCK.RELEASE e a FENCE {expired}"), "NOTHELD", "free");
        c.fails(&format!("LOCK.RELEASE d a FENCE {deleted}"), "NOTHELD", "free");
    }
}

#[test]
fn a_resent_wait_joins_its_own_place() {
    let (server, mut c) = start();
    c.int("LOCK.ACQUIRE k a 60000");
    let mut first = server.blocked("LOCK.ACQUIRE k b 60000 DEPTH 1 BLOCK 0");
    let _other = server.blocked("LOCK.ACQUIRE k c 60000 BLOCK 0");
    let mut resent = server.blocked("LOCK.ACQUIRE k b 60000 DEPTH 1 BLOCK 0");
    c.expect("LOCK.ACQUIRE k b 60000 DEPTH 1", "nil");
    c.expect("LOCK.ACQUIRE k b 60000 DEPTH 1 BLOCK 5", "nil");
    assert_eq!(info(&mut c, "k").waiters, 2);
    c.expect("LOCK.RELEASE k a", "0");
    assert_eq!(first.read_int(), resent.read_int());
    c.expect("LOCK.HELD k b", "1");
}

#[test]
fn cancel_drops_a_place_or_a_whole_hold() {
    let (server, mut c) = start();
    c.int("LOCK.ACQUIRE k a 60000");
    c.int("LOCK.ACQUIRE k a 60000");
    let mut cancelled = server.blocked("LOCK.ACQUIRE k b 60000 BLOCK 0 KEEPPLACE 60000");
    let mut next = server.blocked("LOCK.ACQUIRE k c 60000 BLOCK 0");
    c.expect("LOCK.CANCEL k b", "1");
    assert_eq!(cancelled.read(), "nil");
    c.expect("LOCK.CANCEL k b", "0");
    c.expect("LOCK.CANCEL k a", "1");
    next.read_int();
}
