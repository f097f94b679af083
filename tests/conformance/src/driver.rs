//! A running driver. Any number of threads can talk to it.

use std::collections::{BTreeMap, HashMap};
use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use lock_harness::Process;
use serde_json::Value;

use crate::protocol::{Feature, Line, Reply};

pub struct Driver {
    pub process: Process,
    pub lacks: BTreeMap<Feature, String>,
    input: Mutex<Option<ChildStdin>>,
    output: Arc<Output>,
    last_id: AtomicU64,
    patience: Duration,
}

/// A request that was sent.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    pub id: u64,
    pub sent_at: Instant,
}

#[derive(Default)]
struct Output {
    inbox: Mutex<Inbox>,
    changed: Condvar,
}

#[derive(Default)]
struct Inbox {
    lacks: Option<BTreeMap<Feature, String>>,
    replies: HashMap<u64, Reply>,
    losses: HashMap<u64, Instant>,
    /// Why nothing more will come.
    end: Option<String>,
}

impl Driver {
    /// Waiting for anything from it panics after `patience`.
    pub fn start(command: &mut Command, patience: Duration) -> Self {
        let mut process = Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        let (input, stdout) = (process.0.stdin.take(), process.0.stdout.take().expect("it is piped"));
        let output = Arc::<Output>::default();
        let filled = output.clone();
        thread::spawn(move || filled.fill_from(stdout));
        let mut driver =
            Self { process, lacks: BTreeMap::new(), input: input.into(), output, last_id: 0.into(), patience };
        driver.lacks = driver.wait_for("its first line", |inbox| inbox.lacks.take());
        driver
    }

    pub fn has(&self, feature: Feature) -> bool {
        !self.lacks.contains_key(&feature)
    }

    #[track_caller]
    pub fn send(&self, mut request: Value) -> Ticket {
        let ticket = Ticket { id: self.last_id.fetch_add(1, Relaxed) + 1, sent_at: Instant::now() };
        request["id"] = ticket.id.into();
        let mut input = self.input.lock().unwrap_or_else(PoisonError::into_inner);
        let input = input.as_mut().expect("the input is open");
        input.write_all(format!("{request}\n").as_bytes()).expect("the driver is running");
        ticket
    }

    #[track_caller]
    pub fn reply(&self, ticket: Ticket) -> Reply {
        self.wait_for("a reply", |inbox| inbox.replies.remove(&ticket.id))
    }

    #[track_caller]
    pub fn ask(&self, request: Value) -> Reply {
        self.reply(self.send(request))
    }

    /// The earliest reply that has not been taken.
    #[track_caller]
    pub fn next_reply(&self) -> Reply {
        self.wait_for("a reply", |inbox| {
            let id = inbox.replies.values().min_by_key(|reply| reply.at)?.id;
            inbox.replies.remove(&id)
        })
    }

    pub fn has_replied(&self, ticket: Ticket) -> bool {
        self.output.inbox().replies.contains_key(&ticket.id)
    }

    /// When the library signalled the loss of the hold that this request took.
    #[track_caller]
    pub fn loss(&self, acquire: Ticket) -> Instant {
        self.wait_for("the signal of a loss", |inbox| inbox.losses.get(&acquire.id).copied())
    }

    pub fn has_lost(&self, acquire: Ticket) -> bool {
        self.output.inbox().losses.contains_key(&acquire.id)
    }

    pub fn end_input(&self) {
        self.input.lock().unwrap_or_else(PoisonError::into_inner).take();
    }

    #[track_caller]
    fn wait_for<T>(&self, what: &str, mut find: impl FnMut(&mut Inbox) -> Option<T>) -> T {
        let (mut inbox, mut left) = (self.output.inbox(), self.patience);
        loop {
            if let Some(found) = find(&mut inbox) {
                return found;
            }
            if let Some(end) = &inbox.end {
                panic!("instead of {what}, the driver {end}");
            }
            assert!(!left.is_zero(), "the driver did not give {what} in {:?}", self.patience);
            let started = Instant::now();
            inbox = self.output.changed.wait_timeout(inbox, left).unwrap_or_else(PoisonError::into_inner).0;
            left = left.saturating_sub(started.elapsed());
        }
    }
}

impl Output {
    fn inbox(&self) -> MutexGuard<'_, Inbox> {
        self.inbox.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn fill_from(&self, stdout: ChildStdout) {
        let mut end = "ended".to_owned();
        for line in BufReader::new(stdout).lines().map_while(Result::ok) {
            match serde_json::from_str(&line) {
                Ok(Line::Reply(reply)) => _ = self.inbox().replies.insert(reply.id, reply),
                Ok(Line::Loss { lost }) => _ = self.inbox().losses.entry(lost).or_insert_with(Instant::now),
                Ok(Line::Greeting { lacks }) => self.inbox().lacks = Some(lacks),
                Err(_) => {
                    end = format!("wrote a line that the protocol does not have: {line}");
                    break;
                }
            }
            self.changed.notify_all();
        }
        self.inbox().end = Some(end);
        self.changed.notify_all();
    }
}
