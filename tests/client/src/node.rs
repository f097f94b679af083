//! Sends commands to one source, and resends them while it is unavailable.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use redis::{Arg, Cmd, FromRedisValue, RedisError, cmd};

use crate::options::millis;
use crate::runtime::{Runtime, block_on};
use crate::transport::{Call, Limits, Manner, Pool, Transport};
use crate::{Error, Options, Result, Source};

pub(crate) struct Node {
    transport: Transport,
    runtime: Arc<Runtime>,
    pub options: Options,
}

impl Node {
    pub fn new(source: impl Source, options: Options) -> Self {
        let runtime = Arc::<Runtime>::default();
        Self { transport: Transport::new(source, options, Limits::DEFAULT, runtime.clone()), runtime, options }
    }

    /// One attempt. The server may block for `blocks_for` on top of the usual time limit.
    pub fn send<T: FromRedisValue>(&self, command: &Cmd, blocks_for: Duration) -> Result<T> {
        self.exchange(command, if blocks_for.is_zero() { Manner::Quick } else { Manner::Blocking(blocks_for) })
    }

    /// For a command that must not run twice: it is resent only while it cannot have run.
    pub fn send_once<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        let reply = self.retry(|| match self.attempt(command, Manner::Quick) {
            Err(failure) if !failure.may_have_run => Err(failure.error),
            outcome => Ok(outcome),
        })??;
        Ok(redis::from_redis_value(reply).map_err(RedisError::from)?)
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
        let Options { replicas, timeout, .. } = self.options;
        self.exchange(&renew, if replicas == 0 { Manner::Quick } else { Manner::Acknowledged(timeout) })
    }

    fn exchange<T: FromRedisValue>(&self, command: &Cmd, manner: Manner) -> Result<T> {
        Ok(redis::from_redis_value(self.attempt(command, manner)?).map_err(RedisError::from)?)
    }

    fn attempt(&self, command: &Cmd, manner: Manner) -> crate::transport::Outcome {
        let Some(Arg::Simple(key)) = command.args_iter().nth(1) else { unreachable!("every lock command has a key") };
        let loan = |pool: &Arc<Pool>| matches!(manner, Manner::Blocking(_)).then(|| pool.lend());
        block_on(self.transport.send(key, None, |pool| (Call::new(command.clone(), manner.clone()), loan(pool))))
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.runtime.wind_down();
        self.transport.close_idle();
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
