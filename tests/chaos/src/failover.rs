//! Faults in a primary and its replica, under Sentinel or in a Cluster.

use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use lock_harness::Host;

use crate::health::{ask, has_settled, poll_until, reports};
use crate::nemesis::outage;
use crate::setup::LEASE;
use crate::topology::{FAILURE_TIMEOUT_MS, Topology};

const PARTITION: Duration = Duration::from_secs(60);
/// Longer than `lock.replica-timeout-ms`, which must not run out meanwhile.
const LONG_FREEZE: Duration = Duration::from_secs(17);
const USUAL_NODE_TIMEOUT_MS: u64 = 15_000;

pub struct Shard<'a> {
    topology: &'a mut Topology,
    primary: usize,
    replica: usize,
}

impl<'a> Shard<'a> {
    pub fn of(topology: &'a mut Topology, primary: usize) -> Self {
        Self { replica: topology.partner(primary), primary, topology }
    }

    pub fn lose_primary(&mut self, rng: &mut Rng) {
        let primary = Host::Node(self.primary);
        self.topology.network().cut(&[primary], &[Host::Node(self.replica)]);
        sleep(LEASE + outage(rng));
        self.topology.server(self.primary).process.kill();
        self.topology.network().disconnect(primary);
        self.topology.network().heal();
        self.wait_for_promotion();
        self.topology.server(self.primary).restart();
    }

    /// It comes back empty, as a primary. Its replica may copy that, be promoted, or both.
    pub fn restart_during_failover(&mut self, rng: &mut Rng) {
        self.topology.server(self.primary).process.kill();
        poll_until("the primary is taken for dead", || match &*self.topology {
            Topology::Cluster(cluster, _) => {
                ask(&cluster.nodes[self.replica], "CLUSTER NODES").contains("master,fail ")
            }
            topology => {
                let has_noticed = |sentinel| ask(sentinel, "SENTINEL MASTER locks").contains("o_down");
                topology.sentinels().iter().any(has_noticed) || self.is_replaced()
            }
        });
        if rng.bool() {
            sleep(outage(rng));
        }
        self.topology.server(self.primary).restart();
    }

    pub fn freeze_primary(&mut self, rng: &mut Rng) {
        self.topology.server(self.primary).process.freeze();
        self.wait_for_promotion();
        sleep(if rng.bool() { LONG_FREEZE } else { outage(rng) });
        self.topology.server(self.primary).process.thaw();
    }

    /// It stays away until the primary has gone on without it.
    pub fn kill_replica(&mut self) {
        self.topology.server(self.replica).process.kill();
        let primary = self.topology.server(self.primary);
        poll_until("the replica is left out", || {
            reports(primary, &["lock_replicas_counted:0", "lock_grants_stopped:0"])
        });
        sleep(LEASE * 2);
        self.topology.server(self.replica).restart();
    }

    /// The primary is cut off with its jobs, and perhaps with one Sentinel, and with the libraries.
    pub fn partition(&mut self, rng: &mut Rng) {
        let (servers, sentinels) = (self.topology.servers().len(), self.topology.sentinels().len());
        let mut minority = vec![Host::Node(self.primary)];
        minority.extend((sentinels > 0 && rng.bool()).then_some(Host::Node(servers)));
        minority.extend(rng.bool().then_some(Host::Clients));
        let hosts = (0..servers + sentinels).map(Host::Node).chain([Host::Clients]);
        let majority: Vec<Host> = hosts.filter(|host| !minority.contains(host)).collect();
        // With a short one, the Cluster would stop the primary long before the module had to decide anything.
        self.set_node_timeout(USUAL_NODE_TIMEOUT_MS);
        self.topology.network().cut(&minority, &majority);
        sleep(PARTITION);
        self.wait_for_promotion();
        self.topology.network().heal();
        poll_until("the old primary has rejoined", || has_settled(self.topology));
        self.set_node_timeout(FAILURE_TIMEOUT_MS);
    }

    fn set_node_timeout(&self, ms: u64) {
        if let Topology::Cluster(cluster, _) = &*self.topology {
            cluster.nodes.iter().for_each(|node| node.conn().ok(&format!("CONFIG SET cluster-node-timeout {ms}")));
        }
    }

    fn is_replaced(&self) -> bool {
        reports(self.topology.servers()[self.replica], &["role:master"])
    }

    fn wait_for_promotion(&self) {
        poll_until("the replica is promoted", || self.is_replaced());
    }
}
