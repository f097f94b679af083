//! The figures that sum a run up, some with a target. A ratio is taken within each round, and then summarised.

use serde_json::{Value, json};

use crate::contended::{self, GRANTS, JAIN, POLLING_1_MS};
use crate::contender::Kind;
use crate::crowds::{self, Comparison, JOIN, LEAVE};
use crate::instructions::{CONNECTION, HAND_OVER, NO_MODULE, NO_TIES, ONE_TIE, OWN, PAIR, READER, TOTAL};
use crate::modules::OTHER;
use crate::results::{CPU, Results, summary, with_spread};
use crate::scale::{BYTES, HELD};
use crate::uncontended::{ONE_AT_A_TIME, PIPELINED};
use crate::watch::{WAIT, YARDSTICK};
use crate::{long_leases, memory, replicas, searches, stalls, timers, waiters};

use Bound::{AtLeast, AtMost, Unbounded};

#[derive(Clone, Copy)]
enum Bound {
    AtMost(f64),
    AtLeast(f64),
    Unbounded,
}

pub struct Ratio {
    pub what: String,
    bound: Bound,
    pub samples: Vec<f64>,
}

/// One per round, if the part that measures them has run.
type Samples = Option<Vec<f64>>;
type Row = (String, Bound, Samples);

const LOCK: &str = Kind::LockResendable.name();
const BARE: &str = Kind::Lock.name();
const FLOOR: &str = Kind::Floor.name();
const LIST: &str = Kind::ListItem.name();

impl Ratio {
    fn is_met(&self) -> Option<bool> {
        match self.bound {
            AtMost(limit) => Some(summary(&self.samples)[0] <= limit),
            AtLeast(limit) => Some(summary(&self.samples)[0] >= limit),
            Unbounded => None,
        }
    }

    fn bound(&self) -> Option<String> {
        match self.bound {
            AtMost(limit) => Some(format!("≤ {limit}")),
            AtLeast(limit) => Some(format!("≥ {limit}")),
            Unbounded => None,
        }
    }
}

fn row(what: &str, bound: Bound, samples: Samples) -> Row {
    (what.into(), bound, samples)
}

fn divide(above: Samples, below: Samples) -> Samples {
    Some(above?.iter().zip(below?).map(|(above, below)| above / below).collect())
}

impl Results {
    fn samples(&self, table: &str, contender: &str, metric: &str) -> Samples {
        self.get(table, contender, metric).map(<[f64]>::to_vec)
    }

    fn ratio(&self, table: &str, above: &str, below: &str, metric: &str) -> Samples {
        divide(self.samples(table, above, metric), self.samples(table, below, metric))
    }

    fn growth(&self, Comparison { table, sides: [first, second] }: Comparison, metric: &str) -> Samples {
        self.ratio(table, second.name, first.name, metric)
    }

    /// Of the rows that begin this way, the one with the longest median wait, over the table's yardstick.
    fn worst_wait(&self, table: &str, start: &str) -> Samples {
        let rows = self.0.iter().filter(|series| series.table == table && series.metric == WAIT);
        let rows = rows.filter(|series| series.contender.starts_with(start) && !series.contender.ends_with(OTHER));
        let worst = rows.max_by(|a, b| summary(&a.samples)[0].total_cmp(&summary(&b.samples)[0]))?;
        self.ratio(table, &worst.contender, YARDSTICK, WAIT)
    }
}

/// The user's page has a table for each of these, under the heading given here.
pub fn for_users(results: &Results) -> [(&'static str, Vec<Ratio>); 5] {
    [
        ("A free lock", uncontended(results)),
        ("A busy lock", contended(results)),
        ("What safety costs", safety(results)),
        ("Memory", memory(results)),
        ("Rust", rust_client(results)),
    ]
    .map(|(heading, rows)| (heading, measured(rows)))
}

/// Those that the parts which ran can answer.
pub fn all(results: &Results) -> Vec<Ratio> {
    let for_maintainers = [details, scale, waits, between_builds].into_iter().flat_map(|rows| measured(rows(results)));
    for_users(results).into_iter().flat_map(|(_, ratios)| ratios).chain(for_maintainers).collect()
}

fn measured(rows: Vec<Row>) -> Vec<Ratio> {
    rows.into_iter().filter_map(|(what, bound, samples)| Some(Ratio { what, bound, samples: samples? })).collect()
}

fn uncontended(results: &Results) -> Vec<Row> {
    let cpu = |above, below| results.ratio(PIPELINED, above, below, CPU);
    vec![
        row("CPU, pipelined: LOCK / SET NX + DEL", Unbounded, cpu(LOCK, FLOOR)),
        row("the same, without DEPTH and FENCE", AtMost(1.4), cpu(BARE, FLOOR)),
        row("CPU, pipelined: SET NX + Lua / LOCK", AtLeast(1.25), cpu(Kind::Recipe.name(), LOCK)),
        row("CPU, pipelined: reentrant Lua / LOCK", AtLeast(2.2), cpu(Kind::ReentrantLua.name(), LOCK)),
        row(
            "CPU, one call at a time: SET NX + Lua / LOCK",
            Unbounded,
            results.ratio(ONE_AT_A_TIME, Kind::Recipe.name(), LOCK, CPU),
        ),
        row("CPU, pipelined: SET NX + native compare-and-delete / LOCK", Unbounded, cpu(Kind::Native.name(), LOCK)),
    ]
}

fn contended(results: &Results) -> Vec<Row> {
    let some = &contended::table(64);
    vec![
        row("CPU per hand-over, 64 clients: LOCK / BLPOP", AtMost(1.1), results.ratio(some, LOCK, LIST, CPU)),
        row("Grants/s, 64 clients: LOCK / BLPOP", AtLeast(0.9), results.ratio(some, LOCK, LIST, GRANTS)),
        row(
            "Grants/s, 64 clients: LOCK / polling at 1 ms",
            AtLeast(3.0),
            results.ratio(some, LOCK, POLLING_1_MS, GRANTS),
        ),
        row("Fairness among 64 clients, by Jain's index (1 is even)", AtLeast(0.99), results.samples(some, LOCK, JAIN)),
    ]
}

fn safety(results: &Results) -> Vec<Row> {
    let confirmed = |clients, other| results.ratio(&replicas::table(clients), replicas::CONFIRMED, other, GRANTS);
    let guarded = |table| results.ratio(table, long_leases::GUARDED, long_leases::UNGUARDED, CPU);
    vec![
        row("Grants/s, 50 clients: confirmed / unconfirmed", AtLeast(0.8), confirmed(50, replicas::UNCONFIRMED)),
        row("Grants/s, 50 clients: confirmed / WAIT after each grant", AtLeast(1.2), confirmed(50, replicas::WAIT)),
        row("Grants/s, 1 client: confirmed / unconfirmed", Unbounded, confirmed(1, replicas::UNCONFIRMED)),
        row(
            "CPU with 20-minute leases, one call at a time: with / without the guard",
            AtMost(1.1),
            guarded(long_leases::ONE_AT_A_TIME),
        ),
        row("the same, pipelined", Unbounded, guarded(long_leases::PIPELINED)),
    ]
}

fn rust_client(results: &Results) -> Vec<Row> {
    let mut rows = Vec::new();
    let faces = [
        ("blocking", waiters::BLOCKING, [0.55, 0.9, 0.9, 0.95, 0.95]),
        ("async", waiters::ASYNC, [0.75, 0.9, 1.0, 0.95, 0.95]),
    ];
    for (face, name, targets) in faces {
        for (case, target) in waiters::CASES.into_iter().zip(targets) {
            let (count, work_ms, distance) = (case.waiters, case.work_ms, case.distance());
            let what = format!("Grants/s, {count} at a time, {work_ms} ms of work{distance}: {face} / raw");
            rows.push((what, AtLeast(target), results.ratio(&case.table(), name, waiters::RAW, GRANTS)));
        }
    }
    let [on, off] = waiters::CONFIRMATION;
    let confirmed = results.ratio(waiters::REPLICATED, on, off, GRANTS);
    rows.push(row(
        "Grants/s, 200 tasks on free locks, one replica: confirmed / confirmation off",
        AtLeast(0.5),
        confirmed,
    ));
    rows
}

fn memory(results: &Results) -> Vec<Row> {
    let bytes = |table, what| results.samples(table, what, memory::BYTES);
    let held = results.ratio(memory::TABLE, memory::LOCK, memory::STRING, memory::BYTES);
    vec![
        row("Bytes per held lock: LOCK / a string key", AtMost(1.5), held),
        row("Bytes for a lock's first waiter", AtMost(800.0), bytes(memory::TABLE, memory::FIRST_WAITER)),
        row("Bytes for each call that waits in a mailbox", Unbounded, bytes(memory::CALLS, memory::IN_MAILBOX)),
        row("Bytes for each call that blocks a connection", Unbounded, bytes(memory::CALLS, memory::ON_CONNECTION)),
    ]
}

/// More from the parts that the user's page draws on.
fn details(results: &Results) -> Vec<Row> {
    let connection = |with| results.ratio(CONNECTION, with, NO_MODULE, TOTAL);
    let hand_over = |clients, kind| results.ratio(&contended::table(clients), kind, LIST, CPU);
    let confirmed = |clients, other| results.ratio(&replicas::table(clients), replicas::CONFIRMED, other, GRANTS);
    let killed = |metric| results.samples(replicas::KILLED, replicas::CONFIRMED, metric);
    let mut rows = vec![
        row(
            "Instructions for a connection that takes no lock: with / without the module",
            AtMost(1.05),
            connection(NO_TIES),
        ),
        row("the same, while another connection has a tie", Unbounded, connection(ONE_TIE)),
        row("CPU per hand-over, 64 clients, without DEPTH and FENCE: LOCK / BLPOP", AtMost(1.1), hand_over(64, BARE)),
        row("CPU per hand-over, 4096 clients: LOCK / BLPOP", AtMost(1.1), hand_over(4096, LOCK)),
        row("the same with 4096, without DEPTH and FENCE", AtMost(1.1), hand_over(4096, BARE)),
        row(
            "Grants/s, 50 clients: confirmed / WAIT in the ACQUIRE's own write",
            Unbounded,
            confirmed(50, replicas::PIPELINED_WAIT),
        ),
        row("Grants/s, 1 client: confirmed / WAIT after each grant", Unbounded, confirmed(1, replicas::WAIT)),
        row("Lost of 1,000 renewed holds of 30 s when the replica is killed", AtMost(0.0), killed(replicas::LOST)),
        row("meanwhile, the pause in grants beyond the timeout, ms", AtMost(1000.0), killed(replicas::LATE_MS)),
        row(
            "Bytes per lock held for an hour: LOCK / a string key",
            AtMost(1.5),
            results.ratio(HELD[1], BARE, FLOOR, BYTES),
        ),
    ];
    let [alone, .., crowd] = waiters::CASES.map(waiters::Case::table);
    for name in [waiters::BLOCKING, waiters::ASYNC] {
        let connections = results.samples(&crowd, name, waiters::CONNECTIONS);
        rows.push((format!("{name}: connections for 1000 waiters"), AtMost(2.0), connections));
        let commands = results.samples(&alone, name, waiters::COMMANDS);
        rows.push((format!("{name}: commands to take and free a free lock"), AtMost(2.01), commands));
    }
    rows
}

fn scale(results: &Results) -> Vec<Row> {
    let growth = |contender| divide(results.samples(HELD[1], contender, CPU), results.samples(HELD[0], contender, CPU));
    let idle = |metric| results.samples(timers::IDLE, timers::IDLE_PLACES, metric);
    let flood = |metric| results.samples(timers::FLOOD, BARE, metric);
    vec![
        row(
            "Growth in CPU from 100,000 to 1,000,000 held: LOCK's / SET's",
            AtMost(1.0),
            divide(growth(BARE), growth(FLOOR)),
        ),
        row("CPU to join + leave: 100,000 / 10,000 places", AtMost(1.5), results.growth(crowds::QUEUE, CPU)),
        row("CPU per reader: 40,000 / 2,000 readers", AtMost(2.0), results.growth(crowds::READERS, CPU)),
        row("CPU to grant a permit: 10,000 / 1,000 holders", AtMost(1.5), results.growth(crowds::PERMITS, JOIN)),
        row("CPU to release a permit: 10,000 / 1,000 holders", AtMost(1.5), results.growth(crowds::PERMITS, LEAVE)),
        row("CPU to join 20,000 places: with / without HOLDING", AtMost(3.0), results.growth(crowds::HOLDING, JOIN)),
        row("the same, behind 1,000 readers", AtMost(3.0), results.growth(crowds::HOLDING_BEHIND_READERS, JOIN)),
        row("Idle CPU with a place on each of 100,000 locks, % of a core", AtMost(3.0), idle(timers::IDLE_CPU)),
        row("meanwhile, the latest hand-over after a lease's end, ms", Unbounded, idle(timers::LATE_HAND_OVER)),
        row("meanwhile, the latest renewal, ms", Unbounded, idle(timers::LATE_RENEWAL)),
        row("Lost of 100,000 AUTORENEW holds of 3 s, under a flood of SETs", AtMost(0.0), flood(timers::LOST)),
        row("meanwhile, SETs/s: with / without the holds", Unbounded, flood(timers::SETS_LEFT)),
    ]
}

fn waits(results: &Results) -> Vec<Row> {
    let events = stalls::EVENTS.map(|event| (event.name(), stalls::TABLE, event.name()));
    let calls = [
        ("a deadlock search", searches::TABLE, searches::DEADLOCK),
        ("LOCK.TOP", searches::TABLE, searches::TOP),
        ("LOCK.INFO COUNT 10", searches::TABLE, searches::SHORT_INFO),
    ];
    let wait = |(what, table, start)| {
        (format!("Wait during {what} / during DEL"), AtMost(1.0), results.worst_wait(table, start))
    };
    events.into_iter().chain(calls).map(wait).collect()
}

fn between_builds(results: &Results) -> Vec<Row> {
    let compare = |table: &str, name: &str, metric: &str, bound| {
        let what = format!("{table}, {name}, {metric}: this build / the other");
        (what, bound, results.ratio(table, name, &format!("{name}{OTHER}"), metric))
    };
    vec![
        compare(PAIR, BARE, TOTAL, AtMost(1.03)),
        compare(PAIR, LOCK, TOTAL, AtMost(1.03)),
        compare(READER, BARE, TOTAL, AtMost(1.03)),
        compare(HAND_OVER, LOCK, TOTAL, AtMost(1.03)),
        compare(HAND_OVER, LOCK, OWN, Unbounded),
        compare(long_leases::ONE_AT_A_TIME, long_leases::GUARDED, CPU, AtMost(1.1)),
        compare(memory::TABLE, memory::LOCK, memory::BYTES, AtMost(1.005)),
    ]
}

pub fn table(ratios: &[Ratio]) -> String {
    let row = |ratio: &Ratio| {
        let verdict = ratio.is_met().map_or("", |is_met| if is_met { "met" } else { "**missed**" });
        let bound = ratio.bound().unwrap_or_default();
        format!("| {} | {bound} | {} | {verdict} |\n", ratio.what, with_spread(&ratio.samples))
    };
    format!(
        "## Summary\n\n| | target | measured | |\n|---|---:|---:|---|\n{}",
        ratios.iter().map(row).collect::<String>()
    )
}

pub fn json(ratios: &[Ratio]) -> Value {
    let one = |ratio: &Ratio| {
        json!({
            "what": ratio.what,
            "target": ratio.bound(),
            "median": summary(&ratio.samples)[0],
            "samples": ratio.samples,
            "met": ratio.is_met(),
        })
    };
    ratios.iter().map(one).collect()
}
