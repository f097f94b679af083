//! What the command must inherit from our caller, though Rust's runtime changes it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nix::sys::signal::{SIGPIPE, SigHandler, signal};

use crate::events::is_ignored;

static IGNORED_SIGPIPE: AtomicBool = AtomicBool::new(false);

/// Before `main`, because the runtime then ignores SIGPIPE, and resets it in every child. systemd's services ignore it.
#[ctor::ctor(unsafe)]
fn remember() {
    IGNORED_SIGPIPE.store(is_ignored(SIGPIPE), Relaxed);
}

/// For a child, between fork and exec.
pub fn restore() -> nix::Result<()> {
    if IGNORED_SIGPIPE.load(Relaxed) {
        // SAFETY: no handler is installed.
        unsafe { signal(SIGPIPE, SigHandler::SigIgn) }?;
    }
    Ok(())
}
