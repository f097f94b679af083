use std::ffi::{CStr, c_int, c_void};
use std::ptr;

use super::{OK, Str, call, raw};
use lock_core::lock::{Connection, Millis};

type OnTimer = unsafe extern "C" fn(*mut raw::RedisModuleCtx, *mut c_void);

/// A context that is valid while the callback that received it runs. That is the safety reason of every call here.
#[derive(Clone, Copy)]
pub struct Context(*mut raw::RedisModuleCtx);

#[derive(Clone, Copy)]
pub struct Flags(u32);

impl Flags {
    fn any(self, mask: u32) -> bool {
        self.0 & mask != 0
    }

    pub fn is_primary(self) -> bool {
        self.any(raw::REDISMODULE_CTX_FLAGS_MASTER)
    }

    /// Whether this replica has its primary's data and follows its stream.
    pub fn is_online(self) -> bool {
        self.any(raw::REDISMODULE_CTX_FLAGS_REPLICA_IS_ONLINE)
    }

    pub fn is_forked(self) -> bool {
        self.any(raw::REDISMODULE_CTX_FLAGS_IS_CHILD)
    }

    pub fn has_aof(self) -> bool {
        self.any(raw::REDISMODULE_CTX_FLAGS_AOF)
    }

    pub fn is_cluster(self) -> bool {
        self.any(raw::REDISMODULE_CTX_FLAGS_CLUSTER)
    }

    pub fn may_evict(self) -> bool {
        self.any(raw::REDISMODULE_CTX_FLAGS_EVICT)
    }

    /// Also while the server is still evicting, when it refuses no command.
    pub fn is_over_memory_limit(self) -> bool {
        self.any(raw::REDISMODULE_CTX_FLAGS_OOM)
    }

    pub fn is_loading(self) -> bool {
        self.any(raw::REDISMODULE_CTX_FLAGS_LOADING | raw::REDISMODULE_CTX_FLAGS_ASYNC_LOADING)
    }

    /// From a primary or the AOF. Not ASYNC_LOADING, during which ordinary clients are served.
    pub fn is_replayed(self) -> bool {
        self.any(raw::REDISMODULE_CTX_FLAGS_REPLICATED | raw::REDISMODULE_CTX_FLAGS_LOADING)
    }

    pub fn is_in_multi(self) -> bool {
        self.any(raw::REDISMODULE_CTX_FLAGS_MULTI)
    }

    pub fn may_block(self) -> bool {
        !self.any(
            raw::REDISMODULE_CTX_FLAGS_LUA
                | raw::REDISMODULE_CTX_FLAGS_MULTI
                | raw::REDISMODULE_CTX_FLAGS_DENY_BLOCKING,
        )
    }

    pub fn has_own_connection(self) -> bool {
        // Outside MULTI, a caller that may not block is another module, on a pooled client that never closes.
        let is_borrowed = self.any(raw::REDISMODULE_CTX_FLAGS_DENY_BLOCKING) && !self.is_in_multi();
        !self.any(raw::REDISMODULE_CTX_FLAGS_LUA) && !is_borrowed
    }
}

impl Context {
    /// # Safety
    /// `ctx` outlives every use of the result, all on the thread that holds the server's lock.
    pub unsafe fn from_raw(ctx: *mut raw::RedisModuleCtx) -> Self {
        Self(ctx)
    }

    pub fn as_ptr(self) -> *mut raw::RedisModuleCtx {
        self.0
    }

    pub fn flags(self) -> Flags {
        // SAFETY: see `Context`.
        Flags(unsafe { call!(RedisModule_GetContextFlags(self.0)) } as u32)
    }

    pub fn db(self) -> i32 {
        // SAFETY: see `Context`.
        unsafe { call!(RedisModule_GetSelectedDb(self.0)) }
    }

    /// Only for the timer's context and our own: on a command's, it would move the client.
    pub fn select(self, db: i32) {
        // SAFETY: see `Context`.
        unsafe { call!(RedisModule_SelectDb(self.0, db)) };
    }

    pub fn connection(self) -> Connection {
        // SAFETY: see `Context`.
        Connection(unsafe { call!(RedisModule_GetClientId(self.0)) })
    }

    /// Sends `LOCK.APPLY key change` to replicas and the AOF. Aborts the server if writes are paused.
    pub fn replicate(self, key: Str, change: &[u8]) {
        let (command, format) = (c"lock.apply".as_ptr(), c"sb".as_ptr());
        // SAFETY: the arguments match the format.
        unsafe { call!(RedisModule_Replicate(self.0, command, format, key.as_ptr(), change.as_ptr(), change.len())) };
    }

    /// As `replicate`, but with an empty key and not to the AOF (A).
    pub fn tell_replicas(self, payload: &[u8]) {
        let (command, format, key) = (c"lock.apply".as_ptr(), c"Acb".as_ptr(), c"".as_ptr());
        // SAFETY: the arguments match the format.
        unsafe { call!(RedisModule_Replicate(self.0, command, format, key, payload.as_ptr(), payload.len())) };
    }

    /// Sends replicas what WAIT does. Aborts the server if writes are paused.
    pub fn request_acks(self) {
        let (command, format) = (c"REPLCONF".as_ptr(), c"Acc".as_ptr());
        // SAFETY: the arguments match the format.
        unsafe { call!(RedisModule_Replicate(self.0, command, format, c"GETACK".as_ptr(), c"*".as_ptr())) };
    }

    pub fn set_options(self, options: u32) {
        // SAFETY: see `Context`.
        unsafe { call!(RedisModule_SetModuleOptions(self.0, options as c_int)) };
    }

    pub fn replicate_verbatim(self) {
        // SAFETY: see `Context`.
        unsafe { call!(RedisModule_ReplicateVerbatim(self.0)) };
    }

    /// `old` must not be the timer that is firing.
    pub fn replace_timer(
        self,
        old: Option<raw::RedisModuleTimerID>,
        delay_ms: Millis,
        tick: OnTimer,
    ) -> raw::RedisModuleTimerID {
        // SAFETY: see `Context`.
        unsafe {
            if let Some(old) = old {
                call!(RedisModule_StopTimer(self.0, old, ptr::null_mut()));
            }
            call!(RedisModule_CreateTimer(self.0, delay_ms, Some(tick), ptr::null_mut()))
        }
    }

    /// The callback is given version 1 of the event's data. `None` ends a subscription: the server crashes if there is
    /// none, and may if an event is being delivered.
    pub fn subscribe(self, id: u64, callback: raw::RedisModuleEventCallback) -> bool {
        // SAFETY: see `Context`.
        unsafe {
            call!(RedisModule_SubscribeToServerEvent(self.0, raw::RedisModuleEvent { id, dataver: 1 }, callback)) == OK
        }
    }

    /// Whether `notify-keyspace-events` has class `d`.
    pub fn events_are_on() -> bool {
        // SAFETY: it only reads a setting.
        unsafe { call!(RedisModule_GetNotifyKeyspaceEvents()) & raw::REDISMODULE_NOTIFY_MODULE as c_int != 0 }
    }

    pub fn publish(self, channel: Str, message: Str) {
        // SAFETY: see `Context`.
        unsafe { call!(RedisModule_PublishMessage(self.0, channel.as_ptr(), message.as_ptr())) };
    }

    pub fn notify(self, event: &CStr, key: Str) {
        let class = raw::REDISMODULE_NOTIFY_MODULE as c_int;
        // SAFETY: see `Context`.
        unsafe { call!(RedisModule_NotifyKeyspaceEvent(self.0, class, event.as_ptr(), key.as_ptr())) };
    }
}

/// CLIENT PAUSE, a failover, or the last moments of a slot migration or a shutdown.
pub fn writes_are_paused() -> bool {
    // SAFETY: it takes no argument.
    unsafe { call!(RedisModule_AvoidReplicaTraffic()) != 0 }
}

/// Has the server's own thread call back. Any thread may ask.
pub fn call_soon(callback: unsafe extern "C" fn(*mut c_void), data: usize) {
    // SAFETY: the function is made for other threads, and only hands `data` back.
    unsafe { call!(RedisModule_EventLoopAddOneShot(Some(callback), ptr::without_provenance_mut(data))) };
}

pub fn now_us() -> i64 {
    read_clock(libc::CLOCK_REALTIME)
}

pub fn steady_us() -> i64 {
    read_clock(libc::CLOCK_MONOTONIC)
}

/// `SystemTime` and `Instant` take three times the instructions.
fn read_clock(clock: libc::clockid_t) -> i64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `now` is writable, and both clocks always exist.
    unsafe { libc::clock_gettime(clock, &mut now) };
    now.tv_sec * 1_000_000 + now.tv_nsec / 1000
}
