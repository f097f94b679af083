//! Whether a set-up has got over a fault. The guarantee is for one at a time, so the next waits for that.

use std::thread::sleep;
use std::time::Duration;

use lock_harness::{Conn, Server, text, wait_until};
use redis::cmd;

use crate::topology::Topology;

/// For waits of seconds, in which asking all the time would take the processor from the servers.
#[track_caller]
pub fn poll_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_until(what, || {
        let is_met = condition();
        if !is_met {
            sleep(Duration::from_millis(50));
        }
        is_met
    });
}

/// The reply, or nothing if the connection fails: Sentinel cuts them all when it changes a server's role.
pub fn ask(server: &Server, line: &str) -> String {
    let (name, arguments) = line.split_once(' ').expect("a command with arguments");
    let reply = Conn::open(&server.url())
        .and_then(|mut conn| cmd(name).arg(arguments.split(' ').collect::<Vec<_>>()).query(&mut conn.0));
    reply.map(|reply| text(&reply)).unwrap_or_default()
}

/// Whether INFO has all of these `field:value` lines.
pub fn reports(server: &Server, lines: &[&str]) -> bool {
    let info = ask(server, "INFO replication lock");
    lines.iter().all(|wanted| info.lines().any(|line| line == *wanted))
}

pub fn wait_until_whole(topology: &Topology, counts_replicas: bool) {
    poll_until("the nodes agree, and each primary has its replica", || has_settled(topology));
    let mut whole = vec!["lock_grants_stopped:0", "lock_replicas_late:0"];
    whole.extend(counts_replicas.then_some("lock_replicas_counted:1"));
    for server in topology.servers() {
        poll_until(&format!("port {} reports {whole:?}", server.port), || {
            reports(server, &["role:slave"]) || reports(server, &whole)
        });
    }
}

pub fn has_settled(topology: &Topology) -> bool {
    let servers = topology.servers();
    let leads = |index: &usize| {
        reports(servers[*index], &["role:master"])
            && reports(servers[topology.partner(*index)], &["role:slave", "master_link_status:up"])
    };
    let primaries = || {
        let ports: Vec<u16> = (0..servers.len()).filter(leads).map(|index| servers[index].port).collect();
        Some(ports).filter(|ports| ports.len() * 2 == servers.len())
    };
    match topology {
        Topology::Independent(_) => true,
        Topology::Sentinels(group, _) => {
            primaries().is_some_and(|ports| group.sentinels.iter().all(|sentinel| follows(sentinel, ports[0])))
        }
        Topology::Cluster(..) => primaries().is_some_and(|ports| servers.iter().all(|node| serves(node, &ports))),
    }
}

fn follows(sentinel: &Server, primary: u16) -> bool {
    let master = ask(sentinel, "SENTINEL MASTER locks");
    master.contains(&format!("port, {primary}, ")) && master.contains("flags, master, ")
}

/// A Sentinel can take ten seconds to see that a replica is back. Only a further fault needs that.
pub fn wait_for_sentinels(topology: &Topology) {
    for sentinel in topology.sentinels() {
        poll_until("a Sentinel knows everyone", || {
            let replicas = ask(sentinel, "SENTINEL REPLICAS locks");
            // After a failover, Valkey leaves the flag master_down on its peers.
            let peers = ask(sentinel, "SENTINEL SENTINELS locks").replace(",master_down", "");
            replicas.contains("flags, slave, ")
                && replicas.contains("master-link-status, ok")
                && peers.matches("flags, sentinel, ").count() == 2
        });
    }
}

/// The node suspects nobody, and takes just these for the primaries.
fn serves(node: &Server, primaries: &[u16]) -> bool {
    let is_sound = |line: &str| {
        let is_primary = primaries.iter().any(|port| line.contains(&format!(":{port}@")));
        line.contains("master") == is_primary && !line.contains(",fail") && !line.contains("disconnected")
    };
    ask(node, "CLUSTER NODES").lines().all(is_sound) && ask(node, "CLUSTER INFO").contains("cluster_state:ok")
}
