//! Jobs with long leases, taken by plain commands, as from redis-cli. They are what a lost hold would overlap.
//!
//! Each stays with one server, whatever its role, like a client on the same host. So an old primary and its successor
//! both have callers at every moment, and a partition leaves some on each side.

use std::io::{self, Read};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use lock_harness::monotonic_us;
use redis::{Cmd, Connection, FromRedisValue, RedisResult, cmd};

use crate::actor::Actor;
use crate::history::{Mode, Step, lease_end};
use crate::setup::{KEYS, Setup};
use crate::side::node;

/// The longest job of each of a server's threads. Short ones have fresh grants to lose, and long ones renewals.
const SPANS_MS: [u64; 6] = [200, 200, 200, 200, 5000, 5000];
/// In each slot. Most are free, since a lost grant does no harm where the replica still has the hold before it.
const LOCKS: u32 = 32;
const RENEW_EVERY: Duration = Duration::from_millis(200);
const RETRY_AFTER: Duration = Duration::from_millis(50);

/// A process that works until its standard input closes, and writes its history to standard output.
#[derive(clap::Args)]
pub struct Jobs {
    setup: Setup,
    seed: u64,
    #[arg(long = "server")]
    servers: Vec<u16>,
}

struct Runner {
    actor: Actor,
    port: u16,
    connection: Option<Connection>,
    lease_ms: u64,
    longest_ms: u64,
    /// The key whose slot its locks are in.
    tag: &'static str,
}

/// How the names of the jobs' locks begin, in the slot of this key.
pub fn prefix(tag: &str) -> String {
    format!("{{{tag}}}job:")
}

impl Jobs {
    pub fn run(&self) {
        let is_stopping = &AtomicBool::new(false);
        let lease_ms = self.setup.job_lease().expect("the set-up has jobs").as_millis() as u64;
        let threads = self.servers.iter().flat_map(|&port| SPANS_MS.map(|longest_ms| (port, longest_ms)));
        thread::scope(|scope| {
            for (thread, (port, longest_ms)) in (0..).zip(threads) {
                let actor = Actor::new(thread, self.seed, self.setup);
                let mut runner = Runner { actor, port, connection: None, lease_ms, longest_ms, tag: KEYS[0] };
                scope.spawn(move || {
                    while !is_stopping.load(Relaxed) {
                        runner.take_a_turn(is_stopping);
                    }
                });
            }
            io::stdin().read_to_end(&mut Vec::new()).expect("standard input can be read");
            is_stopping.store(true, Relaxed);
        });
    }
}

impl Runner {
    fn take_a_turn(&mut self, is_stopping: &AtomicBool) {
        if self.actor.setup != Setup::Cluster {
            self.tag = self.actor.key();
        }
        let (key, token) = (prefix(self.tag) + &self.actor.rng.u32(..LOCKS).to_string(), uuid::Uuid::new_v4());
        let command = |name| cmd(name).arg(&key).arg(token.to_string()).clone();
        if !self.acquire(&key, command("LOCK.ACQUIRE")) {
            return thread::sleep(RETRY_AFTER);
        }
        let end = Instant::now() + Duration::from_millis(self.actor.rng.u64(..self.longest_ms));
        let is_renewed = loop {
            thread::sleep(end.saturating_duration_since(Instant::now()).min(RENEW_EVERY));
            let is_renewed = self.renew(command("LOCK.RENEW"));
            if Instant::now() >= end || is_stopping.load(Relaxed) {
                break is_renewed;
            }
        };
        // If not, it counts on the lease to its end, which is what the guarantee allows.
        if is_renewed {
            self.actor.record(Step::Leaving);
            let _ = self.send::<()>(&command("LOCK.RELEASE"));
        }
    }

    fn acquire(&mut self, key: &str, mut command: Cmd) -> bool {
        command.arg(self.lease_ms);
        if self.actor.rng.bool() {
            command.arg("BLOCK").arg(200);
        }
        self.actor.record(Step::Asked { key: key.into(), mode: Mode::Exclusive });
        let sent_at = monotonic_us();
        match self.send(&command) {
            Ok(Some(fence)) => {
                self.actor.record(Step::Granted { fence: Some(fence) });
                self.count_on(sent_at, self.lease_ms);
                return true;
            }
            Ok(None) => self.actor.record(Step::Refused("nil".into())),
            Err(error) => {
                self.actor.record(Step::Refused(error.to_string()));
                // In a Cluster, it looks for a slot that its server has.
                self.tag = self.actor.key();
            }
        }
        false
    }

    fn renew(&mut self, mut command: Cmd) -> bool {
        let sent_at = monotonic_us();
        self.send(command.arg(self.lease_ms)).map(|left_ms| self.count_on(sent_at, left_ms)).is_ok()
    }

    fn count_on(&self, sent_at: u64, lease_ms: u64) {
        self.actor.record(Step::ValidUntil(lease_end(sent_at, lease_ms)));
    }

    /// With no time limit, so that a frozen server finds calls when it wakes, and one that it never answers shows.
    fn send<T: FromRedisValue>(&mut self, command: &Cmd) -> RedisResult<T> {
        let mut connection = self.connection.take().map_or_else(|| node(self.port).get_connection(), Ok)?;
        let reply = command.query(&mut connection);
        let code = reply.as_ref().err().map(|error| error.code());
        assert_ne!(code, Some(Some("ERR")), "no fault explains {:?}", reply.as_ref().err());
        // An error with no code is the connection's.
        self.connection = (code != Some(None)).then_some(connection);
        reply
    }
}
