//! The examples' locks, one call at a time, behind a proxy that can lose replies.

use std::time::{Duration, Instant};

use lock_harness::{Cluster, Conn, Proxy, Server};

use crate::support::{Caller, FREE, NOISY_CLI, driver, shell, wait_for_more_calls, wait_for_waiters};

struct Rig {
    caller: Caller,
    proxy: Proxy,
    /// To the server that has the lock, past the proxy.
    conn: Conn,
    nodes: Vec<Server>,
    owner: usize,
}

impl Rig {
    fn start(file: &str, mode: &str) -> Self {
        let (owner, nodes) = if mode == "cluster" {
            let mut cluster = Cluster::start(3, false, "");
            (cluster.owner("report"), std::mem::take(&mut cluster.nodes))
        } else {
            (0, vec![Server::start()])
        };
        let proxy = Proxy::to(nodes[owner].port);
        // A cluster's client starts at a node that does not have the lock.
        let seed = nodes[(owner + 1) % nodes.len()].port;
        let mut command = driver(file, if (file, mode) == ("drive.sh", "cluster") { seed } else { proxy.port });
        command.arg(mode).env("SEED_PORT", seed.to_string()).env("OWNER_PORT", nodes[owner].port.to_string());
        if mode == "noisy" {
            command.envs(NOISY_CLI);
        }
        Self { caller: Caller::start(&mut command), proxy, conn: nodes[owner].conn(), nodes, owner }
    }

    fn depth(&mut self) -> i64 {
        self.conn.int(&format!("LOCK.HELD report {}", self.caller.ask("token")))
    }

    /// Makes a call whose first reply from the server is lost.
    #[track_caller]
    fn ask_losing(&mut self, command: &str, call: &str) -> String {
        let before = self.proxy.dropped_replies();
        self.proxy.drop_reply_to(command);
        let answer = self.caller.ask(call);
        assert_eq!(self.proxy.dropped_replies(), before + 1, "a reply to {command} was dropped");
        answer
    }

    fn wait_behind_a_rival(&mut self) {
        self.conn.int("LOCK.ACQUIRE report rival 300000");
        self.caller.send("acquire 50000");
        wait_for_waiters(&mut self.conn, "report", 1);
    }
}

fn waits_nests_renews_and_releases(mut rig: Rig) {
    rig.wait_behind_a_rival();
    rig.conn.expect("LOCK.RELEASE report rival", "0");
    assert_eq!(rig.caller.read(), "ok");
    let (token, fence) = (rig.caller.ask("token"), rig.caller.ask("fence"));
    assert!(rig.conn.run("LOCK.INFO report").contains(&format!("token, {token}, depth, 1, fence, {fence},")));

    rig.caller.expect("acquire 0", "ok");
    assert_eq!(rig.depth(), 2);
    rig.conn.expect("PEXPIRE report 100000", "1");
    rig.caller.expect("renew", "ok");
    assert!(rig.conn.int("PTTL report") > 100_000);

    rig.caller.expect("release", "ok");
    assert_eq!(rig.depth(), 1);
    rig.caller.expect("release", "ok");
    rig.conn.expect("LOCK.INFO report", FREE);
    rig.caller.fails("release", "");

    rig.caller.expect("acquire 0", "ok");
    assert_ne!(rig.caller.ask("token"), token);
}

fn gives_up_without_leaving_a_place(mut rig: Rig) {
    rig.conn.int("LOCK.ACQUIRE report rival 300000");
    rig.caller.expect("acquire 0", "busy");
    let started = Instant::now();
    rig.caller.expect("acquire 300", "busy");
    assert!(started.elapsed() > Duration::from_millis(290));
    rig.conn.expect("LOCK.RELEASE report rival", "0");
    rig.conn.expect("LOCK.INFO report", FREE);
}

fn notices_a_lost_lock(mut rig: Rig) {
    rig.caller.expect("acquire 0", "ok");
    rig.conn.expect("DEL report", "1");
    // The lock is free, so a nested call without DEPTH would take it anew and hide the loss.
    rig.caller.expect("acquire 0", "lost");
    rig.conn.int("LOCK.ACQUIRE report rival 300000");
    rig.caller.expect("renew", "lost");
    rig.caller.expect("release", "lost");
    rig.conn.expect("LOCK.RELEASE report rival", "0");
    rig.caller.expect("acquire 0", "ok");
    assert_eq!(rig.depth(), 1);
}

fn acquires_again_after_a_loss_and_still_reports_it_at_each_open_level(mut rig: Rig) {
    rig.caller.expect("acquire 0", "ok");
    rig.caller.expect("acquire 0", "ok");
    rig.conn.expect("DEL report", "1");
    rig.caller.expect("renew", "lost");

    rig.caller.expect("acquire 0", "ok");
    assert_eq!(rig.depth(), 1);
    rig.caller.expect("release", "ok");
    for call in ["renew", "release", "release"] {
        rig.caller.expect(call, "lost");
    }
    rig.caller.fails("release", "");
    rig.conn.expect("LOCK.INFO report", FREE);
}

fn a_loss_never_hides_the_error_of_the_work(mut rig: Rig) {
    rig.caller.expect("work lose", "lost");
    for work in ["work lose fail", "work fail"] {
        rig.caller.fails(work, "the work failed");
        rig.conn.expect("LOCK.INFO report", FREE);
    }
    rig.caller.expect("work", "ok");
    rig.conn.expect("LOCK.INFO report", FREE);
}

fn resends_keep_the_depth_right(mut rig: Rig) {
    let steps = [
        ("LOCK.ACQUIRE", "acquire 5000", 1),
        ("LOCK.ACQUIRE", "acquire 0", 2),
        ("LOCK.RENEW", "renew", 2),
        ("LOCK.RELEASE", "release", 1),
        ("LOCK.RELEASE", "release", 0),
    ];
    for (command, call, depth) in steps {
        assert_eq!(rig.ask_losing(command, call), "ok", "{call} to depth {depth}");
        assert_eq!(rig.depth(), depth, "after {call}");
    }
    rig.conn.expect("LOCK.INFO report", FREE);
}

fn keeps_its_place_between_calls_and_connections(mut rig: Rig) {
    rig.wait_behind_a_rival();
    let mut later = rig.nodes[rig.owner].blocked("LOCK.ACQUIRE report later 300000 BLOCK 0");
    wait_for_more_calls(&mut rig.conn, "lock.acquire", 2);
    rig.proxy.cut_connections();
    wait_for_more_calls(&mut rig.conn, "lock.acquire", 1);

    rig.conn.expect("LOCK.RELEASE report rival", "0");
    rig.conn.expect("LOCK.HELD report later", "0");
    assert_eq!(rig.caller.read(), "ok");
    rig.caller.expect("release", "ok");
    assert!(later.read_int() > 0);
}

fn a_lost_reply_fails_the_call_and_leaks_nothing(mut rig: Rig) {
    assert!(rig.ask_losing("LOCK.ACQUIRE", "acquire 5000").starts_with("failed"));
    rig.conn.expect("LOCK.INFO report", FREE);

    rig.caller.expect("acquire 0", "ok");
    assert!(rig.ask_losing("LOCK.ACQUIRE", "acquire 0").starts_with("failed"));
    assert_eq!(rig.depth(), 2, "the server has a level that the caller does not know of");
    rig.caller.expect("acquire 0", "ok");
    assert_eq!(rig.depth(), 2);
    assert!(rig.ask_losing("LOCK.RELEASE", "release").starts_with("failed"));
    assert_eq!(rig.depth(), 1);
    assert!(rig.ask_losing("LOCK.RELEASE", "release").starts_with("failed"));
    rig.conn.expect("LOCK.INFO report", FREE);
}

macro_rules! client {
    ($name:ident, $file:literal, $mode:literal, [$($more:ident),*]) => {
        client!(@ $name, $file, $mode,
            waits_nests_renews_and_releases, gives_up_without_leaving_a_place, notices_a_lost_lock,
            acquires_again_after_a_loss_and_still_reports_it_at_each_open_level $(, $more)*);
    };
    (@ $name:ident, $file:literal, $mode:literal, $($test:ident),*) => {
        mod $name {
            $(#[test]
            fn $test() {
                super::$test(super::Rig::start($file, $mode));
            })*
        }
    };
}

client!(redis_py_resp2, "drive.py", "resp2", [resends_keep_the_depth_right, a_loss_never_hides_the_error_of_the_work]);
client!(
    redis_py_resp3,
    "drive.py",
    "resp3",
    [resends_keep_the_depth_right, keeps_its_place_between_calls_and_connections]
);
client!(redis_py_cluster, "drive.py", "cluster", [resends_keep_the_depth_right]);
client!(redis_py_from_url, "drive.py", "url", [a_lost_reply_fails_the_call_and_leaks_nothing]);
client!(ioredis, "drive.js", "default", [resends_keep_the_depth_right, keeps_its_place_between_calls_and_connections]);
client!(ioredis_string_numbers, "drive.js", "strings", [a_loss_never_hides_the_error_of_the_work]);
client!(ioredis_cluster, "drive.js", "cluster", [resends_keep_the_depth_right]);
client!(redis_cli, "drive.sh", "default", [a_lost_reply_fails_the_call_and_leaks_nothing]);
client!(redis_cli_cluster, "drive.sh", "cluster", []);
client!(redis_cli_that_warns, "drive.sh", "noisy", []);

#[test]
fn the_wrong_kind_of_client_is_named_and_never_gets_in() {
    let pipelines = [("pipeline", "not a pipeline"), ("transaction", "not a pipeline")];
    let python = [
        ("async", "redis.asyncio"),
        ("async-cluster", "redis.asyncio"),
        ("async-pipeline", "not a pipeline"),
        ("multi", "MULTI"),
    ];
    let node = [("foreign", "not an integer"), ("node-redis", "ioredis"), ("multi", "MULTI")];
    for (file, mode, others) in [
        ("drive.py", "resp3", &python[..]),
        ("drive.py", "cluster", &[]),
        ("drive.js", "default", &node),
        ("drive.js", "cluster", &[]),
    ] {
        let mut rig = Rig::start(file, mode);
        rig.conn.int("LOCK.ACQUIRE report rival 300000");
        for (kind, cause) in pipelines.iter().chain(others) {
            rig.caller.fails(&format!("with {kind}"), cause);
        }
        rig.conn.expect("LOCK.RELEASE report rival", "0");
        rig.conn.expect("LOCK.INFO report", FREE);
    }
}

#[test]
fn redis_py_waits_past_its_read_timeout() {
    // This client does not resend, so a timeout would show.
    let mut rig = Rig::start("drive.py", "url");
    rig.wait_behind_a_rival();
    let started = Instant::now();
    rig.conn.expect("PEXPIRE report 6000", "1");
    assert_eq!(rig.caller.read(), "ok");
    assert!(started.elapsed() > Duration::from_secs(5));
}

#[test]
fn ioredis_serves_other_commands_while_it_waits() {
    let mut rig = Rig::start("drive.js", "default");
    rig.wait_behind_a_rival();
    for _ in 0..3 {
        rig.caller.expect("ping", "PONG");
        wait_for_more_calls(&mut rig.conn, "lock.acquire", 1);
        assert_eq!(rig.conn.info("blocked_clients"), "0");
    }
    rig.conn.expect("LOCK.RELEASE report rival", "0");
    assert_eq!(rig.caller.read(), "ok");
}

#[test]
fn ioredis_leaves_its_key_prefix_off() {
    let mut rig = Rig::start("drive.js", "prefix");
    rig.caller.expect("acquire 0", "ok");
    rig.conn.expect("KEYS *", "[report]");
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
