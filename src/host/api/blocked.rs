//! Clients that wait for a lock, or for its confirmation.
//!
//! They are blocked with no time-out of the server's, which would race a grant, and on no key, which would stop
//! waking them once the key is gone.

use std::ffi::c_int;
use std::{mem, ptr};

use super::{Context, call, raw};
use lock_core::engine::Handle;
use lock_core::lock::{Answer, Fence, Refusal};

type OnAnswer = unsafe extern "C" fn(*mut raw::RedisModuleCtx, *mut *mut raw::RedisModuleString, c_int) -> c_int;
type OnHangUp = unsafe extern "C" fn(*mut raw::RedisModuleCtx, *mut raw::RedisModuleBlockedClient);

// An answer travels in the pointer to a call's private data, which saves an allocation and a callback to free it.
// Up to `Fence::MAX` it is the number to reply with.
const NIL: usize = Fence::MAX as usize + 1;
const FIRST_REFUSAL: usize = NIL + 1;
const _: () = assert!(usize::BITS == 64, "the module needs a 64-bit server");

impl Context {
    /// Only where `Flags::may_block` is true.
    pub fn block(self, on_answer: OnAnswer, on_hang_up: OnHangUp) -> Handle {
        // SAFETY: see `Context`. The handle is valid until it is unblocked.
        unsafe {
            let handle = call!(RedisModule_BlockClient(self.as_ptr(), Some(on_answer), None, None, 0));
            call!(RedisModule_SetDisconnectCallback(handle, Some(on_hang_up)));
            Handle(handle.expose_provenance())
        }
    }

    /// What `unblock` was given: a number, nil or a refusal.
    ///
    /// # Safety
    /// The context is that of `block`'s `on_answer`.
    pub unsafe fn answer(self) -> Result<Option<i64>, Refusal> {
        // SAFETY: see above.
        match unsafe { call!(RedisModule_GetBlockedClientPrivateData(self.as_ptr())) }.addr() {
            number @ ..NIL => Ok(Some(number as i64)),
            NIL => Ok(None),
            // SAFETY: `unblock` made this byte from a refusal.
            packed => Err(unsafe { mem::transmute::<u8, Refusal>((packed - FIRST_REFUSAL) as u8) }),
        }
    }
}

pub fn unblock(handle: Handle, answer: Answer) {
    let packed = match answer {
        Answer::Granted(fence) => fence.0.clamp(1, Fence::MAX) as usize,
        Answer::Renewed(left_ms) => left_ms.clamp(0, Fence::MAX) as usize,
        Answer::TimedOut | Answer::Cancelled => NIL,
        // SAFETY: a refusal is one initialized byte.
        Answer::Refused(refusal) => FIRST_REFUSAL + usize::from(unsafe { mem::transmute::<Refusal, u8>(refusal) }),
    };
    let handle = ptr::with_exposed_provenance_mut(handle.0);
    // SAFETY: the handle came from `block` and is consumed, so this is its only unblock.
    unsafe { call!(RedisModule_UnblockClient(handle, ptr::without_provenance_mut(packed))) };
}
