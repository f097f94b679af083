use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::Duration;

use nix::sys::signal::{SigHandler, Signal, kill, signal};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::time::{ClockId, clock_getcpuclockid};
use nix::unistd::Pid;

/// A child process, killed on drop.
pub struct Process(pub Child);

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        // Under nohup or `&` these are ignored, which a child inherits and a shell cannot undo.
        let heed_signals = || {
            for kind in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTSTP] {
                // SAFETY: it installs no handler.
                unsafe { signal(kind, SigHandler::SigDfl) }?;
            }
            Ok(())
        };
        // SAFETY: `signal` may be called between fork and exec.
        unsafe { command.pre_exec(heed_signals) };
        Self(command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}")))
    }

    pub fn has_exited(&mut self) -> bool {
        self.0.try_wait().expect("a child can be polled").is_some()
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        // It may have exited already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }

    /// SIGSTOP.
    pub fn freeze(&self) {
        kill(self.pid(), Signal::SIGSTOP).expect("a child can be stopped");
    }

    pub fn thaw(&self) {
        kill(self.pid(), Signal::SIGCONT).expect("a child can be continued");
    }

    pub fn is_frozen(&self) -> bool {
        let flags = WaitPidFlag::WSTOPPED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        matches!(waitid(Id::Pid(self.pid()), flags), Ok(WaitStatus::Stopped(..)))
    }

    /// User and system time, of all its threads.
    pub fn cpu_time(&self) -> Duration {
        clock_getcpuclockid(self.pid()).and_then(ClockId::now).expect("a child's CPU clock can be read").into()
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.0.id() as i32)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The clock behind `Instant`, as a number that processes can compare.
pub fn monotonic_us() -> u64 {
    Duration::from(ClockId::CLOCK_MONOTONIC.now().expect("the monotonic clock can be read")).as_micros() as u64
}
