//! The set-ups, and what docs/safety.md promises for each.

use std::time::Duration;

use lock_harness::{Cluster, Proxy, Sentinels, Server};

use crate::nemesis::Fault;

pub const LEASE: Duration = Duration::from_millis(600);
/// In different slots.
pub const KEYS: [&str; 3] = ["a", "b", "c"];
/// Taken together, in either order. They share a slot, since a deadlock is only seen within one primary.
pub const PAIR: [&str; 2] = ["{a}x", "{a}y"];

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Setup {
    Single,
    SentinelGrace,
    SentinelWait,
    Cluster,
    ClusterGrace,
    Redlock,
}

pub enum Topology {
    /// Each behind a proxy.
    Independent(Vec<(Server, Proxy)>),
    Sentinels(Sentinels),
    Cluster(Cluster),
}

impl Setup {
    /// The faults that it must survive, beside stopped and killed clients.
    pub fn faults(self) -> &'static [Fault] {
        use Fault::*;
        match self {
            Self::Single => &[Crash, DropReplies, FreezeServer, CutConnections, PauseWrites, BlackHole],
            Self::SentinelGrace => &[LosePrimary, FencedFailover, CutConnections],
            Self::SentinelWait => &[LosePrimary, FreezePrimaryUntilReplaced, PlannedFailover, CutConnections],
            Self::Cluster => &[Reshard, PlannedFailover, FreezeServer, CutConnections, PauseWrites],
            Self::ClusterGrace => &[LosePrimary, Reshard, CutConnections],
            Self::Redlock => &[Crash, FreezeServer, DropReplies, BlackHole, CutConnections],
        }
    }

    /// Sentinel takes about a second to promote, and a lease that ended sooner would hide a missing grace period.
    pub fn lease(self) -> Duration {
        if self == Self::SentinelGrace { LEASE * 3 } else { LEASE }
    }

    /// Whether every acknowledged write outlives those faults.
    pub fn keeps_every_write(self) -> bool {
        matches!(self, Self::Single | Self::Cluster)
    }

    pub fn start(self) -> Topology {
        let durable = "appendonly yes\nappendfsync always";
        let grace = format!("lock.grace-ms {}", self.lease().as_millis());
        let proxied = |count| {
            let with_proxy = |server: Server| (Proxy::to(server.port), server);
            Topology::Independent(
                (0..count).map(|_| with_proxy(Server::with(durable))).map(|(proxy, server)| (server, proxy)).collect(),
            )
        };
        let cluster =
            |config: &str| Topology::Cluster(Cluster::start(3, true, &format!("cluster-node-timeout 2000\n{config}")));
        match self {
            Self::Single => proxied(1),
            Self::Redlock => proxied(3),
            Self::SentinelGrace => Topology::Sentinels(Sentinels::start(&grace)),
            Self::SentinelWait => Topology::Sentinels(Sentinels::start(durable)),
            // A freeze on a busy machine must not turn into an unplanned failover.
            Self::Cluster => cluster("cluster-replica-no-failover yes"),
            Self::ClusterGrace => cluster(&format!("{grace}\ncluster-replica-validity-factor 0")),
        }
    }
}

impl Topology {
    /// What a client is configured with.
    pub fn ports(&self) -> Vec<u16> {
        match self {
            Self::Independent(nodes) => nodes.iter().map(|(_, proxy)| proxy.port).collect(),
            Self::Sentinels(sentinels) => sentinels.sentinels.iter().map(|sentinel| sentinel.port).collect(),
            Self::Cluster(cluster) => cluster.nodes.iter().map(|node| node.port).collect(),
        }
    }

    pub fn servers(&mut self) -> Vec<&mut Server> {
        match self {
            Self::Independent(nodes) => nodes.iter_mut().map(|(server, _)| server).collect(),
            Self::Sentinels(sentinels) => sentinels.servers.iter_mut().collect(),
            Self::Cluster(cluster) => cluster.nodes.iter_mut().collect(),
        }
    }
}
