//! Runs the code in docs/recipes.md as it is written there.

use lock_harness::Server;

use crate::support::{Caller, FREE, blocks, driver, recipe_script, shell, wait_for_waiters};

/// `setup` defines the recipe's inputs and its work. `pause` in it says so, and waits for a line from the test.
fn recipe(server: &Server, heading: &str, setup: &str) -> Caller {
    let script = format!("pause() {{ echo \"$*\"; read -r || exit 9; }}\n{setup}\n{}", recipe_script(heading));
    Caller::start(&mut shell(&script, server.port))
}

#[track_caller]
fn resume_to_success(mut caller: Caller) {
    caller.send("");
    assert_eq!(caller.finish(), (0, vec![]));
}

#[test]
fn one_order_per_user() {
    let server = Server::start();
    let order = |user: u32| {
        let has_order = r#"has_order() { [ "$(r EXISTS "ordered:$1")" = 1 ]; }"#;
        let create_order = r#"create_order() { pause creating; r INCR "ordered:$1" >/dev/null; }"#;
        recipe(&server, "One order per user", &format!("user={user}\n{has_order}\n{create_order}"))
    };
    let (mut first, mut other_user) = (order(7), order(8));
    assert_eq!([first.read(), other_user.read()], ["creating"; 2]);
    assert_eq!(order(7).finish(), (1, vec!["an order is in progress".into()]));
    resume_to_success(first);
    assert_eq!(order(7).finish(), (0, vec![]));
    server.conn().expect("GET ordered:7", "1");
    server.conn().expect("LOCK.INFO order:user:7", FREE);
}

#[test]
fn a_job_runs_once_per_minute() {
    let server = Server::start();
    let runs = |second: u32| {
        let setup = format!("date() {{ echo {second}; }}\nrun_job() {{ echo ran; }}");
        let hosts = [(); 3].map(|()| recipe(&server, "Once per minute across hosts", &setup)).map(Caller::finish);
        assert!(hosts.iter().all(|(code, _)| *code == 0));
        hosts.iter().map(|(_, lines)| lines.len()).sum::<usize>()
    };
    assert_eq!([600, 659, 660].map(runs), [1, 0, 1]);
    assert!(server.conn().int("PTTL job:10") > 60_000);
}

#[test]
fn a_cron_job_neither_overlaps_nor_runs_again_at_once() {
    let server = Server::start();
    let host = || recipe(&server, "A cron job that never overlaps", "run_job() { pause running; }");
    let mut first = host();
    assert_eq!(first.read(), "running");
    assert_eq!(host().finish(), (0, vec![]));
    resume_to_success(first);
    assert_eq!(host().finish(), (0, vec![]));
    assert!((1..=30_000).contains(&server.conn().int("PTTL job")));
}

#[test]
fn a_deposed_leader_stops_and_the_next_has_a_higher_fence() {
    let server = Server::start();
    let mut conn = server.conn();
    let candidate = || recipe(&server, "Leader election", r#"lead_one_step() { pause "$1"; }"#);
    let mut first = candidate();
    let term = first.read();
    let mut second = candidate();
    wait_for_waiters(&mut conn, "leader", 1);
    first.expect("", &term);

    conn.expect("PEXPIRE leader 1", "1");
    assert!(second.read().parse::<u64>().unwrap() > term.parse().unwrap());
    first.send("");
    assert_eq!(first.finish(), (1, vec![]));
    // The exit of a leader frees the lock at once.
    assert_eq!(second.finish().0, 9);
    conn.expect("LOCK.INFO leader", FREE);
}

#[test]
fn sql_refuses_a_holder_that_was_overtaken() {
    let server = Server::start();
    let mut conn = server.conn();
    let [schema, claim, write] = &blocks("recipes.md", "A fence checked in SQL", "sql")[..] else {
        panic!("expected a schema, a claim and a write");
    };
    let mut database = Caller::start(&mut driver("sql.py", server.port));
    let mut run = |sql: &str, fence: i64, quantity: i64| {
        database
            .ask(&format!("{{\"id\": 42, \"fence\": {fence}, \"quantity\": {quantity}}}\t{}", sql.replace('\n', " ")))
    };
    run(schema, 0, 0);
    assert_eq!(run("INSERT INTO stock (id, quantity) VALUES (42, 10)", 0, 0), "1");

    let slow = conn.int("LOCK.ACQUIRE stock:42 slow 1");
    assert_eq!(run(claim, slow, 0), "[(10,)]");
    let next = conn.int("LOCK.ACQUIRE stock:42 next 30000 BLOCK 0");
    assert_eq!(run(claim, next, 0), "[(10,)]");
    assert_eq!(run(write, slow, 9), "0");
    assert_eq!(run(claim, slow, 0), "[]");
    assert_eq!(run(write, next, 7), "1");
    assert_eq!(run(claim, next, 0), "[(7,)]");
}

#[test]
fn opposite_transfers_do_not_deadlock() {
    let server = Server::start();
    let mut conn = server.conn();
    let transfer = |from, to| recipe(&server, "Two locks", &format!("from={from} to={to}\ntransfer() {{ pause $*; }}"));
    conn.int("LOCK.ACQUIRE account:a rival 300000");
    let mut forth = transfer("a", "b");
    wait_for_waiters(&mut conn, "account:a", 1);
    let mut back = transfer("b", "a");
    wait_for_waiters(&mut conn, "account:a", 2);
    conn.expect("LOCK.INFO account:b", FREE);

    conn.expect("LOCK.RELEASE account:a rival", "0");
    assert_eq!(forth.read(), "a b");
    conn.expect("EXISTS account:a account:b", "2");
    resume_to_success(forth);
    assert_eq!(back.read(), "b a");
    resume_to_success(back);
    conn.expect("DBSIZE", "0");
}

#[test]
fn a_transfer_does_not_start_if_it_lost_one_lock_while_waiting_for_the_other() {
    let server = Server::start();
    let mut conn = server.conn();
    conn.int("LOCK.ACQUIRE account:b rival 300000");
    let transfer = recipe(&server, "Two locks", "from=a to=b\ntransfer() { echo ran; }");
    wait_for_waiters(&mut conn, "account:b", 1);
    conn.expect("DEL account:a", "1");
    conn.expect("LOCK.RELEASE account:b rival", "0");
    assert_eq!(transfer.finish(), (1, vec![]));
    conn.expect("DBSIZE", "0");
}

#[test]
fn a_transfer_that_would_deadlock_with_unsorted_code_gives_way() {
    let server = Server::start();
    let mut conn = server.conn();
    conn.int("LOCK.ACQUIRE account:a earlier 300000");
    conn.int("LOCK.ACQUIRE account:b rival 300000");
    let transfer = recipe(&server, "Two locks", "from=a to=b\ntransfer() { echo ran; }");
    wait_for_waiters(&mut conn, "account:a", 1);
    let mut rival = server.blocked("LOCK.ACQUIRE account:a rival 300000 BLOCK 0 HOLDING rival");
    conn.expect("LOCK.RELEASE account:a earlier", "0");
    rival.read_int();
    assert_eq!(transfer.finish(), (1, vec![]));
    assert_eq!(conn.info_int("lock_deadlocks_total"), 1);
}

#[test]
fn three_run_at_once_and_the_fourth_waits() {
    let server = Server::start();
    let mut conn = server.conn();
    let worker = || recipe(&server, "A concurrency limit", "export_report() { pause working; }");
    let mut workers = vec![worker(), worker(), worker()];
    workers.iter_mut().for_each(|worker| assert_eq!(worker.read(), "working"));
    workers.push(worker());
    wait_for_waiters(&mut conn, "exports", 1);

    resume_to_success(workers.remove(0));
    assert_eq!(workers[2].read(), "working");
    workers.into_iter().for_each(resume_to_success);
    conn.expect("LOCK.INFO exports", FREE);
}
