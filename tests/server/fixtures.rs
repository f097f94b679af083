//! Data written by each released format must open for ever. tests/fixtures/README.md says how it was made.

use std::fs;

use lock_harness::project_root;

use crate::maps::holders;
use crate::support::*;

fn opens_whole(version: &str, file: &str, config: &str, name_on_disk: &str) -> Server {
    let fixtures = project_root().join("tests/fixtures").join(version);
    let server = Server::with_files(config, |dir| _ = fs::copy(fixtures.join(file), dir.join(name_on_disk)).unwrap());
    let mut c = server.conn();
    assert_eq!(describe(&mut c), fs::read_to_string(fixtures.join("expected.txt")).unwrap());
    c.expect("LOCK.ACQUIRE permits c 1000 SHARED", "nil");
    c.int("LOCK.ACQUIRE permits c 1000 SHARED LIMIT 3");
    c.expect("LOCK.ACQUIRE permits d 1000 SHARED LIMIT 3", "nil");
    c.ok("CONFIG SET lock.max-ttl-ms 100000000000000");
    let deadline = c.int("PEXPIRETIME capped");
    c.int("LOCK.RENEW capped a 100000000000000");
    assert_eq!(c.int("PEXPIRETIME capped"), deadline);
    server
}

fn opens_with_weights(file: &str, config: &str) {
    let server = opens_whole("format-2", file, config, file);
    let mut c = server.conn();
    c.expect("LOCK.ACQUIRE weighted c 1000 PERMITS 1 OF 20", "nil");
    c.int("LOCK.ACQUIRE weighted c 1000 PERMITS 1 OF 21");
    c.expect("LOCK.ACQUIRE cooling a 1000", "nil");
}

/// Only what does not change with the time.
pub fn describe(c: &mut Conn) -> String {
    let mut keys: Vec<String> = items(c.value("KEYS *")).iter().map(text).collect();
    keys.sort();
    let mut lines = String::new();
    for key in keys {
        let info = info(c, &key);
        lines += &format!("{key} {} until {}\n", info.mode, c.int(&format!("PEXPIRETIME {key}")));
        // The module of format 1 has no such field.
        let permits = if c.run(&format!("LOCK.INFO {key}")).contains("permits_in_use") {
            holders(c, &key, "permits")
        } else {
            vec![]
        };
        for (at, Holder { token, depth, fence, ttl_ms, age_ms, .. }) in info.holders.iter().enumerate() {
            let weight = permits.get(at).filter(|weight| *weight != "0").map(|weight| format!(" permits {weight}"));
            let (lease, weight) = (ttl_ms + age_ms, weight.unwrap_or_default());
            lines += &format!("  {token} depth {depth} fence {fence} lease {lease}{weight}\n");
        }
    }
    lines
}

#[test]
fn format_1_rdb_opens() {
    opens_whole("format-1", "dump.rdb", "", "dump.rdb");
}

#[test]
fn format_1_aof_opens() {
    opens_whole("format-1", "appendonly.aof", "appendonly yes", "appendonly.aof");
}

#[test]
fn format_2_rdb_opens() {
    opens_with_weights("dump.rdb", "");
}

#[test]
fn format_2_aof_opens() {
    opens_with_weights("appendonly.aof", "appendonly yes");
}

#[test]
#[ignore = "a tool: writes the fixtures of a new format into target/fixtures"]
fn write_fixtures() {
    let (server, mut c) = with("appendonly yes\nappendfsync always\nlock.max-ttl-ms 100000000000000");
    let long_token = "0123456789".repeat(10);
    for line in [
        "LOCK.ACQUIRE deep a 99999999999000",
        "LOCK.ACQUIRE deep a 1 DEPTH 4",
        "LOCK.RELEASE deep a",
        "LOCK.ACQUIRE capped a 99999999999000 MAXHOLD 99999999999000",
        &format!("LOCK.ACQUIRE long {long_token} 99999999999000"),
        "LOCK.ACQUIRE permits a 99999999999000 SHARED LIMIT 3",
        "LOCK.ACQUIRE permits b 99999999998000 SHARED LIMIT 3",
        "LOCK.ACQUIRE readers a 99999999999000",
        "LOCK.DOWNGRADE readers a",
        "LOCK.ACQUIRE readers b 99999999999000 SHARED",
        "LOCK.ACQUIRE released a 99999999999000",
        "LOCK.RELEASE released a",
        "LOCK.ACQUIRE weighted a 99999999999000 PERMITS 8 OF 16",
        "LOCK.ACQUIRE weighted b 99999999998000 PERMITS 12 OF 20",
        "LOCK.ACQUIRE weighted released 99999999998000 PERMITS 1 OF 21",
        "LOCK.RELEASE weighted released",
        "LOCK.ACQUIRE heaviest a 99999999999000 PERMITS 2147483647 OF 2147483647",
        "LOCK.ACQUIRE cooling a 60000 PERMITS 1 OF 1",
        "LOCK.RELEASE cooling a MINHOLD 99999999999000",
        "LOCK.ACQUIRE handed a 99999999999000",
    ] {
        assert!(!matches!(c.value(line), Value::ServerError(_) | Value::Nil));
    }
    let _waiter = server.blocked("LOCK.ACQUIRE handed b 99999999999000 BLOCK 0");
    c.expect("LOCK.RELEASE handed a", "0");
    c.ok("SAVE");
    let out = project_root().join("target/fixtures");
    fs::create_dir_all(&out).unwrap();
    fs::copy(server.dir().join("dump.rdb"), out.join("dump.rdb")).unwrap();
    fs::copy(server.dir().join("appendonlydir/appendonly.aof.1.incr.aof"), out.join("appendonly.aof")).unwrap();
    fs::write(out.join("expected.txt"), describe(&mut c)).unwrap();
}
