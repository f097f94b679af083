//! Watches the replicas: at each heartbeat for who counts and who is late, and before each sleep while calls wait.

use super::quorum::Quorum;
use super::replicas::Replicas;
use crate::engine::inbox::Notice;
use crate::engine::server::{Links, Server};
use crate::engine::state::Engine;

/// Heartbeats come `hz` times a second, which can be 500.
const CHECK_INTERVAL_US: i64 = 50_000;
/// With `hz` at its lowest they are a second apart, so a gap this long means that the server was frozen or busy.
const FREEZE_US: i64 = 2_000_000;

impl Engine {
    /// Comes after the commands of each turn of the event loop, while `Replication::watch_event_loop` is on.
    pub fn before_sleep(&self, server: &impl Server) {
        let confirmation = &self.confirmation;
        let mut calls = confirmation.calls.borrow_mut();
        if !calls.wait_for_replicas() {
            return;
        }
        // Heartbeats discard the readings that are taken here.
        confirmation.links_changed();
        let links = server.links();
        let has_new_calls = calls.stamp(links.offset);
        drop(calls);
        let asks = has_new_calls && !server.writes_are_paused();
        let quorum = confirmation.quorum.borrow();
        let has_changed =
            confirmation.replicas.borrow_mut().observe(&links, quorum.never_promoted(), server.steady_us(), asks);
        if asks {
            server.request_acks();
        }
        if has_changed || has_new_calls {
            self.answer_calls(server);
        }
    }

    pub(in crate::engine) fn check_replicas(&self, server: &impl Server, may_replicate: bool) {
        let confirmation = &self.confirmation;
        let has_any = confirmation.may_have_links.get() || confirmation.is_needed(None);
        let is_due = || server.steady_us() >= confirmation.replicas.borrow().last_judged_us() + CHECK_INTERVAL_US;
        if !has_any || !server.is_primary() || !is_due() {
            return;
        }
        let (was_late, before) = (confirmation.is_late(), confirmation.remembered());
        self.judge_replicas(server, may_replicate && !server.writes_are_paused());
        let remembered = confirmation.remembered();
        if remembered != before {
            self.guard.remember(server, remembered);
        }
        if was_late && !confirmation.is_late() {
            self.post(server, Notice::Reconsider);
        }
        confirmation.deadlines.borrow_mut().prune(&confirmation.replicas.borrow(), server.now());
        self.answer_calls(server);
    }

    fn judge_replicas(&self, server: &impl Server, may_ask: bool) {
        let (mut replicas, mut quorum) =
            (self.confirmation.replicas.borrow_mut(), self.confirmation.quorum.borrow_mut());
        let (links, now_us, timeout_ms) = (server.links(), server.steady_us(), self.limits.get().replica_timeout_ms);
        self.confirmation.may_have_links.set(!links.replicas.is_empty());
        let (counted, was_late) = (replicas.counted(), replicas.late() > 0);
        let was_frozen = now_us - replicas.last_judged_us() > FREEZE_US;
        if timeout_ms > 0 {
            quorum.expire_if_any_is_new(&links.replicas);
            quorum.look(server, was_late || was_frozen, links.replicas.len() > counted);
        }
        let asks = may_ask && timeout_ms > 0 && has_link_behind(&links, &replicas, &quorum);
        if asks {
            server.request_acks();
        }
        let judge = |replicas: &mut Replicas, quorum: &mut Quorum| {
            replicas.discount(quorum.take_newly_excluded());
            replicas.observe(&links, quorum.never_promoted(), now_us, asks);
            replicas.judge(now_us, timeout_ms > 0);
        };
        judge(&mut replicas, &mut quorum);
        if replicas.late() > 0 && !was_late {
            // The timeout needs to know at once who is in touch, and the late replica may be one that need not count.
            quorum.expire();
            quorum.look(server, true, false);
            judge(&mut replicas, &mut quorum);
        }
        let all_count = !has_link_behind(&links, &replicas, &quorum);
        quorum.note_links(&links.replicas, all_count);
        log_changes(server, &replicas, counted, was_late);
        if was_frozen || !quorum.is_in_touch(replicas.late()) {
            replicas.restart_timeouts(now_us);
        }
        leave_out_overdue(server, &mut replicas, &quorum, timeout_ms);
    }

    pub(in crate::engine) fn apply_replica_timeout(&self, server: &impl Server) {
        if self.limits.get().replica_timeout_ms == 0 {
            self.forget_replicas(server);
        }
    }

    /// After a promotion, and when confirmation is turned off.
    pub(in crate::engine) fn forget_replicas(&self, server: &impl Server) {
        self.confirmation.start(server, Default::default());
        self.confirmation.deadlines.take();
        self.guard.remember(server, Default::default());
        self.answer_calls(server);
    }
}

/// Whether a replica that could be promoted is connected, and is late or not counted.
fn has_link_behind(links: &Links, replicas: &Replicas, quorum: &Quorum) -> bool {
    let promotable = links.replicas.iter().filter(|link| !quorum.never_promoted().contains(&link.address));
    promotable.count() + replicas.late() > replicas.counted()
}

fn log_changes(server: &impl Server, replicas: &Replicas, counted_before: usize, was_late: bool) {
    match (was_late, replicas.late() > 0) {
        (false, true) => {
            server.warn("a replica is late: no lock is granted or renewed until it catches up or is left out")
        }
        (true, false) => server.inform("no replica is late any more"),
        _ => {}
    }
    if replicas.counted() > counted_before {
        server.inform(&format!("a replica has caught up: {} must now confirm each lock", replicas.counted()));
    }
}

fn leave_out_overdue(server: &impl Server, replicas: &mut Replicas, quorum: &Quorum, timeout_ms: i64) {
    while let Some(late_ms) = replicas.first_late_since_us().map(|since_us| (server.steady_us() - since_us) / 1000)
        && late_ms >= timeout_ms
        && quorum.is_in_touch(replicas.late())
        && quorum.has_heard_since(server.now() - late_ms)
    {
        replicas.leave_one_out();
        server.warn(&format!(
            "a replica is left out after being late for {late_ms} ms: {} must now confirm each lock, and promoting the \
             one that is left out can give a lock a second holder",
            replicas.counted()
        ));
    }
}
