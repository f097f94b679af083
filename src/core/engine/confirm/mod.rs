//! Holds back the report of a lease until replicas and the restart guard have it. ../README.md has the rules.

mod calls;
mod deadlines;
mod monitor;
mod quorum;
mod replicas;
mod replies;

use std::cell::{Cell, RefCell};

use self::calls::Calls;
use self::deadlines::Deadlines;
use self::quorum::Quorum;
use self::replicas::Replicas;
use super::restart::Remembered;
use super::server::Server;
use super::stop::{Stop, StopCause};
use crate::lock::{Millis, MinReplicas};

/// No cell is borrowed while a key is opened, so the callbacks that opening can cause may use them all.
#[derive(Default)]
pub struct Confirmation {
    replicas: RefCell<Replicas>,
    quorum: RefCell<Quorum>,
    calls: RefCell<Calls>,
    deadlines: RefCell<Deadlines>,
    /// Whether the server may have links, so that one with none is not asked ten times a second.
    may_have_links: Cell<bool>,
    watches_event_loop: Cell<bool>,
}

impl Confirmation {
    /// The remembered replicas are late until they are back.
    pub fn start(&self, server: &impl Server, remembered: Remembered) {
        self.replicas.replace(Replicas::remembering(remembered.replicas as usize, server.steady_us()));
        self.quorum.replace(Quorum::remembering(remembered.sentinels as usize, server.steady_us()));
        self.links_changed();
    }

    /// Whether a call with this REPLICAS has to wait for any replica.
    #[inline(always)]
    pub fn is_needed(&self, asked: MinReplicas) -> bool {
        asked.map_or_else(|| self.replicas.borrow().counted() > 0, |asked| asked > 0)
    }

    #[inline(always)]
    pub fn is_late(&self) -> bool {
        self.replicas.borrow().late() > 0
    }

    pub fn links_changed(&self) {
        self.may_have_links.set(true);
    }

    pub fn restored(&self) {
        self.deadlines.borrow_mut().note_restored(&self.replicas.borrow());
    }

    pub fn next_answer_at(&self) -> Option<Millis> {
        self.calls.borrow().due_at()
    }

    /// The hook costs every turn of the event loop a little, so a server with no replica does without it.
    pub fn stop_watching_if_idle(&self, server: &impl Server) {
        let is_idle = || self.calls.borrow().is_empty() && !(server.is_primary() && self.is_needed(None));
        if self.watches_event_loop.get() && is_idle() {
            self.watches_event_loop.set(false);
            server.watch_event_loop(false);
        }
    }

    pub fn stop(&self, server: &impl Server, timeout_ms: Millis) -> Option<Stop> {
        let replicas = self.replicas.try_borrow().ok()?;
        let late_ms = (server.steady_us() - replicas.last_late_since_us()?) / 1000;
        let is_in_touch = self.quorum.try_borrow().ok()?.is_in_touch(replicas.late());
        let cause = if is_in_touch { StopCause::LateReplica } else { StopCause::MaybeReplaced };
        Some(Stop { cause, left_ms: (timeout_ms - late_ms).max(1) })
    }

    pub fn report(&self, server: &impl Server, field: &mut impl FnMut(&str, u64)) {
        let (Ok(replicas), Ok(quorum), Ok(calls)) =
            (self.replicas.try_borrow(), self.quorum.try_borrow(), self.calls.try_borrow())
        else {
            return;
        };
        let on_primary = |number: usize| if server.is_primary() { number as u64 } else { 0 };
        field("replicas_counted", on_primary(replicas.counted()));
        field("replicas_late", on_primary(replicas.late()));
        field("sentinels", on_primary(quorum.sentinels()));
        field("unconfirmed_calls", calls.len() as u64);
    }

    fn remembered(&self) -> Remembered {
        Remembered {
            replicas: self.replicas.borrow().counted() as u32,
            sentinels: self.quorum.borrow().sentinels() as u32,
        }
    }
}
