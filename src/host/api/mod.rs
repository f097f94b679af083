//! The raw module API, each call wrapped once.
//!
//! The crate's own wrappers allocate on every command, unwrap functions that Redis 7.0 lacks, and lose map order.

mod blocked;
mod context;
mod inspect;
mod key;
mod nested;
mod reply;
mod string;

use std::ffi::{CStr, CString, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

pub use blocked::unblock;
pub use context::{Context, Flags, call_soon, now_us, steady_us, writes_are_paused};
pub use key::{OpenKey, Registration, any_value_exists, free_value, new_value};
pub use redis_module::raw;
pub use string::{OwnedStr, Str};

/// Calls an API function that every supported server exports. `load` has checked the server's age.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        ($crate::host::api::raw::$function).unwrap_unchecked()($($argument),*)
    };
}
pub(super) use call;

pub const OK: c_int = raw::REDISMODULE_OK as c_int;
pub const ERR: c_int = raw::REDISMODULE_ERR as c_int;

/// For our own text, which has no NUL: users' bytes reach it only through `Quoted`.
pub fn c_string(text: impl Into<Vec<u8>>) -> CString {
    CString::new(text).unwrap_or_default()
}

pub fn log_warning(message: &str) {
    log(c"warning", message);
}

pub fn log_notice(message: &str) {
    log(c"notice", message);
}

fn log(level: &CStr, message: &str) {
    // SAFETY: a null context is allowed, and the message is an argument, not the format.
    unsafe { call!(RedisModule_Log(std::ptr::null_mut(), level.as_ptr(), c"%s".as_ptr(), c_string(message).as_ptr())) }
}

/// Wraps each entry from the server, which a panic would otherwise abort.
pub fn catch_panic<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).ok()
}
