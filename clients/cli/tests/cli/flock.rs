//! What flock's users type, and what their commands expect.

use std::process::Command;

use lock_harness::Server;

use crate::support::{BINARY, Run, expect, redis_lock, state};

#[test]
fn each_spelling_of_giving_up_works_and_nonblock_beats_a_timeout() {
    let server = Server::start();
    server.conn().int("LOCK.ACQUIRE k rival 600000");
    for flags in ["--nb", "--nonblocking", "--timeout 0.05", "--timeout=0", "-n -w 600", "-w 600 -n", "-xn", "-en"] {
        expect(&mut redis_lock(&server.url(), &format!("{flags} k true")), 1, "");
    }
}

#[test]
fn of_shared_and_exclusive_the_last_counts() {
    let server = Server::start();
    server.conn().int("LOCK.ACQUIRE k reader 600000 SHARED");
    for (flags, status) in [("-x -s", 0), ("-s -x", 1), ("-s -e", 1), ("--shared --exclusive", 1), ("-s -x -s", 0)] {
        expect(&mut redis_lock(&server.url(), &format!("-n {flags} k true")), status, "");
    }
}

#[test]
fn a_command_line_runs_in_the_users_shell() {
    let server = Server::start();
    let run = |words, shell| {
        let mut command = redis_lock(&server.url(), words);
        expect(command.arg("echo $0 $LOCK_KEY; exit 3").env("SHELL", shell), 3, "").stdout
    };
    assert_eq!(run("k -c", "/bin/bash"), b"/bin/bash k\n");
    assert_eq!(run("-n k --command", ""), b"/bin/sh k\n");
    assert_eq!(run("k sh -c", "/bin/bash"), b"sh k\n");
    expect(&mut redis_lock(&server.url(), "-c true k"), 0, "");
}

#[test]
fn verbose_reports_the_wait_and_leaves_the_output_alone() {
    let server = Server::start();
    assert_eq!(expect(&mut redis_lock(&server.url(), "--verbose k echo ran"), 0, "took 0.").stdout, b"ran\n");
    server.conn().int("LOCK.ACQUIRE k rival 600000");
    expect(&mut redis_lock(&server.url(), "--verbose -n -E 9 k true"), 9, "is busy");
}

#[test]
fn with_close_a_background_child_neither_keeps_the_lock_nor_is_stopped() {
    let server = Server::start();
    let mut run = Run::start(&server.url(), "-o k", "cat <&0 & echo $!");
    let child = run.pids()[0];
    assert!(run.end().success());
    server.conn().expect("EXISTS k", "0");
    run.say("still here");
    assert_eq!(run.line(), "still here");
    assert!(state(child).is_some());
}

#[test]
fn the_command_inherits_what_it_would_under_flock() {
    let (server, dir) = (Server::start(), tempfile::tempdir().unwrap());
    let probe = "grep -E '^(SigBlk|Umask)' /proc/self/status; trap -p; ls /proc/self/fd; ulimit -a; pwd; nice;
        env | grep -v -e ^LOCK_ -e ^_= | sort";
    for set_up in ["", "trap '' PIPE HUP INT TTOU USR1 CHLD; umask 027; ulimit -n 200; exec 7</dev/null;"] {
        let [ours, flocks] = [BINARY, "flock"].map(|program| {
            let mut bash = Command::new("bash");
            bash.args(["-c", &format!("{set_up} exec \"$0\" -o k bash -c \"$1\""), program, probe]);
            String::from_utf8(expect(bash.env("REDIS_URL", server.url()).current_dir(&dir), 0, "").stdout).unwrap()
        });
        assert_eq!(ours.contains("SIGPIPE"), !set_up.is_empty(), "{ours}");
        assert_eq!(ours, flocks);
    }
}
