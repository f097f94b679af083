//! Checks that grants stop only for the contract's reasons, and resume when it says.

use super::setup::{LONG_LEASE_MS, SECOND, Supervisor};
use super::world::{POLL_US, World};
use crate::node::KeyIndex;
use lock_core::engine::StopCause;

/// For a server to learn that its voters are back: their next ping, and its next look.
const IN_TOUCH_US: i64 = 2_500_000;

#[derive(Default)]
pub struct Stops {
    /// Since when the leader has been stopped by a late replica.
    late_since_us: Option<i64>,
    /// When the leader was last unable to hear its voters.
    out_of_touch_us: i64,
    /// The calls that could have been granted at the last poll.
    servable: Vec<(usize, KeyIndex, usize)>,
}

impl World<'_> {
    pub fn check_stops(&mut self) {
        let (now_us, leader) = (self.now_us(), &self.machines[self.leader]);
        let stop = leader.runs().then(|| leader.node.engine.stop(&leader.node)).flatten();
        if !leader.runs() || (leader.is_cut_off && self.setup.supervisor != Supervisor::Operator) {
            self.stops.out_of_touch_us = now_us;
        }
        let late_since_us = self.stops.late_since_us.take();
        match stop.map(|stop| stop.cause) {
            None => {}
            Some(StopCause::GraceSetting) => panic!("lock.grace-ms is not set"),
            Some(StopCause::Restart) => {
                // Long leases come back as soon as the server may write.
                let is_restoring = !leader.takes_writes() || now_us < leader.unwritable_us + 2 * POLL_US;
                let limit = leader.grace_limit;
                assert!(self.now() <= limit || is_restoring, "{stop:?} at {}, after {limit}", self.now());
            }
            Some(StopCause::LateReplica | StopCause::MaybeReplaced) => {
                assert!(self.whole_since_us.is_none(), "{stop:?} while nothing is wrong");
                let since_us = *self.stops.late_since_us.insert(late_since_us.unwrap_or(now_us));
                let in_touch_us = self.stops.out_of_touch_us.max(leader.awake_since_us) + IN_TOUCH_US;
                // A cluster's nodes may be pinged only every half of its timeout.
                let pong_us = if leader.node.is_cluster { self.setup.down_after_us / 2 + POLL_US } else { 0 };
                // A second replica may be found late only by a change that nobody asks it to acknowledge.
                let slack_us = if self.machines.len() > 2 { 3 * SECOND } else { SECOND };
                let wait_us = pong_us.max(self.setup.replica_timeout_ms * 1000) + slack_us;
                assert!(now_us <= since_us.max(in_touch_us) + wait_us, "{stop:?} for {} us", now_us - since_us);
            }
        }
        self.check_queues(stop.is_some());
    }

    /// No blocked call stays first in the queue of a free lock from one poll to the next.
    fn check_queues(&mut self, is_stopped: bool) {
        let (before, leader) = (std::mem::take(&mut self.stops.servable), &self.machines[self.leader]);
        if is_stopped || !leader.takes_writes() {
            return;
        }
        for call in self.calls.iter().filter(|call| call.machine == self.leader && call.grant.is_none()) {
            let (node, key) = (&leader.node, call.sent.key);
            let is_first = || {
                let token = call.sent.token.as_bytes();
                node.engine
                    .peek(node.name(key), |queue, _| queue.head().is_some_and(|head| head.token.bytes() == token))
            };
            if (node.keys[key].borrow().is_none() || node.is_past_expiry(key)) && is_first() {
                let servable = (call.machine, key, call.handle);
                assert!(!before.contains(&servable), "{call:?} waits for a free lock");
                self.stops.servable.push(servable);
            }
        }
    }

    /// A replica that has its primary's holds has no grace period but its primary's.
    pub fn limit_grace_of_replicas(&mut self) {
        let limit = self.machines[self.leader].grace_limit + self.setup.longest_lag_us / 1000 + 2;
        for machine in self.machines.iter_mut().filter(|machine| !machine.node.is_primary) {
            machine.grace_limit = machine.grace_limit.min(limit.max(machine.inherited_limit));
        }
    }

    pub fn logged(&mut self, index: usize, line: &str) {
        trace!(self, "{index} logs: {line}");
        assert!(!line.starts_with("locks are not protected"), "{line}");
        if line.contains("cannot be read whole") {
            let (now, machine) = (self.now(), &mut self.machines[index]);
            assert!(machine.may_have_damaged_file, "nothing has damaged the file");
            machine.grace_limit = machine.grace_limit.max(now + LONG_LEASE_MS + 1);
            machine.needed_horizon = machine.needed_horizon.max(now + LONG_LEASE_MS);
            self.coverage.count("starts with a damaged file");
        } else if line.starts_with("a replica is left out") {
            self.coverage.count("replicas left out");
        }
    }

    /// Before each fault, and at the end.
    pub fn check_whole(&mut self) {
        let leader = &self.machines[self.leader];
        assert_eq!(leader.info("replicas_counted"), self.setup.promotable() as u64, "the replicas that count");
        for replica in self.machines.iter().filter(|machine| machine.backlog.end() == leader.backlog.end()) {
            (0..self.setup.keys()).for_each(|key| assert_eq!(replica.holds(key), leader.holds(key), "key {key}"));
        }
        self.absorb(self.leader, None);
    }
}
