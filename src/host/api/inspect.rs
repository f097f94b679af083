//! Asks the server about itself, by INFO and by commands that only read.

use std::ffi::CStr;
use std::slice;

use super::{Context, OK, OwnedStr, Str, call, raw};

/// One section of INFO. The handle is valid until drop, which is the safety reason of each call on it.
pub struct Info(*mut raw::RedisModuleServerInfoData);

impl Info {
    pub fn text(&self, field: &CStr) -> Option<&str> {
        let value = unsafe { call!(RedisModule_ServerInfoGetFieldC(self.0, field.as_ptr())) };
        (!value.is_null()).then(|| unsafe { CStr::from_ptr(value) })?.to_str().ok()
    }

    pub fn number(&self, field: &CStr) -> Option<i64> {
        let mut status = OK;
        let value = unsafe { call!(RedisModule_ServerInfoGetFieldSigned(self.0, field.as_ptr(), &mut status)) };
        (status == OK).then_some(value)
    }
}

impl Drop for Info {
    fn drop(&mut self) {
        unsafe { call!(RedisModule_FreeServerInfo(std::ptr::null_mut(), self.0)) }
    }
}

impl Context {
    pub fn info(self, section: &CStr) -> Info {
        // SAFETY: the context is valid. It has no automatic memory, so the result is ours to free.
        Info(unsafe { call!(RedisModule_GetServerInfo(self.as_ptr(), section.as_ptr())) })
    }

    /// Runs a command. Returns its reply as text, or the last item if that is a list; and nothing if the server refuses,
    /// as it does when the command has been renamed.
    pub fn ask(self, command: &CStr, arguments: &[&str]) -> Option<String> {
        let owned: Vec<OwnedStr> = arguments.iter().map(|argument| OwnedStr::new(argument.as_bytes())).collect();
        let arguments: Vec<Str> = owned.iter().map(OwnedStr::as_str).collect();
        // SAFETY: the arguments match the format, a null reply has the type "unknown", and a reply is freed once.
        unsafe {
            let format = c"vE".as_ptr();
            let reply =
                call!(RedisModule_Call(self.as_ptr(), command.as_ptr(), format, arguments.as_ptr(), arguments.len()));
            let text = text_of(reply);
            if !reply.is_null() {
                call!(RedisModule_FreeCallReply(reply));
            }
            text
        }
    }
}

/// # Safety
/// `reply` is valid or null.
unsafe fn text_of(reply: *mut raw::RedisModuleCallReply) -> Option<String> {
    unsafe {
        match call!(RedisModule_CallReplyType(reply)) as isize {
            raw::REDISMODULE_REPLY_INTEGER => Some(call!(RedisModule_CallReplyInteger(reply)).to_string()),
            raw::REDISMODULE_REPLY_STRING => {
                let mut len = 0;
                let bytes = call!(RedisModule_CallReplyStringPtr(reply, &mut len));
                Some(String::from_utf8_lossy(slice::from_raw_parts(bytes.cast(), len)).into_owned())
            }
            raw::REDISMODULE_REPLY_ARRAY => {
                let last = call!(RedisModule_CallReplyLength(reply)).checked_sub(1)?;
                text_of(call!(RedisModule_CallReplyArrayElement(reply, last)))
            }
            _ => None,
        }
    }
}
