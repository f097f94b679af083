use std::ffi::c_long;
use std::fmt::Display;

use super::{Context, c_string, call};
use lock_core::command::reply::Reply;

// SAFETY, for each call: the context is valid, and the server copies what it is given.
impl Context {
    pub fn reply_integer(self, number: i64) {
        unsafe { call!(RedisModule_ReplyWithLongLong(self.as_ptr(), number)) };
    }

    pub fn reply_nil(self) {
        unsafe { call!(RedisModule_ReplyWithNull(self.as_ptr())) };
    }

    pub fn reply_ok(self) {
        unsafe { call!(RedisModule_ReplyWithSimpleString(self.as_ptr(), c"OK".as_ptr())) };
    }

    pub fn reply_status(self, status: String) {
        unsafe { call!(RedisModule_ReplyWithSimpleString(self.as_ptr(), c_string(status).as_ptr())) };
    }

    #[cold]
    pub fn reply_error(self, error: &dyn Display) {
        unsafe { call!(RedisModule_ReplyWithError(self.as_ptr(), c_string(error.to_string()).as_ptr())) };
    }

    pub fn reply(self, reply: &Reply) {
        match reply {
            Reply::Integer(number) => self.reply_integer(*number),
            Reply::Bytes(bytes) => {
                unsafe { call!(RedisModule_ReplyWithStringBuffer(self.as_ptr(), bytes.as_ptr().cast(), bytes.len())) };
            }
            Reply::Text(text) => self.reply(&Reply::Bytes(text.as_bytes())),
            Reply::Nil => self.reply_nil(),
            Reply::Array(items) => {
                unsafe { call!(RedisModule_ReplyWithArray(self.as_ptr(), items.len() as c_long)) };
                items.iter().for_each(|item| self.reply(item));
            }
            Reply::Map(fields) => {
                unsafe { call!(RedisModule_ReplyWithMap(self.as_ptr(), fields.len() as c_long)) };
                for (name, value) in fields {
                    self.reply(&Reply::Bytes(name.as_bytes()));
                    self.reply(value);
                }
            }
        }
    }
}
