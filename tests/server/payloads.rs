//! Stored data that is damaged, cut or from a later release.

use crate::support::*;

/// A DUMP of one hold with the token `a`, without the server's checksum, and where the hold's fields start.
fn sample(c: &mut Conn) -> (Vec<u8>, usize) {
    let fence = c.int("LOCK.ACQUIRE sample a 600000");
    let payload = dump(c, "sample");
    c.expect("DEL sample", "1");
    let at = payload.windows(8).position(|bytes| bytes == fence.to_le_bytes()).unwrap();
    (payload, at)
}

fn unchecked() -> (Server, Conn) {
    let (server, mut c) = with("rdbcompression no");
    c.ok("DEBUG SET-SKIP-CHECKSUM-VALIDATION 1");
    (server, c)
}

/// The RDB version and the checksum.
const FOOTER: usize = 10;

#[test]
fn every_cut_of_a_dump_is_refused() {
    let (server, mut c) = unchecked();
    let (payload, at) = sample(&mut c);
    let (body, footer) = payload.split_at(payload.len() - FOOTER);
    // The server reads on into the footer, so nearer the end a cut is only a change of the last few bytes.
    for len in 1..at + 30 {
        assert!(restore(&mut c, "k", &[&body[..len], footer].concat()).starts_with("ERR"), "cut at {len}");
    }
    c.expect("DBSIZE", "0");
    assert!(server.log().contains("lock data is cut short"));
}

#[test]
fn no_damaged_byte_harms_the_server() {
    let (server, mut c) = unchecked();
    let (payload, _) = sample(&mut c);
    for at in 10..payload.len() - FOOTER {
        for byte in [0, 1, 0x7f, 0x81, 0xff] {
            let mut damaged = payload.clone();
            damaged[at] = byte;
            if restore(&mut c, "k", &damaged) == "OK" {
                assert!(info(&mut c, "k").holders.len() <= 1);
                c.run("LOCK.ACQUIRE k a 1000");
                c.run("DEL k");
            }
        }
    }
    assert!(server.log().contains("lock data is damaged"));
}

#[test]
fn a_newer_dump_is_refused_by_name() {
    let (server, mut c) = unchecked();
    let (mut payload, _) = sample(&mut c);
    // A type byte, a length marker, and the module's 8-byte id, which ends in the version.
    payload[9] += 1;
    assert!(restore(&mut c, "k", &payload).starts_with("ERR"));
    assert!(server.log().contains("format version 2, and this module reads version 1"));
}

#[test]
fn a_newer_or_cut_change_in_an_aof_is_refused_by_name() {
    let apply = |change: &[u8]| redis::cmd("LOCK.APPLY").arg("k\n").arg(change).get_packed_command();
    let aof = [apply(b"\x04new"), apply(b"\x01\x01cut")].concat();
    let mut server =
        Server::with_files("appendonly yes", |dir| std::fs::write(dir.join("appendonly.aof"), aof).unwrap());
    server.conn().expect("DBSIZE", "0");
    let log = server.take_log();
    assert!(
        log.contains(r"'k\n' was not applied: lock data has format version 4") && log.contains("cut short"),
        "{log}"
    );
}

#[test]
fn a_loaded_fence_raises_the_source_unless_it_is_damage() {
    let (_server, mut c) = unchecked();
    let (mut payload, at) = sample(&mut c);
    let future = (1i64 << 52) - 1000;
    for (key, fence) in [("future", future), ("damaged", (1 << 52) + 5)] {
        payload[at..at + 8].copy_from_slice(&fence.to_le_bytes());
        assert_eq!(restore(&mut c, key, &payload), "OK");
    }
    assert_eq!(c.int("LOCK.ACQUIRE k a 60000"), future + 1);
}

#[test]
fn a_replicated_fence_raises_the_replicas_source() {
    let (server, mut c) = unchecked();
    let (mut payload, at) = sample(&mut c);
    payload[at..at + 8].copy_from_slice(&(1i64 << 51).to_le_bytes());
    assert_eq!(restore(&mut c, "future", &payload), "OK");
    c.expect("DEL future", "1");
    let replica = server.replica("");
    let fence = c.int("LOCK.ACQUIRE k a 60000");
    c.expect("LOCK.RELEASE k a", "0");
    replica.catch_up_with(&server);
    let mut promoted = replica.conn();
    promoted.ok("REPLICAOF NO ONE");
    assert_eq!(promoted.int("LOCK.ACQUIRE k b 60000"), fence + 1);
}
