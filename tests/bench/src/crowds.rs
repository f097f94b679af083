//! What it costs to join and to leave a lock that many tokens hold or wait for.

use std::time::Duration;

use crate::Effort;
use crate::contender::{key, token};
use crate::population::Outcome::{self, Hold, Place};
use crate::results::{CPU, Results};
use crate::uncontended::{BATCH, Bench, TURNS, micros_each};
use crate::wire::{Reply, encode};

pub const JOIN: &str = "to join";
pub const LEAVE: &str = "to leave";

/// A table, and its two rows.
pub struct Comparison {
    pub table: &'static str,
    pub sides: [Crowd; 2],
}

#[derive(Clone, Copy)]
pub struct Crowd {
    pub name: &'static str,
    size: usize,
    members: Members,
}

#[derive(Clone, Copy, PartialEq)]
enum Members {
    /// Behind that many readers. With HOLDING, each member names its own token, which holds another lock.
    Waiters {
        readers: usize,
        sends_holding: bool,
    },
    Readers,
    Permits,
}

const fn crowd(name: &'static str, size: usize, members: Members) -> Crowd {
    Crowd { name, size, members }
}

const fn behind(readers: usize, sends_holding: bool) -> Members {
    Members::Waiters { readers, sends_holding }
}

pub const QUEUE: Comparison = Comparison {
    table: "Join + leave a queue",
    sides: [crowd("10,000 places", 10_000, behind(1, false)), crowd("100,000 places", 100_000, behind(1, false))],
};
pub const READERS: Comparison = Comparison {
    table: "Acquire + release among readers, with a replica",
    sides: [crowd("2,000 readers", 2000, Members::Readers), crowd("40,000 readers", 40_000, Members::Readers)],
};
pub const PERMITS: Comparison = Comparison {
    table: "Acquire + release a permit, with a replica",
    sides: [crowd("1,000 holders", 1000, Members::Permits), crowd("10,000 holders", 10_000, Members::Permits)],
};
pub const HOLDING: Comparison = Comparison {
    table: "Join + leave a queue of 20,000, whose holder is not waiting",
    sides: [crowd("without HOLDING", 20_000, behind(1, false)), crowd("with HOLDING", 20_000, behind(1, true))],
};
pub const HOLDING_BEHIND_READERS: Comparison = Comparison {
    table: "Join + leave a queue of 20,000, whose 1,000 readers are not waiting",
    sides: [crowd("without HOLDING", 20_000, behind(1000, false)), crowd("with HOLDING", 20_000, behind(1000, true))],
};

pub fn run(effort: Effort, results: &mut Results) {
    let (batches, mut rng) = (effort.count(40_000) / TURNS / BATCH, fastrand::Rng::with_seed(1));
    for Comparison { table, sides } in [QUEUE, READERS, PERMITS, HOLDING, HOLDING_BEHIND_READERS] {
        let mut sides = sides.map(|crowd| {
            let mut bench = Bench::start("");
            let replica = (crowd.outcome() == Hold).then(|| bench.server.replica(""));
            let members: Vec<_> = (0..effort.count(crowd.size).max(BATCH)).collect();
            crowd.gather(&mut bench, &members);
            (crowd, bench, members, replica)
        });
        for _ in 0..effort.rounds {
            let mut cpu = [[Duration::ZERO; 2]; 2];
            for _ in 0..TURNS {
                for ((crowd, bench, members, _), [join, leave]) in sides.iter_mut().zip(&mut cpu) {
                    for _ in 0..batches {
                        (0..BATCH).for_each(|at| {
                            let other = rng.usize(at..members.len());
                            members.swap(at, other);
                        });
                        *leave += bench.cpu_for(|bench| crowd.leave(bench, &members[..BATCH]));
                        *join += bench.cpu_for(|bench| crowd.join(bench, &members[..BATCH]));
                    }
                }
            }
            for ((crowd, ..), cpu) in sides.iter().zip(cpu) {
                let [join, leave] = cpu.map(|cpu| micros_each(cpu, TURNS * batches * BATCH));
                results.add(table, crowd.name, &[(CPU, join + leave), (JOIN, join), (LEAVE, leave)]);
            }
        }
    }
}

impl Crowd {
    fn outcome(&self) -> Outcome {
        if matches!(self.members, Members::Waiters { .. }) { Place } else { Hold }
    }

    fn gather(&self, bench: &mut Bench, members: &[usize]) {
        if let Members::Waiters { readers, .. } = self.members {
            Hold.fill(&mut bench.wire, readers, &["SHARED"], |reader| (0, members.len() + reader));
            Hold.fill(&mut bench.wire, members.len(), &[], |member| (member + 1, member));
        }
        members.chunks(BATCH).for_each(|batch| self.join(bench, batch));
    }

    fn join(&self, bench: &mut Bench, members: &[usize]) {
        let key = key(0);
        for token in members.iter().copied().map(token) {
            let options: &[&str] = match self.members {
                Members::Waiters { sends_holding: true, .. } => &["HOLDING", &token],
                Members::Waiters { .. } => &[],
                Members::Readers => &["SHARED"],
                Members::Permits => &["PERMITS", "3", "OF", "1000000"],
            };
            self.outcome().ask(&mut bench.wire, &key, &token, options);
        }
        bench.wire.exchange(members.len()).iter().for_each(|reply| self.outcome().check(reply));
    }

    fn leave(&self, bench: &mut Bench, members: &[usize]) {
        let (command, expected) = if self.outcome() == Place { ("LOCK.CANCEL", 1) } else { ("LOCK.RELEASE", 0) };
        members.iter().for_each(|&member| encode(&mut bench.wire.out, &[command, &key(0), &token(member)]));
        bench.wire.exchange(members.len()).iter().for_each(|reply| assert_eq!(*reply, Reply::Integer(expected)));
    }
}
