use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{Context, Str, call, raw};
use lock_core::engine::{Content, Key};
use lock_core::lock::{Holds, Millis};

/// The server cannot say whether it has keys of one type, so values are counted. It may free them on any thread.
static VALUES: AtomicUsize = AtomicUsize::new(0);

/// For the server to own, and to give back to `free_value`.
pub fn new_value(holds: Holds) -> *mut c_void {
    VALUES.fetch_add(1, Ordering::Relaxed);
    Box::into_raw(Box::new(holds)).cast()
}

/// # Safety
/// `value` is from `new_value`, and is not used again.
pub unsafe extern "C" fn free_value(value: *mut c_void) {
    drop(unsafe { Box::from_raw(value.cast::<Holds>()) });
    VALUES.fetch_sub(1, Ordering::Relaxed);
}

pub fn any_value_exists() -> bool {
    VALUES.load(Ordering::Relaxed) > 0
}

/// An open key, closed on drop. The handle is valid throughout, which is the safety reason of every call here.
///
/// Opening for reading gives null for a missing key, which the calls made on such a handle accept.
pub struct OpenKey<'a> {
    handle: *mut raw::RedisModuleKey,
    /// A handle that is not null keeps its own reference to this.
    name: *mut raw::RedisModuleString,
    ctx: Context,
    registration: &'a Registration,
    is_modified: bool,
}

/// What the server was told, and answered, when the module loaded.
pub struct Registration {
    pub lock_type: Cell<*mut raw::RedisModuleType>,
    pub options: Cell<u32>,
}

impl<'a> OpenKey<'a> {
    pub fn new(ctx: Context, name: Str, mode: u32, registration: &'a Registration) -> Self {
        // SAFETY: the context and the name are valid.
        let handle = unsafe { call!(RedisModule_OpenKey(ctx.as_ptr(), name.as_ptr(), mode as c_int)) };
        Self { handle, name: name.as_ptr(), ctx, registration, is_modified: false }
    }
}

impl Key for OpenKey<'_> {
    fn content(&mut self) -> Content<'_> {
        // SAFETY: a value of our type is a `Box<Holds>`, and stays until `self` is borrowed again.
        unsafe {
            match call!(RedisModule_KeyType(self.handle)) as isize {
                raw::REDISMODULE_KEYTYPE_EMPTY => Content::Missing,
                raw::REDISMODULE_KEYTYPE_STRING => Content::String,
                raw::REDISMODULE_KEYTYPE_MODULE
                    if call!(RedisModule_ModuleTypeGetType(self.handle)) == self.registration.lock_type.get() =>
                {
                    Content::Lock(&mut *call!(RedisModule_ModuleTypeGetValue(self.handle)).cast())
                }
                _ => Content::Other,
            }
        }
    }

    fn expiry(&self) -> Option<Millis> {
        // SAFETY: see `OpenKey`. Asking a missing key for its expiry crashes Redis 8.8.
        unsafe {
            let is_missing = call!(RedisModule_KeyType(self.handle)) as isize == raw::REDISMODULE_KEYTYPE_EMPTY;
            (!is_missing).then(|| call!(RedisModule_GetAbsExpire(self.handle))).filter(|at| *at >= 0)
        }
    }

    #[inline(always)]
    fn store(&mut self, fresh: Holds, last_deadline: Option<Millis>) {
        self.is_modified = true;
        // SAFETY: see `OpenKey`. The server owns the box from here on, and gives it back to the type's `free`.
        unsafe {
            let Some(deadline) = last_deadline else {
                call!(RedisModule_DeleteKey(self.handle));
                return;
            };
            if !fresh.is_empty() {
                call!(RedisModule_ModuleTypeSetValue(self.handle, self.registration.lock_type.get(), new_value(fresh)));
            }
            call!(RedisModule_SetAbsExpire(self.handle, deadline));
        }
    }

    fn replicate(&self, change: &[u8]) {
        // SAFETY: only a key that is open for writing is replicated, and its handle is never null.
        self.ctx.replicate(unsafe { Str::from_raw(self.name) }, change);
    }

    fn replicate_verbatim(&self) {
        self.ctx.replicate_verbatim();
    }
}

impl Drop for OpenKey<'_> {
    /// Closing tells WATCH and client-side caching, unless an option stops it. Telling them by a call of our own
    /// instead would cost Redis 8 another lookup.
    fn drop(&mut self) {
        // SAFETY: see `OpenKey`.
        let close = || unsafe { call!(RedisModule_CloseKey(self.handle)) };
        if self.is_modified {
            return close();
        }
        let options = self.registration.options.get();
        self.ctx.set_options(options | raw::REDISMODULE_OPTION_NO_IMPLICIT_SIGNAL_MODIFIED);
        close();
        self.ctx.set_options(options);
    }
}
