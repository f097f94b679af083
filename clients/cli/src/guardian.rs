//! The process that stops the job before its lease ends.
//!
//! It is a process, in a group of its own, so that it still acts when redis-lock is killed or stopped. It is told each
//! new end of the lease through a pipe, and so needs no news to act: silence is enough, and so is a closed pipe.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{env, iter, thread};

use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::time::ClockId;
use nix::unistd::Pid;

use crate::outcome::LOST;

/// Without "redis-lock" in it, so that killing that by name spares the guardian.
const NAME: &std::ffi::CStr = c"lock-guardian";
/// From SIGTERM to SIGKILL when somebody else may have the lock already.
const HASTE: Duration = Duration::from_secs(1);
/// How often an ending group is looked at. Only a child's end is signalled.
const POLL: Duration = Duration::from_millis(10);

/// Times are on the monotonic clock, which processes share.
#[derive(Clone, Copy)]
pub enum Order {
    Guard(Pid),
    TerminateAt(Duration),
    KillAt(Duration),
    Lost,
    /// The job was sent SIGTERM. Whoever goes on to kill redis-lock, such as an outer one, means the job to end now.
    Warned,
    StandDown,
}

pub struct Guardian {
    pub pid: Pid,
    orders: File,
}

impl Guardian {
    pub fn start() -> io::Result<Self> {
        let mut command = Command::new(env::current_exe()?);
        command.arg0(&*NAME.to_string_lossy()).process_group(0).env_clear();
        // Whoever reads our output must not be kept waiting by it.
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let orders = OwnedFd::from(child.stdin.take().expect("it is piped")).into();
        Ok(Self { pid: Pid::from_raw(child.id() as i32), orders })
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self { pid: self.pid, orders: self.orders.try_clone()? })
    }

    /// One write and no allocation, so a child can call it between fork and exec.
    pub fn send(&self, order: Order) -> io::Result<()> {
        (&self.orders).write_all(&order.encode())
    }
}

impl Order {
    fn encode(self) -> [u8; 9] {
        let (tag, number) = match self {
            Self::Guard(group) => (0, group.as_raw() as u64),
            Self::TerminateAt(time) => (1, time.as_micros() as u64),
            Self::KillAt(time) => (2, time.as_micros() as u64),
            Self::Lost => (3, 0),
            Self::Warned => (4, 0),
            Self::StandDown => (5, 0),
        };
        let mut bytes = [tag; 9];
        bytes[1..].copy_from_slice(&number.to_le_bytes());
        bytes
    }

    fn decode([tag, number @ ..]: [u8; 9]) -> Option<Self> {
        let number = u64::from_le_bytes(number);
        Some(match tag {
            0 => Self::Guard(Pid::from_raw(number as i32)),
            1 => Self::TerminateAt(Duration::from_micros(number)),
            2 => Self::KillAt(Duration::from_micros(number)),
            3 => Self::Lost,
            4 => Self::Warned,
            5 => Self::StandDown,
            _ => return None,
        })
    }
}

pub fn now() -> Duration {
    ClockId::CLOCK_MONOTONIC.now().expect("the monotonic clock can be read").into()
}

pub fn is_gone(group: Pid) -> bool {
    killpg(group, None) == Err(Errno::ESRCH)
}

pub fn is_this_process() -> bool {
    env::args_os().next().is_some_and(|name| name.as_encoded_bytes() == NAME.to_bytes())
}

/// Succeeds only if it left the job alone.
pub fn serve() -> ExitCode {
    SigSet::all().thread_block().expect("signals can be blocked");
    // SAFETY: the name is a C string.
    #[cfg(target_os = "linux")]
    unsafe {
        nix::libc::prctl(nix::libc::PR_SET_NAME, NAME.as_ptr())
    };
    let (sender, orders) = mpsc::channel();
    thread::spawn(move || {
        let mut bytes = [0; 9];
        let read = || io::stdin().read_exact(&mut bytes).ok().and_then(|()| Order::decode(bytes));
        iter::from_fn(read).try_for_each(|order| sender.send(order))
    });
    let (mut group, mut terminate_at, mut kill_at) = (None, Duration::ZERO, Duration::ZERO);
    let mut is_warned = false;
    loop {
        match orders.recv_timeout(group.map_or(Duration::MAX, |_| terminate_at.saturating_sub(now()))) {
            Ok(Order::Guard(job)) => group = Some(job),
            Ok(Order::TerminateAt(time)) => terminate_at = time,
            Ok(Order::KillAt(time)) => kill_at = time,
            Ok(Order::Warned) => is_warned = true,
            Ok(Order::StandDown) => return ExitCode::SUCCESS,
            Ok(Order::Lost) => {
                kill_at = kill_at.min(now() + HASTE);
                break;
            }
            Err(RecvTimeoutError::Disconnected) if is_warned => {
                kill_at = now();
                break;
            }
            Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => break,
        }
    }
    group.inspect(|group| stop(*group, kill_at));
    LOST.into()
}

fn stop(group: Pid, kill_at: Duration) {
    // Each of these fails if the group is gone. SIGCONT lets a suspended job see the SIGTERM.
    let _ = killpg(group, Signal::SIGTERM).and(killpg(group, Signal::SIGCONT));
    while !is_gone(group) {
        if now() >= kill_at {
            let _ = killpg(group, Signal::SIGKILL);
            return;
        }
        thread::sleep(POLL.min(kill_at.saturating_sub(now())));
    }
}
