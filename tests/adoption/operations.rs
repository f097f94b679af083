//! The procedures in docs/operations.md, as they are written there.

use std::fs;
use std::path::Path;

use lock_harness::{Server, wait_until};

use crate::support::{Caller, blocks, shell};

fn run(heading: &str, server: &Server) -> Vec<String> {
    let script = blocks("operations.md", heading, "sh").concat();
    let (code, mut lines) = Caller::start(&mut shell(&script, server.port)).finish();
    assert_eq!(code, 0);
    lines.sort();
    lines
}

/// 20,000 strings, and a lock in each of two databases.
fn crowded_server() -> Server {
    let server = Server::with("appendonly yes");
    let mut conn = server.conn();
    conn.ok("DEBUG POPULATE 20000");
    conn.int("LOCK.ACQUIRE stock:42 alice 600000");
    conn.ok("SELECT 12");
    conn.binary(&[b"LOCK.ACQUIRE", b"two words", b"alice", b"600000"]);
    server
}

fn starts_without_the_module(server: &Server, config: &str) -> bool {
    let copy = |to: &Path| {
        fs::copy(server.dir().join("dump.rdb"), to.join("dump.rdb")).unwrap();
        fs::create_dir(to.join("appendonlydir")).unwrap();
        for file in fs::read_dir(server.dir().join("appendonlydir")).unwrap().map(Result::unwrap) {
            fs::copy(file.path(), to.join("appendonlydir").join(file.file_name())).unwrap();
        }
    };
    Server::try_start(config, copy).is_ok_and(|server| server.conn().int("DBSIZE") == 20_000)
}

#[test]
fn the_list_has_every_lock_among_many_other_keys() {
    let server = crowded_server();
    let mut conn = server.conn();
    conn.pipeline((0..50).map(|index| format!("LOCK.ACQUIRE more:{index} alice 600000")));
    let mut expected: Vec<String> = (0..50).map(|index| format!("0 more:{index}")).collect();
    expected.extend(["0 stock:42".into(), "12 two words".into()]);
    expected.sort();
    assert_eq!(run("List the locks", &server), expected);
}

#[test]
fn the_steps_for_a_stuck_lock_name_it_and_its_holder_and_free_it() {
    let server = Server::start();
    server.conn().int("LOCK.ACQUIRE stock:42 alice 600000");
    let mut waiter = server.blocked("LOCK.ACQUIRE stock:42 bob 600000 BLOCK 0");
    let steps = blocks("operations.md", "A lock is stuck or hot", "sh");
    let expected = ["lock_waiters:1", "key stock:42 waiters 1", "holders token alice", "1"];
    assert_eq!(steps.len(), expected.len());
    for (step, words) in steps.iter().zip(expected) {
        let (code, lines) = Caller::start(&mut shell(step, server.port)).finish();
        assert!(code == 0 && lines.join(" ").contains(words), "{step} gave {lines:?}");
    }
    waiter.read_int();
}

#[test]
fn after_the_steps_to_remove_it_the_server_starts_without_the_module() {
    let server = crowded_server();
    let mut conn = server.conn();
    // An expired lock that is still in memory would be saved too.
    conn.ok("DEBUG SET-ACTIVE-EXPIRE 0");
    conn.int("LOCK.ACQUIRE expired alice 1");
    conn.ok("DEBUG SLEEP 0.01");
    for line in run("List the locks", &server) {
        conn.ok("SAVE");
        assert!(!starts_without_the_module(&server, ""), "{line} is left");
        let (db, key) = line.split_once(' ').unwrap();
        conn.ok(&format!("SELECT {db}"));
        conn.binary(&[b"DEL", key.as_bytes()]);
    }
    assert_eq!(run("List the locks", &server), [""; 0]);

    run("Remove", &server);
    wait_until("the rewrite is done", || conn.info("aof_rewrite_in_progress") == "0");
    assert!(starts_without_the_module(&server, ""));
    assert!(starts_without_the_module(&server, "appendonly yes"));
}
