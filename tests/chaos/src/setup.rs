//! The set-ups, and what docs/safety.md promises for each.

use std::time::Duration;

use lock_harness::{Cluster, Network, Proxy, Sentinels, Server};

use crate::nemesis::Fault;
use crate::topology::{FAILURE_TIMEOUT_MS, SHARDS, Topology};

pub const LEASE: Duration = Duration::from_millis(600);
/// In different slots.
pub const KEYS: [&str; 3] = ["a", "b", "c"];
/// Taken together, in either order. They share a slot, since a deadlock is only seen within one primary.
pub const PAIR: [&str; 2] = ["{a}x", "{a}y"];

const UNPROTECTED: &str = "lock.replica-timeout-ms 0\nlock.restart-guard no";

/// No set-up has a setting of the module, and no client asks for replicas.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Setup {
    /// One server that syncs every write.
    Single,
    /// One server that keeps nothing.
    NoPersistence,
    /// A primary, a replica and three Sentinels, with no persistence.
    Sentinel,
    /// Three primaries with a replica each, and no persistence.
    Cluster,
    /// A Cluster that fails over only when it is told to, and so loses no write.
    Resharding,
    /// Three servers that sync every write.
    Redlock,
}

impl Setup {
    /// The faults that it must survive, beside stopped and killed clients: those that even the shortest run has, and
    /// those that follow if there is time.
    pub fn faults(self) -> (&'static [Fault], &'static [Fault]) {
        use Fault::*;
        match self {
            Self::Single => (&[Crash, DropReplies, FreezeServer, CutConnections, PauseWrites, BlackHole], &[]),
            Self::NoPersistence => (&[Crash, CrashAfterSnapshot], &[Shutdown, FreezeServer, DropReplies, PauseWrites]),
            Self::Sentinel => (
                &[PlannedFailover, LosePrimary],
                &[RestartDuringFailover, FreezePrimary, Crash, CutConnections, PauseWrites, KillReplica, Partition],
            ),
            Self::Cluster => (
                &[LosePrimary, PlannedFailover],
                &[
                    ForcedFailover,
                    Reshard,
                    RestartDuringFailover,
                    FreezePrimary,
                    Crash,
                    CutConnections,
                    PauseWrites,
                    KillReplica,
                    Partition,
                ],
            ),
            Self::Resharding => (&[Reshard, PlannedFailover, FreezeServer, CutConnections, PauseWrites], &[]),
            Self::Redlock => (&[Crash, FreezeServer, DropReplies, BlackHole, CutConnections], &[]),
        }
    }

    /// Where a fault can lose holds, jobs run too. Their lease outlasts a restart or a failover, or a lost hold would
    /// be over before anyone could be granted a second.
    pub fn job_lease(self) -> Option<Duration> {
        match self {
            Self::NoPersistence => Some(Duration::from_secs(3)),
            Self::Sentinel | Self::Cluster => Some(Duration::from_secs(10)),
            Self::Single | Self::Resharding | Self::Redlock => None,
        }
    }

    /// Whether every acknowledged write outlives those faults.
    pub fn keeps_every_write(self) -> bool {
        matches!(self, Self::Single | Self::Resharding)
    }

    /// Whether a replica can be promoted unasked, and so has to confirm grants.
    pub fn fails_over(self) -> bool {
        matches!(self, Self::Sentinel | Self::Cluster)
    }

    /// The clients' limit on connecting, and on a reply. Where replicas confirm, a TRYAGAIN can take a second.
    pub fn timeout(self) -> Duration {
        Duration::from_millis(if self.fails_over() { 1500 } else { 400 })
    }

    /// The longest rest between a client's turns. On a saturated machine, nodes would fail over with no fault.
    pub fn rest(self) -> Duration {
        Duration::from_millis(if self.fails_over() { 60 } else { 4 })
    }

    pub fn start(self, is_protected: bool) -> Topology {
        let module = if is_protected { "" } else { UNPROTECTED };
        let durable = "appendonly yes\nappendfsync always";
        let proxied = |count, config: &str| {
            let with_proxy = |server: Server| (Proxy::to(server.port), server);
            let nodes = (0..count).map(|_| with_proxy(Server::with(&format!("{config}\n{module}"))));
            Topology::Independent(nodes.map(|(proxy, server)| (server, proxy)).collect())
        };
        let cluster = |config: &str| {
            let network = Network::default();
            let config = format!("cluster-node-timeout {FAILURE_TIMEOUT_MS}\n{config}\n{module}");
            Topology::Cluster(Cluster::start_in(&network, SHARDS, &config), network)
        };
        match self {
            Self::Single => proxied(1, durable),
            Self::NoPersistence => proxied(1, ""),
            Self::Redlock => proxied(3, durable),
            Self::Sentinel => {
                let network = Network::default();
                Topology::Sentinels(Sentinels::start_in(&network, module, FAILURE_TIMEOUT_MS), network)
            }
            Self::Cluster => cluster(""),
            // A freeze on a busy machine must not turn into an unplanned failover.
            Self::Resharding => cluster("cluster-replica-no-failover yes"),
        }
    }
}
