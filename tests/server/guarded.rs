use crate::support::*;

fn guard(c: &mut Conn) -> String {
    format!("LOCK.CALL k a {}", c.int("LOCK.ACQUIRE k a 600000"))
}

#[test]
fn a_live_holder_gets_the_commands_own_reply() {
    let (server, mut c) = start();
    let call = guard(&mut c);
    c.ok(&format!("{call} SET t 5"));
    c.expect(&format!("{call} decrby t 2"), "3");
    c.fails(&format!("{call} LPUSH t x"), "WRONGTYPE", "");
    c.expect(&format!("{call} HSET h f v"), "1");
    c.expect(&format!("{call} HGETALL h"), "[f, v]");
    Conn::open(&format!("{}?protocol=resp3", server.url())).unwrap().expect(&format!("{call} HGETALL h"), "{f: v}");
    let batch = [
        "MULTI".into(),
        "LOCK.RENEW k a 900000".into(),
        format!("{call} INCR t"),
        format!("{call} DEL h"),
        "EXEC".into(),
    ];
    assert_eq!(text(&c.pipeline(batch)[4]), "[900000, 4, 1]");
}

#[test]
fn a_stale_holder_cannot_write() {
    let (_server, mut c) = start();
    let fence = c.int("LOCK.ACQUIRE k a 20");
    let stale = format!("LOCK.CALL k a {fence} SET t stale");
    c.eventually("LOCK.HELD k a", "0");
    c.fails(&stale, "NOTHELD", "free");
    let fence = c.int("LOCK.ACQUIRE k a 60000");
    c.fails(&stale, "NOTHELD", "fence");
    c.fails(&format!("LOCK.CALL k b {fence} SET t stolen"), "NOTHELD", "another token");
    c.ok("LOCK.DOWNGRADE k a");
    c.fails(&format!("LOCK.CALL k a {fence} SET t shared"), "NOTHELD", "exclusive");
    c.expect("EXISTS t", "0");
}

#[test]
fn a_call_reaches_its_target_and_nothing_else() {
    let (_server, mut c) = start();
    let call = guard(&mut c);
    c.expect("RPUSH t 1", "1");
    c.ok("SET other x");
    let before = c.run("DEBUG DIGEST");
    let nested = format!("{}SET t 1", format!("{call} ").repeat(5000));
    for line in [
        "FLUSHDB SYNC",
        "SWAPDB 0 1",
        "SELECT 1",
        "PUBLISH t x",
        "SPUBLISH t x",
        "KEYS t",
        "CONFIG SET maxmemory 1",
        "DEL k",
        "DEL t other",
        "DEL t k",
        "RENAME t other",
        "MSET t 1 other 2",
        "LMOVE t other LEFT LEFT",
        "ZUNIONSTORE t 1 other",
        "GEORADIUS t 0 0 1 km STORE other",
        "SORT t GET other",
        "sort_ro t",
        "MOVE t 1",
        "COPY t t DB 1",
        "EVAL t 1 t",
        "FCALL t 1 t",
        "XREAD STREAMS t 0",
        "LOCK.ACQUIRE t a 1000",
        "SET t",
        "NOSUCH t",
        "SET\0 t 1",
        &nested,
    ] {
        c.fails(&format!("{call} {line}"), "ERR", "LOCK.CALL cannot run");
    }
    c.fails(&format!("{call} WATCH t"), "ERR", "");
    c.expect("DEBUG DIGEST", &before);
    c.expect("GET other", "x");
}

#[test]
fn a_call_never_blocks() {
    let (_server, mut c) = start();
    let call = guard(&mut c);
    let reply = c.run(&format!("{call} BLPOP t 0"));
    assert!(reply == "nil" || reply.starts_with("ERR"), "{reply}");
    assert_eq!(c.info_int("blocked_clients"), 0);
}

#[test]
fn the_callers_acl_applies_to_the_command_and_the_target() {
    let (_server, mut c) = start();
    let call = guard(&mut c);
    c.ok("ACL SETUSER u on nopass ~k ~mine %R~readable +lock.call +set +get");
    c.ok("AUTH u x");
    c.ok(&format!("{call} SET mine 1"));
    c.fails(&format!("{call} SET theirs 1"), "NOPERM", "");
    c.fails(&format!("{call} SET readable 1"), "NOPERM", "");
    assert!(matches!(c.value(&format!("{call} DEL mine")), Value::ServerError(_)));
    c.expect("GET mine", "1");
}

#[test]
fn the_memory_limit_applies_as_to_the_command_itself() {
    let (_server, mut c) = start();
    let call = guard(&mut c);
    c.ok("SET t 1");
    c.ok("CONFIG SET maxmemory 1");
    c.fails(&format!("{call} SET t 2"), "OOM", "");
    c.expect(&format!("{call} GETDEL t"), "1");
}

#[test]
fn only_the_effect_is_replicated() {
    let (primary, mut c) = start();
    let replica = primary.replica("");
    let call = guard(&mut c);
    c.expect(&format!("{call} SADD t 1 2 3 4 5 6 7 8 9"), "9");
    c.run(&format!("{call} SPOP t 4"));
    c.expect("WAIT 1 0", "1");
    let mut r = replica.conn();
    assert_eq!(snapshot(&mut r), snapshot(&mut c));
    assert_eq!(r.info("cmdstat_lock.call"), "");
}

#[test]
fn a_call_may_force_another_lock_open() {
    let (server, mut c) = start();
    let call = guard(&mut c);
    c.int("LOCK.ACQUIRE t x 600000");
    let mut waiter = server.blocked("LOCK.ACQUIRE t y 60000 BLOCK 0");
    c.expect(&format!("{call} DEL t"), "1");
    waiter.read_int();
}

#[test]
fn calls_from_many_connections_are_safe_with_io_threads() {
    let (server, mut c) = with("io-threads 2\nio-threads-do-reads yes");
    let call = guard(&mut c);
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| server.conn().pipeline((0..2000).map(|_| format!("{call} INCR t"))));
        }
    });
    c.expect("GET t", "16000");
}
