//! `INFO lock`.

use std::ffi::c_int;

use super::api::{c_string, call, raw};
use super::server::report;

/// The server puts `lock_` before each name.
pub unsafe extern "C" fn section(info: *mut raw::RedisModuleInfoCtx, _for_crash_report: c_int) {
    // SAFETY: the context is valid during this callback, and copies the names.
    report(|engine, redis| unsafe {
        call!(RedisModule_InfoAddSection(info, c"".as_ptr()));
        engine.report(redis, |name, value| {
            call!(RedisModule_InfoAddFieldULongLong(info, c_string(name).as_ptr(), value));
        });
        let cause = c_string(engine.stop(redis).map_or("none", |stop| stop.cause.name()));
        call!(RedisModule_InfoAddFieldCString(info, c"grants_stopped_by".as_ptr(), cause.as_ptr()));
    });
}
