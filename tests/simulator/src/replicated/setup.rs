//! An episode's servers, network, disks and clients' habits.

use fastrand::Rng;

use crate::action::{chance, pick};
use lock_core::lock::{Millis, Mode};

pub const SECOND: i64 = 1_000_000;
pub const MOST_MACHINES: usize = 3;
/// The horizon covers this much of a lease.
pub const LONG_LEASE_MS: Millis = 60_000;

/// Who promotes a replica.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Supervisor {
    Operator,
    Sentinel,
    Cluster,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Persistence {
    None,
    Snapshots,
    AofEverySecond,
    AofAlways,
}

#[derive(Debug)]
pub struct Setup {
    pub machines: usize,
    pub supervisor: Supervisor,
    /// The Sentinels, or the cluster's other primaries.
    pub voters: usize,
    /// `down-after-milliseconds`, or `cluster-node-timeout`.
    pub down_after_us: i64,
    /// The machine with `cluster-replica-no-failover`.
    pub never_promoted: Option<usize>,
    pub replica_timeout_ms: Millis,
    pub persistence: Persistence,
    pub longest_sync_us: i64,
    /// Each way, between a primary and a replica.
    pub longest_lag_us: i64,
    pub longest_pass_us: i64,
    pub dbs: usize,
    pub keys_per_db: usize,
    pub tokens: usize,
    pub modes: Vec<Mode>,
    /// Each lease is between half of one of these and all of it.
    pub leases_ms: Vec<Millis>,
    /// Each of these is out of 100. With few commands, servers idle and holds go unrenewed from one fault to the next.
    pub command_odds: u8,
    pub release_odds: u8,
    pub replicas_odds: u8,
    pub mailbox_odds: u8,
    pub has_operator: bool,
    /// Whether one token sends nothing while its lease runs, so that nothing writes its hold again.
    pub has_silent_holder: bool,
}

impl Setup {
    pub fn new(rng: &mut Rng) -> Self {
        use {Persistence as P, Supervisor as S};
        let machines = pick(rng, &[1, 2, 2, 3, 3]);
        let supervisor = pick(rng, &[S::Operator, S::Sentinel, S::Sentinel, S::Cluster, S::Cluster]);
        let supervisor = if machines == 1 && supervisor == S::Sentinel { S::Operator } else { supervisor };
        let is_cluster = supervisor == S::Cluster;
        let mut leases_ms: Vec<_> = [300, 3000, 30_000, 70_000, 200_000].into_iter().filter(|_| rng.bool()).collect();
        leases_ms.push(pick(rng, &[3000, 30_000, 200_000]));
        let modes = [Mode::EXCLUSIVE, Mode::EXCLUSIVE, Mode::SHARED, Mode::limited(2)];
        let short_timeout_ms = match supervisor {
            S::Operator => 12_000,
            // A partition of up to 4 s can go unnoticed, and the demotion comes up to 11 s after it.
            S::Sentinel => 15_000,
            S::Cluster => 5000,
        };
        Self {
            machines,
            supervisor,
            voters: match supervisor {
                S::Operator => 0,
                S::Sentinel => pick(rng, &[3, 3, 5]),
                S::Cluster => pick(rng, &[2, 2, 3, 4]),
            },
            down_after_us: pick(rng, &[1, 2, 5, 15]) * SECOND,
            never_promoted: (is_cluster && machines == 3 && chance(rng, 30)).then_some(2),
            replica_timeout_ms: pick(rng, &[15_000, 15_000, short_timeout_ms]),
            persistence: pick(rng, &[P::None, P::None, P::Snapshots, P::Snapshots, P::AofEverySecond, P::AofAlways]),
            longest_sync_us: pick(rng, &[1000, 20_000, 200_000, 1_500_000]),
            longest_lag_us: pick(rng, &[200, 10_000, 300_000]),
            longest_pass_us: pick(rng, &[1, 2, 4]) * SECOND / 2,
            dbs: if is_cluster { 1 } else { 2 },
            keys_per_db: rng.usize(1..=3),
            tokens: rng.usize(2..=6),
            modes: (0..rng.usize(1..=3)).map(|_| pick(rng, &modes)).collect(),
            leases_ms,
            command_odds: pick(rng, &[8, 30, 70, 70, 70]),
            release_odds: pick(rng, &[5, 20, 40]),
            replicas_odds: pick(rng, &[0, 0, 15]),
            mailbox_odds: pick(rng, &[0, 0, 30, 90]),
            has_operator: rng.bool(),
            has_silent_holder: rng.bool(),
        }
    }

    pub fn keys(&self) -> usize {
        self.dbs * self.keys_per_db
    }

    /// How many replicas count while nothing is wrong.
    pub fn promotable(&self) -> usize {
        self.machines - 1 - usize::from(self.never_promoted.is_some())
    }

    /// A write can find a sync running, and then needs the next one.
    pub fn disk_wait_us(&self) -> i64 {
        2 * (self.longest_sync_us + 1000)
    }
}
