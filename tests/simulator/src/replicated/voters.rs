//! Sentinels, or a cluster's other primaries, and what each server hears of them.

use super::setup::{SECOND, Supervisor};
use super::world::World;
use lock_core::engine;

/// CLIENT LIST gives whole seconds, and up to two count as talking.
const TALKING_US: i64 = 3 * SECOND;

#[derive(Clone, Copy, Default)]
pub struct Voter {
    pub is_cut_off: bool,
    pub is_down: bool,
}

/// Between one server and one voter.
#[derive(Clone, Copy)]
pub struct Contact {
    started_us: i64,
    heard_us: Option<i64>,
    unanswered_ping_us: Option<i64>,
    next_ping_us: i64,
}

impl Contact {
    pub fn new(started_us: i64) -> Self {
        Self { started_us, heard_us: None, unanswered_ping_us: None, next_ping_us: 0 }
    }
}

impl World<'_> {
    pub fn poll_voters(&mut self) {
        let (now_us, timeout_us) = (self.now_us(), self.setup.down_after_us);
        let is_cluster = self.setup.supervisor == Supervisor::Cluster;
        for machine in self.machines.iter_mut().filter(|machine| machine.runs()) {
            for (contact, voter) in machine.contacts.iter_mut().zip(&self.voters) {
                if now_us < contact.next_ping_us {
                    continue;
                }
                if voter.is_down || voter.is_cut_off != machine.is_cut_off {
                    contact.unanswered_ping_us.get_or_insert(now_us);
                    contact.next_ping_us = now_us + self.rng.i64(0..SECOND);
                } else {
                    (contact.heard_us, contact.unanswered_ping_us) = (Some(now_us), None);
                    let longest_us = if is_cluster { timeout_us / 2 } else { SECOND };
                    contact.next_ping_us = now_us + self.rng.i64(longest_us / 2..longest_us);
                }
            }
            let (contacts, peers) = (&machine.contacts, &mut machine.node.peers);
            if !is_cluster {
                let heard = || contacts.iter().filter_map(|contact| contact.heard_us);
                // A partition leaves their connections open.
                peers.sentinel_subscribers = heard().count();
                peers.talking_sentinels = heard().filter(|heard_us| now_us - heard_us < TALKING_US).count();
                continue;
            }
            peers.voters.clear();
            peers.voters.extend(contacts.iter().map(|contact| engine::Voter {
                is_connected: contact.heard_us.is_some(),
                unanswered_ping_at: contact.unanswered_ping_us.map(|us| us / 1000),
                // As a node does when it loads its configuration.
                last_pong_at: contact.heard_us.unwrap_or(contact.started_us) / 1000,
            }));
            let failing = contacts.iter().filter_map(|contact| contact.unanswered_ping_us);
            if failing.filter(|ping_us| now_us - ping_us > timeout_us).count() * 2 > contacts.len() {
                machine.cluster_down_until_us = now_us + timeout_us.min(5 * SECOND);
            }
        }
    }
}
