use std::ffi::c_int;

use super::{Context, Str, call, raw};
use crate::lock::{Holds, Millis};

/// An open key, closed on drop. The handle is valid throughout, which is the safety reason of every call here.
///
/// Opening for reading gives null for a missing key, which the calls made on such a handle accept.
pub struct Key {
    handle: *mut raw::RedisModuleKey,
    lock_type: *mut raw::RedisModuleType,
    ctx: Context,
    options: u32,
    is_modified: bool,
}

/// What the server was told, and answered, when the module loaded.
#[derive(Clone, Copy)]
pub struct Registration {
    pub lock_type: *mut raw::RedisModuleType,
    pub options: u32,
}

pub enum Content<'a> {
    Missing,
    Lock(&'a mut Holds),
    String,
    Other,
}

impl Key {
    /// Deletes the key if it has expired, which calls the type's `unlink`.
    #[inline]
    pub fn write(ctx: Context, name: Str, registration: Registration) -> Self {
        Self::open(ctx, name, raw::REDISMODULE_WRITE, registration)
    }

    pub fn read(ctx: Context, name: Str, registration: Registration) -> Self {
        Self::open(ctx, name, raw::REDISMODULE_READ, registration)
    }

    #[inline]
    fn open(ctx: Context, name: Str, mode: u32, Registration { lock_type, options }: Registration) -> Self {
        // SAFETY: the context and the name are valid; the handle keeps its own reference to the name.
        let handle = unsafe { call!(RedisModule_OpenKey(ctx.as_ptr(), name.as_ptr(), mode as c_int)) };
        Self { handle, lock_type, ctx, options, is_modified: false }
    }

    #[inline]
    pub fn content(&mut self) -> Content<'_> {
        // SAFETY: a value of our type is a `Box<Holds>`, and stays until `self` is borrowed again.
        unsafe {
            match call!(RedisModule_KeyType(self.handle)) as isize {
                raw::REDISMODULE_KEYTYPE_EMPTY => Content::Missing,
                raw::REDISMODULE_KEYTYPE_STRING => Content::String,
                raw::REDISMODULE_KEYTYPE_MODULE
                    if call!(RedisModule_ModuleTypeGetType(self.handle)) == self.lock_type =>
                {
                    Content::Lock(&mut *call!(RedisModule_ModuleTypeGetValue(self.handle)).cast())
                }
                _ => Content::Other,
            }
        }
    }

    pub fn expiry(&self) -> Option<Millis> {
        // SAFETY: see `Key`. Asking a missing key for its expiry crashes Redis 8.8.
        unsafe {
            let is_missing = call!(RedisModule_KeyType(self.handle)) as isize == raw::REDISMODULE_KEYTYPE_EMPTY;
            (!is_missing).then(|| call!(RedisModule_GetAbsExpire(self.handle))).filter(|at| *at >= 0)
        }
    }

    /// Makes the key match the holds, which are in it already or are `fresh`: gone if there are none, and otherwise
    /// expiring with the last. Needs a key opened for writing.
    #[inline]
    pub fn store(&mut self, fresh: Holds, last_deadline: Option<Millis>) {
        self.is_modified = true;
        // SAFETY: see `Key`. The server owns the box from here on, and gives it back to the type's `free`.
        unsafe {
            let Some(deadline) = last_deadline else {
                call!(RedisModule_DeleteKey(self.handle));
                return;
            };
            if !fresh.is_empty() {
                call!(RedisModule_ModuleTypeSetValue(
                    self.handle,
                    self.lock_type,
                    Box::into_raw(Box::new(fresh)).cast()
                ));
            }
            call!(RedisModule_SetAbsExpire(self.handle, deadline));
        }
    }
}

impl Drop for Key {
    /// Closing tells WATCH and client-side caching, unless an option stops it. Telling them by a call of our own
    /// instead would cost Redis 8 another lookup.
    #[inline]
    fn drop(&mut self) {
        // SAFETY: see `Key`.
        let close = || unsafe { call!(RedisModule_CloseKey(self.handle)) };
        if self.is_modified {
            return close();
        }
        self.ctx.set_options(self.options | raw::REDISMODULE_OPTION_NO_IMPLICIT_SIGNAL_MODIFIED);
        close();
        self.ctx.set_options(self.options);
    }
}
