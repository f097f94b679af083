//! Data written by each released format must open for ever. tests/fixtures/README.md says how it was made.

use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::path::Path;

use lock_harness::{PATIENCE, project_root};

use crate::maps::holders;
use crate::persistence::rewrite_aof;
use crate::support::*;

fn read(format: u8, file: &str) -> Vec<u8> {
    fs::read(project_root().join(format!("tests/fixtures/format-{format}/{file}"))).unwrap()
}

fn from_rdb(format: u8) -> Server {
    Server::with_files("", |dir| fs::write(dir.join("dump.rdb"), read(format, "dump.rdb")).unwrap())
}

fn from_aof(format: u8, file: &str) -> Server {
    Server::with_files("appendonly yes", |dir| fs::write(dir.join("appendonly.aof"), read(format, file)).unwrap())
}

fn from_dumps(format: u8) -> Server {
    let (server, mut c) = start();
    for line in String::from_utf8(read(format, "dumps.txt")).unwrap().lines() {
        let (key, hex) = line.split_once(' ').unwrap();
        let bytes = (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap());
        assert_eq!(restore(&mut c, key, &bytes.collect::<Vec<u8>>()), "OK");
        wait_until("the module has put the TTL back", || c.int(&format!("PTTL {key}")) > 0);
    }
    server
}

/// Plays the primary of a new replica: an empty RDB, and then the file as the stream. Returns the replica, promoted.
fn from_stream(format: u8, file: &str) -> Server {
    let ((server, mut c), primary) = (start(), TcpListener::bind("127.0.0.1:0").unwrap());
    c.ok("SAVE");
    let (empty, stream) = (fs::read(server.dir().join("dump.rdb")).unwrap(), read(format, file));
    c.ok(&format!("REPLICAOF 127.0.0.1 {}", primary.local_addr().unwrap().port()));
    let (mut link, mut parser) = (primary.accept().unwrap().0, redis::Parser::new());
    link.set_read_timeout(Some(PATIENCE)).unwrap();
    while text(&items(parser.parse_value(&link).unwrap())[0]) != "PSYNC" {
        link.write_all(b"+OK\r\n").unwrap();
    }
    let header = format!("+FULLRESYNC {} 0\r\n${}\r\n", "1".repeat(40), empty.len());
    link.write_all(&[header.as_bytes(), &empty, &stream].concat()).unwrap();
    c.wait_for_info("master_link_status", "up");
    c.wait_for_info("slave_repl_offset", stream.len());
    c.ok("REPLICAOF NO ONE");
    server
}

fn assert_whole(format: u8, server: &Server) {
    let mut c = server.conn();
    assert_eq!(describe(&mut c), String::from_utf8(read(format, "expected.txt")).unwrap());
    c.expect("LOCK.ACQUIRE permits c 1000 SHARED", "nil");
    c.int("LOCK.ACQUIRE permits c 1000 SHARED LIMIT 3");
    c.expect("LOCK.ACQUIRE permits d 1000 SHARED LIMIT 3", "nil");
    c.ok("CONFIG SET lock.max-ttl-ms 100000000000000");
    let deadline = c.int("PEXPIRETIME capped");
    c.int("LOCK.RENEW capped a 100000000000000");
    assert_eq!(c.int("PEXPIRETIME capped"), deadline);
    if format >= 2 {
        c.expect("LOCK.ACQUIRE weighted c 1000 PERMITS 1 OF 20", "nil");
        c.int("LOCK.ACQUIRE weighted c 1000 PERMITS 1 OF 21");
        c.expect("LOCK.ACQUIRE cooling a 1000", "nil");
    }
}

/// Only what does not change with the time.
pub fn describe(c: &mut Conn) -> String {
    let mut keys: Vec<String> = items(c.value("KEYS *")).iter().map(text).collect();
    keys.sort();
    let mut lines = String::new();
    for key in keys {
        let info = info(c, &key);
        lines += &format!("{key} {} until {}\n", info.mode, c.int(&format!("PEXPIRETIME {key}")));
        let permits = holders(c, &key, "permits");
        for (at, Holder { token, depth, fence, ttl_ms, age_ms, .. }) in info.holders.iter().enumerate() {
            let weight = permits.get(at).filter(|weight| *weight != "0").map(|weight| format!(" permits {weight}"));
            let (lease, weight) = (ttl_ms + age_ms, weight.unwrap_or_default());
            lines += &format!("  {token} depth {depth} fence {fence} lease {lease}{weight}\n");
        }
    }
    lines
}

fn every_format(open: impl Fn(u8) -> Server) {
    for format in [1, 2] {
        eprintln!("format {format}");
        assert_whole(format, &open(format));
    }
}

#[test]
fn an_rdb_opens() {
    every_format(from_rdb);
}

#[test]
fn an_aof_opens() {
    every_format(|format| from_aof(format, "appendonly.aof"));
}

#[test]
fn a_rewritten_aof_opens() {
    every_format(|format| from_aof(format, "rewritten.aof"));
}

#[test]
fn dumps_are_restored() {
    every_format(from_dumps);
}

#[test]
fn a_replica_applies_the_stream() {
    every_format(|format| from_stream(format, "appendonly.aof"));
}

#[test]
fn a_replica_inherits_the_grace_period_in_the_stream() {
    let server = from_stream(3, "stream.bin");
    assert!((30_000..60_000).contains(&server.conn().info_int("lock_grants_stopped_ms")));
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
    write_dumps_and_rewrite(&server, &out);
}

fn write_dumps_and_rewrite(server: &Server, out: &Path) {
    let mut c = server.conn();
    let mut keys: Vec<String> = items(c.value("KEYS *")).iter().map(text).collect();
    keys.sort();
    let hex = |bytes: Vec<u8>| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let lines: String = keys.iter().map(|key| format!("{key} {}\n", hex(dump(&mut c, key)))).collect();
    fs::write(out.join("dumps.txt"), lines).unwrap();
    c.ok("CONFIG SET aof-use-rdb-preamble no");
    rewrite_aof(&mut c);
    let files = fs::read_dir(server.dir().join("appendonlydir")).unwrap().map(|file| file.unwrap().path());
    let base = files.filter(|path| path.to_string_lossy().ends_with(".base.aof")).max().unwrap();
    fs::copy(base, out.join("rewritten.aof")).unwrap();
}
