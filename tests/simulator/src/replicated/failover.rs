//! Promotes a replica, and then has the other servers follow it, with the delays of Sentinel and of a cluster.

use super::setup::{MOST_MACHINES, SECOND, Supervisor};
use super::world::World;
use crate::action::pick;

#[derive(Default)]
pub struct Failover {
    /// Since when most voters have been unable to reach the leader.
    unreachable_us: Option<i64>,
    /// Once it is decided, a promotion goes ahead even if the primary comes back.
    pub promotion_us: Option<i64>,
    /// When each server that does not follow the leader will be told to.
    follow_us: [Option<i64>; MOST_MACHINES],
}

impl World<'_> {
    fn voters_reach(&self, machine: usize) -> bool {
        self.machines[machine].runs() && !self.machines[machine].is_cut_off
    }

    pub fn supervise(&mut self) {
        let now_us = self.now_us();
        if self.setup.supervisor == Supervisor::Operator || self.voters_reach(self.leader) {
            self.failover.unreachable_us = None;
        } else if now_us - *self.failover.unreachable_us.get_or_insert(now_us) > self.setup.down_after_us {
            self.failover.promotion_us.get_or_insert(now_us + self.rng.i64(0..2 * SECOND));
        }
        if self.failover.promotion_us.take_if(|at_us| *at_us <= now_us).is_some()
            && let Some(replica) = self.candidate()
        {
            if self.machines[self.leader].runs() {
                self.coverage.count("promotions behind a living primary");
            }
            self.promote(replica);
        }
        (0..self.machines.len()).for_each(|machine| self.bring_to_leader(machine));
    }

    /// Any may be chosen, since `replica-priority` comes before the offset.
    pub fn candidate(&mut self) -> Option<usize> {
        let is_fit = |machine: &usize| {
            *machine != self.leader && self.voters_reach(*machine) && self.setup.never_promoted != Some(*machine)
        };
        let candidates: Vec<usize> = (0..self.machines.len()).filter(is_fit).collect();
        (!candidates.is_empty()).then(|| pick(&mut self.rng, &candidates))
    }

    fn bring_to_leader(&mut self, index: usize) {
        let (now_us, follows) = (self.now_us(), self.machines[index].follows);
        if index == self.leader || follows == Some(self.leader) || !self.voters_reach(index) {
            self.failover.follow_us[index] = None;
            return;
        }
        let at_us = *self.failover.follow_us[index].get_or_insert_with(|| match (follows, self.setup.supervisor) {
            // Less a poll at each end.
            (None, Supervisor::Sentinel | Supervisor::Operator) => now_us + self.rng.i64(8 * SECOND..=10_800_000),
            _ => now_us + self.rng.i64(0..2 * SECOND),
        });
        if at_us <= now_us {
            self.follow(index, self.leader);
        }
    }

    pub fn promote(&mut self, index: usize) {
        trace!(self, "{index} IS PROMOTED");
        let now_us = self.now_us();
        self.close_links(index, true);
        (self.leader, self.failover) = (index, Failover::default());
        let machine = &mut self.machines[index];
        (machine.follows, machine.node.is_primary, machine.paused_until_us) = (None, true, 0);
        (machine.awake_since_us, machine.unwritable_us) = (now_us, now_us);
        machine.delivered.fill(0);
        self.turn(index, |node| node.engine.promoted(node));
    }

    pub fn follow(&mut self, index: usize, primary: usize) {
        trace!(self, "{index} FOLLOWS {primary}");
        let now_us = self.now_us();
        self.close_links(index, true);
        let machine = &mut self.machines[index];
        (machine.follows, machine.cron_us) = (Some(primary), now_us);
        if std::mem::take(&mut machine.node.is_primary) {
            machine.update_outage(now_us);
            self.watches.retain(|watch| watch.machine != index);
            self.turn(index, |node| node.engine.demoted(node));
            self.boxed.retain(|call| call.machine != index);
            self.machines[index].node.unreported.take();
        }
    }
}
