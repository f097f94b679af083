//! Runs a future on the calling thread, which may then also do its own I/O and save two thread switches a call.

use std::cell::Cell;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

thread_local! {
    static MAY_BLOCK: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    let sleeper = Arc::new(Sleeper { thread: thread::current(), is_woken: AtomicBool::new(false) });
    let (mut future, waker) = (pin!(future), Waker::from(sleeper.clone()));
    loop {
        if let Poll::Ready(output) = with(true, || future.as_mut().poll(&mut Context::from_waker(&waker))) {
            return output;
        }
        while !sleeper.is_woken.swap(false, SeqCst) {
            thread::park();
        }
    }
}

/// Whether the future being polled has this thread to itself.
pub(crate) fn may_block() -> bool {
    MAY_BLOCK.get()
}

pub(crate) fn without_blocking<T>(poll: impl FnOnce() -> T) -> T {
    with(false, poll)
}

fn with<T>(may_block: bool, poll: impl FnOnce() -> T) -> T {
    struct Restore(bool);

    impl Drop for Restore {
        fn drop(&mut self) {
            MAY_BLOCK.set(self.0);
        }
    }

    let _restore = Restore(MAY_BLOCK.replace(may_block));
    poll()
}

struct Sleeper {
    thread: Thread,
    is_woken: AtomicBool,
}

impl Wake for Sleeper {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, SeqCst);
        self.thread.unpark();
    }
}
