use crate::support::*;

pub fn rewrite_aof(c: &mut Conn) {
    c.run("BGREWRITEAOF");
    wait_until("the rewrite is over", || {
        c.info("aof_rewrite_in_progress") == "0" && c.info("aof_rewrite_scheduled") == "0"
    });
    assert_eq!(c.info("aof_last_bgrewrite_status"), "ok");
}

fn survives_a_crash(config: &str, save: fn(&mut Conn)) {
    let (mut server, mut c) = with(config);
    take_assorted_locks(&server);
    save(&mut c);
    let (before, fence) = (snapshot(&mut c), info(&mut c, "deep").holders[0].fence);
    assert_eq!(before.len(), 6);
    // Limits bind clients, never loading.
    c.ok("CONFIG SET lock.max-depth 1 lock.max-ttl-ms 1000");
    c.ok("CONFIG REWRITE");
    server.restart();
    let mut c = server.conn();
    assert_eq!(snapshot(&mut c), before);
    c.expect(&format!("LOCK.RELEASE deep a FENCE {fence}"), "2");
    // Ends the grace period that follows a crash with an RDB.
    c.ok("CONFIG SET lock.restart-guard no");
    c.expect("LOCK.ACQUIRE permits d 1000 SHARED", "nil");
}

const AOF: &str = "appendonly yes\nappendfsync always\n";

#[test]
fn holds_survive_in_an_rdb() {
    survives_a_crash("", |c| c.ok("SAVE"));
}

#[test]
fn holds_survive_in_a_plain_aof() {
    survives_a_crash(AOF, |_| ());
}

#[test]
fn holds_survive_a_rewrite_with_a_preamble() {
    survives_a_crash(AOF, rewrite_aof);
}

#[test]
fn holds_survive_a_rewrite_without_a_preamble() {
    survives_a_crash(&format!("{AOF}aof-use-rdb-preamble no"), rewrite_aof);
}

#[test]
fn replaying_neither_loses_a_renewed_hold_nor_revives_an_expired_one() {
    let (mut server, mut c) = with(AOF);
    let batch =
        ["MULTI", "LOCK.ACQUIRE renewed a 300", "LOCK.RENEW renewed a 600000", "LOCK.ACQUIRE short a 300", "EXEC"];
    c.ok("DEBUG SET-ACTIVE-EXPIRE 0");
    c.pipeline(batch.map(String::from));
    let_pass(&mut c, 300);
    server.restart();
    let mut c = server.conn();
    c.expect("LOCK.HELD renewed a", "1");
    c.expect("LOCK.HELD short a", "0");
}

#[test]
fn dump_and_restore_keep_every_field_and_the_deadline() {
    let ((source, mut from), (target, mut to)) = (start(), start());
    let replica = target.replica("");
    take_assorted_locks(&source);
    for key in items(from.value("KEYS *")).iter().map(text) {
        assert_eq!(restore(&mut to, &key, &dump(&mut from, &key)), "OK");
    }
    // RESTORE was given no TTL, so the module has to put it back.
    let expected = snapshot(&mut from);
    wait_until("the copies match", || snapshot(&mut to) == expected && snapshot(&mut replica.conn()) == expected);
}

#[test]
fn a_reload_keeps_holds_and_waiters() {
    let (server, mut c) = start();
    c.int("LOCK.ACQUIRE k a 60000");
    let mut waiter = server.blocked("LOCK.ACQUIRE k b 60000 BLOCK 0");
    c.ok("DEBUG RELOAD");
    let_pass(&mut c, 20);
    c.expect("LOCK.RELEASE k a", "0");
    waiter.read_int();
}

#[test]
fn an_rdb_needs_the_module_only_while_it_holds_a_lock() {
    let (server, mut c) = start();
    let loads_without_module = || {
        Server::try_start("", |dir| _ = std::fs::copy(server.dir().join("dump.rdb"), dir.join("dump.rdb")).unwrap())
            .is_ok()
    };
    c.int("LOCK.ACQUIRE k a 600000");
    c.ok("SAVE");
    assert!(!loads_without_module());
    c.expect("LOCK.RELEASE k a", "0");
    c.ok("SAVE");
    assert!(loads_without_module());
}

#[test]
fn a_release_is_replayed_even_after_its_lease_has_passed() {
    let (mut server, mut c) = with(AOF);
    c.int("LOCK.ACQUIRE k steady 600000 SHARED");
    let release = "EVAL return(redis.call('LOCK.RELEASE',KEYS[1],'brief','DEPTH','0')) 1 k";
    c.pipeline(
        ["MULTI", "LOCK.ACQUIRE k brief 200 SHARED", "LOCK.ACQUIRE k brief 200 SHARED", release, "EXEC"]
            .map(String::from),
    );
    let_pass(&mut c, 200);
    let before = snapshot(&mut c);
    server.restart();
    assert_eq!(snapshot(&mut server.conn()), before);
}
