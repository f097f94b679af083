//! A driver's process, and the owners in it.

use std::fs::File;
use std::ops::Deref;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::time::{Duration, Instant};

use lock_conformance::{Driver, Face, Reply, Ticket, Value, json};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::timing::{PATIENCE, becomes_true};

/// It leads a process group, so that signals also reach the processes that it starts.
pub struct Session {
    driver: Driver,
    errors: File,
}

impl Session {
    pub fn start(face: &Face) -> Self {
        let errors = tempfile::tempfile().expect("a temporary file");
        let mut command = face.command();
        command.process_group(0).stderr(errors.try_clone().expect("a file can be shared"));
        Self { driver: Driver::start(&mut command, PATIENCE), errors }
    }

    pub fn owner(&self, name: impl ToString) -> Owner<'_> {
        Owner { driver: &self.driver, name: name.to_string() }
    }

    pub fn group(&self) -> Pid {
        Pid::from_raw(self.driver.process.0.id() as i32)
    }

    pub fn signal(&self, signal: Signal) {
        killpg(self.group(), signal).expect("the driver can be signalled");
    }

    pub fn cancel(&self, acquire: Ticket) {
        self.ask(json!({"op": "cancel", "request": acquire.id})).ok();
    }

    /// Says whether it is ready for another scenario. If not, a new process is: `closing` is what tests this.
    pub fn reset(&self) -> bool {
        ["close", "disconnect"].into_iter().all(|op| {
            let request = self.send(json!({"op": op}));
            becomes_true(Duration::from_secs(5), || self.has_replied(request)) && self.reply(request).error.is_none()
        })
    }

    /// What it has written to standard error.
    pub fn errors(&self) -> String {
        let mut bytes = vec![0; self.errors.metadata().expect("a temporary file has a length").len() as usize];
        // A seek would also move the place where the driver writes.
        self.errors.read_exact_at(&mut bytes, 0).expect("a temporary file can be read");
        String::from_utf8_lossy(&bytes).into()
    }

    /// How many lines of standard error name the key.
    pub fn warnings_about(&self, key: &str) -> usize {
        self.errors().lines().filter(|line| line.contains(key)).count()
    }

    /// Releases each of these as soon as it is granted, and returns them in that order, with the time of the grant.
    pub fn serve(&self, waiters: &[(Owner, Ticket)]) -> Vec<(usize, Instant)> {
        let mut grants = Vec::new();
        for _ in 0..waiters.len() * 2 {
            let reply = self.next_reply();
            let waiter = waiters.binary_search_by_key(&reply.id, |(_, ticket)| ticket.id);
            let outcome = reply.outcome();
            assert!(reply.error.is_none(), "after {} of {} grants came {outcome}", grants.len(), waiters.len());
            if let Ok(waiter) = waiter {
                grants.push((waiter, reply.at));
                waiters[waiter].0.send("release", json!({}));
            }
        }
        grants
    }
}

impl Deref for Session {
    type Target = Driver;

    fn deref(&self) -> &Driver {
        &self.driver
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // It is not reaped before this, so the group's number is still its own.
        let _ = killpg(self.group(), Signal::SIGKILL);
    }
}

pub struct Owner<'a> {
    driver: &'a Driver,
    name: String,
}

impl Owner<'_> {
    pub fn send(&self, op: &str, mut fields: Value) -> Ticket {
        (fields["op"], fields["owner"]) = (op.into(), self.name.as_str().into());
        self.driver.send(fields)
    }

    #[track_caller]
    pub fn ask(&self, op: &str, fields: Value) -> Reply {
        self.driver.reply(self.send(op, fields))
    }

    /// Starts to wait, without limit.
    pub fn wait_for(&self, key: &str) -> Ticket {
        self.send("acquire", json!({"key": key}))
    }

    #[track_caller]
    pub fn acquire(&self, fields: Value) -> Reply {
        self.ask("acquire", fields)
    }

    /// Returns the request, by which a loss is known.
    #[track_caller]
    pub fn hold(&self, fields: Value) -> Ticket {
        let request = self.send("acquire", fields);
        self.driver.reply(request).ok();
        request
    }

    #[track_caller]
    pub fn lock(&self, key: &str) -> Ticket {
        self.hold(json!({"key": key}))
    }

    #[track_caller]
    pub fn try_lock(&self, key: &str) -> Reply {
        self.acquire(json!({"key": key, "wait_ms": 0}))
    }

    #[track_caller]
    pub fn release(&self) -> Reply {
        self.ask("release", json!({}))
    }

    #[track_caller]
    pub fn is_valid(&self) -> bool {
        self.ask("check", json!({})).ok().valid.expect("a check says `valid`")
    }

    #[track_caller]
    pub fn call(&self, command: &[&str]) -> Reply {
        self.ask("call", json!({"command": command}))
    }
}
