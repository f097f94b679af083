//! A client process. It works until its standard input closes, and writes its history to standard output.

use std::io::{self, Read};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use lock_harness::{Sentinels, monotonic_us};
use redis_lock_client::redis::cluster::ClusterClient;
use redis_lock_client::redis::{self, Cmd, FromRedisValue, RedisError, RedisResult, cmd};
use redis_lock_client::{Client, Guard, Lease, Link, Lock, Options, Redlock, Sentinel, Source, Validity, WriteGuard};

use crate::history::{Event, Mode, Step};
use crate::setup::{KEYS, LEASE, Setup};

const TIMEOUT: Duration = Duration::from_millis(400);
const PERMITS: usize = 2;

#[derive(clap::Args)]
pub struct Worker {
    setup: Setup,
    seed: u64,
    urls: Vec<String>,
    #[arg(long)]
    unguarded: bool,
}

impl Worker {
    pub fn run(&self) {
        let options =
            Options::default().lease(Lease::Renewed(self.setup.lease())).timeout(TIMEOUT).retry_for(LEASE * 2);
        let urls = || self.urls.iter().map(String::as_str);
        let direct = |url| redis::Client::open(url).expect("a valid URL");
        match self.setup {
            Setup::Single => self.use_module(direct(&*self.urls[0]), direct(&*self.urls[0]), options),
            Setup::SentinelGrace | Setup::SentinelWait => {
                let options = options.replicas((self.setup == Setup::SentinelWait).into());
                let source = Sentinel::new(urls(), Sentinels::SERVICE).expect("valid URLs");
                self.use_module(source.clone(), source, options);
            }
            Setup::Cluster | Setup::ClusterGrace => {
                let side = AnyNode(urls().map(direct).collect());
                self.use_module(ClusterClient::new(urls()).expect("valid URLs"), side, options);
            }
            Setup::Redlock => {
                let redlock = Redlock::new(urls().map(direct), options);
                self.in_threads(|actor| actor.use_redlock(&redlock));
            }
        }
    }

    fn use_module(&self, source: impl Source, side: impl Source, options: Options) {
        let client = Client::with_options(source, options);
        self.in_threads(|actor| match actor.thread {
            0 => actor.wait_for_ever(&side),
            _ => actor.use_client(&client, &side, self.unguarded),
        });
    }

    fn in_threads(&self, once: impl Fn(&mut Actor) + Sync) {
        let is_stopping = &AtomicBool::new(false);
        thread::scope(|scope| {
            for thread in 0..3 {
                let (once, mut actor) = (
                    &once,
                    Actor {
                        thread,
                        rng: Rng::with_seed(self.seed + u64::from(thread)),
                        side: None,
                        lease: self.setup.lease(),
                    },
                );
                scope.spawn(move || {
                    while !is_stopping.load(Relaxed) {
                        once(&mut actor);
                        thread::sleep(Duration::from_micros(actor.rng.u64(..4000)));
                    }
                });
            }
            io::stdin().read_to_end(&mut Vec::new()).expect("standard input can be read");
            is_stopping.store(true, Relaxed);
        });
    }
}

/// For calls on the side in a Cluster, where a `ClusterConnection` would hide an error behind minutes of retries.
struct AnyNode(Vec<redis::Client>);

impl Source for AnyNode {
    fn connect(&self, timeout: Duration) -> RedisResult<Box<dyn Link>> {
        fastrand::choice(&self.0).expect("there are nodes").connect(timeout)
    }
}

struct Actor {
    thread: u32,
    rng: Rng,
    lease: Duration,
    /// For what does not go through the client.
    side: Option<Box<dyn Link>>,
}

impl Actor {
    fn record(&self, step: Step) {
        Event { at: monotonic_us(), actor: (std::process::id(), self.thread), step }.record();
    }

    fn ask(&mut self, mode: Mode) -> &'static str {
        let key = self.rng.choice(KEYS).expect("there are keys");
        self.record(Step::Asked { key: key.into(), mode });
        key
    }

    fn granted<T, E: ToString>(&self, outcome: Result<Option<T>, E>, fence: impl Fn(&T) -> Option<u64>) -> Option<T> {
        self.record(match &outcome {
            Ok(Some(grant)) => Step::Granted { fence: fence(grant) },
            Ok(None) => Step::Refused("nil".into()),
            Err(error) => Step::Refused(error.to_string()),
        });
        outcome.ok()?
    }

    fn wait(&mut self) -> Duration {
        Duration::from_millis(self.rng.choice([0, 5, 100, 3000, 3000]).expect("there are waits"))
    }

    /// Mostly briefly, and now and then for longer than a lease.
    fn dwell(&mut self, validity: &Validity) {
        let span =
            if self.rng.u32(..400) == 0 { self.lease * 3 / 2 } else { Duration::from_micros(self.rng.u64(..4000)) };
        let started = Instant::now();
        loop {
            // The time first: a stop between the two can then only shorten the claim.
            let (now, remaining) = (monotonic_us(), validity.remaining());
            if !remaining.is_zero() {
                self.record(Step::ValidUntil(now + remaining.as_micros() as u64));
            }
            let left = span.saturating_sub(started.elapsed());
            if left.is_zero() || validity.wait_for_end(left.min(self.lease / 10)) {
                return;
            }
        }
    }

    fn on_the_side<T: FromRedisValue>(
        &mut self,
        source: &impl Source,
        command: &Cmd,
        timeout: Duration,
    ) -> RedisResult<T> {
        let mut link = self.side.take().map_or_else(|| source.connect(TIMEOUT), Ok)?;
        link.set_timeout(timeout)?;
        let mut reply = command.query(&mut *link);
        if let Some((address, _)) = reply.as_ref().err().and_then(RedisError::redirect_node) {
            link = redis::Client::open(format!("redis://{address}"))?.connect(TIMEOUT)?;
            link.set_timeout(timeout)?;
            cmd("ASKING").exec(&mut *link)?;
            reply = command.query(&mut *link);
        }
        self.side = reply.is_ok().then_some(link);
        reply
    }

    /// With no time-out of its own, so only the server can end the wait. The server renews the lease as well.
    fn wait_for_ever(&mut self, source: &impl Source) {
        let (key, token, lease_ms) =
            (self.ask(Mode::Exclusive), uuid::Uuid::new_v4().to_string(), self.lease.as_millis() as u64);
        let call = |name| cmd(name).arg(key).arg(&token).clone();
        let mut acquire = call("LOCK.ACQUIRE");
        acquire.arg(lease_ms).arg(&["DEPTH", "1", "BLOCK", "0", "AUTORENEW", "MAXHOLD"]).arg(lease_ms * 2);
        let outcome = self.on_the_side::<Option<u64>>(source, &acquire, Duration::from_secs(86_400));
        let Some(fence) = self.granted(outcome, |fence| Some(*fence)) else { return thread::sleep(self.lease / 20) };
        // It never counts on its hold, so that the set-ups that need WAIT can have it too.
        thread::sleep(Duration::from_millis(1));
        if let Err(error) = self.on_the_side::<()>(source, call("LOCK.RELEASE").arg("FENCE").arg(fence), TIMEOUT) {
            assert_ne!(error.code(), Some("ERR"), "only a fault may fail a release: {error}");
        }
    }

    fn use_redlock(&mut self, redlock: &Redlock) {
        let (key, wait) = (self.ask(Mode::Exclusive), self.wait());
        if let Some(guard) = self.granted(redlock.try_lock_for(key, wait, Lease::Renewed(self.lease)), |_| None) {
            self.record(Step::Exposed);
            self.dwell(&guard.validity());
            self.record(Step::Leaving);
        }
    }

    fn use_client(&mut self, client: &Client, source: &impl Source, is_unguarded: bool) {
        let mode =
            self.rng.choice([Mode::Exclusive, Mode::Exclusive, Mode::Shared, Mode::Limited(PERMITS)]).expect("a mode");
        let (key, wait, lease) = (self.ask(mode), self.wait(), Lease::Renewed(self.lease));
        let lock = client.handle(key);
        match mode {
            Mode::Shared => self.hold(lock.try_read_for(wait, lease)),
            Mode::Limited(limit) => self.hold(lock.try_permit_for(limit as u32, wait, lease)),
            Mode::Exclusive => {
                let Some(guard) = self.granted(lock.try_lock_for(wait, lease), |guard| Some(guard.fence())) else {
                    return;
                };
                self.increment(&guard, &format!("{{{key}}}:counter"), is_unguarded.then_some(source));
                match self.rng.u8(..4) {
                    0 => self.nest(&lock, &guard, source, key),
                    1 => return self.downgrade(guard),
                    _ => {}
                }
                self.record(Step::Leaving);
            }
        }
    }

    fn hold<Access>(&mut self, outcome: redis_lock_client::Result<Option<Guard<Access>>>) {
        if let Some(guard) = self.granted(outcome, |guard| Some(guard.fence())) {
            self.dwell(&guard.validity());
            self.record(Step::Leaving);
        }
    }

    /// Reads, dwells and writes, without asking whether the hold is still valid: only LOCK.CALL protects it.
    fn increment(&mut self, guard: &WriteGuard, counter: &str, unguarded: Option<&impl Source>) {
        let read = guard.call::<Option<u64>>(&Cmd::get(counter));
        self.record(Step::Exposed);
        self.dwell(&guard.validity());
        let Ok(value) = read.map(|value| value.unwrap_or(0) + 1) else { return };
        let was_written = match unguarded {
            Some(source) => self.on_the_side::<()>(source, &Cmd::set(counter, value), TIMEOUT).is_ok(),
            None => guard.call::<()>(&Cmd::set(counter, value)).is_ok(),
        };
        if was_written {
            self.record(Step::Wrote(value));
        }
    }

    fn nest(&mut self, lock: &Lock, outer: &WriteGuard, source: &impl Source, key: &str) {
        let mut check_depth = |expected| {
            let held = self.on_the_side(source, cmd("LOCK.HELD").arg(key).arg(outer.token()), TIMEOUT);
            if let Some(seen) = held.ok().filter(|_| outer.is_valid()) {
                self.record(Step::Depth { expected, seen });
            }
        };
        check_depth(1);
        let Ok(inner) = lock.lock() else { return };
        check_depth(2);
        if inner.release().is_ok() {
            check_depth(1);
        }
    }

    fn downgrade(&mut self, guard: WriteGuard) {
        self.record(Step::Downgrading);
        // A failed downgrade releases the hold before this thread can record that, so the claim is made afterwards.
        self.record(Step::Leaving);
        if let Ok(shared) = guard.downgrade() {
            self.dwell(&shared.validity());
            self.record(Step::Leaving);
        }
    }
}
