//! This module beside the last one that knew only format 1.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use lock_harness::{module_path, project_root};

use crate::copies::{PLAIN_AOF, between_modules, from_aof, from_rdb, replica, try_start};
use crate::minhold::{check_minimum_holds, leave_minimum_holds};
use crate::persistence::rewrite_aof;
use crate::support::*;

fn old_module() -> &'static Path {
    static PATH: OnceLock<PathBuf> = OnceLock::new();
    PATH.get_or_init(|| {
        let output = Command::new(project_root().join("scripts/old-module")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim_end().into()
    })
}

fn check_assorted_locks(c: &mut Conn) {
    c.expect("LOCK.ACQUIRE handed c 1000", "nil");
    c.expect("LOCK.RELEASE deep a", "2");
    c.int("LOCK.ACQUIRE permits d 1000 SHARED LIMIT 3");
}

#[test]
fn everything_that_the_old_module_stored_opens() {
    between_modules(old_module(), module_path(), take_assorted_locks, check_assorted_locks);
}

#[test]
fn everything_but_permits_goes_back_to_the_old_module() {
    let change = |server: &Server| {
        take_assorted_locks(server);
        leave_minimum_holds(server);
        let mut c = server.conn();
        c.int("LOCK.ACQUIRE told a 600000");
        c.expect("LOCK.ACQUIRE told b 600000 DEPTH 1 KEEPPLACE 60000 NOTIFY n HOLDING b", "nil");
        c.expect("LOCK.ACQUIRE told only-waits 600000 PERMITS 1 OF 2 KEEPPLACE 60000", "nil");
        c.expect("LOCK.RELEASE told a", "0");
    };
    between_modules(module_path(), old_module(), change, |c| {
        assert!(c.run("MODULE LIST").contains("name, lock, ver, 100"), "this is the old module");
        check_assorted_locks(c);
        check_minimum_holds(c);
        c.expect("LOCK.HELD told b", "1");
    });
}

#[test]
fn the_old_module_refuses_permits_and_never_misreads_them() {
    let (server, mut c) = with(PLAIN_AOF);
    let mut old_replica = replica(&server, old_module());
    c.int("LOCK.ACQUIRE plain a 600000");
    let empty = try_start(old_module(), "", |_| ()).unwrap();
    // The weights at both ends of the mode field's range.
    for (key, weight) in [("light", 1), ("heavy", i32::MAX)] {
        c.int(&format!("LOCK.ACQUIRE {key} a 600000 PERMITS {weight} OF {weight}"));
        assert!(restore(&mut empty.conn(), key, &dump(&mut c, key)).starts_with("ERR"));
    }
    let refusal = from_rdb(&server, old_module()).err().expect("the RDB is refused");
    assert!(refusal.contains("a LIMIT is out of range"), "{refusal}");

    let skipped_them = |old: &mut Server| {
        old.conn().expect("KEYS *", "[plain]");
        let log = old.take_log();
        assert!(log.contains("'heavy' was not applied: lock data has format version 2"), "{log}");
    };
    // This is why the manual says to upgrade every node first.
    c.expect("WAIT 1 0", "1");
    skipped_them(&mut old_replica);
    skipped_them(&mut from_aof(&server, old_module()));
    rewrite_aof(&mut c);
    skipped_them(&mut from_aof(&server, old_module()));

    // With the last such hold gone, the way back is open again.
    c.expect("LOCK.RELEASE light a", "0");
    c.expect("LOCK.CANCEL heavy a", "1");
    from_rdb(&server, old_module()).unwrap().conn().expect("KEYS *", "[plain]");
}
