//! docs/monitoring, with the real redis_exporter and promtool.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use lock_harness::{Process, Server, free_port, need, project_root, wait_until};

use crate::support::{blocks, shell, wait_for_waiters};

/// Each series, with its labels, and its value.
type Scrape = BTreeMap<String, f64>;

/// A line of the manual's section, for a shell that has the programs.
fn documented(start: &str) -> String {
    need("monitoring");
    let lines = blocks("operations.md", "Prometheus", "sh").concat();
    lines.lines().find(|line| line.starts_with(start)).expect(start).into()
}

struct Exporter {
    port: u16,
    _process: Process,
}

impl Exporter {
    fn of(server: &Server, options: &str) -> Self {
        let (line, port) = (documented("redis_exporter"), free_port());
        assert!(line.contains("--redis.addr redis://127.0.0.1:6400"), "it must not fall back to its default address");
        let line = line.replace(":6400", &format!(":{}", server.port));
        let mut command = shell(&format!("exec {line} --web.listen-address 127.0.0.1:{port} {options}"), server.port);
        let process = Process::spawn(command.stderr(Stdio::null()));
        wait_until("the exporter listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        Self { port, _process: process }
    }

    fn scrape(&self) -> Scrape {
        let (mut stream, mut page) = (TcpStream::connect(("127.0.0.1", self.port)).unwrap(), String::new());
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut page).unwrap();
        let ours = page.lines().filter(|line| line.starts_with("redis_script_values") || line.starts_with("redis_up "));
        ours.map(|line| line.rsplit_once(' ').unwrap())
            .map(|(name, value)| (name.into(), value.parse().unwrap()))
            .collect()
    }
}

fn value(scrape: &Scrape, key: &str) -> f64 {
    let label = format!("key=\"{key}\"");
    *scrape.iter().find(|(name, _)| name.contains(&label)).unwrap_or_else(|| panic!("no {key} in {scrape:?}")).1
}

/// Has promtool check the answer to a query after 20 minutes, in each of which the values change as they did here.
#[track_caller]
fn expect_samples(before: &Scrape, after: &Scrape, query: &str, samples: &[(String, f64)]) {
    let series = |(name, value): (&String, &f64)| {
        let is_counter = name.contains("_total") || name.contains("_le_");
        let step = if is_counter { value - before.get(name).unwrap_or(value) } else { 0.0 };
        format!("{{series: '{name}', values: '{value}+{step}x20'}}")
    };
    let sample = |(labels, value): &(String, f64)| format!("{{labels: '{labels}', value: {value}}}");
    let test = format!(
        "{{rule_files: ['{}'], tests: [{{interval: 1m, input_series: [{}],
            promql_expr_test: [{{expr: '{query}', eval_time: 20m, exp_samples: [{}]}}]}}]}}",
        project_root().join("docs/monitoring/lock-rules.yml").display(),
        after.iter().map(series).collect::<Vec<_>>().join(", "),
        samples.iter().map(sample).collect::<Vec<_>>().join(", "),
    );
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("test.yml"), test).unwrap();
    promtool(shell("promtool test rules \"$0\"", 0).arg(dir.path().join("test.yml")));
}

#[track_caller]
fn promtool(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
}

#[track_caller]
fn expect_alerts(before: &Scrape, after: &Scrape, names: &[&str]) {
    let samples: Vec<_> = names.iter().map(|name| (format!("{{alertname=\"RedisLock{name}\"}}"), 1.0)).collect();
    expect_samples(before, after, "count by (alertname) (ALERTS{alertstate=\"firing\"})", &samples);
}

#[test]
#[ignore = "needs Prometheus"]
fn the_exporter_has_every_field_and_the_longest_queue_of_any_database() {
    let server = Server::start();
    let (exporter, mut conn) = (Exporter::of(&server, ""), server.conn());
    for (db, waiters) in [(0, 1), (7, 3), (11, 2)] {
        conn.ok(&format!("SELECT {db}"));
        conn.int("LOCK.ACQUIRE k a 600000");
        conn.pipeline((0..waiters).map(|n| format!("LOCK.ACQUIRE k w{n} 1000 KEEPPLACE 60000")));
        conn.ok("DEBUG SLEEP 0.02");
    }
    let (scrape, info) = (exporter.scrape(), conn.run("INFO lock"));
    let fields: Vec<_> = info.lines().filter_map(|line| line.split_once(':')).collect();
    let fields: Vec<_> = fields.into_iter().filter(|(name, _)| *name != "lock_grants_stopped_by").collect();
    assert_eq!(scrape.len(), fields.len() + 3);
    fields.iter().for_each(|(name, number)| assert_eq!(value(&scrape, name).to_string(), *number, "{name}"));
    assert_eq!([value(&scrape, "lock_waiters"), value(&scrape, "lock_longest_queue")], [6.0, 3.0]);
    assert!(value(&scrape, "lock_longest_wait_ms") >= 60.0);
}

#[test]
#[ignore = "needs Prometheus"]
fn the_script_runs_on_a_replica_in_a_cluster_and_at_the_memory_limit() {
    let primary = Server::with("maxmemory 1");
    let in_cluster = Server::with(&format!("cluster-enabled yes\ncluster-port {}", free_port()));
    for server in [&primary.replica(""), &primary, &in_cluster] {
        assert_eq!(value(&Exporter::of(server, "").scrape(), "lock_waiters"), 0.0);
    }
}

#[test]
#[ignore = "needs Prometheus"]
fn a_missing_permission_raises_an_alert_until_the_documented_rule_is_added() {
    let server = Server::start();
    let mut conn = server.conn();
    conn.ok("ACL SETUSER exporter on >change-me +@connection +info +config|get +latency +slowlog +eval");
    let exporter = Exporter::of(&server, "--redis.user exporter --redis.password change-me");
    expect_alerts(&exporter.scrape(), &exporter.scrape(), &["MetricsMissing"]);
    assert!(shell(&documented("redis-cli"), server.port).output().unwrap().status.success());
    expect_alerts(&exporter.scrape(), &exporter.scrape(), &[]);
}

#[test]
#[ignore = "needs Prometheus"]
fn a_server_without_the_module_is_not_reported_as_down() {
    let server = Server::try_start("", |_| ()).unwrap();
    assert_eq!(Exporter::of(&server, "").scrape(), Scrape::from([("redis_up".into(), 1.0)]));
}

#[test]
#[ignore = "needs Prometheus"]
fn each_kind_of_trouble_raises_its_own_alert() {
    let server = Server::start();
    let (exporter, mut conn) = (Exporter::of(&server, ""), server.conn());
    promtool(&mut shell(&documented("promtool"), server.port));
    let mut last = exporter.scrape();
    let mut raises = |names: &[&str]| {
        let scrape = exporter.scrape();
        expect_alerts(&last, &scrape, names);
        last = scrape;
    };
    conn.pipeline((0..50).flat_map(|_| ["LOCK.ACQUIRE k a 60000", "LOCK.RELEASE k a"].map(String::from)));
    raises(&[]);
    conn.fails("LOCK.RELEASE k a", "NOTHELD", "");
    raises(&["Lost"]);
    conn.int("LOCK.ACQUIRE k a 600000");
    conn.fails("LOCK.ACQUIRE k b 1000 BLOCK 0 HOLDING a", "DEADLOCK", "");
    raises(&["Deadlocks"]);
    let mut slow = server.blocked("LOCK.ACQUIRE k b 600000 BLOCK 0");
    conn.expect("LOCK.ACQUIRE k c 1000 BLOCK 1100", "nil");
    conn.expect("LOCK.RELEASE k a", "0");
    slow.read_int();
    raises(&["WaitsSlow"]);
    conn.pipeline((0..101).map(|n| format!("LOCK.ACQUIRE k w{n} 1000 KEEPPLACE 60000")));
    wait_for_waiters(&mut conn, "k", 101);
    raises(&["Hot"]);
    conn.ok("CONFIG SET lock.grace-ms 600000");
    raises(&["GrantsStopped", "Hot"]);
    conn.ok("CONFIG SET lock.grace-ms 0");
    raises(&["Hot"]);

    // Rather than wait a minute.
    last.iter_mut().filter(|(name, _)| name.contains("lock_longest_wait_ms")).for_each(|(_, ms)| *ms += 60_000.0);
    expect_alerts(&last, &last, &["Hot", "Stuck"]);
}

#[test]
#[ignore = "needs Prometheus"]
fn a_directory_that_cannot_be_written_raises_an_alert() {
    let dir = tempfile::tempdir().unwrap();
    let server = Server::with(&format!("dir \"{}\"\nlogfile \"\"", dir.path().display()));
    dir.close().unwrap();
    server.conn().int("LOCK.ACQUIRE k a 30000");
    let scrape = Exporter::of(&server, "").scrape();
    expect_alerts(&scrape, &scrape, &["Unprotected"]);
}

#[test]
#[ignore = "needs Prometheus"]
fn the_documented_query_gives_a_percentile() {
    let server = Server::start();
    let (exporter, mut conn) = (Exporter::of(&server, ""), server.conn());
    let before = exporter.scrape();
    conn.int("LOCK.ACQUIRE k a 30");
    conn.eventually("EXISTS k", "0");
    conn.wait_for_info("lock_expired_total", 1);
    // The one hold is in the bucket from 25 to 50 ms.
    let query = format!("round({}, 0.25)", blocks("operations.md", "Prometheus", "promql").concat().trim());
    expect_samples(&before, &exporter.scrape(), &query, &[("{}".into(), 49.75)]);
}
