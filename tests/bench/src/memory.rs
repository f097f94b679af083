//! What each lock, place, reader and tie adds to the server's `used_memory`.

use lock_harness::{Conn, wait_until};

use crate::Effort;
use crate::contender::{Kind, LEASE_MS};
use crate::modules::Module;
use crate::population::Outcome::{Hold, Place};
use crate::population::TIE;
use crate::results::Results;
use crate::uncontended::{Bench, in_batches};

pub const TABLE: &str = "Memory, on each of 100,000 locks";
pub const BYTES: &str = "bytes";
pub const STRING: &str = "a string key with a TTL";
pub const LOCK: &str = "a held lock";
pub const FIRST_WAITER: &str = "its first waiter";

/// A growing hash table costs memory and idle time until the server has finished moving out of its old half.
pub fn wait_for_rehashing(conn: &mut Conn) {
    wait_until("rehashing is over", || !conn.run("DEBUG HTSTATS 0").contains("rehashing target"));
}

pub fn used_memory(conn: &mut Conn) -> i64 {
    wait_for_rehashing(conn);
    conn.info_int("used_memory")
}

pub fn run(effort: Effort, modules: &[Module], results: &mut Results) {
    let count = effort.count(100_000);
    let mut add = |bench: &mut Bench, row: &str, fill: &dyn Fn(&mut Bench)| {
        let mut conn = bench.server.conn();
        let before = used_memory(&mut conn);
        fill(bench);
        results.add(TABLE, row, &[(BYTES, (used_memory(&mut conn) - before) as f64 / count as f64)]);
    };
    let start = |module: &Module| Bench::on(module.start("latency-tracking no"));
    let hold_all =
        |bench: &mut Bench, kind| in_batches(count).for_each(|keys| _ = bench.acquire_all(kind, keys, LEASE_MS));
    add(&mut start(&modules[0]), STRING, &|bench| hold_all(bench, Kind::Floor));
    for module in modules {
        let bench = &mut start(module);
        add(bench, &module.row(LOCK), &|bench| hold_all(bench, Kind::Lock));
        for (name, first_token) in [(FIRST_WAITER, count), ("its second waiter", 2 * count)] {
            add(bench, &module.row(name), &|bench| Place.fill(&mut bench.wire, count, &[], |n| (n, first_token + n)));
        }
        let bench = &mut start(module);
        Hold.fill(&mut bench.wire, count, &["SHARED"], |n| (n, n));
        let second_reader = |bench: &mut Bench| Hold.fill(&mut bench.wire, count, &["SHARED"], |n| (n, count + n));
        add(bench, &module.row("a second reader"), &second_reader);
        let bench = &mut start(module);
        hold_all(bench, Kind::Lock);
        add(bench, &module.row("a tie"), &|bench| Hold.fill(&mut bench.wire, count, &TIE, |n| (n, n)));
    }
}
