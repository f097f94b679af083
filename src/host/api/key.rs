use std::ffi::c_int;

use super::{Context, Str, call, raw};
use crate::lock::{Holds, Millis};

/// An open key, closed on drop. The handle is valid throughout, which is the safety reason of every call here.
///
/// Opening for reading gives null for a missing key, which the calls made on such a handle accept.
pub struct Key {
    handle: *mut raw::RedisModuleKey,
    lock_type: *mut raw::RedisModuleType,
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
    pub fn write(ctx: Context, name: Str, lock_type: *mut raw::RedisModuleType) -> Self {
        Self::open(ctx, name, raw::REDISMODULE_WRITE, lock_type)
    }

    pub fn read(ctx: Context, name: Str, lock_type: *mut raw::RedisModuleType) -> Self {
        Self::open(ctx, name, raw::REDISMODULE_READ, lock_type)
    }

    #[inline]
    fn open(ctx: Context, name: Str, mode: u32, lock_type: *mut raw::RedisModuleType) -> Self {
        // SAFETY: the context and the name are valid; the handle keeps its own reference to the name.
        Self { handle: unsafe { call!(RedisModule_OpenKey(ctx.as_ptr(), name.as_ptr(), mode as c_int)) }, lock_type }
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
    #[inline]
    fn drop(&mut self) {
        // SAFETY: see `Key`.
        unsafe { call!(RedisModule_CloseKey(self.handle)) }
    }
}
