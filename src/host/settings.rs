//! Connects the settings to redis.conf and CONFIG.

use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr;

use super::api::{self, Context, c_string, call, raw};
use super::server::report;
use super::state::MODULE;
use lock_core::command::settings::{Allowed, Setting, Settings};

/// Module arguments become the defaults. So a `lock.*` line wins over them, and CONFIG REWRITE keeps a CONFIG SET.
pub fn register(ctx: Context, defaults: Settings) -> Result<(), String> {
    let ctx = ctx.as_ptr();
    for (index, setting) in Setting::ALL.into_iter().enumerate() {
        let (name, default, id) = (c_string(setting.name()), defaults.get(setting), ptr::without_provenance_mut(index));
        // SAFETY: the server copies the names and numbers, and only hands `id` back.
        let status = unsafe {
            match setting.allowed() {
                Allowed::Range(min, max) => call!(RedisModule_RegisterNumericConfig(
                    ctx,
                    name.as_ptr(),
                    default,
                    0,
                    min,
                    max,
                    Some(get_number),
                    Some(set_number),
                    Some(applied),
                    id
                )),
                Allowed::Words(words) => {
                    let words: Vec<CString> = words.iter().map(|word| c_string(*word)).collect();
                    let mut names: Vec<*const c_char> = words.iter().map(|word| word.as_ptr()).collect();
                    let values: Vec<c_int> = (0..words.len() as c_int).collect();
                    call!(RedisModule_RegisterEnumConfig(
                        ctx,
                        name.as_ptr(),
                        default as c_int,
                        0,
                        names.as_mut_ptr(),
                        values.as_ptr(),
                        values.len() as c_int,
                        Some(get_word),
                        Some(set_word),
                        Some(applied),
                        id
                    ))
                }
            }
        };
        if status != api::OK {
            return Err(format!("the server refused the setting {}", setting.name()));
        }
    }
    // SAFETY: the context is that of the load.
    match unsafe { call!(RedisModule_LoadConfigs(ctx)) } {
        api::OK => Ok(()),
        _ => Err("the setting named above has a bad value".into()),
    }
}

extern "C" fn get_number(_: *const c_char, id: *mut c_void) -> i64 {
    MODULE.settings.get().get(Setting::ALL[id.addr()])
}

extern "C" fn set_number(_: *const c_char, value: i64, id: *mut c_void, _: *mut *mut raw::RedisModuleString) -> c_int {
    let mut settings = MODULE.settings.get();
    settings.set(Setting::ALL[id.addr()], value);
    MODULE.settings.set(settings);
    MODULE.engine.set_limits(settings.limits());
    api::OK
}

extern "C" fn get_word(name: *const c_char, id: *mut c_void) -> c_int {
    get_number(name, id) as c_int
}

extern "C" fn set_word(
    name: *const c_char,
    value: c_int,
    id: *mut c_void,
    error: *mut *mut raw::RedisModuleString,
) -> c_int {
    set_number(name, value.into(), id, error)
}

/// After CONFIG SET: a shorter grace period, for one, may let waiters in.
extern "C" fn applied(_: *mut raw::RedisModuleCtx, _: *mut c_void, _: *mut *mut raw::RedisModuleString) -> c_int {
    report(|engine, redis| engine.reconsider(redis));
    api::OK
}
