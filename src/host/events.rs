//! Server events, each passed to the engine.
//!
//! Of the keyspace notifications only `evicted` is taken: on Valkey 9.1, subscribing to the generic or expired class
//! leaves any caller of MOVE or `COPY ... DB` in the other database.

use std::ffi::{c_char, c_int, c_void};

use super::api::{self, Context, Str, call, catch_panic, raw};
use super::server::{Redis, report};
use super::state::Module;
use lock_core::lock::Name;

/// Atomic slot migration has event 18 and 19 on Redis. On Valkey it has 19, and 18 is for logins.
const REDIS_SLOT_MIGRATION: u64 = 18;
const SLOT_MIGRATION_OR_TRIM: u64 = 19;

pub fn subscribe(ctx: Context, is_valkey: bool) -> Result<(), String> {
    let subscribe = |id| ctx.subscribe(id, Some(on_event));
    let required = [
        raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED,
        raw::REDISMODULE_EVENT_FLUSHDB,
        raw::REDISMODULE_EVENT_SWAPDB,
        raw::REDISMODULE_EVENT_CRON_LOOP,
        raw::REDISMODULE_EVENT_REPLICA_CHANGE,
        raw::REDISMODULE_EVENT_LOADING,
        raw::REDISMODULE_EVENT_CONFIG,
        raw::REDISMODULE_EVENT_PERSISTENCE,
        raw::REDISMODULE_EVENT_SHUTDOWN,
    ];
    let evicted = raw::REDISMODULE_NOTIFY_EVICTED as c_int;
    // SAFETY: the context is valid.
    let sees_eviction =
        unsafe { call!(RedisModule_SubscribeToKeyspaceEvents(ctx.as_ptr(), evicted, Some(on_evicted))) };
    if sees_eviction != api::OK || !required.into_iter().all(subscribe) {
        return Err("the server refused an event subscription".into());
    }
    // A server without atomic migration refuses these.
    subscribe(SLOT_MIGRATION_OR_TRIM);
    if !is_valkey {
        subscribe(REDIS_SLOT_MIGRATION);
    }
    Ok(())
}

unsafe extern "C" fn on_event(
    ctx: *mut raw::RedisModuleCtx,
    event: raw::RedisModuleEvent,
    subevent: u64,
    data: *mut c_void,
) {
    // What is replicated on the event's own context is sent when the callback returns.
    // SAFETY: the context is this callback's.
    let redis = &Redis::without_client(unsafe { Context::from_raw(ctx) });
    let Module { engine, persistence, .. } = redis.module;
    // SAFETY, for each read: `data` is the structure that the server documents for the event.
    catch_panic(|| match (event.id, subevent) {
        (raw::REDISMODULE_EVENT_CRON_LOOP, _) => engine.heartbeat(redis),
        (raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED, raw::REDISMODULE_EVENT_REPLROLECHANGED_NOW_MASTER) => {
            engine.promoted(redis);
        }
        (raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED, _) => engine.demoted(redis),
        (raw::REDISMODULE_EVENT_REPLICA_CHANGE, change) => {
            engine.replicas_changed(change == raw::REDISMODULE_SUBEVENT_REPLICA_CHANGE_ONLINE);
        }
        (raw::REDISMODULE_EVENT_LOADING, raw::REDISMODULE_SUBEVENT_LOADING_REPL_START) => {
            persistence.data_replaced();
            engine.full_sync_began(redis);
        }
        (raw::REDISMODULE_EVENT_FLUSHDB, raw::REDISMODULE_SUBEVENT_FLUSHDB_END) => {
            // A full sync empties the replica before it reports that loading has begun.
            if !redis.flags.is_primary() && !redis.flags.is_online() {
                engine.full_sync_began(redis);
            }
            let db = unsafe { (*data.cast::<raw::RedisModuleFlushInfoV1>()).dbnum };
            engine.flushed(redis, (db >= 0).then_some(db));
        }
        (raw::REDISMODULE_EVENT_SWAPDB, _) => {
            let swap = unsafe { &*data.cast::<raw::RedisModuleSwapDbInfoV1>() };
            engine.swapped(redis, [swap.dbnum_first, swap.dbnum_second]);
        }
        (raw::REDISMODULE_EVENT_CONFIG, _) => engine.persistence_changed(redis, persistence.reread(redis.ctx)),
        (raw::REDISMODULE_EVENT_PERSISTENCE, stage) => persistence.saving(stage),
        (raw::REDISMODULE_EVENT_SHUTDOWN, _) => {
            engine.shutting_down(redis, persistence.is_saved(redis.ctx), api::any_value_exists());
        }
        (REDIS_SLOT_MIGRATION | SLOT_MIGRATION_OR_TRIM, _) => engine.reconsider(redis),
        _ => {}
    });
}

unsafe extern "C" fn on_evicted(
    ctx: *mut raw::RedisModuleCtx,
    _: c_int,
    _: *const c_char,
    key: *mut raw::RedisModuleString,
) -> c_int {
    // SAFETY: both are valid during this callback.
    let (ctx, key) = unsafe { (Context::from_raw(ctx), Str::from_raw(key)) };
    report(|engine, redis| engine.evicted(redis, Name { db: ctx.db(), key: key.bytes() }));
    api::OK
}
