//! Sends commands to one source, over a pool of connections.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use redis::{Cmd, FromRedisValue, RedisError, RedisResult, Value, cmd};

use crate::options::millis;
use crate::{Error, Link, Options, Result, Source};

const MAX_IDLE: usize = 64;

/// A connection, and the time limit that it was last given.
type Pooled = (Box<dyn Link>, Duration);

pub(crate) struct Node {
    source: Box<dyn Source>,
    idle: Mutex<Vec<Pooled>>,
    pub options: Options,
}

impl Node {
    pub fn new(source: impl Source, options: Options) -> Self {
        Self { source: Box::new(source), idle: Mutex::default(), options }
    }

    /// One attempt. The server may block for `blocks_for` on top of the usual time limit.
    pub fn send<T: FromRedisValue>(&self, command: &Cmd, blocks_for: Duration) -> Result<T> {
        self.exchange(blocks_for, |link| command.query(link))
    }

    /// For commands that are safe to repeat.
    pub fn send_until_answered<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        self.retry(|| self.send(command, Duration::ZERO))
    }

    pub fn retry<T>(&self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let mut backoff = Backoff::default();
        loop {
            match attempt() {
                Err(Error::Unavailable(_)) if backoff.failing_for() < self.options.retry_for => backoff.pause(),
                outcome => return outcome,
            }
        }
    }

    /// One attempt, acknowledged by replicas if the options ask for that.
    pub fn renew(&self, key: &[u8], token: &str, fence: u64, lease: Duration) -> Result<()> {
        let mut renew = cmd("LOCK.RENEW");
        renew.arg(key).arg(token).arg(millis(lease)).arg("FENCE").arg(fence);
        let Options { replicas: required, timeout, .. } = self.options;
        if required == 0 {
            return self.send(&renew, Duration::ZERO);
        }
        // One write, so that WAIT runs on the same connection, whatever a cluster connection retries or redirects.
        let both = [renew.get_packed_command(), cmd("WAIT").arg(required).arg(millis(timeout)).get_packed_command()];
        let replies = self.exchange(timeout, |link| {
            link.req_packed_commands(&both.concat(), 0, 2)?.into_iter().map(Value::extract_error).collect()
        })?;
        let (_, acknowledged): (i64, u32) = redis::from_redis_value(Value::Array(replies)).map_err(RedisError::from)?;
        if acknowledged < required { Err(Error::NotReplicated { acknowledged, required }) } else { Ok(()) }
    }

    fn exchange<T>(&self, blocks_for: Duration, talk: impl FnOnce(&mut dyn Link) -> RedisResult<T>) -> Result<T> {
        let pooled = self.idle().pop();
        let (mut link, old_timeout) = match pooled {
            Some(pooled) => pooled,
            None => (self.source.connect(self.options.timeout)?, Duration::ZERO),
        };
        let timeout = self.options.timeout.saturating_add(blocks_for);
        let limited = if timeout == old_timeout { Ok(()) } else { link.set_timeout(timeout) };
        let outcome = limited.and_then(|()| talk(&mut *link)).map_err(Error::from);
        let mut idle = self.idle();
        match &outcome {
            // The others lead to the same server, which may be gone or no longer the primary.
            Err(error @ Error::Unavailable(_)) if !error.is_try_again() => idle.clear(),
            _ if idle.len() < MAX_IDLE && link.is_open() => idle.push((link, timeout)),
            _ => {}
        }
        outcome
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Pooled>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Random pauses that grow from about 1 ms to about 100 ms.
#[derive(Default)]
pub(crate) struct Backoff {
    first_failure: Option<Instant>,
    ceiling_us: u64,
}

impl Backoff {
    pub fn failing_for(&mut self) -> Duration {
        self.first_failure.get_or_insert_with(Instant::now).elapsed()
    }

    /// The server is there, though it has to be asked again.
    pub fn note_answer(&mut self) {
        self.first_failure = None;
    }

    pub fn pause(&mut self) {
        self.ceiling_us = (self.ceiling_us * 2).clamp(1_000, 100_000);
        thread::sleep(Duration::from_micros(fastrand::u64(self.ceiling_us / 4..self.ceiling_us)));
    }
}
