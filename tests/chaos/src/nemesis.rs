//! Faults in servers and the network. Each heals before it returns.

use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use lock_harness::{Cluster, Sentinels, Server, wait_until};

use crate::setup::{KEYS, LEASE, Topology};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// `kill -9`, and a restart from the AOF.
    Crash,
    FreezeServer,
    PauseWrites,
    DropReplies,
    CutConnections,
    BlackHole,
    /// Replication stops, the primary goes on for a moment, and is then killed.
    LosePrimary,
    FreezePrimaryUntilReplaced,
    PlannedFailover,
    /// A planned failover from a primary that has `min-replicas-to-write`.
    FencedFailover,
    Reshard,
}

/// Sometimes shorter than a lease, and sometimes longer.
pub fn outage(rng: &mut Rng) -> Duration {
    LEASE.mul_f64(rng.f64() * 2.0)
}

/// `while_losing` runs when a primary is about to be lost, and its replica no longer hears from it.
pub fn inflict(fault: Fault, topology: &mut Topology, rng: &mut Rng, while_losing: &dyn Fn()) {
    let key = rng.choice(KEYS).expect("there are keys");
    let target = match topology {
        Topology::Independent(nodes) => rng.usize(..nodes.len()),
        Topology::Sentinels(sentinels) => sentinels.primary(),
        Topology::Cluster(cluster) => cluster.owner(key),
    };
    match (fault, topology) {
        (Fault::DropReplies, Topology::Independent(nodes)) => {
            for word in ["ACQUIRE", "RELEASE", "DEPTH\r\n$1\r\n2", "RELEASE", "RENEW", "CALL", "DOWNGRADE"].repeat(5) {
                nodes[target].1.drop_reply_to(word);
                sleep(Duration::from_millis(15));
            }
        }
        (Fault::CutConnections, Topology::Independent(nodes)) => nodes[target].1.cut_connections(),
        (Fault::BlackHole, Topology::Independent(nodes)) => {
            nodes[target].1.black_hole(true);
            sleep(outage(rng));
            nodes[target].1.black_hole(false);
        }
        (
            Fault::PlannedFailover | Fault::LosePrimary | Fault::FreezePrimaryUntilReplaced,
            Topology::Sentinels(sentinels),
        ) => {
            replace_watched_primary(fault, sentinels, target, while_losing);
        }
        (Fault::PlannedFailover | Fault::LosePrimary, Topology::Cluster(cluster)) => {
            replace_shard_primary(fault, cluster, target, while_losing)
        }
        (Fault::FencedFailover, Topology::Sentinels(sentinels)) => {
            // Only for now: on the new primary the setting would stop all grants, and hide a missing grace period.
            sentinels.servers[target].conn().ok("CONFIG SET min-replicas-to-write 1");
            replace_watched_primary(Fault::PlannedFailover, sentinels, target, while_losing);
            sentinels.servers[target].conn().ok("CONFIG SET min-replicas-to-write 0");
            sentinels.servers[target].conn().ok("CONFIG REWRITE");
        }
        (Fault::Reshard, Topology::Cluster(cluster)) => reshard(cluster, key, target, rng),
        (_, topology) => trouble_one_server(fault, topology.servers().swap_remove(target), rng),
    }
}

fn trouble_one_server(fault: Fault, server: &mut Server, rng: &mut Rng) {
    match fault {
        Fault::Crash => {
            server.process.kill();
            sleep(outage(rng) / 2);
            server.restart();
        }
        Fault::FreezeServer => {
            server.process.freeze();
            sleep(outage(rng));
            server.process.thaw();
        }
        Fault::PauseWrites => {
            server.conn().ok("CLIENT PAUSE 60000 WRITE");
            sleep(outage(rng));
            server.conn().ok("CLIENT UNPAUSE");
        }
        Fault::CutConnections => _ = server.conn().int("CLIENT KILL TYPE normal"),
        _ => unreachable!("{fault:?} is listed for a set-up that cannot have it"),
    }
}

/// What the primary does last never reaches its replica.
fn kill_with_loss(primary: &mut Server, while_losing: &dyn Fn()) {
    let mut conn = primary.conn();

    conn.ok("ACL SETUSER default -psync -sync");
    conn.int("CLIENT KILL TYPE replica");
    sleep(LEASE / 2);
    while_losing();
    primary.process.kill();
}

fn replace_watched_primary(fault: Fault, sentinels: &mut Sentinels, old: usize, while_losing: &dyn Fn()) {
    match fault {
        Fault::PlannedFailover => sentinels.fail_over(),
        Fault::LosePrimary => {
            kill_with_loss(&mut sentinels.servers[old], while_losing);
            // Without waiting for the Sentinels to notice, by when every lost lease would be over.
            sentinels.sentinels[0].conn().run("SENTINEL FAILOVER locks");
        }
        _ => sentinels.servers[old].process.freeze(),
    }
    wait_until("the replica is promoted", || sentinels.primary() != old);
    match fault {
        Fault::PlannedFailover => {}
        Fault::LosePrimary => sentinels.servers[old].restart(),
        _ => sentinels.servers[old].process.thaw(),
    }
    sentinels.wait_until_settled();
}

fn replace_shard_primary(fault: Fault, cluster: &mut Cluster, old: usize, while_losing: &dyn Fn()) {
    let new = cluster.replica_of(old);
    if fault == Fault::PlannedFailover {
        cluster.fail_over(old);
    } else {
        kill_with_loss(&mut cluster.nodes[old], while_losing);
        // Without waiting for the cluster to notice, by when every lost lease would be over.
        cluster.nodes[new].conn().ok("CLUSTER FAILOVER FORCE");
        cluster.nodes[new].conn().wait_for_info("role", "master");
        cluster.nodes[old].restart();
    }
    cluster.nodes[old].catch_up_with(&cluster.nodes[new]);
    cluster.wait_until_settled();
}

fn reshard(cluster: &Cluster, key: &str, from: usize, rng: &mut Rng) {
    let others: Vec<usize> =
        (0..cluster.nodes.len()).filter(|node| *node != from && cluster.is_primary(*node)).collect();
    let to = rng.choice(others).expect("there is another primary");
    if !(rng.bool() && cluster.migrate_atomically(key, to)) {
        let slot = cluster.slot(key);
        cluster.open_slot(slot, from, to);
        sleep(outage(rng) / 10);
        cluster.move_keys(slot, from, to);
        sleep(outage(rng) / 10);
        cluster.close_slot(slot, from, to);
    }
    wait_until("the slot has moved", || cluster.owner(key) == to);
}
