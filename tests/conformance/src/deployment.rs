//! The servers that a scenario runs on.

use std::fmt;

use lock_harness::{Cluster, Conn, Process, Sentinels, Server, wait_until};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Topology {
    Single,
    Sentinel,
    Cluster,
    Redlock,
}

impl fmt::Display for Topology {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&format!("{self:?}").to_lowercase())
    }
}

pub enum Deployment {
    /// One server, or Redlock's three.
    Independent(Vec<Server>),
    Sentinels(Box<Sentinels>),
    /// Two primaries, each with a replica.
    Cluster(Cluster),
}

impl Deployment {
    /// Sentinel and Cluster are as slow to take a node for dead as by default, so a busy machine causes no failover.
    pub fn start(topology: Topology, config: &str) -> Self {
        let deployment = match topology {
            Topology::Single => return Self::Independent(vec![Server::with(config)]),
            Topology::Redlock => return Self::Independent((0..3).map(|_| Server::with(config)).collect()),
            Topology::Sentinel => {
                let group = Sentinels::start(config);
                for sentinel in &group.sentinels {
                    sentinel.conn().ok("SENTINEL SET locks down-after-milliseconds 30000");
                }
                Self::Sentinels(Box::new(group))
            }
            Topology::Cluster => Self::Cluster(Cluster::start(2, true, config)),
        };
        // A new replica is sent nothing until its first acknowledgement, which can take a second.
        for key in ["{a}", "{b}"] {
            let mut conn = deployment.servers()[deployment.primary_of(key)].conn();
            conn.pipeline([format!("SET {key} 1"), format!("DEL {key}")]);
            conn.expect("WAIT 1 0", "1");
        }
        deployment
    }

    /// Those that hold data.
    pub fn servers(&self) -> &[Server] {
        match self {
            Self::Independent(servers) => servers,
            Self::Sentinels(group) => &group.servers,
            Self::Cluster(cluster) => &cluster.nodes,
        }
    }

    pub fn sentinels(&self) -> &[Server] {
        if let Self::Sentinels(group) = self { &group.sentinels } else { &[] }
    }

    pub fn primary_of(&self, key: &str) -> usize {
        match self {
            Self::Independent(_) => 0,
            Self::Sentinels(group) => group.primary(),
            Self::Cluster(cluster) => {
                let serves = |node: &Server| {
                    let has_key = |mut conn: Conn| conn.run(&format!("EXISTS {key}")).len() == 1;
                    !node.process.is_frozen() && Conn::open(&node.url()).is_ok_and(has_key)
                };
                cluster.nodes.iter().position(serves).expect("a living node serves the key")
            }
        }
    }

    pub fn replica_of(&self, primary: usize) -> usize {
        match self {
            Self::Independent(_) => unreachable!("it has no replica"),
            Self::Sentinels(_) => 1 - primary,
            Self::Cluster(cluster) => cluster.replica_of(primary),
        }
    }

    /// Kills or freezes the key's primary once its replica has everything, and promotes that.
    pub fn lose_primary(&mut self, key: &str, stop: fn(&mut Process)) {
        let old = self.primary_of(key);
        let new = self.replica_of(old);
        self.servers()[new].catch_up_with(&self.servers()[old]);
        match self {
            Self::Independent(_) => unreachable!("it has no replica"),
            Self::Sentinels(group) => {
                stop(&mut group.servers[old].process);
                group.fail_over();
            }
            Self::Cluster(cluster) => {
                // It stays in the deployment, for whoever still has its address.
                stop(&mut cluster.nodes[old].process);
                cluster.nodes[new].conn().ok("CLUSTER FAILOVER TAKEOVER");
                let (slot, port) =
                    (cluster.nodes[new].conn().int(&format!("CLUSTER KEYSLOT {key}")), cluster.nodes[new].port);
                for node in (0..cluster.nodes.len()).filter(|node| ![old, new].contains(node)) {
                    cluster.nodes[node]
                        .conn()
                        .eventually(&format!("TYPE {key}"), &format!("MOVED {slot} 127.0.0.1:{port}"));
                }
            }
        }
    }

    /// The old primary lives on as a replica.
    pub fn fail_over(&self, key: &str) {
        let old = self.primary_of(key);
        match self {
            Self::Independent(_) => unreachable!("it has no replica"),
            Self::Cluster(cluster) => assert_eq!(cluster.fail_over(old), cluster.owner(key)),
            Self::Sentinels(group) => {
                self.promote_by_sentinel();
                // The Sentinels take seconds to do this, and until then the old primary would go on serving.
                let demote = format!("REPLICAOF 127.0.0.1 {}", group.servers[1 - old].port);
                wait_until("the old primary is demoted", || group.servers[old].conn().run(&demote).starts_with("OK"));
            }
        }
    }

    /// The old primary may not know yet.
    pub fn promote_by_sentinel(&self) {
        let Self::Sentinels(group) = self else { unreachable!("it has no Sentinels") };
        let old = group.primary();
        group.servers[1 - old].catch_up_with(&group.servers[old]);
        group.fail_over();
    }

    /// To the other primary.
    pub fn move_slot(&self, key: &str) {
        let Self::Cluster(cluster) = self else { unreachable!("only a cluster has slots") };
        let from = cluster.owner(key);
        cluster.migrate(cluster.slot(key), from, 1 - from);
    }

    pub fn restart(&mut self) {
        let Self::Independent(servers) = self else { unreachable!("the others fail over") };
        servers.iter_mut().for_each(Server::restart);
    }

    /// Leaves it as new, for the next scenario.
    pub fn clear(&self) {
        for server in self.servers() {
            let mut conn = server.conn();
            if conn.info("role") == "master" {
                // A place outlives its client for a while, and a flush hands the lock to it.
                wait_until("nothing is left", || {
                    let has_no_waiter = conn.info("lock_waiters") == "0";
                    conn.ok("FLUSHALL");
                    has_no_waiter && conn.info("lock_grants_stopped") == "0"
                });
            }
        }
    }
}
