//! What operators are told: `INFO lock`, why grants are stopped, and the warning that locks are not protected.

use super::server::Server;
use super::state::Engine;
use super::stop::{Stop, StopCause};

impl Engine {
    /// Of several causes, the one that lasts longest. A replica has none, since it would grant nothing anyway.
    pub fn stop(&self, server: &impl Server) -> Option<Stop> {
        let restart_ms = self.guard.grace_left_ms(server).max(self.guard.is_restoring().into());
        let stops = [
            Some(Stop { cause: StopCause::GraceSetting, left_ms: self.configured_grace_left_ms(server) }),
            Some(Stop { cause: StopCause::Restart, left_ms: restart_ms }),
            self.confirmation.stop(server, self.limits.get().replica_timeout_ms),
        ];
        let longest = stops.into_iter().flatten().max_by_key(|stop| stop.left_ms);
        longest.filter(|stop| stop.left_ms > 0 && server.is_primary())
    }

    /// The numbers of `INFO lock`, or none in the middle of a step, where a crash report can ask for them.
    pub fn report(&self, server: &impl Server, mut field: impl FnMut(&str, u64)) {
        let Ok(mut state) = self.state() else { return };
        self.deliver(server, &mut state);
        let registry = &state.registry;
        field("waiters", registry.entries.place_count() as u64);
        field("ties", registry.ties.count() as u64);
        field("tracked_keys", (registry.entries.len() + registry.evicted.len()) as u64);
        field("mailboxes", self.mailboxes.try_borrow().map_or(0, |mailboxes| mailboxes.len() as u64));
        self.stats.report(&mut field);
        self.confirmation.report(server, &mut field);
        self.guard.report(&mut field);
        let stop = self.stop(server);
        field("grants_stopped", stop.is_some().into());
        field("grants_stopped_ms", stop.map_or(0, |stop| stop.left_ms as u64));
    }

    /// Comes at the first grant after a start, and after any change that could have turned a protection off.
    #[cold]
    pub(super) fn warn_if_unprotected(&self, server: &impl Server) {
        self.must_check_protection.set(false);
        if self.has_warned_unprotected.get() {
            return;
        }
        let limits = self.limits.get();
        let causes = [
            (!limits.has_restart_guard && !self.guard.is_unneeded() && limits.grace_ms == 0)
                .then_some("a restart can give one a second holder, because lock.restart-guard is no"),
            (limits.replica_timeout_ms == 0 && !server.links().replicas.is_empty())
                .then_some("a failover can give one a second holder, because lock.replica-timeout-ms is 0"),
        ];
        let causes: Vec<&str> = causes.into_iter().flatten().collect();
        if !causes.is_empty() {
            self.has_warned_unprotected.set(true);
            server.warn(&format!("locks are not protected: {}", causes.join("; ")));
        }
    }
}
