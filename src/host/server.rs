//! Redis as the engine's `Server`, with the callbacks that the engine's own requests set up.

use std::ffi::{c_int, c_void};
use std::os::unix::fs::FileExt;
use std::ptr;

use super::api::{self, Context, Flags, OpenKey, OwnedStr, Str, catch_panic, raw};
use super::state::{MODULE, Module};
use lock_core::command::parse::Sender;
use lock_core::command::reply;
use lock_core::engine::{Delivery, Engine, Event, GuardFile, Handle, Server, SlotState};
use lock_core::lock::{Answer, Connection, Millis, Name, Refusal};

/// The server during one call into the module.
pub struct Redis<'a> {
    pub module: &'a Module,
    pub ctx: Context,
    pub flags: Flags,
    /// A command's key. Without one, `ctx` is not a client's, and may be moved to any database.
    subject: Option<(Name<'a>, Str<'a>)>,
}

impl<'a> Redis<'a> {
    pub fn in_command(ctx: Context, key: Str<'a>) -> (Self, Name<'a>) {
        let name = Name { db: ctx.db(), key: key.bytes() };
        (Self { module: &MODULE, ctx, flags: ctx.flags(), subject: Some((name, key)) }, name)
    }

    pub fn on_its_own() -> Self {
        Self::without_client(MODULE.own_context())
    }

    pub fn without_client(ctx: Context) -> Self {
        Self { module: &MODULE, ctx, flags: ctx.flags(), subject: None }
    }

    fn with_key<T>(&self, name: Name, work: impl FnOnce(Context, Str) -> T) -> T {
        match self.subject {
            Some((subject, key)) if ptr::eq(subject.key, name.key) && subject.db == name.db => work(self.ctx, key),
            _ => self.away_from_client(name, work),
        }
    }

    fn away_from_client<T>(&self, name: Name, work: impl FnOnce(Context, Str) -> T) -> T {
        let ctx = if self.subject.is_some() { self.module.own_context() } else { self.ctx };
        ctx.select(name.db);
        work(ctx, OwnedStr::new(name.key).as_str())
    }
}

/// Tells the engine something, from a callback.
pub fn report(tell: impl FnOnce(&Engine, &Redis)) {
    catch_panic(|| tell(&MODULE.engine, &Redis::on_its_own()));
}

#[cold]
pub fn reply_refusal(ctx: Context, refusal: Refusal) {
    ctx.reply_error(&error_text(refusal));
}

pub fn reply_deliveries(ctx: Context, deliveries: &[Delivery]) {
    ctx.reply(&reply::deliveries(deliveries, error_text));
}

/// Says why grants are stopped, if that is the refusal and they still are.
fn error_text(refusal: Refusal) -> String {
    match (refusal == Refusal::GrantsStopped).then(|| MODULE.engine.stop(&Redis::on_its_own())).flatten() {
        Some(stop) => stop.to_string(),
        None => refusal.to_string(),
    }
}

impl Server for Redis<'_> {
    type Key<'a>
        = OpenKey<'a>
    where
        Self: 'a;

    fn now_us(&self) -> i64 {
        api::now_us()
    }

    fn steady_us(&self) -> i64 {
        api::steady_us()
    }

    fn is_primary(&self) -> bool {
        self.flags.is_primary()
    }

    fn is_loading(&self) -> bool {
        self.flags.is_loading()
    }

    fn is_cluster(&self) -> bool {
        self.flags.is_cluster()
    }

    fn may_evict(&self) -> bool {
        self.flags.may_evict()
    }

    #[inline(always)]
    fn is_out_of_memory(&self, name: Name) -> bool {
        self.flags.is_over_memory_limit() && self.with_key(name, Context::refuses_for_memory)
    }

    fn writes_are_paused(&self) -> bool {
        api::writes_are_paused()
    }

    fn slot_of(&self, name: Name) -> SlotState {
        // Not as the client, whose ASKING the timer does not have.
        self.away_from_client(name, Context::slot_of)
    }

    fn read(&self, name: Name) -> OpenKey<'_> {
        self.with_key(name, |ctx, key| OpenKey::new(ctx, key, raw::REDISMODULE_READ, &self.module.registration))
    }

    fn write(&self, name: Name) -> OpenKey<'_> {
        self.with_key(name, |ctx, key| OpenKey::new(ctx, key, raw::REDISMODULE_WRITE, &self.module.registration))
    }

    fn waiting_connection(&self) -> Option<Connection> {
        self.blockable()
    }

    fn block(&self) -> Handle {
        self.ctx.block(answered, hung_up)
    }

    fn unblock(&self, handle: Handle, answer: Answer) {
        api::unblock(handle, answer);
    }

    fn block_poll(&self) -> Handle {
        self.ctx.block(poll_woken, poll_hung_up)
    }

    fn wake_poll(&self, handle: Handle) {
        // `poll_woken` asks the engine for the reply, and does not read this answer.
        api::unblock(handle, Answer::TimedOut);
    }

    fn random(&self) -> u64 {
        // Each half of a UUID has a few fixed bits, in different places.
        let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
        high ^ low
    }

    fn set_timer(&self, delay_ms: Millis) {
        self.module.timer.set(Some(self.module.own_context().replace_timer(self.module.timer.get(), delay_ms, tick)));
    }

    fn watch_connections(&self, is_on: bool) {
        self.module.own_context().subscribe(raw::REDISMODULE_EVENT_CLIENT_CHANGE, is_on.then_some(client_changed));
    }

    fn events_are_on(&self) -> bool {
        Context::events_are_on()
    }

    fn announce(&self, name: Name, event: Event) {
        let event = match event {
            Event::Acquire => c"lock.acquire",
            Event::Release => c"lock.release",
            Event::Expire => c"lock.expire",
        };
        self.with_key(name, |ctx, key| ctx.notify(event, key));
    }

    fn may_publish(&self) -> bool {
        !self.flags.is_in_multi()
    }

    fn publish(&self, channel: &[u8], message: &[u8]) {
        self.ctx.publish(OwnedStr::new(channel).as_str(), OwnedStr::new(message).as_str());
    }

    fn inform(&self, line: &str) {
        api::log_notice(line);
    }

    fn warn(&self, line: &str) {
        api::log_warning(line);
    }
}

/// The Lua debugger runs scripts in a fork, whose changes are thrown away. So a fork writes nothing.
impl GuardFile for Redis<'_> {
    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> bool {
        self.module.guard_file.with_file(|file| file.read_exact_at(bytes, offset))
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> bool {
        self.flags.is_forked() || self.module.guard_file.with_file(|file| file.write_all_at(bytes, offset))
    }

    fn truncate(&self, len: u64) {
        self.module.guard_file.with_file(|file| file.set_len(len));
    }

    fn start_sync(&self, header: &[u8]) {
        if !self.flags.is_forked() {
            self.module.guard_file.start_sync(header, synced);
        }
    }

    fn sync_now(&self, header: &[u8]) -> bool {
        self.flags.is_forked() || self.module.guard_file.sync_now(header)
    }
}

impl Sender for Redis<'_> {
    fn blockable(&self) -> Option<Connection> {
        self.flags.may_block().then(|| self.ctx.connection())
    }

    fn tieable(&self) -> Option<Connection> {
        self.flags.has_own_connection().then(|| self.ctx.connection())
    }
}

unsafe extern "C" fn tick(ctx: *mut raw::RedisModuleCtx, _: *mut c_void) {
    // SAFETY: the context is this callback's.
    let ctx = unsafe { Context::from_raw(ctx) };
    MODULE.timer.set(None);
    catch_panic(|| MODULE.engine.tick(&Redis::without_client(ctx)));
}

unsafe extern "C" fn synced(has_succeeded: *mut c_void) {
    report(|engine, redis| engine.synced(redis, !has_succeeded.is_null()));
}

/// Writes the reply of a call that was blocked.
unsafe extern "C" fn answered(ctx: *mut raw::RedisModuleCtx, _: *mut *mut raw::RedisModuleString, _: c_int) -> c_int {
    // SAFETY: the context is this callback's, and this is the callback that the call was blocked with.
    let (ctx, answer) = unsafe { (Context::from_raw(ctx), Context::from_raw(ctx).answer()) };
    catch_panic(|| match answer {
        Ok(Some(number)) => ctx.reply_integer(number),
        Ok(None) => ctx.reply_nil(),
        Err(refusal) => reply_refusal(ctx, refusal),
    });
    api::OK
}

/// Also called when the server ends the wait itself, as REPLICAOF does.
unsafe extern "C" fn hung_up(ctx: *mut raw::RedisModuleCtx, _: *mut raw::RedisModuleBlockedClient) {
    // SAFETY: the context is this callback's, and carries the blocked client.
    let connection = unsafe { Context::from_raw(ctx) }.connection();
    report(|engine, redis| engine.hung_up(redis, connection));
}

unsafe extern "C" fn poll_woken(ctx: *mut raw::RedisModuleCtx, _: *mut *mut raw::RedisModuleString, _: c_int) -> c_int {
    // SAFETY: the context is this callback's, and carries the blocked client.
    let ctx = unsafe { Context::from_raw(ctx) };
    report(|engine, redis| match engine.finish_poll(redis, ctx.connection()) {
        Ok(deliveries) => reply_deliveries(ctx, &deliveries),
        Err(refusal) => reply_refusal(ctx, refusal),
    });
    api::OK
}

unsafe extern "C" fn poll_hung_up(ctx: *mut raw::RedisModuleCtx, _: *mut raw::RedisModuleBlockedClient) {
    // SAFETY: the context is this callback's, and carries the blocked client.
    let connection = unsafe { Context::from_raw(ctx) }.connection();
    report(|engine, redis| engine.poll_hung_up(redis, connection));
}

unsafe extern "C" fn client_changed(
    _: *mut raw::RedisModuleCtx,
    _: raw::RedisModuleEvent,
    change: u64,
    client: *mut c_void,
) {
    if change == raw::REDISMODULE_SUBEVENT_CLIENT_CHANGE_DISCONNECTED {
        // SAFETY: this is the structure that the server documents for the event.
        let connection = Connection(unsafe { (*client.cast::<raw::RedisModuleClientInfoV1>()).id });
        report(|engine, redis| engine.closed(redis, connection));
    }
}
