//! Clients that wait in ACQUIRE.
//!
//! They are blocked with no time-out of the server's, which would race a grant, and on no key, which would stop
//! waking them once the key is gone. Every handle gets exactly one `UnblockClient`, even after a disconnect.

use std::ffi::{c_int, c_void};

use hashbrown::HashMap;

use super::api::{self, Context, call, raw, shielded};
use super::inbox::Notice;
use super::state::MODULE;
use crate::lock::{Answer, Connection, Ticket};
use crate::registry::LockId;

struct Blocked {
    handle: *mut raw::RedisModuleBlockedClient,
    lock: LockId,
    ticket: Ticket,
}

/// A connection has at most one blocked call.
#[derive(Default)]
pub struct BlockedCalls(HashMap<Connection, Blocked>);

impl BlockedCalls {
    pub fn block(&mut self, ctx: Context, connection: Connection, lock: LockId, ticket: Ticket) {
        // SAFETY: `Sender::blockable` allowed it, and the handle is valid until it is unblocked.
        let handle = unsafe {
            let handle = call!(RedisModule_BlockClient(ctx.as_ptr(), Some(reply), None, Some(free_answer), 0));
            call!(RedisModule_SetDisconnectCallback(handle, Some(disconnected)));
            handle
        };
        self.0.insert(connection, Blocked { handle, lock, ticket });
    }

    /// Returns where the call waited, unless it has been answered already.
    pub fn answer(&mut self, connection: Connection, answer: Answer) -> Option<(LockId, Ticket)> {
        self.0.remove(&connection).map(|blocked| blocked.unblock(answer))
    }

    pub fn answer_all(&mut self, answer: Answer) {
        for blocked in std::mem::take(&mut self.0).into_values() {
            blocked.unblock(answer);
        }
    }
}

impl Blocked {
    fn unblock(self, answer: Answer) -> (LockId, Ticket) {
        // SAFETY: `self` is consumed, so this is the handle's only unblock. `free_answer` takes the box back.
        unsafe { call!(RedisModule_UnblockClient(self.handle, Box::into_raw(Box::new(answer)).cast())) };
        (self.lock, self.ticket)
    }
}

unsafe extern "C" fn reply(ctx: *mut raw::RedisModuleCtx, _: *mut *mut raw::RedisModuleString, _: c_int) -> c_int {
    // SAFETY: the context is this callback's, and its private data is the box from `unblock`.
    let (ctx, answer) =
        unsafe { (Context::from_raw(ctx), *call!(RedisModule_GetBlockedClientPrivateData(ctx)).cast()) };
    shielded(|| match answer {
        Answer::Granted(fence) => ctx.reply_integer(fence.0),
        Answer::TimedOut | Answer::Cancelled => ctx.reply_nil(),
        Answer::Refused(refusal) => ctx.reply_error(&refusal),
    });
    api::OK
}

unsafe extern "C" fn free_answer(_: *mut raw::RedisModuleCtx, answer: *mut c_void) {
    // SAFETY: it is the box from `unblock`, and the server calls this once, last.
    drop(unsafe { Box::from_raw(answer.cast::<Answer>()) });
}

/// Also called when the server ends the wait itself, as REPLICAOF does.
unsafe extern "C" fn disconnected(ctx: *mut raw::RedisModuleCtx, _: *mut raw::RedisModuleBlockedClient) {
    // SAFETY: the context is this callback's, and carries the blocked client.
    let connection = unsafe { Context::from_raw(ctx) }.connection();
    shielded(|| MODULE.inbox.post(Notice::HungUp(connection)));
}
