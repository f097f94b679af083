//! Calls back into the server's own commands. None is on the path of an uncontended lock.

use std::ffi::CStr;
use std::io::{self, ErrorKind};
use std::slice;

use super::{Context, Str, c_string, call, raw};
use lock_core::command::guarded::Keys;
use lock_core::engine::SlotState;

impl Context {
    /// Asks by a write that never changes anything, under a script's checks (S). A read would pass on a node that is cut
    /// off but has `cluster-allow-reads-when-down`.
    pub fn slot_of(self, key: Str) -> SlotState {
        // Errors must come as replies (E): without that, a refusal crashes Valkey 9.1.
        let (reply_type, cause) = self.probe(c"PEXPIREAT", c"sccSE", key, c"GT");
        match cause {
            _ if reply_type == raw::REDISMODULE_REPLY_INTEGER => SlotState::Served,
            ErrorKind::NotSeekable => SlotState::WritesRefused,
            ErrorKind::PermissionDenied => SlotState::Elsewhere,
            _ if self.flags().is_cluster() => SlotState::ClusterDown,
            // `rename-command` has taken PEXPIREAT away, which only a cluster cannot do without.
            _ => SlotState::Served,
        }
    }

    /// Asks under the memory limit (M), by a write that never changes anything. If that has been renamed, it says yes.
    #[cold]
    pub fn refuses_for_memory(self, key: Str) -> bool {
        let (reply_type, cause) = self.probe(c"SETRANGE", c"sccME", key, c"");
        reply_type == raw::REDISMODULE_REPLY_ERROR && matches!(cause, ErrorKind::StorageFull | ErrorKind::NotFound)
    }

    /// Runs `command key 0 last`, for a format that begins with `scc`. Returns the type of the reply, and errno.
    fn probe(self, command: &CStr, format: &CStr, key: Str, last: &CStr) -> (isize, ErrorKind) {
        let (command, format) = (command.as_ptr(), format.as_ptr());
        // SAFETY: the arguments match the format, a null reply has the type "unknown", and a reply is freed once.
        unsafe {
            let reply =
                call!(RedisModule_Call(self.as_ptr(), command, format, key.as_ptr(), c"0".as_ptr(), last.as_ptr()));
            let cause = io::Error::last_os_error().kind();
            let reply_type = call!(RedisModule_CallReplyType(reply));
            if !reply.is_null() {
                call!(RedisModule_FreeCallReply(reply));
            }
            (reply_type as isize, cause)
        }
    }

    pub fn keys_of(self, line: &[Str]) -> Keys {
        let mut count = 0;
        // SAFETY: `Str` is a transparent pointer, and the server only reads the line. The result has `count` items,
        // and is ours to free.
        unsafe {
            let argv = line.as_ptr().cast_mut().cast();
            let positions = call!(RedisModule_GetCommandKeys(self.as_ptr(), argv, line.len() as i32, &mut count));
            if !positions.is_null() {
                let keys = slice::from_raw_parts(positions, count as usize).iter().map(|at| *at as usize).collect();
                call!(RedisModule_Free(positions.cast()));
                return Keys::At(keys);
            }
        }
        match io::Error::last_os_error().kind() {
            ErrorKind::NotFound => Keys::UnknownCommand,
            ErrorKind::InvalidInput => Keys::WrongArity,
            _ => Keys::At(Vec::new()),
        }
    }

    /// Runs a command as the caller, and passes its reply on.
    pub fn forward(self, command: Str, arguments: &[Str]) {
        // Replicate it (!), with the caller's ACL (C), a script's restrictions (S), the memory limit (M), errors as
        // replies (E) and the caller's protocol (0).
        let format = c"v!CSME0".as_ptr();
        let name = c_string(command.bytes());
        // SAFETY: the arguments match the format, and a reply is freed once.
        unsafe {
            let reply =
                call!(RedisModule_Call(self.as_ptr(), name.as_ptr(), format, arguments.as_ptr(), arguments.len()));
            if reply.is_null() {
                return self
                    .reply_error(&format_args!("ERR the server refused the command: {}", io::Error::last_os_error()));
            }
            call!(RedisModule_ReplyWithCallReply(self.as_ptr(), reply));
            call!(RedisModule_FreeCallReply(reply));
        }
    }
}
