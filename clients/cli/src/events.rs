//! Signals, and the end of the wait, as one stream for the main thread.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;
use std::{mem, ptr, thread};

use nix::libc;
use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, kill, raise, signal};
use nix::unistd::Pid;

/// Those that would end this process, and are the job's to handle once it runs.
pub const FATAL: [Signal; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];
const OTHERS: [Signal; 5] = [SIGCHLD, SIGWINCH, SIGTSTP, SIGTTIN, SIGTTOU];

/// The next SIGTSTP is our own.
static IS_SUSPENDING: AtomicBool = AtomicBool::new(false);

pub enum Event {
    Signal(Signal),
    /// After `suspend`.
    Continued,
    WaitEnded,
}

pub struct Events {
    pub sender: Sender<Event>,
    receiver: Receiver<Event>,
    /// As the caller left it, for the job.
    pub original_mask: SigSet,
}

impl Events {
    /// Before any other thread starts, since threads inherit the mask.
    pub fn start() -> nix::Result<Self> {
        // SAFETY: no handler is installed. A caller that ignores SIGCHLD would leave us no exit status to collect.
        unsafe { signal(SIGCHLD, SigHandler::SigDfl) }?;
        // What the caller ignores, as nohup does, stays ignored here and in the job.
        let watched: SigSet = FATAL.into_iter().chain(OTHERS).filter(|signal| !is_ignored(*signal)).collect();
        let original_mask = watched.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let (sender, receiver) = mpsc::channel();
        let signals = sender.clone();
        thread::spawn(move || {
            while let Ok(signal) = watched.wait() {
                let is_ours = signal == SIGTSTP && IS_SUSPENDING.swap(false, SeqCst);
                if is_ours {
                    take_default_action(SIGTSTP);
                }
                // The main thread may be on its way out.
                let _ = signals.send(if is_ours { Event::Continued } else { Event::Signal(signal) });
            }
        });
        Ok(Self { sender, receiver, original_mask })
    }

    pub fn next(&self, limit: Duration) -> Option<Event> {
        self.receiver.recv_timeout(limit).ok()
    }
}

/// Stops this process as Ctrl-Z would, and perhaps the rest of its group. Unlike SIGSTOP, that does nothing where no
/// shell is left to continue it.
pub fn suspend(with_group: bool) {
    IS_SUSPENDING.store(true, SeqCst);
    // A process can always signal itself.
    let _ = kill(if with_group { Pid::from_raw(0) } else { Pid::this() }, SIGTSTP);
}

/// Returns if that neither ends nor stops the process, or once it is continued.
pub fn take_default_action(signal: Signal) {
    let only: SigSet = [signal].into_iter().collect();
    // These fail only for a signal that does not exist.
    let _ = raise(signal).and(only.thread_unblock()).and(only.thread_block());
}

pub fn is_ignored(signal: Signal) -> bool {
    // SAFETY: with no new action, sigaction only fills in `action`, for which zeroes are a valid value.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal as libc::c_int, ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}
