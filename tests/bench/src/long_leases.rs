//! What the restart guard costs: little for a lease that its horizon covers, and a write for each change to a longer one.

use std::time::Duration;

use crate::Effort;
use crate::contender::Kind;
use crate::modules::Module;
use crate::results::{CPU, Results};
use crate::uncontended::{BATCH, Bench, TURNS, micros_each};

pub const ONE_AT_A_TIME: &str = "Acquire + release with 20-minute leases, one call at a time";
pub const PIPELINED: &str = "Acquire + release with 20-minute leases, pipelined";
pub const GUARDED: &str = "LOCK";
pub const UNGUARDED: &str = "LOCK, with lock.restart-guard no";

pub fn run(effort: Effort, modules: &[Module], results: &mut Results) {
    let servers = modules.iter().map(|module| (module.row(GUARDED), module.start("")));
    let servers = servers.chain([(UNGUARDED.into(), modules[0].start("lock.restart-guard no"))]);
    let mut benches: Vec<_> =
        servers.map(|(name, server)| (name, Bench { lease_ms: "1200000", ..Bench::on(server) })).collect();
    for (table, batch, pairs) in [(ONE_AT_A_TIME, 1, 20_000), (PIPELINED, BATCH, 80_000)] {
        let batches = effort.count(pairs) / batch / TURNS;
        for _ in 0..effort.rounds {
            let mut totals = vec![Duration::ZERO; benches.len()];
            for _ in 0..TURNS {
                for ((_, bench), cpu) in benches.iter_mut().zip(&mut totals) {
                    *cpu += bench
                        .cpu_for(|bench| (0..batches).for_each(|_| _ = bench.cycle(Kind::LockResendable, 0..batch)));
                }
            }
            for ((name, _), cpu) in benches.iter().zip(totals) {
                results.add(table, name, &[(CPU, micros_each(cpu, batch * batches * TURNS))]);
            }
        }
    }
}
