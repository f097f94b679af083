//! The entry point. It is written out because `redis_module!` cannot register key specs on Redis 7.0.

use std::ffi::c_int;

use super::api::{self, Context, Str, call, catch_panic, raw};
use super::server::Redis;
use super::state::MODULE;
use super::{data_type, events, info, register, settings, version};
use lock_core::command::settings::Settings;
use lock_core::engine::FoundFile;

/// Valkey refuses CLUSTER MIGRATESLOTS unless every module sets this. Redis gives the bit no such meaning.
const VALKEY_HANDLES_ATOMIC_MIGRATION: u32 = 1 << 5;

/// 1.2.3 is 10203, as MODULE LIST shows it.
const VERSION: c_int = version_part(env!("CARGO_PKG_VERSION_MAJOR")) * 10_000
    + version_part(env!("CARGO_PKG_VERSION_MINOR")) * 100
    + version_part(env!("CARGO_PKG_VERSION_PATCH"));

const fn version_part(digits: &str) -> c_int {
    match c_int::from_str_radix(digits, 10) {
        Ok(part) => part,
        Err(_) => panic!("Cargo gives numbers"),
    }
}

/// # Safety
/// Only a server calls this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn RedisModule_OnLoad(
    ctx: *mut raw::RedisModuleCtx,
    argv: *mut *mut raw::RedisModuleString,
    argc: c_int,
) -> c_int {
    // SAFETY: the arguments are valid during this call. Nothing allocates before the API has been fetched.
    let (ctx, arguments) = unsafe {
        if raw::Export_RedisModule_Init(ctx, c"lock".as_ptr(), VERSION, raw::REDISMODULE_APIVER_1 as c_int) != api::OK {
            return api::ERR;
        }
        (Context::from_raw(ctx), Str::from_argv(argv, argc))
    };
    match catch_panic(|| load(ctx, arguments)) {
        Some(Ok(())) => api::OK,
        Some(Err(cause)) => {
            api::log_warning(&format!("the lock module cannot load: {cause}"));
            api::ERR
        }
        None => api::ERR,
    }
}

fn load(ctx: Context, arguments: &[Str]) -> Result<(), String> {
    version::check()?;
    // SAFETY: the pointer was just fetched. It is null on Redis 7.0.
    let known_options = unsafe { raw::RedisModule_GetModuleOptionsAll.map_or(0, |all| all()) };
    // What a user can get wrong comes first, while a failure still leaves nothing registered.
    settings::register(ctx, Settings::from_arguments(arguments.iter().map(|argument| argument.bytes()))?)?;

    let valkey_option = known_options as u32 & VALKEY_HANDLES_ATOMIC_MIGRATION;
    let options =
        raw::REDISMODULE_OPTIONS_HANDLE_IO_ERRORS | raw::REDISMODULE_OPTIONS_HANDLE_REPL_ASYNC_LOAD | valkey_option;
    ctx.set_options(options);
    // SAFETY: the context is that of the load.
    unsafe {
        call!(RedisModule_RegisterInfoFunc(ctx.as_ptr(), Some(info::section)));
        MODULE.detached_context.set(call!(RedisModule_GetDetachedThreadSafeContext(ctx.as_ptr())));
    }
    MODULE.registration.options.set(options);
    MODULE.registration.lock_type.set(data_type::create(ctx)?);
    register::commands(ctx)?;
    events::subscribe(ctx, valkey_option != 0)?;
    start_engine(ctx)?;
    std::panic::set_hook(Box::new(|panic| api::log_warning(&format!("bug in the lock module: {panic}"))));
    Ok(())
}

/// Last, because a server that refuses the module unloads its code, which the file's thread would still be running.
fn start_engine(ctx: Context) -> Result<(), String> {
    let about = ctx.info(c"server");
    let port = about.number(c"tcp_port").unwrap_or(0);
    // Valkey 9 stops at a half-read command of a pipeline if the rest arrived while the client was blocked.
    if about.text(c"valkey_version").and_then(|version| version.split('.').next()?.parse::<u32>().ok()) >= Some(9) {
        MODULE.engine.avoid_blocking_for_the_disk();
    }
    let addresses = ["bind", "unixsocket"].map(|name| ctx.ask(c"CONFIG", &["GET", name]).unwrap_or_default()).join(" ");
    let found = MODULE
        .guard_file
        .open(port, &addresses)
        .map_err(|cause| format!("the server's directory is unknown: {cause}"))?;
    let found = found.as_ref().map(|(bytes, is_own)| FoundFile { bytes, is_own: *is_own });
    MODULE.engine.start(&Redis::without_client(ctx), found, MODULE.persistence.start(ctx));
    Ok(())
}
