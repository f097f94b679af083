//! The command and its process group, from the start until the last of them has ended.
//!
//! The job has a group of its own, so that all of it can be stopped and nothing else is. That puts this process in a
//! shell's position: it passes on signals, the terminal, and being suspended.

use std::io::{self, IsTerminal};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::thread;
use std::time::Duration;

use nix::libc;
use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{kill, killpg};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{Pid, getpgrp};
use redis_lock_client::Validity;

use crate::events::{Event, Events, is_ignored, suspend};
use crate::guardian::{Guardian, Order, is_gone, now};
use crate::inheritance;
use crate::outcome::Outcome;
use crate::terminal::Terminal;

pub struct Job<'a> {
    events: &'a Events,
    guardian: Guardian,
    validity: Validity,
    lease: Duration,
    terminal: Terminal,
    /// The command's process, and so its group.
    group: Pid,
    /// The job is to have the terminal whenever we would.
    wants_terminal: bool,
    /// We passed a SIGINT on.
    was_interrupted: bool,
    /// We passed a SIGTSTP on, and have not been suspended for it yet.
    must_suspend: bool,
    /// The end of the lease, as the guardian knows it.
    valid_until: Duration,
    outcome: Option<Outcome>,
    has_guardian: bool,
}

pub enum End {
    ByItself(Outcome),
    /// To keep it from outlasting the lock.
    Stopped,
}

impl<'a> Job<'a> {
    pub fn new(events: &'a Events, guardian: Guardian, validity: Validity, lease: Duration) -> Self {
        Self {
            events,
            guardian,
            validity,
            lease,
            terminal: Terminal::open(),
            group: Pid::this(),
            // In a pipeline, the others keep the terminal until the job asks for it, by SIGTTIN. It cannot ask where
            // that is ignored, as in a shell's $(...).
            wants_terminal: io::stdin().is_terminal() && io::stdout().is_terminal() || is_ignored(SIGTTIN),
            was_interrupted: false,
            must_suspend: false,
            valid_until: Duration::ZERO,
            outcome: None,
            has_guardian: true,
        }
    }

    /// The error is that of starting the command.
    pub fn run(mut self, command: &mut Command, waits_for_group: bool) -> io::Result<End> {
        match self.start(command) {
            Err(error) if error.kind() == io::ErrorKind::TimedOut => return Ok(End::Stopped),
            started => self.group = started?,
        }
        let outcome = loop {
            self.reap();
            match self.outcome {
                Some(outcome) if !waits_for_group || is_gone(self.group) => break outcome,
                _ => self.inform_guardian(),
            }
            match self.events.next(self.tick()) {
                Some(Event::Signal(signal)) => self.pass_on(signal),
                Some(Event::Continued) => self.resume(),
                Some(Event::WaitEnded) | None => {}
            }
        };
        self.terminal.take_from(self.group);
        Ok(if self.dismiss_guardian() { End::ByItself(outcome) } else { End::Stopped })
    }

    fn start(&mut self, command: &mut Command) -> io::Result<Pid> {
        // Orphans in the group become our children. Under an init that does not reap, they would never be gone.
        // SAFETY: the call takes no pointers.
        #[cfg(target_os = "linux")]
        unsafe {
            libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1 as libc::c_ulong)
        };
        self.inform_guardian();
        let (guardian, mask, too_late) = (self.guardian.try_clone()?, self.events.original_mask, self.terminate_at());
        let terminal = (self.wants_terminal && self.terminal.is_ours()).then(|| self.terminal.clone());
        let lent = terminal.clone();
        // The child does this itself, so there is no moment at which killing us leaves it unguarded.
        let prepare = move || {
            guardian.send(Order::Guard(Pid::this()))?;
            if now() >= too_late {
                return Err(nix::Error::ETIMEDOUT.into());
            }
            lent.iter().for_each(|terminal| terminal.give_to(Pid::this()));
            inheritance::restore()?;
            Ok(mask.thread_set_mask()?)
        };
        // SAFETY: `prepare` makes only system calls that are safe after a fork, and does not allocate.
        let child = unsafe { command.process_group(0).pre_exec(prepare) }.spawn();
        if child.is_err() {
            terminal.iter().for_each(|terminal| terminal.give_to(getpgrp()));
            self.dismiss_guardian();
        }
        Ok(Pid::from_raw(child?.id() as i32))
    }

    /// The longest that a renewal or a loss goes unnoticed.
    fn tick(&self) -> Duration {
        (self.lease / 20).min(Duration::from_millis(100))
    }

    /// While renewals succeed, two thirds of the lease are always left.
    fn terminate_at(&self) -> Duration {
        self.valid_until.saturating_sub((self.lease / 4).min(Duration::from_secs(10)))
    }

    fn kill_at(&self) -> Duration {
        self.valid_until.saturating_sub((self.lease / 10).min(Duration::from_secs(1)))
    }

    /// A guardian that cannot be told has ended, which `reap` deals with.
    fn inform_guardian(&mut self) {
        // The time first: a pause between the two can then only shorten the lease.
        let (time, remaining) = (now(), self.validity.remaining());
        if remaining.is_zero() {
            if std::mem::take(&mut self.valid_until) > Duration::ZERO {
                let _ = self.guardian.send(Order::Lost);
            }
        } else if time + remaining > self.valid_until + Duration::from_millis(1) {
            self.valid_until = time + remaining;
            let _ = self.guardian.send(Order::KillAt(self.kill_at()));
            let _ = self.guardian.send(Order::TerminateAt(self.terminate_at()));
        }
    }

    /// Says whether it had left the job alone.
    fn dismiss_guardian(&self) -> bool {
        let _ = self.guardian.send(Order::StandDown);
        self.has_guardian && matches!(waitpid(self.guardian.pid, None), Ok(WaitStatus::Exited(_, 0)))
    }

    fn reap(&mut self) {
        while let Some((child, status)) = changed_child() {
            match status.stopped_signal().and_then(|number| Signal::try_from(number).ok()) {
                Some(signal) if child == self.group => self.follow_stop(signal),
                None if child == self.group => self.outcome = Some(self.outcome_of(status)),
                None if child == self.guardian.pid => {
                    // Either it has done this already, or it was killed and nobody would.
                    self.has_guardian = false;
                    self.signal_group(SIGKILL);
                }
                _ => {}
            }
        }
    }

    fn outcome_of(&self, status: ExitStatus) -> Outcome {
        match status.signal() {
            Some(libc::SIGINT) if self.terminal.is_with(self.group) && !self.was_interrupted => {
                Outcome::Keyboard(SIGINT)
            }
            Some(libc::SIGINT) => Outcome::Signal(SIGINT),
            Some(number) => Outcome::Status(128 + number as u8),
            None => Outcome::Status(status.code().unwrap_or_default() as u8),
        }
    }

    fn pass_on(&mut self, signal: Signal) {
        match signal {
            SIGCHLD => {}
            SIGTERM => {
                let _ = self.guardian.send(Order::Warned);
                self.signal_group(SIGTERM);
            }
            // Another member of our pipeline needs the terminal back.
            SIGTTIN | SIGTTOU if self.terminal.take_from(self.group) => _ = killpg(getpgrp(), SIGCONT),
            SIGTTIN | SIGTTOU => self.signal_group(SIGTSTP),
            // These mean something to one program, and would kill its helpers.
            SIGUSR1 | SIGUSR2 | SIGALRM if self.outcome.is_none() => _ = kill(self.group, signal),
            _ => self.signal_group(signal),
        }
        self.was_interrupted |= signal == SIGINT;
        self.must_suspend |= signal == SIGTSTP;
    }

    fn follow_stop(&mut self, signal: Signal) {
        let needs_terminal = matches!(signal, SIGTTIN | SIGTTOU);
        self.wants_terminal |= needs_terminal;
        // A job that has stopped for the terminal never sees a SIGTSTP, since continuing it discards that signal.
        if std::mem::take(&mut self.must_suspend) && needs_terminal {
            suspend(self.terminal.take_from(self.group));
        } else if needs_terminal && (self.terminal.is_ours() || self.terminal.is_with(self.group)) {
            self.resume();
        } else if self.terminal.take_from(self.group) {
            suspend(true);
        } else if needs_terminal {
            // With no shell left, suspending does nothing, and the job asks again at once.
            thread::sleep(self.tick());
            suspend(true);
        } else if signal == SIGTSTP {
            suspend(false);
        }
    }

    /// If the lease ran out meanwhile, the guardian has ended the job.
    fn resume(&self) {
        if self.wants_terminal && self.terminal.is_ours() {
            self.terminal.give_to(self.group);
        }
        self.signal_group(SIGCONT);
    }

    fn signal_group(&self, signal: Signal) {
        // It may just have ended.
        let _ = killpg(self.group, signal);
    }
}

/// A child that has ended or been stopped. nix's `waitpid` would lose one that a real-time signal killed.
fn changed_child() -> Option<(Pid, ExitStatus)> {
    let mut status = 0;
    // SAFETY: the pointer is to a live integer.
    let child = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG | libc::WUNTRACED) };
    (child > 0).then(|| (Pid::from_raw(child), ExitStatus::from_raw(status)))
}
