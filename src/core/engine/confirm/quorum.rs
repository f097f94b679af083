//! Whether this primary knows that it has not been replaced: it does while those who would replace it are in touch.

use crate::engine::server::{Link, Server, Voter};
use crate::lock::Millis;

const LOOK_INTERVAL_US: i64 = 1_000_000;
/// A look takes time for each client or node, so looks are spaced to take at most one part in this many.
const TIME_SHARE: i64 = 50;
const FORGET_SENTINEL_US: i64 = 60_000_000;
const PING_PATIENCE_MS: Millis = 2000;

#[derive(Default)]
pub struct Quorum {
    sentinels: usize,
    talking_sentinels: usize,
    /// When all remembered Sentinels last talked, or a replica was last late, and the most that have talked at once since.
    all_heard_us: i64,
    most_heard_since: usize,
    /// `None` outside a cluster.
    voters: Option<Vec<Voter>>,
    never_promoted: Vec<String>,
    all_linked_count: bool,
    newly_excluded: usize,
    is_in_touch: bool,
    /// The links' addresses at the last heartbeat.
    linked: Vec<String>,
    next_look_us: i64,
}

impl Quorum {
    pub fn remembering(sentinels: usize, now_us: i64) -> Self {
        Self { sentinels, all_heard_us: now_us, ..Self::default() }
    }

    pub fn sentinels(&self) -> usize {
        self.sentinels
    }

    pub fn never_promoted(&self) -> &[String] {
        &self.never_promoted
    }

    /// As of the last look. A lone Sentinel demotes the old primary only when it has moved all other replicas to the new
    /// one, which can take any time. So its talking proves nothing while several are late.
    pub fn is_in_touch(&self, late_replicas: usize) -> bool {
        self.is_in_touch && !(self.sentinels == 1 && late_replicas > 1)
    }

    /// A cluster pings each node only every half `cluster-node-timeout`, so the lack of an unanswered ping proves nothing.
    pub fn has_heard_since(&self, since: Millis) -> bool {
        self.voters.as_ref().is_none_or(|voters| is_majority(voters, |voter| voter.last_pong_at >= since))
    }

    /// A new link must not count before it is known whether its replica could be promoted.
    pub fn expire_if_any_is_new(&mut self, links: &[Link]) {
        if links.iter().any(|link| !self.linked.contains(&link.address)) {
            self.expire();
        }
    }

    /// At the end of a heartbeat. `all_count` if every link's replica that could be promoted is counted and not late.
    pub fn note_links(&mut self, links: &[Link], all_count: bool) {
        self.all_linked_count = all_count;
        self.linked = links.iter().map(|link| link.address.clone()).collect();
    }

    /// How many of the last heartbeat's replicas have since turned out to be ones that the cluster will not promote.
    pub fn take_newly_excluded(&mut self) -> usize {
        std::mem::take(&mut self.newly_excluded)
    }

    /// Makes the next `look` a real one.
    pub fn expire(&mut self) {
        self.next_look_us = 0;
    }

    /// Asks the server, unless it did so lately. No Sentinel is forgotten while `is_late`. `has_uncounted` if some link's
    /// replica does not count.
    pub fn look(&mut self, server: &impl Server, is_late: bool, has_uncounted: bool) {
        let began_us = server.steady_us();
        if is_late {
            self.all_heard_us = began_us;
        }
        if began_us < self.next_look_us {
            return;
        }
        if !server.is_cluster() {
            self.look_at_sentinels(server, is_late, began_us);
        } else if is_late || has_uncounted {
            self.look_at_cluster(server);
        }
        self.next_look_us = began_us + LOOK_INTERVAL_US.max((server.steady_us() - began_us) * TIME_SHARE);
    }

    fn look_at_sentinels(&mut self, server: &impl Server, is_late: bool, now_us: i64) {
        let subscribers = server.sentinel_subscribers();
        let is_steady = subscribers == self.sentinels && self.talking_sentinels == self.sentinels;
        if !is_steady || (is_late && self.sentinels > 0) {
            self.talking_sentinels = server.talking_sentinels();
        }
        // Sentinels that cannot be told by their names count as one that never talks.
        let heard = self.talking_sentinels.max((subscribers > 0).into());
        self.most_heard_since = self.most_heard_since.max(heard);
        if heard >= self.sentinels || now_us - self.all_heard_us >= FORGET_SENTINEL_US {
            self.sentinels = std::mem::take(&mut self.most_heard_since);
            self.all_heard_us = now_us;
        }
        self.is_in_touch = self.talking_sentinels * 2 >= self.sentinels;
    }

    fn look_at_cluster(&mut self, server: &impl Server) {
        let (view, now) = (server.cluster_view(), server.now());
        let answers = |voter: &Voter| {
            voter.is_connected && voter.unanswered_ping_at.is_none_or(|at| now - at <= PING_PATIENCE_MS)
        };
        self.is_in_touch = view.as_ref().is_some_and(|view| is_majority(&view.voters, answers));
        let view = view.unwrap_or_default();
        let is_newly_excluded =
            |address: &&String| view.never_promoted.contains(address) && !self.never_promoted.contains(address);
        if self.all_linked_count {
            self.newly_excluded += self.linked.iter().filter(is_newly_excluded).count();
        }
        (self.voters, self.never_promoted) = (Some(view.voters), view.never_promoted);
    }
}

/// This server has a vote too.
fn is_majority(voters: &[Voter], agrees: impl Fn(&Voter) -> bool) -> bool {
    (voters.iter().filter(|voter| agrees(voter)).count() + 1) * 2 > voters.len() + 1
}
