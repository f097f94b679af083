//! Data written by each released format must open for ever. tests/fixtures/README.md says how it was made.

use std::fs;

use lock_harness::project_root;

use crate::support::*;

fn opens_whole(version: &str, file: &str, config: &str, name_on_disk: &str) {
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
}

/// Only what does not change with the time.
fn describe(c: &mut Conn) -> String {
    let mut keys: Vec<String> = items(c.value("KEYS *")).iter().map(text).collect();
    keys.sort();
    let mut lines = String::new();
    for key in keys {
        let info = info(c, &key);
        lines += &format!("{key} {} until {}\n", info.mode, c.int(&format!("PEXPIRETIME {key}")));
        for Holder { token, depth, fence, ttl_ms, age_ms } in info.holders {
            lines += &format!("  {token} depth {depth} fence {fence} lease {}\n", ttl_ms + age_ms);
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
