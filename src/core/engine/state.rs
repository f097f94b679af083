//! The engine's state, and how callbacks' notices and the clock reach it.

use std::cell::{Cell, RefCell, RefMut};

use hashbrown::HashSet;

use super::blocked::QueuedCalls;
use super::confirm::Confirmation;
use super::inbox::{Inbox, Notice};
use super::mailbox::Mailboxes;
use super::registry::Registry;
use super::restart::RestartGuard;
use super::server::{Content, Server};
use super::stats::Stats;
use super::timer::Timer;
use super::watchlist::Watchlist;
use crate::lock::{
    Answer, Conditions, Connection, Depth, Effects, Fence, Fences, Millis, Obstacle, RecentReleases, Refusal, earliest,
};

/// Nothing reports the end of a write pause.
pub(super) const PAUSE_POLL_MS: Millis = 5;

/// The settings that bear on decisions.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub max_waiters: usize,
    pub max_depth: Depth,
    pub grace_ms: Millis,
    pub strings_are_locks: bool,
    pub replica_timeout_ms: Millis,
    pub has_restart_guard: bool,
}

/// Callbacks can run in the middle of a step, when `state` is borrowed. So what they use is in separate cells.
pub struct Engine {
    pub(super) state: RefCell<State>,
    pub(super) inbox: Inbox,
    pub(super) timer: Timer,
    pub(super) fences: Fences,
    pub(super) stats: Stats,
    pub(super) confirmation: Confirmation,
    pub(super) guard: RestartGuard,
    /// Neither is borrowed while a key is opened, so the callbacks that opening can cause may use them.
    pub(super) watchlist: RefCell<Watchlist>,
    pub(super) mailboxes: RefCell<Mailboxes>,
    /// Whether the next grant has to check that locks are protected, and say so if they are not.
    pub(super) must_check_protection: Cell<bool>,
    pub(super) has_warned_unprotected: Cell<bool>,
    pub(super) limits: Cell<Limits>,
    pub(super) primary_since_us: Cell<i64>,
}

/// What a command or a tick has to itself.
#[derive(Default)]
pub(super) struct State {
    pub registry: Registry,
    pub queued: QueuedCalls,
    pub releases: RecentReleases,
    pub watches_connections: bool,
    /// The forgotten leases that have come back, until all have.
    pub restored: HashSet<Fence>,
    pub deadlock_logged_us: Option<i64>,
    /// The time of the step that `effects` is from.
    pub stepped_at: Millis,
    // Reused, so that a step allocates nothing.
    pub effects: Effects,
    pub payload: Vec<u8>,
}

impl Engine {
    /// `steady_us` is when the server started. `start` must follow, before any data is loaded.
    pub fn new(limits: Limits, steady_us: i64) -> Self {
        Self {
            state: RefCell::default(),
            inbox: Inbox::default(),
            timer: Timer::default(),
            fences: Fences::default(),
            stats: Stats::default(),
            confirmation: Confirmation::default(),
            guard: RestartGuard::default(),
            watchlist: RefCell::default(),
            mailboxes: RefCell::default(),
            must_check_protection: Cell::new(true),
            has_warned_unprotected: Cell::new(false),
            limits: Cell::new(limits),
            primary_since_us: Cell::new(steady_us),
        }
    }

    /// Takes effect at each lock's next step, which `reconsider` brings about.
    pub fn set_limits(&self, limits: Limits) {
        self.limits.set(limits);
    }

    pub(super) fn state(&self) -> Result<RefMut<'_, State>, Refusal> {
        self.state.try_borrow_mut().map_err(|_| Refusal::InsideEvent)
    }

    /// The world as the rules see it, for a key with this content.
    pub(super) fn conditions(&self, server: &impl Server, content: &Content) -> Conditions {
        let Limits { max_waiters, max_depth, strings_are_locks, .. } = self.limits.get();
        let grace_left_ms = self.configured_grace_left_ms(server).max(self.guard.grace_left_ms(server));
        let replica_is_late = self.confirmation.is_late();
        let obstacle = match content {
            Content::Missing | Content::Lock(_) => None,
            Content::String if strings_are_locks => Some(Obstacle::StringLock),
            Content::String | Content::Other => Some(Obstacle::WrongType),
        };
        let now_us = server.now_us();
        Conditions { now: now_us / 1000, now_us, grace_left_ms, replica_is_late, obstacle, max_waiters, max_depth }
    }

    /// What is left of `lock.grace-ms`.
    pub(super) fn configured_grace_left_ms(&self, server: &impl Server) -> Millis {
        match self.limits.get().grace_ms {
            0 => 0,
            grace_ms => (grace_ms - (server.steady_us() - self.primary_since_us.get()) / 1000).max(0),
        }
    }

    /// Sets the timer for whatever is due first.
    pub(super) fn plan(&self, server: &impl Server, registry: &Registry, now_us: i64, is_paused: bool) {
        let now = now_us / 1000;
        let write_at = self.next_write_at(server, registry, now);
        let write_at = write_at.map(|at| if is_paused { at.max(now + PAUSE_POLL_MS) } else { at });
        if let Some(at) = earliest(self.next_wake_at(server, registry, now), write_at) {
            self.timer.tick_by(server, at, now_us);
        }
    }

    /// When a tick next has work that it can do while writes are paused.
    pub(super) fn next_wake_at(&self, server: &impl Server, registry: &Registry, now: Millis) -> Option<Millis> {
        let guard_at = self.guard.has_deferred_work().then_some(now);
        let answer_at = earliest(self.confirmation.next_answer_at(), self.next_mailbox_tick_at(server, now));
        earliest(earliest(registry.next_wake_at(now), guard_at), answer_at)
    }

    /// When a tick next has work that writes.
    pub(super) fn next_write_at(&self, server: &impl Server, registry: &Registry, now: Millis) -> Option<Millis> {
        let restore_at = self.guard.next_restore_at(now).filter(|_| server.is_primary());
        let undo_at = self.watchlist.borrow().next_undo().map(|_| now);
        earliest(earliest(registry.next_write_at(now), restore_at), undo_at)
    }

    /// Brings the registry up to date with the inbox, and writes nothing.
    pub(super) fn deliver(&self, server: &impl Server, state: &mut State) {
        if self.inbox.has_notices() {
            self.deliver_all(server, state);
        }
    }

    /// Takes the call out of its queue, unless it has been answered.
    pub(super) fn hang_up_queued_call(
        &self,
        server: &impl Server,
        state: &mut State,
        connection: Connection,
        now: Millis,
    ) {
        if let Some((call, waiting)) = state.queued.take(connection) {
            self.answer(server, call, Answer::Cancelled);
            state.registry.hang_up(&waiting, now);
        }
    }

    #[cold]
    fn deliver_all(&self, server: &impl Server, state: &mut State) {
        let now = server.now();
        for notice in self.inbox.take() {
            let registry = &mut state.registry;
            match notice {
                Notice::Unlinked(id, _) => registry.vacate(&id, now),
                Notice::Evicted(id, holds) => registry.evicted.keep(id.name(), holds, now),
                Notice::Restored(id) => registry.entries.wake(&id, now),
                Notice::HungUp(connection) => self.hang_up_queued_call(server, state, connection, now),
                Notice::Closed(connection) => registry.ties.close(connection),
                Notice::Flushed(db) => registry.flush(db),
                Notice::Swapped(dbs) => registry.swap(dbs),
                Notice::Reconsider => registry.reconsider(now),
                Notice::Demoted => {
                    registry.clear();
                    state
                        .queued
                        .take_all()
                        .for_each(|call| self.answer(server, call, Answer::Refused(Refusal::NotPrimary)));
                }
            }
        }
    }
}
