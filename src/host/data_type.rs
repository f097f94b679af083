//! The `lockstate` type. Its value is a `Box<Holds>`, which is the safety reason for each cast of one here.
//!
//! There is no `copy`, which would make a second holder, and no aux data, which would make every RDB need the module.

use std::ffi::{c_int, c_void};
use std::{mem, ptr};

use super::api::{Context, OwnedStr, Str, c_string, call, catch_panic, free_value, new_value, raw};
use super::server::report;
use lock_core::lock::format::{self, FormatError};
use lock_core::lock::{Holds, Name};

pub fn create(ctx: Context) -> Result<*mut raw::RedisModuleType, String> {
    let mut methods = raw::RedisModuleTypeMethods {
        version: 4,
        rdb_load: Some(rdb_load),
        rdb_save: Some(rdb_save),
        aof_rewrite: Some(aof_rewrite),
        mem_usage: Some(mem_usage),
        digest: Some(digest),
        free: Some(free_value),
        free_effort: Some(free_effort),
        unlink2: Some(unlink),
        // SAFETY: the other fields are optional callbacks and flags.
        ..unsafe { mem::zeroed() }
    };
    // SAFETY: the server copies the table.
    let created = unsafe {
        call!(RedisModule_CreateDataType(
            ctx.as_ptr(),
            c"lockstate".as_ptr(),
            format::ENCODING_VERSION.into(),
            &mut methods
        ))
    };
    if created.is_null() { Err("another module has the data type lockstate".into()) } else { Ok(created) }
}

/// A stream that the server is loading from, valid during `rdb_load`.
#[derive(Clone, Copy)]
struct Input(*mut raw::RedisModuleIO);

// SAFETY, for each call: the stream is valid. After a failed read, only `IsIOError` is trusted.
impl Input {
    fn checked<T>(self, value: T) -> Result<T, FormatError> {
        if unsafe { call!(RedisModule_IsIOError(self.0)) } == 0 { Ok(value) } else { Err(FormatError::CutShort) }
    }

    fn holds(self, version: c_int) -> Result<Holds, FormatError> {
        format::check_version(version, format::ENCODING_VERSION)?;
        let mut holds = Holds::default();
        for _ in 0..self.checked(unsafe { call!(RedisModule_LoadUnsigned(self.0)) })? {
            let hold = unsafe { OwnedStr::from_raw(self.checked(call!(RedisModule_LoadString(self.0)))?) };
            format::load_hold(hold.as_str().bytes(), &mut holds)?;
        }
        if holds.is_empty() { Err(FormatError::Damaged("a lock has no hold")) } else { Ok(holds) }
    }

    fn name<'a>(self) -> Option<Name<'a>> {
        let key = unsafe { call!(RedisModule_GetKeyNameFromIO(self.0)) };
        let db = unsafe { call!(RedisModule_GetDbIdFromIO(self.0)) };
        (!key.is_null() && db >= 0).then(|| Name { db, key: unsafe { Str::from_raw(key) }.bytes() })
    }

    fn log(self, error: FormatError) {
        let message = c_string(error.to_string());
        unsafe { call!(RedisModule_LogIOError(self.0, c"warning".as_ptr(), c"%s".as_ptr(), message.as_ptr())) }
    }
}

unsafe extern "C" fn rdb_load(io: *mut raw::RedisModuleIO, version: c_int) -> *mut c_void {
    let input = Input(io);
    let loaded = catch_panic(|| {
        let holds = input.holds(version).inspect_err(|error| input.log(*error)).ok()?;
        report(|engine, redis| engine.loaded(redis, input.name(), &holds));
        Some(new_value(holds))
    });
    loaded.flatten().unwrap_or(ptr::null_mut())
}

unsafe extern "C" fn rdb_save(io: *mut raw::RedisModuleIO, value: *mut c_void) {
    // SAFETY: the stream is valid during this callback, and copies what it is given.
    catch_panic(|| unsafe {
        let holds = &*value.cast::<Holds>();
        call!(RedisModule_SaveUnsigned(io, holds.len() as u64));
        each_encoded(holds, |hold| call!(RedisModule_SaveStringBuffer(io, hold.as_ptr().cast(), hold.len())));
    });
}

unsafe extern "C" fn aof_rewrite(io: *mut raw::RedisModuleIO, key: *mut raw::RedisModuleString, value: *mut c_void) {
    // SAFETY: as in `rdb_save`; the arguments match the format.
    catch_panic(|| unsafe {
        format::in_commands(&*value.cast(), &mut Vec::new(), |change| {
            call!(RedisModule_EmitAOF(io, c"lock.apply".as_ptr(), c"sb".as_ptr(), key, change.as_ptr(), change.len()));
        });
    });
}

unsafe extern "C" fn digest(digest: *mut raw::RedisModuleDigest, value: *mut c_void) {
    // SAFETY: the digest is valid during this callback.
    catch_panic(|| unsafe {
        each_encoded(&*value.cast(), |hold| {
            call!(RedisModule_DigestAddStringBuffer(digest, hold.as_ptr().cast(), hold.len()));
            call!(RedisModule_DigestEndSequence(digest));
        });
    });
}

/// In a fixed order, so that equal locks have equal dumps.
fn each_encoded(holds: &Holds, mut take: impl FnMut(&[u8])) {
    let mut bytes = Vec::new();
    for hold in holds.iter() {
        bytes.clear();
        format::encode_hold(hold, &mut bytes);
        take(&bytes);
    }
}

unsafe extern "C" fn mem_usage(value: *const c_void) -> usize {
    unsafe { &*value.cast::<Holds>() }.memory_bytes()
}

/// Lets the server free a lock with many holders in the background. 0 would mean "always".
unsafe extern "C" fn free_effort(_: *mut raw::RedisModuleString, value: *const c_void) -> usize {
    unsafe { &*value.cast::<Holds>() }.len().max(1)
}

/// The key is losing this value, which lives on elsewhere after RENAME or MOVE.
unsafe extern "C" fn unlink(key: *mut raw::RedisModuleKeyOptCtx, value: *const c_void) {
    let holds = unsafe { &*value.cast::<Holds>() };
    // An empty value is a final release, which the engine is seeing through.
    if !holds.is_empty() {
        // SAFETY: the key's context is valid during this callback.
        let name = unsafe {
            let bytes = Str::from_raw(call!(RedisModule_GetKeyNameFromOptCtx(key))).bytes();
            Name { db: call!(RedisModule_GetDbIdFromOptCtx(key)), key: bytes }
        };
        report(|engine, redis| engine.unlinked(redis, name, holds));
    }
}
