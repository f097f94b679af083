//! The script in docs/clients.md, and the traps of redis-cli that it avoids.

use std::process::Stdio;

use lock_harness::Server;

use crate::support::{Caller, FREE, blocks, calls, shell, wait_for_waiters};

/// Makes redis-cli warn on stderr, since the server has no password, and print `(nil)` as it does on a terminal.
const NOISY_CLI: [(&str, &str); 2] = [("REDISCLI_AUTH", "unused"), ("FAKETTY", "1")];

/// Another process, which says on descriptor 3 that it works, and answers each line until its input ends.
const CHILD: &str = "bash -c 'echo working; while read -r; do sleep 0.1; echo still; done' >&3 <&4";

fn start(server: &Server, work: &str) -> Caller {
    let body = blocks("clients.md", "redis-cli", "sh").concat();
    let script = format!("exec 3>&1 4<&0\nwork() {{ {work}; }}\n{body}");
    Caller::start(shell(&script, server.port).envs(NOISY_CLI).stderr(Stdio::null()))
}

fn waiting_behind_a_rival(server: &Server, work: &str) -> Caller {
    server.conn().int("LOCK.ACQUIRE report rival 300000");
    let script = start(server, work);
    wait_for_waiters(&mut server.conn(), "report", 1);
    script
}

#[test]
fn it_waits_works_under_its_fence_and_releases() {
    let server = Server::start();
    let (mut script, mut conn) = (waiting_behind_a_rival(&server, "echo $1; read -r"), server.conn());
    conn.expect("LOCK.RELEASE report rival", "0");
    let fence = script.read();
    assert!(conn.run("LOCK.INFO report").contains(&format!("fence, {fence},")));
    script.send("");
    assert_eq!(script.finish(), (0, vec![]));
    conn.expect("LOCK.INFO report", FREE);
}

#[test]
fn it_takes_neither_a_warning_nor_a_nil_for_a_grant() {
    let server = Server::start();
    let (script, mut conn) = (waiting_behind_a_rival(&server, "echo working"), server.conn());
    let info = conn.run("LOCK.INFO report");
    let token = info.rsplit_once("token, ").unwrap().1.split(',').next().unwrap();
    // A CANCEL ends the wait with nil.
    conn.expect(&format!("LOCK.CANCEL report {token}"), "1");
    assert_eq!(script.finish(), (1, vec!["report is busy".into()]));
    conn.expect("LOCK.HELD report rival", "1");
}

#[test]
fn a_signal_frees_the_lock_only_once_the_child_has_ended() {
    let ways = [CHILD.into(), format!("output=$({CHILD})"), format!("{CHILD} | cat"), format!("{CHILD} & wait $!")];
    let server = Server::start();
    let mut conn = server.conn();
    let others = ["HUP", "USR1", "ALRM"].map(|signal| (&ways[0], signal));
    for (work, signal) in ways.iter().map(|work| (work, "TERM")).chain(others) {
        let mut script = start(&server, work);
        assert_eq!(script.read(), "working");
        let cancels = calls(&mut conn, "lock.cancel");
        script.signal(signal);
        script.expect("", "still");
        assert_eq!(calls(&mut conn, "lock.cancel"), cancels, "{signal} during {work}");
        conn.expect("EXISTS report", "1");

        let (code, lines) = script.finish();
        assert!(code != 0 && lines.is_empty(), "it gave {code} and {lines:?}");
        conn.expect("DBSIZE", "0");
    }
}

#[test]
fn a_signal_ends_a_wait_at_once() {
    let server = Server::start();
    let (script, mut conn) = (waiting_behind_a_rival(&server, "echo working"), server.conn());
    script.signal("TERM");
    wait_for_waiters(&mut conn, "report", 0);
    conn.expect("LOCK.RELEASE report rival", "0");
    conn.eventually("DBSIZE", "0");
    assert_eq!(conn.info("lock_timeouts_total"), "0", "it sat out its wait");
}

#[test]
fn a_loss_fails_the_script_but_never_hides_the_status_of_the_work() {
    let server = Server::start();
    let lose = "redis-cli -p 6400 DEL report >/dev/null";
    assert_eq!(start(&server, &format!("{lose}; return 42")).finish(), (42, vec![]));
    assert_ne!(start(&server, lose).finish().0, 0);
}

#[test]
fn a_script_that_logs_through_another_process_still_ends() {
    let server = Server::start();
    assert_eq!(start(&server, "exec > >(cat); return 42").finish().0, 42);
    server.conn().expect("DBSIZE", "0");
}

#[test]
fn redis_cli_fails_on_an_error_only_with_e_and_never_on_nil() {
    let server = Server::start();
    server.conn().int("LOCK.ACQUIRE report rival 300000");
    let run = |line: &str| Caller::start(&mut shell(&format!("redis-cli -p 6400 {line}"), server.port)).finish();
    assert_eq!(run("LOCK.RELEASE report me").0, 0);
    assert_eq!(run("-e LOCK.RELEASE report me").0, 1);
    assert_eq!(run("-e LOCK.ACQUIRE report me 1000"), (0, vec![String::new()]));
}
