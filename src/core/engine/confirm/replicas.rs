//! How many replicas count, how many of them are late, and how much of the stream they all have.

use std::cmp::Reverse;
use std::collections::VecDeque;

use crate::engine::server::{Links, Offset};

/// How long a replica has to acknowledge a change, once it has been asked to. Two heartbeats pass before it is judged, so
/// a replica that makes calls give up after their second is always found to be late.
const ACK_US: i64 = 800_000;
/// A replica that is not asked acknowledges once a second.
const UNASKED_ACK_US: i64 = 2_000_000;

/// A change's offset is not known when it is made. So changes are grouped in numbered batches, and each reading of the
/// stream's end closes one.
pub type Batch = u64;

/// One reading of the stream's end.
#[derive(Clone, Copy, Default)]
struct Sample {
    offset: Offset,
    /// The batches below this one are within `offset`.
    next_batch: Batch,
    /// A replica that has not acknowledged `offset` by then is late.
    due_us: i64,
}

/// Replicas are known by their number alone, since addresses change and can be shared.
#[derive(Default)]
pub struct Replicas {
    counted: usize,
    /// At index i: since when more than i of the counted replicas have been late.
    late_since_us: Vec<i64>,
    /// What each link has acknowledged, highest first, and whether its replica could be promoted.
    acks: Vec<(Offset, bool)>,
    /// Those that are not due yet, oldest first.
    samples: VecDeque<Sample>,
    last_due: Sample,
    /// The stream's end at the last reading, and when a link last appeared or fell behind. Only an acknowledgement past the
    /// second raises the count or ends a lateness. A dead link, or one that lags steadily, can look current for a moment.
    end: Offset,
    to_pass: Offset,
    batch: Batch,
    first_unconfirmed_batch: Batch,
    last_judged_us: i64,
}

impl Replicas {
    pub fn remembering(counted: usize, now_us: i64) -> Self {
        Self { counted, late_since_us: vec![now_us; counted], last_judged_us: now_us, ..Self::default() }
    }

    pub fn counted(&self) -> usize {
        self.counted
    }

    pub fn late(&self) -> usize {
        self.late_since_us.len()
    }

    pub fn first_late_since_us(&self) -> Option<i64> {
        self.late_since_us.first().copied()
    }

    pub fn last_late_since_us(&self) -> Option<i64> {
        self.late_since_us.last().copied()
    }

    pub fn last_judged_us(&self) -> i64 {
        self.last_judged_us
    }

    /// The batch that a change made now belongs to.
    pub fn batch(&self) -> Batch {
        self.batch
    }

    pub fn first_unconfirmed_batch(&self) -> Batch {
        self.first_unconfirmed_batch
    }

    /// How much of the stream every counted replica has.
    pub fn confirmed(&self) -> Offset {
        self.counted.checked_sub(1).map_or(Offset::MAX, |last| self.promotable().nth(last).unwrap_or(-1))
    }

    /// How much of the stream at least this many replicas have, counted or not.
    pub fn confirmed_by(&self, replicas: usize) -> Offset {
        replicas.checked_sub(1).map_or(Offset::MAX, |last| self.acks.get(last).map_or(-1, |(acked, _)| *acked))
    }

    /// Takes in a reading, and returns whether any link has changed. `is_asked` if replicas are being asked to acknowledge.
    pub fn observe(&mut self, links: &Links, never_promoted: &[String], now_us: i64, is_asked: bool) -> bool {
        let loaded = links.replicas.iter().filter(|link| link.acked > 0);
        let mut acks: Vec<_> = loaded.map(|link| (link.acked, !never_promoted.contains(&link.address))).collect();
        acks.sort_unstable_by_key(|ack| Reverse(*ack));
        let has_changed = acks != self.acks;
        if acks.len() > self.acks.len() {
            self.to_pass = links.offset;
        }
        (self.acks, self.end) = (acks, links.offset);

        self.batch += 1;
        let due_us = now_us + if is_asked { ACK_US } else { UNASKED_ACK_US };
        self.samples
            .iter_mut()
            .rev()
            .take_while(|sample| sample.due_us > due_us)
            .for_each(|sample| sample.due_us = due_us);
        match self.samples.back_mut().filter(|last| last.offset == links.offset) {
            Some(last) => last.next_batch = self.batch,
            None => self.samples.push_back(Sample { offset: links.offset, next_batch: self.batch, due_us }),
        }

        let confirmed = self.confirmed();
        let newest = self.samples.partition_point(|sample| sample.offset <= confirmed).checked_sub(1);
        let newest = newest.map_or(self.last_due, |index| self.samples[index]);
        if newest.offset <= confirmed {
            self.first_unconfirmed_batch = self.first_unconfirmed_batch.max(newest.next_batch);
        }
        has_changed
    }

    /// Decides who is late, and counts any replica that has caught up if `may_count`.
    pub fn judge(&mut self, now_us: i64, may_count: bool) {
        // By the time of the call before, so that after a stall the server has had a turn to read what arrived meanwhile.
        let cutoff_us = std::mem::replace(&mut self.last_judged_us, now_us);
        while let Some(due) = self.samples.front().copied().filter(|sample| sample.due_us <= cutoff_us) {
            self.last_due = due;
            self.samples.pop_front();
        }
        let current = self.promotable().filter(|acked| *acked >= self.last_due.offset).count();
        let proven = self.promotable().filter(|acked| *acked >= self.last_due.offset && *acked > self.to_pass).count();
        if may_count {
            self.counted = self.counted.max(proven);
        }
        let late = self.late().clamp(self.counted.saturating_sub(current), self.counted.saturating_sub(proven));
        if late > self.late() {
            self.to_pass = self.end;
        }
        self.late_since_us.resize(late, now_us);
    }

    pub fn restart_timeouts(&mut self, now_us: i64) {
        self.late_since_us.fill(now_us);
    }

    /// Stops counting replicas that cannot be promoted after all. `judge` must follow.
    pub fn discount(&mut self, replicas: usize) {
        self.counted = self.counted.saturating_sub(replicas);
    }

    /// Stops counting the replica that has been late longest.
    pub fn leave_one_out(&mut self) {
        self.late_since_us.remove(0);
        self.counted -= 1;
    }

    fn promotable(&self) -> impl Iterator<Item = Offset> {
        self.acks.iter().filter(|(_, is_promotable)| *is_promotable).map(|(acked, _)| *acked)
    }
}
