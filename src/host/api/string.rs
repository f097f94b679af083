use std::marker::PhantomData;
use std::{ptr, slice};

use super::{call, raw};

/// A string that the server owns for `'a`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Str<'a>(*mut raw::RedisModuleString, PhantomData<&'a [u8]>);

impl<'a> Str<'a> {
    /// # Safety
    /// `string` is valid for `'a`.
    pub unsafe fn from_raw(string: *const raw::RedisModuleString) -> Self {
        Self(string.cast_mut(), PhantomData)
    }

    /// # Safety
    /// `argv` has `argc` strings, valid for `'a`.
    pub unsafe fn from_argv(argv: *mut *mut raw::RedisModuleString, argc: i32) -> &'a [Self] {
        // SAFETY: `Str` is a transparent pointer. `argv` is null when a module is loaded without arguments.
        if argc <= 0 { &[] } else { unsafe { slice::from_raw_parts(argv.cast(), argc as usize) } }
    }

    pub fn bytes(self) -> &'a [u8] {
        let mut len = 0;
        // SAFETY: the string is valid for `'a`, and the server reports its length.
        unsafe { slice::from_raw_parts(call!(RedisModule_StringPtrLen(self.0, &mut len)).cast(), len) }
    }

    pub fn as_ptr(self) -> *mut raw::RedisModuleString {
        self.0
    }
}

pub struct OwnedStr(*mut raw::RedisModuleString);

impl OwnedStr {
    pub fn new(bytes: &[u8]) -> Self {
        // SAFETY: the bytes are copied; without a context, the string is ours to free.
        Self(unsafe { call!(RedisModule_CreateString(ptr::null_mut(), bytes.as_ptr().cast(), bytes.len())) })
    }

    /// # Safety
    /// `string` is valid, and the caller is the one who must free it.
    pub unsafe fn from_raw(string: *mut raw::RedisModuleString) -> Self {
        Self(string)
    }

    pub fn as_str(&self) -> Str<'_> {
        Str(self.0, PhantomData)
    }
}

impl Drop for OwnedStr {
    fn drop(&mut self) {
        // SAFETY: we own one reference; the server counts any others.
        unsafe { call!(RedisModule_FreeString(ptr::null_mut(), self.0)) }
    }
}
