//! What each lock, place, reader and tie adds to the server's `used_memory`.

use lock_harness::{Conn, wait_until};

use crate::Effort;
use crate::contender::{Kind, LEASE_MS, key, token};
use crate::modules::Module;
use crate::population::Outcome::{Hold, Place};
use crate::population::TIE;
use crate::results::Results;
use crate::uncontended::{Bench, in_batches};
use crate::wire::{Reply, Wire, encode};

pub const TABLE: &str = "Memory, on each of 100,000 locks";
pub const BYTES: &str = "bytes";
pub const STRING: &str = "a string key with a TTL";
pub const LOCK: &str = "a held lock";
pub const FIRST_WAITER: &str = "its first waiter";
pub const CALLS: &str = "Memory, for each of 900 calls that wait for one lock";
pub const IN_MAILBOX: &str = "in a mailbox";
pub const ON_CONNECTION: &str = "on a connection of its own";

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
    waiting_calls(effort.count(900), &mut start(&modules[0]), results);
}

fn waiting_calls(count: usize, bench: &mut Bench, results: &mut Results) {
    let mut conn = bench.server.conn();
    let ask = |wire: &mut Wire, lock, number, more: &[&str]| {
        let call = ["LOCK.ACQUIRE", &key(lock), &token(number), LEASE_MS, "DEPTH", "1", "BLOCK", "0"];
        encode(&mut wire.out, &[&call, more].concat());
    };
    Hold.fill(&mut bench.wire, 2, &[], |lock| (lock, count));
    let at_start = used_memory(&mut conn);
    for number in 0..count {
        ask(&mut bench.wire, 0, number, &["MAILBOX", &token(0), &number.to_string()]);
        assert_eq!(bench.wire.exchange(1), [Reply::Ok]);
    }
    let with_mailbox = used_memory(&mut conn);
    results.add(CALLS, IN_MAILBOX, &[(BYTES, (with_mailbox - at_start) as f64 / count as f64)]);

    let mut wires: Vec<_> = (0..count).map(|_| Wire::open(bench.server.port)).collect();
    for (number, wire) in wires.iter_mut().enumerate() {
        ask(wire, 1, number, &[]);
        wire.exchange(0);
    }
    conn.wait_for_info("blocked_clients", count);
    results.add(CALLS, ON_CONNECTION, &[(BYTES, (used_memory(&mut conn) - with_mailbox) as f64 / count as f64)]);
}
