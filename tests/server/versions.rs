//! `make test-matrix` also runs this file on servers that are too old for the other tests.

use lock_harness::module_path;

use crate::support::*;

#[test]
fn an_old_server_is_refused_or_warned_about_and_no_other() {
    let version = Server::try_start("", |_| ()).unwrap().conn().info("redis_version");
    let parts: Vec<u32> = version.split('.').map(|part| part.parse().unwrap()).collect();
    match Server::try_start(&format!("loadmodule \"{}\"", module_path().display()), |_| ()) {
        Err(log) => {
            assert!(parts < vec![7, 0, 6], "{log}");
            assert!(
                log.contains(&format!("needs Redis 7.0.6 or later, or Valkey, and this server is {version}")),
                "{log}"
            );
            assert!(!log.contains("BUG REPORT"), "{log}");
        }
        Ok(server) => {
            assert!(parts >= vec![7, 0, 6], "the module loads in {version}");
            assert_eq!(server.log().contains("WAIT can vouch"), parts < vec![7, 0, 12], "{}", server.log());
            // What crashes the servers that are refused: a lease, and a closed connection outside database 0.
            let (mut holder, mut c) = (server.conn(), server.conn());
            holder.ok("SELECT 1");
            c.ok("SELECT 1");
            holder.int("LOCK.ACQUIRE k a 600000 AUTORELEASE");
            let mut waiter = server.conn();
            waiter.ok("SELECT 1");
            waiter.send("LOCK.ACQUIRE k b 600000 BLOCK 0");
            wait_for_waiters(&mut c, "k", 1);
            drop(waiter);
            wait_for_waiters(&mut c, "k", 0);
            drop(holder);
            c.eventually("LOCK.HELD k a", "0");
        }
    }
}
