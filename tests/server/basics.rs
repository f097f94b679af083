use crate::support::*;

#[test]
fn three_entries_need_three_releases() {
    let (_server, mut c) = start();
    let fence = c.int("LOCK.ACQUIRE k a 60000");
    assert_eq!([c.int("LOCK.ACQUIRE k a 60000"), c.int("LOCK.ACQUIRE k a 60000")], [fence, fence]);
    for left in ["2", "1", "0"] {
        c.expect("LOCK.ACQUIRE k b 60000", "nil");
        c.expect("LOCK.RELEASE k a", left);
        c.expect("LOCK.HELD k a", left);
    }
    c.expect("DBSIZE", "0");
    assert!(c.int("LOCK.ACQUIRE k b 60000") > fence);
}

#[test]
fn a_stranger_cannot_release_or_renew() {
    let (_server, mut c) = start();
    c.fails("LOCK.RELEASE k b", "NOTHELD", "free");
    c.fails("LOCK.RENEW k b 60000", "NOTHELD", "free");
    let fence = c.int("LOCK.ACQUIRE k a 60000");
    let before = snapshot(&mut c);
    c.fails("LOCK.RELEASE k b", "NOTHELD", "another token");
    c.fails(&format!("LOCK.RELEASE k b DEPTH 0 FENCE {fence}"), "NOTHELD", "another token");
    c.fails("LOCK.RENEW k b 90000", "NOTHELD", "another token");
    c.fails("LOCK.RENEW k a 90000 FENCE 1", "NOTHELD", "fence");
    c.expect("LOCK.CANCEL k b", "0");
    assert_eq!(snapshot(&mut c), before);
}

#[test]
fn late_holder_cannot_free_the_next_hold() {
    let (_server, mut c) = start();
    let fence = c.int("LOCK.ACQUIRE k a 30");
    assert!(c.int("LOCK.ACQUIRE k b 60000 BLOCK 0") > fence);
    c.fails("LOCK.RELEASE k a", "NOTHELD", "another token");
    c.fails("LOCK.RENEW k a 60000", "NOTHELD", "another token");
    c.expect("LOCK.HELD k b", "1");
}

#[test]
fn renewal_never_revives_a_hold() {
    let (_server, mut c) = start();
    c.int("LOCK.ACQUIRE k a 20");
    c.eventually("LOCK.HELD k a", "0");
    c.fails("LOCK.RENEW k a 60000", "NOTHELD", "free");
    c.expect("DBSIZE", "0");
}

#[test]
fn nothing_shortens_a_lease() {
    let (_server, mut c) = start();
    c.int("LOCK.ACQUIRE k a 600000");
    let deadline = c.int("PEXPIRETIME k");
    assert!(c.int("LOCK.RENEW k a 1") > 500_000);
    c.int("LOCK.ACQUIRE k a 1");
    c.expect("LOCK.RELEASE k a", "1");
    assert_eq!(c.int("PEXPIRETIME k"), deadline);
    c.expect("LOCK.RENEW k a 900000", "900000");
    assert!(c.int("PTTL k") > 800_000);
}

#[test]
fn fences_rise_across_release_del_and_flushall() {
    let (_server, mut c) = start();
    let mut last = 0;
    for ending in ["LOCK.RELEASE k a", "DEL k", "FLUSHALL", "LOCK.CANCEL k a"].repeat(20) {
        let fence = c.int("LOCK.ACQUIRE k a 60000");
        assert!(fence > last && fence < 1 << 53);
        last = fence;
        c.run(ending);
    }
}

#[test]
fn keys_and_tokens_are_binary_safe() {
    let (_server, mut c) = start();
    for (key, token) in
        [(&b"k\0\xff\r\n"[..], &b"\0\xfe a"[..]), (b"", &[0xff; 512]), (b"k", &[0; 38]), (b"j", &[0; 39])]
    {
        assert!(matches!(c.binary(&[b"LOCK.ACQUIRE", key, token, b"60000"]), Value::Int(_)));
        assert_eq!(c.binary(&[b"LOCK.ACQUIRE", key, &token[1..], b"60000"]), Value::Nil);
        let holder = items(items(items(c.binary(&[b"LOCK.INFO", key])).remove(5)).remove(0));
        assert_eq!(holder[1], Value::BulkString(token.into()));
        assert_eq!(c.binary(&[b"LOCK.RELEASE", key, token]), Value::Int(0));
    }
}

#[test]
fn info_is_an_ordered_map_in_both_protocols() {
    let (server, mut c) = start();
    let mut resp3 = Conn::open(&format!("{}?protocol=resp3", server.url())).unwrap();
    c.expect("LOCK.INFO k", "[mode, free, waiters, 0, holders, [], holder_count, 0, permits_in_use, 0, queue, []]");
    resp3.expect("LOCK.INFO k", "{mode: free, waiters: 0, holders: [], holder_count: 0, permits_in_use: 0, queue: []}");
    let fence = c.int("LOCK.ACQUIRE k a 60000");
    resp3.expect("LOCK.ACQUIRE k b 60000 BLOCK 1", "nil");
    let reply = resp3.run("LOCK.INFO k");
    assert!(reply.starts_with(&format!(
        "{{mode: exclusive, waiters: 0, holders: [{{token: a, depth: 1, fence: {fence}, ttl_ms: "
    )));
    assert!(reply.contains(", age_ms: "));
    let holder = info(&mut c, "k").holders.remove(0);
    assert_eq!(holder.ttl_ms + holder.age_ms, 60000);
}

#[test]
fn tokens_are_fresh_uuids() {
    let (_server, mut c) = start();
    let (first, second) = (c.run("LOCK.TOKEN"), c.run("LOCK.TOKEN"));
    assert_ne!(first, second);
    assert_eq!(first.split('-').map(str::len).collect::<Vec<_>>(), [8, 4, 4, 4, 12]);
}

#[test]
fn each_database_has_its_own_locks() {
    let (server, mut c) = start();
    c.int("LOCK.ACQUIRE k a 60000");
    let mut waiter = server.blocked("LOCK.ACQUIRE k b 60000 BLOCK 0");
    c.ok("SELECT 3");
    c.int("LOCK.ACQUIRE k c 20");
    c.int("LOCK.ACQUIRE k d 60000 BLOCK 0");
    c.expect("LOCK.HELD k d", "1");
    c.ok("SELECT 0");
    c.expect("LOCK.RELEASE k a", "0");
    waiter.read_int();
}
