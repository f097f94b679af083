use crate::support::*;

#[test]
fn nothing_is_granted_until_the_grace_period_ends() {
    let (server, mut c) = with("lock.grace-ms 600000");
    c.fails("LOCK.ACQUIRE k a 1000", "TRYAGAIN", "lock.grace-ms");
    c.fails("LOCK.ACQUIRE k a 1000 SHARED KEEPPLACE 1000", "TRYAGAIN", "");
    c.fails("LOCK.ACQUIRE k a 1000 BLOCK 10", "TRYAGAIN", "");
    c.fails("LOCK.ACQUIRE k a 600001", "ERR", "lock.grace-ms");
    let mut waiter = server.blocked("LOCK.ACQUIRE k a 1000 BLOCK 0");
    expect_no_holder(&mut c, "k", "free", 1);
    c.ok("CONFIG SET lock.grace-ms 0");
    waiter.read_int();
}

#[test]
fn promotion_starts_a_grace_period_that_blocked_calls_wait_out() {
    let primary = Server::start();
    let replica = primary.replica("lock.grace-ms 300");
    let mut r = replica.conn();
    let_pass(&mut r, 300);
    let promoted_at = server_ms(&mut r);
    r.ok("REPLICAOF NO ONE");
    assert!(r.int("LOCK.ACQUIRE k a 300 BLOCK 0") / 1000 >= promoted_at + 300);
}

#[test]
fn known_holds_carry_on_but_are_not_granted_anew() {
    let (primary, mut c) = start();
    let replica = primary.replica("lock.grace-ms 600000");
    let fence = c.int("LOCK.ACQUIRE k a 600000");
    replica.catch_up_with(&primary);
    let mut r = replica.conn();
    r.ok("REPLICAOF NO ONE");
    r.fails("LOCK.ACQUIRE k a 1000 DEPTH 1 BLOCK 0", "TRYAGAIN", "");
    r.fails("LOCK.ACQUIRE k a 1000", "TRYAGAIN", "");
    r.fails("LOCK.ACQUIRE k b 1000", "TRYAGAIN", "");
    assert_eq!(r.int("LOCK.ACQUIRE k a 1000 DEPTH 2"), fence);
    r.expect("LOCK.RENEW k a 600000", "600000");
    let _waiter = replica.blocked("LOCK.ACQUIRE k b 1000 BLOCK 0");
    r.expect("LOCK.RELEASE k a DEPTH 0", "0");
    expect_no_holder(&mut r, "k", "free", 1);
}
