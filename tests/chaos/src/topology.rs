//! The running servers of a set-up.

use lock_harness::{Cluster, Network, Proxy, Sentinels, Server};

/// After this much silence, Sentinel and Cluster take a node for dead.
pub const FAILURE_TIMEOUT_MS: u64 = 3000;
pub const SHARDS: usize = 3;

pub enum Topology {
    /// Each behind a proxy.
    Independent(Vec<(Server, Proxy)>),
    Sentinels(Sentinels, Network),
    Cluster(Cluster, Network),
}

impl Topology {
    /// What a client is configured with.
    pub fn ports(&self) -> Vec<u16> {
        match self {
            Self::Independent(nodes) => nodes.iter().map(|(_, proxy)| proxy.port).collect(),
            Self::Sentinels(group, _) => group.sentinels.iter().map(|sentinel| sentinel.port).collect(),
            Self::Cluster(cluster, _) => cluster.nodes.iter().map(|node| node.port).collect(),
        }
    }

    /// Those that hold data.
    pub fn servers(&self) -> Vec<&Server> {
        match self {
            Self::Independent(nodes) => nodes.iter().map(|(server, _)| server).collect(),
            Self::Sentinels(group, _) => group.servers.iter().collect(),
            Self::Cluster(cluster, _) => cluster.nodes.iter().collect(),
        }
    }

    pub fn sentinels(&self) -> &[Server] {
        if let Self::Sentinels(group, _) = self { &group.sentinels } else { &[] }
    }

    pub fn server(&mut self, index: usize) -> &mut Server {
        match self {
            Self::Independent(nodes) => &mut nodes[index].0,
            Self::Sentinels(group, _) => &mut group.servers[index],
            Self::Cluster(cluster, _) => &mut cluster.nodes[index],
        }
    }

    /// A primary's replica, or a replica's primary. The two only ever trade places.
    pub fn partner(&self, index: usize) -> usize {
        match self {
            Self::Independent(_) => unreachable!("it has no replica"),
            Self::Sentinels(..) => 1 - index,
            Self::Cluster(..) => (index + SHARDS) % (2 * SHARDS),
        }
    }

    pub fn network(&self) -> &Network {
        match self {
            Self::Independent(_) => unreachable!("its servers do not talk to each other"),
            Self::Sentinels(_, network) | Self::Cluster(_, network) => network,
        }
    }
}
