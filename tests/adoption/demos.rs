//! The examples run as programs.

use lock_harness::{Server, wait_until};

use crate::support::{Caller, FREE, blocks, calls, program, shell, wait_for_waiters};

const EXAMPLES: [&str; 3] = ["docs/examples/locks.py", "docs/examples/locks.js", "docs/examples/locks.sh"];

#[test]
fn each_waits_works_and_releases() {
    let server = Server::start();
    let mut conn = server.conn();
    for example in EXAMPLES {
        conn.int("LOCK.ACQUIRE report rival 300000");
        let mut demo = Caller::start(&mut program(example, server.port));
        wait_for_waiters(&mut conn, "report", 1);
        conn.expect("LOCK.RELEASE report rival", "0");

        let line = demo.ask("one");
        let fence = line.strip_prefix("one: done under fence ").expect(example);
        assert!(conn.run("LOCK.INFO report").contains(&format!("fence, {fence},")), "{example}");
        assert_eq!(demo.finish(), (0, vec![]), "{example}");
        conn.expect("LOCK.INFO report", FREE);
    }
}

#[test]
fn each_stops_working_once_its_lock_is_lost() {
    let server = Server::start();
    for example in EXAMPLES {
        let mut demo = Caller::start(&mut program(example, server.port));
        assert!(demo.ask("one").starts_with("one: done"), "{example}");
        server.conn().expect("DEL report", "1");
        demo.send("two");
        assert_eq!(demo.finish(), (1, vec![]), "{example}");
    }
}

#[test]
fn the_documented_commands_run_them() {
    let server = Server::start();
    let script = blocks("clients.md", "Running the examples", "sh").concat();
    let (code, lines) =
        Caller::start(shell(&format!("set -e\n{script}"), server.port).env_remove("NODE_PATH")).finish();
    assert_eq!(code, 0);
    assert_eq!(lines.iter().filter(|line| line.contains("done under fence")).count(), 9, "{lines:?}");
    server.conn().expect("LOCK.INFO report", FREE);
}

#[test]
fn a_terminated_script_leaves_neither_a_hold_nor_a_place() {
    let server = Server::start();
    let mut conn = server.conn();
    let start = || Caller::start(&mut program("docs/examples/locks.sh", server.port));
    let mut holder = start();
    assert!(holder.ask("one").starts_with("one: done"));
    let waiter = start();
    wait_for_waiters(&mut conn, "report", 1);

    // The lease and the wait would end by themselves, so look for the CANCELs.
    waiter.signal("TERM");
    wait_until("the waiter cancels", || calls(&mut conn, "lock.cancel") == 1);
    holder.signal("TERM");
    wait_until("the holder cancels", || calls(&mut conn, "lock.cancel") == 2);
    conn.expect("LOCK.INFO report", FREE);
}

#[test]
fn the_readmes_session_gets_its_replies() {
    let server = Server::start();
    let mut conn = server.conn();
    let readme = std::fs::read_to_string(lock_harness::project_root().join("README.md")).unwrap();
    let session = readme.split("$ redis-cli -p 6400\n").nth(1).unwrap().split("```").next().unwrap();
    let lines: Vec<&str> = session.lines().map(|line| line.split("  ").next().unwrap()).collect();
    for exchange in lines.chunks(2) {
        let command = exchange[0].strip_prefix("> ").unwrap();
        match exchange[1].split_once(' ') {
            Some(("(integer)", _)) if command.starts_with("LOCK.ACQUIRE") => assert!(conn.int(command) > 0),
            Some(("(integer)", number)) => conn.expect(command, number),
            Some(("(error)", error)) => {
                let (code, words) = error.split_once(' ').unwrap();
                conn.fails(command, code, words);
            }
            _ => assert_eq!(format!("({})", conn.run(command)), exchange[1]),
        }
    }
    conn.expect("LOCK.INFO stock:42", FREE);
}
