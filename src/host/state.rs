//! The module's global state.

use std::cell::{Cell, RefCell};
use std::ops::Deref;
use std::ptr;
use std::time::Instant;

use lazy_static::lazy_static;

use super::api::{self, Content, Context, Key, Registration, Str, raw};
use super::blocked::BlockedCalls;
use super::inbox::Inbox;
use super::stats::Stats;
use super::timer::Timer;
use crate::command::settings::{Setting, Settings};
use crate::lock::{Conditions, Depth, Effects, Fences, Millis, Obstacle, RecentReleases};
use crate::registry::Registry;

/// Callbacks can run in the middle of a step, so what they touch has cells of its own, apart from the `engine`.
pub struct Module {
    pub engine: RefCell<Engine>,
    pub inbox: Inbox,
    pub timer: Timer,
    pub fences: Fences,
    pub stats: Stats,
    pub settings: Cell<Settings>,
    pub primary_since: Cell<Instant>,
    pub registration: Cell<Registration>,
    pub detached_context: Cell<*mut raw::RedisModuleCtx>,
}

/// What a command or the timer has to itself during a step.
#[derive(Default)]
pub struct Engine {
    pub registry: Registry,
    pub blocked: BlockedCalls,
    pub releases: RecentReleases,
    // Reused, so that a step allocates nothing.
    pub effects: Effects,
    pub payload: Vec<u8>,
}

pub struct UnderServerLock(Module);

// SAFETY: the server calls a module only while it holds its global lock. The one exception, the type's `free`, does
// not touch this state.
unsafe impl Sync for UnderServerLock {}

impl Deref for UnderServerLock {
    type Target = Module;

    #[inline]
    fn deref(&self) -> &Module {
        &self.0
    }
}

lazy_static! {
    pub static ref MODULE: UnderServerLock = UnderServerLock(Module {
        engine: RefCell::default(),
        inbox: Inbox::default(),
        timer: Timer::default(),
        fences: Fences::default(),
        stats: Stats::default(),
        settings: Cell::default(),
        primary_since: Cell::new(Instant::now()),
        registration: Cell::new(Registration { lock_type: ptr::null_mut(), options: 0 }),
        detached_context: Cell::new(ptr::null_mut()),
    });
}

impl Module {
    /// For callbacks that are given no context.
    pub fn own_context(&self) -> Context {
        // SAFETY: `load` sets it before any callback is registered, and it is never freed.
        unsafe { Context::from_raw(self.detached_context.get()) }
    }

    #[inline]
    pub fn write_key(&self, ctx: Context, name: Str) -> Key {
        Key::write(ctx, name, self.registration.get())
    }

    pub fn read_key(&self, ctx: Context, name: Str) -> Key {
        Key::read(ctx, name, self.registration.get())
    }

    /// The world as the rules see it now, for a key with this content.
    #[inline]
    pub fn conditions(&self, content: &Content) -> Conditions {
        let settings = self.settings.get();
        let grace_left_ms = match settings.get(Setting::GraceMs) {
            0 => 0,
            grace_ms => (grace_ms - self.primary_since.get().elapsed().as_millis() as Millis).max(0),
        };
        let obstacle = match content {
            Content::Missing | Content::Lock(_) => None,
            Content::String if settings.strings_are_locks() => Some(Obstacle::StringLock),
            Content::String | Content::Other => Some(Obstacle::WrongType),
        };
        let now_us = api::now_us();
        Conditions {
            now: now_us / 1000,
            now_us,
            grace_left_ms,
            obstacle,
            max_waiters: settings.get(Setting::MaxWaiters) as usize,
            max_depth: settings.get(Setting::MaxDepth) as Depth,
        }
    }
}

pub fn now() -> Millis {
    api::now_us() / 1000
}
