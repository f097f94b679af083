//! The targets. A ratio is taken within each round, and then summarised.

use serde_json::{Value, json};

use crate::contended::{self, GRANTS, JAIN, POLLING_1_MS};
use crate::contender::Kind;
use crate::results::{CPU, Results, summary, with_spread};
use crate::scale::{BYTES, CROWD, HELD, PLACES, QUEUE, READERS};
use crate::uncontended::PIPELINED;

#[derive(Clone, Copy)]
enum Bound {
    AtMost(f64),
    AtLeast(f64),
}

pub struct Target {
    what: &'static str,
    bound: Bound,
    samples: Vec<f64>,
}

impl Target {
    fn is_met(&self) -> bool {
        match self.bound {
            Bound::AtMost(limit) => summary(&self.samples)[0] <= limit,
            Bound::AtLeast(limit) => summary(&self.samples)[0] >= limit,
        }
    }

    fn bound(&self) -> String {
        match self.bound {
            Bound::AtMost(limit) => format!("≤ {limit}"),
            Bound::AtLeast(limit) => format!("≥ {limit}"),
        }
    }
}

fn divide(above: Option<Vec<f64>>, below: Option<Vec<f64>>) -> Option<Vec<f64>> {
    Some(above?.iter().zip(below?).map(|(above, below)| above / below).collect())
}

/// Those that the parts which ran can answer.
pub fn evaluate(results: &Results) -> Vec<Target> {
    use Bound::{AtLeast, AtMost};
    let get = |table: &str, contender, metric| results.get(table, contender, metric).map(<[f64]>::to_vec);
    let ratio = |table: &str, above, below, metric| divide(get(table, above, metric), get(table, below, metric));
    let [lock, floor, list] = [Kind::Lock, Kind::Floor, Kind::ListItem].map(Kind::name);
    let growth = |contender| divide(get(HELD[1], contender, CPU), get(HELD[0], contender, CPU));
    let (some, many) = (contended::table(64), contended::table(4096));
    let all = [
        ("CPU per pipelined pair: LOCK / SET + DEL", AtMost(1.4), ratio(PIPELINED, lock, floor, CPU)),
        ("the same: SET NX + Lua / LOCK", AtLeast(1.25), ratio(PIPELINED, Kind::Recipe.name(), lock, CPU)),
        ("the same: reentrant Lua / LOCK", AtLeast(2.2), ratio(PIPELINED, Kind::ReentrantLua.name(), lock, CPU)),
        ("Bytes per held lock: LOCK / string", AtMost(1.5), ratio(HELD[1], lock, floor, BYTES)),
        ("CPU per hand-over, 64 clients: LOCK / BLPOP", AtMost(1.2), ratio(&some, lock, list, CPU)),
        ("CPU per hand-over, 4096 clients: LOCK / BLPOP", AtMost(1.2), ratio(&many, lock, list, CPU)),
        ("Grants/s, 64 clients: LOCK / BLPOP", AtLeast(0.9), ratio(&some, lock, list, GRANTS)),
        ("Grants/s, 64 clients: LOCK / polling at 1 ms", AtLeast(3.0), ratio(&some, lock, POLLING_1_MS, GRANTS)),
        ("Jain's index, 64 clients", AtLeast(0.99), get(&some, lock, JAIN)),
        (
            "Growth in CPU from 100,000 to 1,000,000 held: LOCK's / SET's",
            AtMost(1.0),
            divide(growth(lock), growth(floor)),
        ),
        ("CPU to leave + join: 100,000 / 10,000 places", AtMost(1.5), ratio(QUEUE, PLACES[1], PLACES[0], CPU)),
        ("CPU per reader: 40,000 / 2,000 readers", AtMost(2.0), ratio(CROWD, READERS[1], READERS[0], CPU)),
    ];
    all.into_iter().filter_map(|(what, bound, samples)| Some(Target { what, bound, samples: samples? })).collect()
}

pub fn table(targets: &[Target]) -> String {
    let row = |target: &Target| {
        let verdict = if target.is_met() { "met" } else { "**missed**" };
        format!("| {} | {} | {} | {verdict} |\n", target.what, target.bound(), with_spread(&target.samples))
    };
    format!(
        "## Targets\n\n| | target | measured | |\n|---|---:|---:|---|\n{}",
        targets.iter().map(row).collect::<String>()
    )
}

pub fn json(targets: &[Target]) -> Value {
    let one = |target: &Target| {
        json!({
            "what": target.what,
            "target": target.bound(),
            "median": summary(&target.samples)[0],
            "samples": target.samples,
            "met": target.is_met(),
        })
    };
    targets.iter().map(one).collect()
}
