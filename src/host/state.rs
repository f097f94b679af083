//! The module's global state.

use std::cell::Cell;
use std::ops::Deref;
use std::ptr;

use lazy_static::lazy_static;

use super::api::{self, Context, Registration, raw};
use super::guard_file::GuardFile;
use super::persistence::Persistence;
use lock_core::command::settings::Settings;
use lock_core::engine::Engine;

pub struct Module {
    pub engine: Engine,
    pub settings: Cell<Settings>,
    pub guard_file: GuardFile,
    pub persistence: Persistence,
    pub registration: Registration,
    pub detached_context: Cell<*mut raw::RedisModuleCtx>,
    /// Never the timer that is firing, which must not be stopped.
    pub timer: Cell<Option<raw::RedisModuleTimerID>>,
}

pub struct UnderServerLock(Module);

// SAFETY: the server calls a module only while it holds its global lock. The type's `free` and the thread that syncs
// the restart guard's file run without it, and do not touch this state.
unsafe impl Sync for UnderServerLock {}

impl Deref for UnderServerLock {
    type Target = Module;

    fn deref(&self) -> &Module {
        &self.0
    }
}

lazy_static! {
    pub static ref MODULE: UnderServerLock = UnderServerLock(Module {
        engine: Engine::new(Settings::default().limits(), api::steady_us()),
        settings: Cell::default(),
        guard_file: GuardFile::default(),
        persistence: Persistence::default(),
        registration: Registration { lock_type: Cell::new(ptr::null_mut()), options: Cell::new(0) },
        detached_context: Cell::new(ptr::null_mut()),
        timer: Cell::new(None),
    });
}

impl Module {
    /// For callbacks that are given no context.
    pub fn own_context(&self) -> Context {
        // SAFETY: `load` sets it before any callback is registered, and it is never freed.
        unsafe { Context::from_raw(self.detached_context.get()) }
    }
}
