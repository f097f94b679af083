//! The lock outlasts the job.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use lock_harness::{Server, wait_until};
use nix::sys::signal::Signal::*;

use crate::support::{BINARY, Run, redis_lock, state};

#[test]
fn signals_are_passed_on() {
    let server = Server::start();
    let script = "for s in HUP INT QUIT TERM USR1 USR2 ALRM WINCH; do trap \"echo SIG$s\" $s; done; echo ready
                  until read -r -t 0.05; do :; done";
    let mut run = Run::start(&server.url(), "k", script);
    run.line();
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH] {
        run.signal(signal);
        assert_eq!(run.line(), signal.as_str());
    }
    server.conn().expect("EXISTS k", "1");
    run.say("");
    assert!(run.end().success());
}

#[test]
fn renewal_goes_on_while_the_whole_group_shuts_down() {
    let server = Server::start();
    let slow_child = "(trap 'echo stopping; read -r; exit' TERM; echo $$; while :; do sleep 0.05; done) <&0 & wait";
    let mut run = Run::start(&server.url(), "--lease 3 k", slow_child);
    let leader = run.pids()[0];
    run.signal(SIGTERM);
    assert_eq!(run.line(), "stopping");
    wait_until("the command itself has ended", || state(leader).is_none());
    sleep(Duration::from_millis(3200));
    server.conn().expect("EXISTS k", "1");
    run.say("");
    assert_eq!(run.end().code(), Some(128 + SIGTERM as i32));
    server.conn().expect("EXISTS k", "0");
}

#[test]
fn a_daemon_that_leaves_the_group_does_not_keep_the_lock() {
    let server = Server::start();
    let mut run = Run::start(&server.url(), "k", "setsid bash -c 'read -r; echo still here' <&0 &");
    assert!(run.end().success());
    server.conn().expect("EXISTS k", "0");
    run.say("");
    assert_eq!(run.line(), "still here");
}

#[test]
fn a_signal_ends_a_wait_and_leaves_no_place() {
    let server = Server::start();
    let mut c = server.conn();
    c.int("LOCK.ACQUIRE k rival 600000");
    for signal in [SIGINT, SIGTERM] {
        let mut run = Run::start(&server.url(), "k", "true");
        c.wait_for_info("lock_waiters", 1);
        run.signal(signal);
        assert_eq!(run.end().signal(), Some(signal as i32));
        assert_eq!(c.info("lock_waiters"), "0");
    }
}

#[test]
fn what_the_caller_ignores_stays_ignored() {
    let server = Server::start();
    let mut c = server.conn();
    c.int("LOCK.ACQUIRE k rival 600000");
    let caller = r#"trap '' HUP CHLD; exec "$0" -u "$1" k bash -c 'kill -HUP $$; exit 5'"#;
    let mut run = Run::of(Command::new("bash").args(["-c", caller, BINARY, &server.url()]));
    c.wait_for_info("lock_waiters", 1);
    run.signal(SIGHUP);
    c.expect("LOCK.RELEASE k rival", "0");
    assert_eq!(run.end().code(), Some(5));
}

#[test]
fn the_command_starts_with_the_callers_signal_mask() {
    let server = Server::start();
    let direct = Command::new("grep").args(["^SigBlk", "/proc/self/status"]).output().unwrap().stdout;
    assert_eq!(redis_lock(&server.url(), "k grep ^SigBlk /proc/self/status").output().unwrap().stdout, direct);
}
