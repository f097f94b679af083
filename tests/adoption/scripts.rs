//! What every script of redis-cli calls that we show must do, be it a recipe or built on locks.sh.

use std::fs;

use lock_harness::{Server, project_root};

use crate::support::{Caller, FREE, NOISY_CLI, calls, recipe_script, shell, wait_for_waiters};

/// A recipe's heading, the lock that it takes last, and whether it waits for that.
const RECIPES: [(&str, &str, bool); 1] = [("With redis-cli alone", "order:user:7", false)];
const EXAMPLE: (&str, &str, bool) = ("locks.sh", "report", true);

const INPUTS: &str = "user=7; has_order() { false; }; create_order() { work; }";

const ON_THE_EXAMPLE: &str = "source docs/examples/locks.sh
trap lock_cancel EXIT
lock_acquire report 300000 300000 || exit
work || exit
lock_release";

/// Another process, which says on descriptor 3 that it works, and answers each line until its input ends.
const CHILD: &str = "bash -c 'echo working; while read -r; do sleep 0.1; echo still; done' >&3 <&4";

fn scripts() -> impl Iterator<Item = (&'static str, &'static str, bool)> {
    RECIPES.into_iter().chain([EXAMPLE])
}

fn start(server: &Server, name: &str, work: &str) -> Caller {
    let body = if name == EXAMPLE.0 { ON_THE_EXAMPLE.into() } else { recipe_script(name) };
    let script = format!("exec 3>&1 4<&0\n{INPUTS}\nwork() {{ {work}; }}\n{body}");
    Caller::start(shell(&script, server.port).envs(NOISY_CLI))
}

#[test]
fn every_recipe_that_is_a_script_is_tested_here() {
    let page = fs::read_to_string(project_root().join("docs/recipes.md")).unwrap();
    for section in
        page.split("\n## ").skip(1).filter(|section| section.contains("is_grant") || section.contains("EXIT"))
    {
        let heading = section.lines().next().unwrap();
        assert!(RECIPES.iter().any(|recipe| recipe.0 == heading), "add {heading} to RECIPES");
    }
}

#[test]
fn none_takes_a_warning_or_a_nil_for_a_grant() {
    let server = Server::start();
    let mut conn = server.conn();
    for (name, key, waits) in scripts() {
        conn.int(&format!("LOCK.ACQUIRE {key} rival 300000"));
        let mut monitor = server.conn();
        monitor.ok("MONITOR");
        let script = start(&server, name, "echo working");
        if waits {
            // A CANCEL ends the wait with nil.
            let call = format!("\"LOCK.ACQUIRE\" \"{key}\" \"");
            let token = std::iter::repeat_with(|| monitor.read())
                .find_map(|line| Some(line.split_once(&call)?.1.split('"').next()?.to_owned()));
            conn.expect(&format!("LOCK.CANCEL {key} {}", token.unwrap()), "1");
        }
        let (code, lines) = script.finish();
        assert!(!lines.contains(&"working".into()), "{name}");
        assert_eq!(code, 1, "{name}");
    }
}

#[test]
fn a_signal_frees_the_lock_only_once_the_child_has_ended() {
    let ways = [CHILD.into(), format!("output=$({CHILD})"), format!("{CHILD} | cat"), format!("{CHILD} & wait $!")];
    std::thread::scope(|scope| {
        for (name, key, _) in scripts() {
            let ways = &ways;
            scope.spawn(move || {
                let server = Server::start();
                let mut conn = server.conn();
                let others = ["HUP", "USR1", "ALRM"].map(|signal| (&ways[0], signal));
                for (work, signal) in ways.iter().map(|work| (work, "TERM")).chain(others) {
                    let mut script = start(&server, name, work);
                    assert_eq!(script.read(), "working");
                    let cancels = calls(&mut conn, "lock.cancel");
                    script.signal(signal);
                    script.expect("", "still");
                    assert_eq!(calls(&mut conn, "lock.cancel"), cancels, "{name}, {signal} during {work}");
                    conn.expect(&format!("EXISTS {key}"), "1");

                    let (code, lines) = script.finish();
                    assert!(code != 0 && lines.is_empty(), "{name} gave {code} and {lines:?}");
                    conn.expect("DBSIZE", "0");
                }
            });
        }
    });
}

#[test]
fn a_signal_ends_a_wait_at_once() {
    let server = Server::start();
    let mut conn = server.conn();
    for (name, key, _) in scripts().filter(|script| script.2) {
        conn.int(&format!("LOCK.ACQUIRE {key} rival 300000"));
        let script = start(&server, name, "echo working");
        wait_for_waiters(&mut conn, key, 1);
        script.signal("TERM");
        wait_for_waiters(&mut conn, key, 0);
        conn.expect(&format!("LOCK.RELEASE {key} rival"), "0");
        conn.eventually("DBSIZE", "0");
        assert_eq!(conn.info("lock_timeouts_total"), "0", "{name} sat out its wait");
    }
}

#[test]
fn a_loss_fails_the_script_but_never_hides_the_status_of_the_work() {
    let server = Server::start();
    for (name, key, _) in scripts() {
        let lose = format!("redis-cli -p 6400 DEL {key} >/dev/null");
        assert_eq!(start(&server, name, &format!("{lose}; return 42")).finish(), (42, vec![]), "{name}");
        assert_ne!(start(&server, name, &lose).finish().0, 0, "{name}");
    }
}

#[test]
fn a_script_that_logs_through_another_process_still_ends() {
    let server = Server::start();
    for (name, ..) in scripts() {
        assert_eq!(start(&server, name, "exec > >(cat); return 42").finish().0, 42, "{name}");
        server.conn().expect("DBSIZE", "0");
    }
}

#[test]
fn the_example_keeps_its_callers_traps_and_takes_its_own_away() {
    let server = Server::start();
    let script = "source docs/examples/locks.sh
        trap 'echo mine' TERM
        before=$(trap -p)
        lock_acquire report 300000 && kill -TERM $$ && lock_release
        [[ $(trap -p) == \"$before\" ]]";
    assert_eq!(Caller::start(&mut shell(script, server.port)).finish(), (0, vec!["mine".into()]));
    server.conn().expect("LOCK.INFO report", FREE);
}
