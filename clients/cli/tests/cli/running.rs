//! Arguments, the environment and exit statuses.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use lock_harness::{Direction, Proxy, Server, project_root, wait_until};

use crate::support::{BINARY, Run, expect, redis_lock};

#[test]
fn arguments_reach_the_command_untouched() {
    let server = Server::start();
    let arguments: [&[u8]; 9] = [b"-n", b"--help", b"--", b"", b"a b", b"$HOME;*", b"'\"", b"line\nbreak", b"\xff\xfe"];
    for start in ["k printf", "-- k printf", "k -- printf"] {
        let mut command = redis_lock(&server.url(), start);
        let output = expect(command.arg("%s|").args(arguments.map(OsStr::from_bytes)), 0, "");
        assert_eq!(output.stdout, [arguments.join(&b'|'), b"|".into()].concat());
    }
    assert_eq!(expect(&mut redis_lock(&server.url(), "k echo -n -s -w 1"), 0, "").stdout, b"-s -w 1");
}

#[test]
fn the_command_gets_its_input_and_the_holds_names() {
    let server = Server::start();
    let mut run = Run::start(&server.url(), "k", r#"echo "$LOCK_KEY $LOCK_TOKEN $LOCK_FENCE"; read -r x; echo "$x""#);
    server.conn().expect(&format!("LOCK.CALL {} INCR n", run.line()), "1");
    run.say("input");
    assert_eq!(run.line(), "input");
    assert!(run.end().success());
    server.conn().expect("EXISTS k", "0");
}

#[test]
fn a_key_may_hold_any_bytes() {
    let server = Server::start();
    let key = b"-a b\xff\n";
    let mut command = redis_lock(&server.url(), "--min-hold 600 --");
    let output = expect(command.arg(OsStr::from_bytes(key)).args(["printenv", "LOCK_KEY"]), 0, "");
    assert_eq!(output.stdout, [&key[..], b"\n"].concat());
    assert_eq!(lock_harness::text(&server.conn().binary(&[b"EXISTS", key])), "1");
}

#[test]
fn the_exit_status_is_the_commands() {
    let server = Server::start();
    let endings = [("exit 0", 0), ("exit 42", 42), ("exit 255", 255), ("kill -KILL $$", 137), ("kill -40 $$", 168)];
    for (script, status) in endings {
        expect(redis_lock(&server.url(), "k bash -c").arg(script), status, "");
        server.conn().expect("EXISTS k", "0");
    }
}

#[test]
fn a_command_that_cannot_run_gives_a_shells_status_and_frees_the_lock() {
    let server = Server::start();
    expect(&mut redis_lock(&server.url(), "k no-such-command"), 127, "no-such-command");
    expect(&mut redis_lock(&server.url(), "-n k /etc/passwd"), 126, "Permission denied");
    server.conn().expect("EXISTS k", "0");
}

#[test]
fn a_busy_lock_is_silent_and_runs_nothing() {
    let server = Server::start();
    server.conn().int("LOCK.ACQUIRE k rival 600000");
    for (flags, status) in [("-n", 1), ("-w 0", 1), ("-w .05", 1), ("-n -E 0", 0), ("-nE9", 9), ("--nonblock -s", 1)] {
        assert!(expect(&mut redis_lock(&server.url(), &format!("{flags} k echo ran")), status, "").stdout.is_empty());
    }
}

#[test]
fn a_run_inside_a_run_is_a_new_owner() {
    let server = Server::start();
    expect(redis_lock(&server.url(), "k").args([BINARY, "-n", "-E", "7", "k", "true"]), 7, "");
}

#[test]
fn bad_usage_names_its_cause() {
    let server = Server::start();
    let mistakes = [
        ("", "<KEY>"),
        ("k", "<COMMAND>"),
        ("-x --permits 1/2 k true", "cannot be used with"),
        ("k -c true extra", "cannot be used with"),
        ("--key client.key k true", "--cert"),
        ("--cert client.pem k true", "rediss://"),
        ("-s --permits 1/2 k true", "cannot be used with"),
        ("--cluster --sentinel x k true", "cannot be used with"),
        ("-w -1 k true", "number of seconds"),
        ("-w 5s k true", "number of seconds"),
        ("-w nan k true", "number of seconds"),
        ("--lease 0 k true", "more than 0"),
        ("--lease 1e9 k true", "ttl"),
        ("--lease 1e19 k true", "ttl"),
        ("--min-hold 1e9 j true", "MINHOLD"),
        ("--permits 3/2 k true", "W/N"),
        ("--permits 0/2 k true", "W/N"),
        ("--permits 2 k true", "W/N"),
        ("-E 256 k true", "0..=255"),
        ("-u localhost k true", "redis://"),
        ("-u redis://127.0.0.1:1,redis://127.0.0.1:2 k true", "--cluster or --sentinel"),
        ("--cacert ca.pem k true", "rediss://"),
        ("-u rediss://127.0.0.1:1 --cacert /no/such.pem k true", "/no/such.pem"),
    ];
    for (words, cause) in mistakes {
        expect(&mut redis_lock(&server.url(), words), 64, cause);
    }
    expect(redis_lock("", "k true").env_remove("REDIS_URL"), 64, "--url");
    expect(&mut redis_lock(&server.url(), "-w 1e19 k true"), 0, "");
}

#[test]
fn a_minimum_hold_outlasts_a_crash() {
    let server = Server::start();
    let mut run = Run::start(&server.url(), "--min-hold 600 k", "echo ready; read -r");
    run.line();
    run.process.kill();
    assert!(server.conn().int("PTTL k") > 500_000);
}

#[test]
fn a_stall_while_the_minimum_hold_is_set_does_not_cost_the_run() {
    let server = Server::start();
    let proxy = Proxy::to(server.port);
    proxy.stall_at("LOCK.RENEW", Direction::Replies);
    let url = proxy.url();
    let running = std::thread::spawn(move || expect(&mut redis_lock(&url, "--min-hold 600 k true"), 0, ""));
    wait_until("the renewal is sent", || proxy.keeps_back(Direction::Replies));
    proxy.stall(Direction::Replies);
    // Longer than a command is given.
    std::thread::sleep(std::time::Duration::from_secs(3));
    proxy.resume(Direction::Replies);
    running.join().unwrap();
}

#[test]
fn the_manual_has_every_flag() {
    let help = String::from_utf8(expect(Command::new(BINARY).arg("--help"), 0, "").stdout).unwrap();
    let manual = std::fs::read_to_string(project_root().join("docs/redis-lock.md")).unwrap();
    let flags: Vec<&str> = help.split([' ', ',', ']', '\n']).filter(|word| word.starts_with("--")).collect();
    assert!(flags.len() > 10 && flags.iter().all(|flag| manual.contains(flag)), "{flags:?}");
}

#[test]
fn it_reports_the_version_of_the_workspace() {
    let line = expect(Command::new(BINARY).arg("--version"), 0, "").stdout;
    assert_eq!(String::from_utf8(line).unwrap(), format!("redis-lock {}\n", env!("CARGO_PKG_VERSION")));
}
