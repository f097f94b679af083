use lock_harness::module_path;

use crate::support::*;

fn load(arguments: &str, config: &str) -> Result<Server, String> {
    Server::try_start(&format!("loadmodule \"{}\" {arguments}\n{config}", module_path().display()), |_| ())
}

#[test]
fn the_defaults_are_as_documented() {
    let (_server, mut c) = start();
    for (name, value) in [
        ("max-ttl-ms", "604800000"),
        ("max-waiters", "100000"),
        ("max-depth", "65535"),
        ("grace-ms", "0"),
        ("string-keys", "error"),
    ] {
        c.expect(&format!("CONFIG GET lock.{name}"), &format!("[lock.{name}, {value}]"));
    }
}

#[test]
fn limits_refuse_at_once_and_name_their_setting() {
    let (_server, mut c) = with("lock.max-ttl-ms 60000\nlock.max-depth 2\nlock.max-waiters 1");
    c.fails("LOCK.ACQUIRE k a 60001", "ERR", "lock.max-ttl-ms");
    c.int("LOCK.ACQUIRE k a 60000");
    c.fails("LOCK.ACQUIRE k a 60000 DEPTH 3", "LOCKLIMIT", "lock.max-depth");
    c.int("LOCK.ACQUIRE k a 60000");
    c.fails("LOCK.ACQUIRE k a 60000", "LOCKLIMIT", "lock.max-depth");
    for _ in 0..2 {
        c.expect("LOCK.ACQUIRE k b 60000 KEEPPLACE 60000", "nil");
    }
    c.fails("LOCK.ACQUIRE k c 60000 BLOCK 0", "LOCKLIMIT", "lock.max-waiters");
    c.expect("LOCK.ACQUIRE k c 60000", "nil");
    c.ok("CONFIG SET lock.max-depth 1");
    c.int("LOCK.ACQUIRE k a 60000 DEPTH 2");
    c.expect("LOCK.HELD k a", "2");
}

#[test]
fn arguments_yield_to_the_file_and_config_set_survives_a_rewrite() {
    let mut server = load("MAX-DEPTH 5 lock.max-waiters 6 string-keys Held", "lock.max-waiters 7").unwrap();
    let mut c = server.conn();
    c.expect("CONFIG GET lock.max-depth", "[lock.max-depth, 5]");
    c.expect("CONFIG GET lock.max-waiters", "[lock.max-waiters, 7]");
    c.expect("CONFIG GET lock.string-keys", "[lock.string-keys, held]");
    c.fails("CONFIG SET lock.max-depth 0", "ERR", "lock.max-depth");
    c.ok("CONFIG SET lock.max-depth 65535");
    c.ok("CONFIG REWRITE");
    server.restart();
    server.conn().expect("CONFIG GET lock.max-depth", "[lock.max-depth, 65535]");
}

#[test]
fn a_bad_setting_stops_the_load_and_is_named() {
    for (arguments, config, words) in [
        ("max-ttl 5", "", "unknown setting 'max-ttl'"),
        ("max-depth", "", "max-depth needs a value"),
        ("grace-ms 30s", "", "grace-ms takes a whole number from 0"),
        ("max-depth 1 max-depth 2", "", "max-depth is given twice"),
        ("string-keys yes", "", "string-keys takes error or held, not 'yes'"),
        ("", "lock.max-depth 0", "lock.max-depth"),
        ("", "lock.string-keys yes", "lock.string-keys"),
    ] {
        let log = load(arguments, config).err().expect("the server must not start");
        assert!(log.contains(words) && !log.contains("BUG REPORT"), "{log}");
    }
}

#[test]
fn a_failed_or_repeated_module_load_leaves_the_server_sound() {
    let server = Server::try_start("enable-module-command yes", |_| ()).unwrap();
    let (mut c, path) = (server.conn(), module_path().display());
    c.fails(&format!("MODULE LOAD {path} max-depth 0"), "ERR", "");
    c.fails(&format!("MODULE LOADEX {path} CONFIG lock.max-depth 0"), "ERR", "");
    c.ok(&format!("MODULE LOAD {path}"));
    c.fails(&format!("MODULE LOAD {path}"), "ERR", "");
    c.fails("MODULE UNLOAD lock", "ERR", "");
    c.int("LOCK.ACQUIRE k a 10");
    c.int("LOCK.ACQUIRE k b 10 BLOCK 0");
}
