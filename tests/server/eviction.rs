use crate::support::*;

const LOCKS: usize = 100;

fn limited(policy: &str) -> (Server, Conn) {
    let (server, mut c) = with(&format!("maxmemory-policy {policy}\nrepl-backlog-size 64kb"));
    let limit = c.info_int("used_memory") + 2_000_000;
    c.ok(&format!("CONFIG SET maxmemory {limit}"));
    (server, c)
}

/// Several times the limit, with a longer TTL than the locks so that `volatile-ttl` takes locks first.
fn flood(c: &mut Conn, round: usize) {
    let value = "x".repeat(2000);
    for batch in 0..60 {
        c.pipeline((0..25).map(|n| format!("SET filler:{round}:{batch}:{n} {value} PX 9000000")));
    }
}

/// Evicts everything at once, and runs `lines` before the module can write anything back.
pub fn while_evicted(c: &mut Conn, lines: &[&str]) -> Vec<String> {
    let evict = ["CONFIG SET maxmemory-policy allkeys-random maxmemory 1", "DBSIZE", "CONFIG SET maxmemory 0"];
    let replies: Vec<String> =
        c.pipeline(evict.iter().chain(lines).map(|line| line.to_string())).iter().map(text).collect();
    assert_eq!(replies[1], "0", "the keys were evicted");
    replies[3..].to_vec()
}

#[test]
fn no_policy_gives_a_second_holder() {
    for scope in ["allkeys", "volatile"] {
        for policy in
            ["lru", "lfu", "random", "ttl"].into_iter().filter(|policy| (scope, *policy) != ("allkeys", "ttl"))
        {
            let (server, mut c) = limited(&format!("{scope}-{policy}"));
            let replica = server.replica("");
            c.ok("CONFIG SET notify-keyspace-events Ke");
            let mut evictions = server.conn();
            evictions.run("PSUBSCRIBE __keyspace@0__:lock:*");
            c.pipeline((0..LOCKS).map(|n| format!("LOCK.ACQUIRE lock:{n} a 600000 SHARED LIMIT {}", 1 + n % 2)));
            for round in 0..3 {
                flood(&mut c, round);
                let thefts = c.pipeline((0..LOCKS).map(|n| format!("LOCK.ACQUIRE lock:{n} b 600000")));
                assert!(!thefts.iter().any(|reply| matches!(reply, Value::Int(_))), "under {scope}-{policy}");
            }
            assert!(evictions.read().contains("evicted"), "{scope}-{policy} did evict a lock");
            c.ok("CONFIG SET maxmemory 0");
            let mut r = replica.conn();
            wait_until("the replica has every lock again", || items(r.value("KEYS lock:*")).len() == LOCKS);
            c.wait_for_info("lock_tracked_keys", 0);
        }
    }
}

#[test]
fn lock_commands_see_an_evicted_hold_and_it_comes_back_whole() {
    let (server, mut c) = start();
    let replica = server.replica("");
    take_assorted_locks(&server);
    let before = snapshot(&mut c);
    let replies = while_evicted(&mut c, &["LOCK.HELD deep a", "LOCK.ACQUIRE plain b 1000", "LOCK.HELD readers r599"]);
    assert_eq!(replies, ["3", "nil", "1"]);
    wait_until("they are written back", || snapshot(&mut c) == before && snapshot(&mut replica.conn()) == before);
}

#[test]
fn an_evicted_hold_keeps_its_waiters_and_its_tie() {
    let (server, mut c) = start();
    let mut holder = server.conn();
    holder.int("LOCK.ACQUIRE k a 600000 AUTORELEASE");
    let mut waiter = server.blocked("LOCK.ACQUIRE k b 600000 BLOCK 0");
    while_evicted(&mut c, &[]);
    c.eventually("EXISTS k", "1");
    assert_eq!(info(&mut c, "k").tokens(), ["a"]);
    drop(holder);
    waiter.read_int();
}

#[test]
fn an_evicted_hold_is_freed_when_its_lease_ends() {
    let (_server, mut c) = start();
    c.pipeline((0..LOCKS).map(|n| format!("LOCK.ACQUIRE lock:{n} a 500")));
    c.ok("CONFIG SET maxmemory-policy allkeys-random maxmemory 1");
    c.wait_for_info("lock_expired_total", LOCKS);
    c.wait_for_info("lock_tracked_keys", 0);
    assert!(c.info_int("evicted_keys") >= LOCKS as i64);
}

#[test]
fn flush_ends_an_evicted_hold_and_swapdb_carries_it() {
    let (_server, mut c) = start();
    c.int("LOCK.ACQUIRE k a 600000");
    assert_eq!(
        while_evicted(&mut c, &["SWAPDB 0 1", "LOCK.HELD k a", "SELECT 1", "LOCK.HELD k a"]),
        ["OK", "0", "OK", "1"]
    );
    c.eventually("EXISTS k", "1");
    assert_eq!(while_evicted(&mut c, &["FLUSHDB", "LOCK.HELD k a"]), ["OK", "0"]);
}

#[test]
fn a_deleted_lock_is_not_mistaken_for_an_evicted_one() {
    let (_server, mut c) = limited("allkeys-random");
    c.int("LOCK.ACQUIRE k a 600000");
    c.ok("SET other x");
    c.send("DEL k");
    c.send("CONFIG SET maxmemory 1");
    assert_eq!([c.read(), c.read()], ["1", "OK"]);
    c.expect("LOCK.HELD k a", "0");
}

#[test]
fn at_the_memory_limit_only_acquire_is_refused() {
    let (server, mut c) = start();
    c.int("LOCK.ACQUIRE k a 600000");
    let mut waiter = server.blocked("LOCK.ACQUIRE k b 200 BLOCK 0");
    let mut after_expiry = server.blocked("LOCK.ACQUIRE k c 600000 BLOCK 0");
    c.ok("CONFIG SET maxmemory 1");
    c.fails("LOCK.ACQUIRE k a 1000", "OOM", "");
    c.int("LOCK.RENEW k a 900000");
    c.expect("LOCK.RELEASE k a", "0");
    assert!(waiter.read_int() < after_expiry.read_int());
    c.ok("LOCK.DOWNGRADE k c");
    c.expect("LOCK.CANCEL k c", "1");
}

#[test]
fn at_the_memory_limit_a_waiter_can_keep_its_place_and_take_its_turn() {
    let (_server, mut c) = start();
    let poll = "LOCK.ACQUIRE k b 600000 DEPTH 1 KEEPPLACE 60000";
    c.int("LOCK.ACQUIRE k a 600000");
    c.expect(poll, "nil");
    c.ok("CONFIG SET maxmemory 1");
    c.expect(poll, "nil");
    for new in ["k c 600000 KEEPPLACE 60000", "k c 600000", "k a 600000 DEPTH 2", "free a 600000 DEPTH 1"] {
        c.fails(&format!("LOCK.ACQUIRE {new}"), "OOM", "maxmemory");
    }
    c.expect("LOCK.RELEASE k a", "0");
    assert_eq!(c.int(poll), c.int(poll));
    c.expect("DBSIZE", "1");
}

#[test]
fn a_server_that_is_still_evicting_grants_locks_as_it_runs_a_set() {
    let (_server, mut c) = with("maxmemory-policy volatile-ttl\nmaxmemory-eviction-tenacity 0");
    c.pipeline((0..100_000).map(|n| format!("SET cached:{n} x EX 1000")));
    let limit = c.info_int("used_memory") / 2;
    let lines = [
        &format!("CONFIG SET maxmemory {limit}"),
        "SET other x",
        "LOCK.ACQUIRE k a 6000000 MAILBOX me 1 DEPTH 1",
        "INFO memory",
    ];
    let replies: Vec<String> = c.pipeline(lines.map(String::from)).iter().map(text).collect();
    let used: i64 = replies[3].split("used_memory:").nth(1).unwrap().lines().next().unwrap().parse().unwrap();
    assert!(used > limit && replies[1] == "OK" && !replies[2].starts_with("OOM"), "{used} {:?}", &replies[..3]);
}

#[test]
fn evicting_locks_does_not_raise_memory_use() {
    let (_server, mut c) = with("lazyfree-lazy-eviction no");
    c.pipeline((0..20_000).map(|n| format!("LOCK.ACQUIRE lock:{n:015} {n:036} 600000")));
    let used = |info: &str| info.split("used_memory:").nth(1).unwrap().lines().next().unwrap().parse::<i64>().unwrap();
    c.ok("CONFIG SET maxmemory-eviction-tenacity 100");
    let before = used(&c.run("INFO memory"));
    // If it did, each eviction would force another, until a brief spike had emptied the whole cache.
    let after = used(&while_evicted(&mut c, &["INFO memory"])[0]);
    assert!(after < before + 100_000, "from {before} to {after} bytes");
    c.eventually("DBSIZE", "20000");
}
