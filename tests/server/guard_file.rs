//! The restart guard's file: its fixture, damage, shared directories, and a disk that is slow or refuses it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use lock_core::engine::guard_file::{self, Header, UNIT};
use lock_harness::{Process, free_port, module_path, project_root, server_binary};

use crate::support::*;

/// A sync waits for as long as the file `stuck` exists, and fails while `broken` does.
const BAD_DISK: &str = r#"
#include <dlfcn.h>
#include <errno.h>
#include <unistd.h>

int fdatasync(int fd) {
    while (access("stuck", F_OK) == 0) usleep(1000);
    errno = EIO;
    return access("broken", F_OK) == 0 ? -1 : 0;
}

/* Valkey would hide the above from modules with DEEPBIND. */
void *dlopen(const char *path, int flags) {
    return ((void *(*)(const char *, int))dlsym(RTLD_NEXT, "dlopen"))(path, flags & ~RTLD_DEEPBIND);
}
"#;

fn path_of(server: &Server) -> PathBuf {
    server.dir().join(format!("lock-guard-{}-{:08x}.bin", server.port, crc32fast::hash(b"127.0.0.1 ")))
}

/// Valkey 9 waits for the first sync in place, so a stuck disk would stop it.
fn with_a_disk_that_may_stick() -> Option<Server> {
    let server = Server::with_preload("", BAD_DISK, &[]);
    if server.conn().info("valkey_version").split('.').next().unwrap().parse().is_ok_and(|major: u32| major >= 9) {
        eprintln!("not run on Valkey 9: a disk that sticks");
        return None;
    }
    Some(server)
}

fn fixture(file: &str) -> PathBuf {
    project_root().join("tests/fixtures/guard-1").join(file)
}

#[track_caller]
pub fn wait_for_header(server: &Server, is_wanted: impl Fn(Header) -> bool) {
    let header = || guard_file::decode_header(&fs::read(path_of(server)).ok()?).ok();
    wait_until("the file has the header", || header().is_some_and(|(header, _)| is_wanted(header)));
}

fn crash_and_edit(server: &mut Server, edit: impl FnOnce(&mut Vec<u8>)) {
    server.process.kill();
    let mut bytes = fs::read(path_of(server)).unwrap();
    edit(&mut bytes);
    fs::write(path_of(server), bytes).unwrap();
    server.restart();
}

/// A crash, and a restart that finds what it would a minute later.
pub fn let_horizon_pass(server: &mut Server) {
    crash_and_edit(server, |bytes| {
        let (header, len) = guard_file::decode_header(bytes).unwrap();
        bytes[..UNIT].copy_from_slice(&guard_file::encode_header(Header { horizon: 1, ..header }, len));
    });
}

fn in_dir(dir: &Path) -> Server {
    Server::with(&format!("dir \"{}\"\nlogfile \"\"", dir.display()))
}

#[test]
fn a_file_of_version_1_opens() {
    let mut server = Server::start();
    fs::copy(fixture("lock-guard.bin"), path_of(&server)).unwrap();
    server.restart();
    let mut c = server.conn();
    c.ok("SELECT 2");
    assert_eq!(crate::fixtures::describe(&mut c), fs::read_to_string(fixture("expected.txt")).unwrap());
    assert_eq!([c.info_int("lock_replicas_counted"), c.info_int("lock_sentinels")], [1, 1]);
    assert!(!server.log().contains("cannot be read"));
    let (header, _) = guard_file::decode_header(&fs::read(fixture("lock-guard.bin")).unwrap()).unwrap();
    assert_eq!(header.horizon, 1_798_869_800_444);
}

#[test]
#[ignore = "writes target/guard-fixture"]
fn write_guard_fixture() {
    let (server, mut c) = with("lock.max-ttl-ms 100000000000000");
    let _replica = server.replica("");
    let mut sentinel = server.conn();
    sentinel.run("SUBSCRIBE __sentinel__:hello");
    c.ok("SELECT 2");
    let long_token = "t".repeat(300);
    for line in ["plain a", "gone a", "deep a", "deep a", &format!("long {long_token}")] {
        c.int(&format!("LOCK.ACQUIRE {line} 100000000000000"));
    }
    for options in ["a 100000000000000 SHARED LIMIT 3", "b 99000000000000 SHARED LIMIT 3"] {
        c.int(&format!("LOCK.ACQUIRE limited {options}"));
    }
    c.int("LOCK.ACQUIRE weighted a 100000000000000 PERMITS 7 OF 20");
    c.expect("LOCK.RELEASE gone a", "0");
    wait_for_header(&server, |header| header.remembered.sentinels == 1);
    let dir = project_root().join("target/guard-fixture");
    fs::create_dir_all(&dir).unwrap();
    fs::copy(path_of(&server), dir.join("lock-guard.bin")).unwrap();
    fs::write(dir.join("expected.txt"), crate::fixtures::describe(&mut c)).unwrap();
}

#[test]
fn there_is_no_file_before_the_first_grant() {
    let (mut server, mut c) = start();
    c.ok("SET k 1");
    shut_down_and_restart(&mut server, "SAVE");
    assert!(!path_of(&server).exists());
    server.conn().int("LOCK.ACQUIRE lock a 1000");
    assert!(path_of(&server).exists());
}

#[test]
fn a_cut_or_damaged_file_gives_a_minute_of_grace_and_keeps_what_can_be_read() {
    type Edit = fn(&mut Vec<u8>);
    let edits: [(Edit, &str); 5] = [
        (|bytes| bytes.clear(), "0"),
        (|bytes| bytes.truncate(3 * UNIT), "1"),
        (|bytes| bytes[9] ^= 1, "1"),
        (|bytes| bytes[7] = 2, "1"),
        (|bytes| bytes[3 * UNIT + 30] ^= 1, "1"),
    ];
    for (edit, first_is_held) in edits {
        let (mut server, mut c) = start();
        c.int("LOCK.ACQUIRE first a 600000");
        c.int("LOCK.ACQUIRE second a 600000");
        crash_and_edit(&mut server, |bytes| {
            bytes[..UNIT].copy_from_slice(&guard_file::encode_header(Header::default(), 4 * UNIT as u64));
            edit(bytes);
        });
        let mut c = server.conn();
        assert!((30_000..=60_000).contains(&c.info_int("lock_grants_stopped_ms")));
        assert!(server.log().contains("the restart guard's file cannot be read whole"));
        c.expect("LOCK.HELD first a", first_is_held);
    }
}

#[test]
fn two_servers_in_one_directory_have_a_file_each() {
    let dir = tempfile::tempdir().unwrap();
    let mut first = in_dir(dir.path());
    first.conn().int("LOCK.ACQUIRE k first 600000");
    let mut second = in_dir(dir.path());
    second.conn().int("LOCK.ACQUIRE k second 600000");
    first.process.kill();
    second.restart();
    first.restart();
    assert_eq!(info(&mut first.conn(), "k").tokens(), ["first"]);
    assert_eq!(info(&mut second.conn(), "k").tokens(), ["second"]);
}

#[test]
fn a_restart_on_another_port_finds_the_old_file() {
    let dir = tempfile::tempdir().unwrap();
    in_dir(dir.path()).conn().int("LOCK.ACQUIRE k a 600000");
    let server = in_dir(dir.path());
    server.conn().expect("LOCK.HELD k a", "1");
    server.conn().fails("LOCK.ACQUIRE other a 1000", "TRYAGAIN", "restart");
}

#[test]
fn servers_that_share_a_directory_and_a_port_number_are_told_apart() {
    let dir = tempfile::tempdir().unwrap();
    let mut first = in_dir(dir.path());
    first.conn().int("LOCK.ACQUIRE k first 600000");
    let bind = format!("bind 127.0.0.2\nport {}\ndir \"{}\"", first.port, dir.path().display());
    let config = format!("{bind}\nsave \"\"\nloadmodule \"{}\"\n", module_path().display());
    fs::write(dir.path().join("second.conf"), config).unwrap();
    let mut command = Command::new(server_binary());
    let _second = Process::spawn(command.arg(dir.path().join("second.conf")).stdout(Stdio::null()));
    let url = format!("redis://127.0.0.2:{}", first.port);
    wait_until("the second server is up", || Conn::open(&url).is_ok());
    Conn::open(&url).unwrap().int("LOCK.ACQUIRE k second 600000");
    first.restart();
    assert_eq!(info(&mut first.conn(), "k").tokens(), ["first"]);
}

#[test]
fn a_start_finds_the_file_that_its_predecessor_has_not_let_go_of() {
    let dir = tempfile::tempdir().unwrap();
    let old = in_dir(dir.path());
    let mut c = old.conn();
    c.int("LOCK.ACQUIRE k a 600000");
    // It gives up its port and keeps its file, as a server does that is exiting.
    c.ok(&format!("CONFIG SET port {}", free_port()));
    let config = format!("port {}\nbind 127.0.0.1\nsave \"\"\nloadmodule \"{}\"\n", old.port, module_path().display());
    fs::write(dir.path().join("new.conf"), config).unwrap();
    let mut command = Command::new(server_binary());
    let _new = Process::spawn(command.arg("new.conf").current_dir(dir.path()).stdout(Stdio::null()));
    wait_until("the new server has the hold", || {
        Conn::open(&old.url()).is_ok_and(|mut c| c.run("LOCK.HELD k a") == "1")
    });
}

#[test]
fn a_script_that_the_debugger_rolls_back_leaves_the_file_alone() {
    let (mut server, mut c) = start();
    c.int("LOCK.ACQUIRE k a 600000");
    let mut session = server.conn();
    session.ok("SCRIPT DEBUG YES");
    session.run("EVAL return(redis.call('LOCK.RELEASE',KEYS[1],'a')) 1 k");
    assert!(session.run("continue").contains("<endsession>"));
    server.restart();
    server.conn().expect("LOCK.HELD k a", "1");
}

#[test]
fn a_slow_disk_does_not_stop_the_server_for_a_script_or_a_brief_lease() {
    let Some(server) = with_a_disk_that_may_stick() else { return };
    let mut c = server.conn();
    fs::write(server.dir().join("stuck"), "").unwrap();
    let _first = server.blocked("LOCK.ACQUIRE first a 30000");
    let_pass(&mut c, 1500);
    c.fails("EVAL return(redis.call('LOCK.ACQUIRE',KEYS[1],'a',30000)) 1 k", "TRYAGAIN", "the disk is slow");
    c.fails("LOCK.ACQUIRE k a 100", "TRYAGAIN", "the hold ended");
}

#[test]
fn only_a_lease_beyond_the_synced_horizon_waits_for_a_slow_disk() {
    let Some(server) = with_a_disk_that_may_stick() else { return };
    let mut c = server.conn();
    c.int("LOCK.ACQUIRE first a 30000");
    fs::write(server.dir().join("stuck"), "").unwrap();
    let mut longer = server.blocked("LOCK.ACQUIRE longer a 50000");
    c.int("LOCK.ACQUIRE covered a 10000");
    let_pass(&mut c, 1200);
    assert_eq!(c.info_int("lock_unconfirmed_calls"), 1);
    fs::remove_file(server.dir().join("stuck")).unwrap();
    longer.read_int();
}

#[test]
fn a_transaction_and_a_brief_lease_are_covered_before_their_replies() {
    for lines in [&["MULTI", "LOCK.ACQUIRE k a 30000", "EXEC"][..], &["LOCK.ACQUIRE k a 1"]] {
        let (server, mut c) = start();
        let reply = text(c.pipeline(lines.iter().map(|line| line.to_string())).last().unwrap());
        assert!(!reply.contains("TRYAGAIN"), "{reply}");
        server.process.freeze();
        assert!(guard_file::decode_header(&fs::read(path_of(&server)).unwrap()).unwrap().0.horizon > 0);
    }
}

#[test]
fn where_the_file_cannot_be_written_the_module_serves_and_warns() {
    let server = Server::with_preload("", BAD_DISK, &[]);
    let mut c = server.conn();
    fs::write(server.dir().join("broken"), "").unwrap();
    c.int("LOCK.ACQUIRE k a 30000");
    c.int("LOCK.ACQUIRE other a 50000");
    assert_eq!(c.info_int("lock_restart_guard_failing"), 1);
    fs::remove_file(server.dir().join("broken")).unwrap();
    c.wait_for_info("lock_restart_guard_failing", 0);
    assert_eq!(server.log().matches("locks are not protected").count(), 1);
}
