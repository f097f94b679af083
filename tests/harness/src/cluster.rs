use std::cell::RefCell;
use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::thread;
use std::time::{Duration, Instant};

use redis::Value;

use crate::{Host, Network, Server, free_port, text, wait_until};

const SLOTS: usize = 16384;

/// Primaries first, then their replicas in the same order.
pub struct Cluster {
    pub nodes: Vec<Server>,
    /// Where the nodes reach each other.
    addresses: Vec<IpAddr>,
    /// When each node last won an election.
    promotions: RefCell<HashMap<usize, Instant>>,
}

impl Cluster {
    pub fn start(primaries: usize, with_replicas: bool, config: &str) -> Self {
        Self::launch(None, primaries, with_replicas, config)
    }

    /// With replicas, and each node on the host of its number.
    pub fn start_in(network: &Network, primaries: usize, config: &str) -> Self {
        Self::launch(Some(network), primaries, true, config)
    }

    fn launch(network: Option<&Network>, primaries: usize, with_replicas: bool, config: &str) -> Self {
        let bus_ports: Vec<u16> = (0..primaries * (1 + usize::from(with_replicas))).map(|_| free_port()).collect();
        let start = |(index, &bus_port)| {
            let (host, config) = (Host::Node(index), format!("cluster-enabled yes\ncluster-port {bus_port}\n{config}"));
            let Some(network) = network else { return (Server::with(&config), IpAddr::from(Ipv4Addr::LOCALHOST)) };
            let node = Server::with(&(host.config() + &config));
            network.expose(host, node.port);
            network.expose(host, bus_port);
            (node, host.address())
        };
        let (nodes, addresses) = bus_ports.iter().enumerate().map(start).unzip();
        let cluster = Self { nodes, addresses, promotions: RefCell::default() };
        for (index, node) in cluster.nodes.iter().enumerate() {
            let mut conn = node.conn();
            conn.ok(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
            if index < primaries {
                let (first, end) = (index * SLOTS / primaries, (index + 1) * SLOTS / primaries);
                conn.ok(&format!("CLUSTER ADDSLOTSRANGE {first} {}", end - 1));
            }
        }
        for (index, node) in cluster.nodes.iter().enumerate() {
            for (other, bus_port) in bus_ports.iter().enumerate().take(index) {
                node.conn().ok(&format!("CLUSTER MEET {} {bus_port}", cluster.host_and_port(other)));
            }
        }
        cluster.wait_until_settled();
        for (primary, replica) in cluster.nodes[primaries..].iter().enumerate() {
            replica.conn().ok(&format!("CLUSTER REPLICATE {}", cluster.id(primary)));
            replica.catch_up_with(&cluster.nodes[primary]);
        }
        let replicas = cluster.nodes.len() - primaries;
        for node in &cluster.nodes {
            let mut conn = node.conn();
            wait_until("the replicas are known", || conn.run("CLUSTER NODES").matches("slave").count() == replicas);
        }
        cluster
    }

    /// Every node knows every other, and serves.
    pub fn wait_until_settled(&self) {
        for node in &self.nodes {
            let mut conn = node.conn();
            wait_until("the cluster is up", || {
                let known = conn.run("CLUSTER NODES");
                let is_sound = !known.contains("handshake") && !known.contains(",fail");
                is_sound && known.lines().count() == self.nodes.len() && conn.run("CLUSTER INFO").contains("state:ok")
            });
        }
    }

    pub fn urls(&self) -> Vec<String> {
        self.nodes.iter().map(Server::url).collect()
    }

    fn host_and_port(&self, node: usize) -> String {
        format!("{} {}", self.addresses[node], self.nodes[node].port)
    }

    pub fn id(&self, node: usize) -> String {
        self.nodes[node].conn().run("CLUSTER MYID")
    }

    pub fn slot(&self, key: &str) -> i64 {
        self.nodes[0].conn().int(&format!("CLUSTER KEYSLOT {key}"))
    }

    pub fn is_primary(&self, node: usize) -> bool {
        self.nodes[node].conn().info("role") == "master"
    }

    /// The node that serves the key, once all agree.
    pub fn owner(&self, key: &str) -> usize {
        let mut owners = Vec::new();
        wait_until("the nodes agree on an owner", || {
            owners = self.nodes.iter().map(|node| owner_port(node, key)).collect();
            owners.dedup();
            matches!(owners[..], [Some(_)])
        });
        self.nodes.iter().position(|node| Some(node.port) == owners[0]).expect("the owner is one of ours")
    }

    pub fn replica_of(&self, primary: usize) -> usize {
        let port = self.nodes[primary].port.to_string();
        self.nodes.iter().position(|node| node.conn().info("master_port") == port).expect("the primary has a replica")
    }

    /// CLUSTER FAILOVER to the primary's replica, which is returned.
    pub fn fail_over(&self, primary: usize) -> usize {
        self.fail_over_by("CLUSTER FAILOVER", primary)
    }

    /// For the command's other forms.
    pub fn fail_over_by(&self, command: &str, primary: usize) -> usize {
        let replica = self.replica_of(primary);
        self.nodes[replica].catch_up_with(&self.nodes[primary]);
        let mut conn = self.nodes[replica].conn();
        // For four node time-outs, Redis counts a node's old votes again, and it would take over with a stale epoch.
        if let Some(last) = self.promotions.borrow().get(&replica) {
            let timeout_ms: u32 = conn
                .run("CONFIG GET cluster-node-timeout")
                .replace(|c: char| !c.is_ascii_digit(), "")
                .parse()
                .expect("a number");
            thread::sleep((Duration::from_millis(4) * timeout_ms.max(1000)).saturating_sub(last.elapsed()));
        }
        // An election can fail, and the server gives up on it after five seconds.
        let mut asked_at = None;
        wait_until("the replica takes over", || {
            if asked_at.is_none_or(|at: Instant| at.elapsed() > Duration::from_secs(6)) {
                conn.run(command);
                asked_at = Some(Instant::now());
            }
            conn.info("role") == "master"
        });
        self.promotions.borrow_mut().insert(replica, Instant::now());
        self.nodes[primary].conn().wait_for_info("role", "slave");
        replica
    }

    /// The first step of a classic migration.
    pub fn open_slot(&self, slot: i64, from: usize, to: usize) {
        self.nodes[to].conn().eventually(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", self.id(from)), "OK");
        self.nodes[from].conn().eventually(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", self.id(to)), "OK");
    }

    pub fn move_keys(&self, slot: i64, from: usize, to: usize) {
        let mut source = self.nodes[from].conn();
        while let Value::Array(keys) = source.value(&format!("CLUSTER GETKEYSINSLOT {slot} 1")) {
            let Some(key) = keys.first().map(text) else { break };
            let reply = source.run(&format!("MIGRATE {} {key} 0 10000", self.host_and_port(to)));
            assert!(reply == "OK" || reply == "NOKEY", "MIGRATE gave {reply}");
        }
    }

    pub fn close_slot(&self, slot: i64, from: usize, to: usize) {
        let assign = format!("CLUSTER SETSLOT {slot} NODE {}", self.id(to));
        self.nodes[to].conn().ok(&assign);
        self.nodes[from].conn().ok(&assign);
    }

    /// Key by key, as `redis-cli --cluster reshard` does it.
    pub fn migrate(&self, slot: i64, from: usize, to: usize) {
        self.open_slot(slot, from, to);
        self.move_keys(slot, from, to);
        self.close_slot(slot, from, to);
    }

    /// Returns false, having done nothing, on a server without atomic migration.
    pub fn migrate_atomically(&self, key: &str, to: usize) -> bool {
        let (slot, from) = (self.slot(key), self.owner(key));
        let (node, line) = if self.nodes[to].has_command("cluster|migration") {
            (to, format!("CLUSTER MIGRATION IMPORT {slot} {slot}"))
        } else if self.nodes[from].has_command("cluster|migrateslots") {
            (from, format!("CLUSTER MIGRATESLOTS SLOTSRANGE {slot} {slot} NODE {}", self.id(to)))
        } else {
            return false;
        };
        let reply = self.nodes[node].conn().value(&line);
        assert!(!matches!(reply, Value::ServerError(_)), "{line} gave {}", text(&reply));
        wait_until("the slot has moved", || self.owner(key) == to);
        true
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for node in self.nodes.iter().filter(|_| thread::panicking()) {
            let log = node.log();
            let tail = log.lines().skip(log.lines().count().saturating_sub(12));
            eprintln!("the node on port {}:\n{}", node.port, tail.collect::<Vec<_>>().join("\n"));
        }
    }
}

fn owner_port(node: &Server, key: &str) -> Option<u16> {
    match node.conn().value(&format!("TYPE {key}")) {
        Value::ServerError(error) if error.code() == "MOVED" => error.details()?.rsplit(':').next()?.parse().ok(),
        Value::ServerError(_) => None,
        _ => Some(node.port),
    }
}
