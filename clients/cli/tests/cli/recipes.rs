//! Runs what the README and docs/recipes.md do with redis-lock, as it is written there.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use lock_harness::{Server, project_root};
use tempfile::TempDir;

use crate::support::{BINARY, Run};

const RECIPES: [(&str, &str); 5] = [
    ("One order per user", "create-order"),
    ("Once per minute across hosts", "run-job"),
    ("Leader election", "lead"),
    ("Two locks", "transfer"),
    ("A concurrency limit", "export-report"),
];

/// Each program writes its fence and arguments, and then waits for a line.
struct Kitchen {
    server: Server,
    programs: TempDir,
}

impl Kitchen {
    fn new() -> Self {
        let programs = TempDir::new().unwrap();
        // Not written by this process: another test's fork could hold a program open, and so keep it from running.
        let write =
            r#"for name; do printf '#!/bin/sh\necho $LOCK_FENCE "$@"; read -r _\n' >$name; chmod +x $name; done"#;
        let mut shell = Command::new("sh");
        assert!(
            shell
                .args(["-c", write, "sh"])
                .args(RECIPES.map(|recipe| recipe.1))
                .arg("sell")
                .current_dir(&programs)
                .status()
                .unwrap()
                .success()
        );
        Self { server: Server::start(), programs }
    }

    fn start(&self, heading: &str, inputs: &str) -> Run {
        let page = page();
        let (_, section) = page.split_once(&format!("## {heading}\n")).unwrap();
        self.run(section.split("```").find_map(|block| block.strip_prefix("sh\n")).unwrap(), inputs)
    }

    fn run(&self, script: &str, inputs: &str) -> Run {
        let own = Path::new(BINARY).parent().unwrap();
        let path = format!("{}:{}:{}", own.display(), self.programs.path().display(), env::var("PATH").unwrap());
        let mut bash = Command::new("bash");
        Run::of(bash.arg("-c").arg(format!("{inputs}\n{script}")).env("PATH", path).env("REDIS_URL", self.server.url()))
    }

    fn wait_for_waiters(&self, count: usize) {
        self.server.conn().wait_for_info("lock_waiters", count);
    }
}

fn page() -> String {
    fs::read_to_string(project_root().join("docs/recipes.md")).unwrap()
}

#[track_caller]
fn finish(mut run: Run) {
    run.say("");
    assert!(run.end().success());
}

#[test]
fn every_recipe_that_uses_it_is_tested_here() {
    for section in page().split("\n## ").filter(|section| section.contains("\nredis-lock ")) {
        assert!(RECIPES.iter().any(|recipe| section.starts_with(recipe.0)), "add this to RECIPES: {section}");
    }
}

#[test]
fn the_readme_waits_its_turn() {
    let (kitchen, readme) = (Kitchen::new(), fs::read_to_string(project_root().join("README.md")).unwrap());
    let line = readme.lines().find(|line| line.starts_with("redis-lock ")).unwrap();
    let mut c = kitchen.server.conn();
    let earlier = c.int("LOCK.ACQUIRE stock:42 rival 300000");
    let sale = kitchen.run(&line.replace("redis://127.0.0.1:6400", &kitchen.server.url()), "");
    kitchen.wait_for_waiters(1);
    c.expect("LOCK.RELEASE stock:42 rival", "0");
    assert!(sale.line().parse::<i64>().unwrap() > earlier);
    finish(sale);
    c.expect("DBSIZE", "0");
}

#[test]
fn one_order_per_user() {
    let kitchen = Kitchen::new();
    let order = |user: u32| kitchen.start(RECIPES[0].0, &format!("user={user}"));
    let (first, other_user) = (order(7), order(8));
    assert!(first.line().ends_with(" 7") && other_user.line().ends_with(" 8"));
    assert_eq!(order(7).end().code(), Some(1));
    [first, other_user].into_iter().for_each(finish);
    kitchen.server.conn().expect("DBSIZE", "0");
}

#[test]
fn a_job_runs_once_per_minute() {
    let kitchen = Kitchen::new();
    let winner = kitchen.start(RECIPES[1].0, "");
    winner.line();
    // A job that ran would wait for its line.
    assert!(kitchen.start(RECIPES[1].0, "").end().success());
    finish(winner);
    assert!(kitchen.start(RECIPES[1].0, "").end().success());
    assert!((1..60_000).contains(&kitchen.server.conn().int("PTTL job")));
}

#[test]
fn a_deposed_leader_stops_and_the_next_has_a_higher_fence() {
    let kitchen = Kitchen::new();
    let mut first = kitchen.start(RECIPES[2].0, "");
    let term: u64 = first.line().parse().unwrap();
    let second = kitchen.start(RECIPES[2].0, "");
    kitchen.wait_for_waiters(1);
    kitchen.server.conn().expect("DEL leader", "1");
    assert!(second.line().parse::<u64>().unwrap() > term);
    assert_eq!(first.end().code(), Some(75));
    finish(second);
    kitchen.server.conn().expect("DBSIZE", "0");
}

#[test]
fn opposite_transfers_do_not_deadlock() {
    let kitchen = Kitchen::new();
    let mut c = kitchen.server.conn();
    c.int("LOCK.ACQUIRE account:a rival 300000");
    let forth = kitchen.start(RECIPES[3].0, "from=a to=b");
    kitchen.wait_for_waiters(1);
    let back = kitchen.start(RECIPES[3].0, "from=b to=a");
    kitchen.wait_for_waiters(2);
    c.expect("EXISTS account:b", "0");
    c.expect("LOCK.RELEASE account:a rival", "0");
    assert!(forth.line().ends_with(" a b"));
    c.expect("EXISTS account:a account:b", "2");
    finish(forth);
    assert!(back.line().ends_with(" b a"));
    finish(back);
    c.expect("DBSIZE", "0");
}

#[test]
fn three_run_at_once_and_the_fourth_waits() {
    let kitchen = Kitchen::new();
    let [first, second, third] = [(); 3].map(|()| kitchen.start(RECIPES[4].0, ""));
    [&first, &second, &third].into_iter().for_each(|run| _ = run.line());
    let fourth = kitchen.start(RECIPES[4].0, "");
    kitchen.wait_for_waiters(1);
    finish(first);
    fourth.line();
    [second, third, fourth].into_iter().for_each(finish);
    kitchen.server.conn().expect("DBSIZE", "0");
}
