//! Faults in servers and the network. Each is over when it returns, though the set-up may not have recovered.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use lock_harness::{Cluster, Server, wait_until};

use crate::failover::Shard;
use crate::setup::LEASE;
use crate::topology::Topology;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Fault {
    /// `kill -9`, and a restart before anything fails over.
    Crash,
    /// The same, from a snapshot that lacks the latest grants, as with the server's stock persistence.
    CrashAfterSnapshot,
    /// SHUTDOWN, and a restart.
    Shutdown,
    /// SIGSTOP for about a lease.
    FreezeServer,
    /// CLIENT PAUSE WRITE.
    PauseWrites,
    /// Calls run, and their connections are cut in place of the replies.
    DropReplies,
    /// Every client is disconnected.
    CutConnections,
    /// The clients' traffic is swallowed.
    BlackHole,
    /// SENTINEL FAILOVER or CLUSTER FAILOVER, with every node healthy.
    PlannedFailover,
    /// CLUSTER FAILOVER with FORCE or TAKEOVER, with every node healthy.
    ForcedFailover,
    /// The replica lags, and the primary is killed.
    LosePrimary,
    /// The primary is killed, and restarts just when it is taken for dead.
    RestartDuringFailover,
    /// The primary is frozen, and wakes after its failover.
    FreezePrimary,
    /// The replica is killed, and restarts once it has been left out.
    KillReplica,
    /// The primary is cut off for a minute, with clients on both sides.
    Partition,
    /// A slot moves to another primary, and back.
    Reshard,
}

/// Sometimes shorter than a lease, and sometimes longer.
pub fn outage(rng: &mut Rng) -> Duration {
    LEASE.mul_f64(rng.f64() * 2.0)
}

/// It strikes the primary that serves the key, or any one of independent servers.
pub fn inflict(fault: Fault, topology: &mut Topology, key: &str, rng: &mut Rng) {
    let target = match topology {
        Topology::Independent(nodes) => rng.usize(..nodes.len()),
        Topology::Sentinels(group, _) => group.primary(),
        Topology::Cluster(cluster, _) => cluster.owner(key),
    };
    match (fault, topology) {
        (Fault::DropReplies, Topology::Independent(nodes)) => {
            let words = ["ACQUIRE", "RELEASE", "DEPTH\r\n$1\r\n2", "RELEASE", "RENEW", "POLL", "CALL", "DOWNGRADE"];
            for word in words.repeat(5) {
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
        (Fault::PlannedFailover, Topology::Sentinels(group, _)) => group.fail_over(),
        (Fault::PlannedFailover, Topology::Cluster(cluster, _)) => _ = cluster.fail_over(target),
        (Fault::ForcedFailover, Topology::Cluster(cluster, _)) => {
            let command = if rng.bool() { "CLUSTER FAILOVER FORCE" } else { "CLUSTER FAILOVER TAKEOVER" };
            cluster.fail_over_by(command, target);
        }
        (Fault::Reshard, Topology::Cluster(cluster, _)) => {
            let others = (0..cluster.nodes.len()).filter(|node| *node != target && cluster.is_primary(*node));
            let other = rng.choice(others.collect::<Vec<_>>()).expect("there is another primary");
            move_slot(cluster, key, target, other, rng);
            sleep(outage(rng));
            // So that each shard keeps a key, and faults can take the shards in turn.
            move_slot(cluster, key, other, target, rng);
        }
        (Fault::LosePrimary, topology) => Shard::of(topology, target).lose_primary(rng),
        (Fault::RestartDuringFailover, topology) => Shard::of(topology, target).restart_during_failover(rng),
        (Fault::FreezePrimary, topology) => Shard::of(topology, target).freeze_primary(rng),
        (Fault::KillReplica, topology) => Shard::of(topology, target).kill_replica(),
        (Fault::Partition, topology) => Shard::of(topology, target).partition(rng),
        (_, topology) => trouble_one_server(fault, topology.server(target), rng),
    }
}

fn trouble_one_server(fault: Fault, server: &mut Server, rng: &mut Rng) {
    match fault {
        Fault::Crash => {
            server.process.kill();
            sleep(outage(rng) / 2);
            server.restart();
        }
        Fault::CrashAfterSnapshot => {
            server.conn().ok("SAVE");
            sleep(LEASE + outage(rng));
            server.restart();
            fs::remove_file(server.dir().join("dump.rdb")).expect("the snapshot can be removed");
        }
        Fault::Shutdown => {
            let mut conn = server.conn();
            conn.send("SHUTDOWN");
            wait_until("the server has shut down", || server.process.has_exited());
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

fn move_slot(cluster: &Cluster, key: &str, from: usize, to: usize, rng: &mut Rng) {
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
