//! One connection, and one round trip on it.

use std::time::Duration;

use redis::{Cmd, RedisResult, Value, cmd};

use super::call::{Call, Failure, Manner, Outcome};
use crate::options::millis;
use crate::{Error, Link};

const USUAL_CALL_BYTES: usize = 256;

pub(super) struct Wire {
    pub link: Box<dyn Link>,
    /// The pool's count of resets when this was opened.
    pub epoch: u64,
    /// It is one socket to one server, so calls can be pipelined.
    pub is_plain: bool,
    /// It has carried a call, so the server has let it in.
    pub is_proven: bool,
    time_limit: Duration,
}

impl Wire {
    pub fn new(mut link: Box<dyn Link>, epoch: u64) -> Self {
        Self { is_plain: link.as_connection().is_some(), link, epoch, is_proven: false, time_limit: Duration::ZERO }
    }

    pub fn limit(&mut self, time_limit: Duration) -> RedisResult<()> {
        if time_limit != self.time_limit {
            match self.link.as_connection().filter(|_| self.is_proven) {
                // Writing keeps its first limit, which saves a system call.
                Some(connection) => connection.set_read_timeout(Some(time_limit))?,
                None => self.link.set_timeout(time_limit)?,
            }
            self.time_limit = time_limit;
        }
        Ok(())
    }

    /// Fails if the server has closed the connection. Any reply will do.
    pub fn probe(&mut self, command: &Cmd) -> RedisResult<()> {
        self.link
            .req_command(command)
            .map(drop)
            .or_else(|error| if error.code().is_some() { Ok(()) } else { Err(error) })
    }

    /// An outcome for each call, or the error that broke the connection. Unless it is plain, it takes only one call.
    pub fn exchange(&mut self, calls: &[&Call], replicas: u32) -> RedisResult<Vec<Outcome>> {
        let waits = calls.iter().filter(|call| matches!(call.manner, Manner::Acknowledged(_)));
        // WAIT vouches for what its own connection has written, so it goes in the same write as the calls.
        let wait = waits.map(|call| millis(call.blocks_for()).max(1)).max();
        let mut packed = Vec::with_capacity(calls.len() * USUAL_CALL_BYTES);
        for call in calls {
            if call.is_asking {
                cmd("ASKING").write_packed_command(&mut packed);
            }
            call.command.write_packed_command(&mut packed);
        }
        if let Some(wait_ms) = wait {
            cmd("WAIT").arg(replicas).arg(wait_ms).write_packed_command(&mut packed);
        }
        let mut replies = match self.link.as_connection() {
            Some(connection) => {
                connection.send_packed_command(&packed)?;
                let mut read = || loop {
                    match connection.recv_response() {
                        Ok(Value::Push { .. }) => {}
                        reply => return reply,
                    }
                };
                let skips = calls.iter().map(|call| call.is_asking).chain(wait.map(|_| false));
                let last_reply = |skips_one| if skips_one { read().and_then(|_| read()) } else { read() };
                skips.map(last_reply).collect::<RedisResult<_>>()?
            }
            None if wait.is_some() => self.link.req_packed_commands(&packed, 0, 2)?,
            None => vec![self.link.req_command(&calls[0].command)?],
        };
        let acknowledged =
            wait.map(|_| Ok(redis::from_redis_value(replies.pop().unwrap_or_default().extract_error()?)?));
        let outcome = |reply: Value| {
            let value = reply.extract_error().map_err(Failure::after_sending)?;
            let error = match acknowledged.clone() {
                Some(Ok(acknowledged)) if acknowledged < replicas => {
                    Error::NotReplicated { acknowledged, required: replicas }
                }
                Some(RedisResult::Err(error)) => error.into(),
                _ => return Ok(value),
            };
            Err(Failure { error, may_have_run: true })
        };
        Ok(replies.into_iter().map(outcome).collect())
    }
}
