//! Waits in a mailbox by plain commands, with the faults of a poller.

use std::thread::sleep;
use std::time::Duration;

use lock_harness::{monotonic_us, text};
use redis::{Cmd, RedisResult, Value, cmd};

use crate::Plant;
use crate::actor::Actor;
use crate::history::{Mode, Step, Time, lease_end};
use crate::setup::LEASE;
use crate::side::Side;

/// Its holders count on their leases to the end, so each hand-over tests a `lease-ms`.
const EXPIRING_KEY: &str = "{c}expiring";
const EXPIRING_LEASE: Duration = Duration::from_millis(50);
/// Under the shortest timeout.
const POLL_MS: u64 = 200;
/// A box has a second after its poll's connection closes.
const LAPSE: Duration = Duration::from_millis(1200);

pub struct MailboxUser {
    actor: Actor,
    side: Side,
    plant: Option<Plant>,
    name: String,
}

/// An integer reply, and the end of the lease that came with it.
type Success = (u64, Time);

impl MailboxUser {
    pub fn new(actor: Actor, side: Side, plant: Option<Plant>) -> Self {
        Self { actor, side, plant, name: uuid::Uuid::new_v4().to_string() }
    }

    pub fn take_a_turn(&mut self) {
        let (key, lease) =
            if self.actor.rng.u8(..4) == 0 { (self.actor.key(), LEASE) } else { (EXPIRING_KEY, EXPIRING_LEASE) };
        let (token, lease_ms) = (uuid::Uuid::new_v4().to_string(), lease.as_millis() as u64);
        let command = |name| cmd(name).arg(key).arg(&token).clone();
        self.actor.record(Step::Asked { key: key.into(), mode: Mode::Exclusive });
        // With no limit, so that an answer that never comes shows.
        let acquire = command("LOCK.ACQUIRE").arg(lease_ms).arg(&["DEPTH", "1", "BLOCK", "0"]).clone();
        let (fence, until) = match self.call(key, acquire, |_| lease_ms) {
            Ok(granted) => granted,
            Err(reason) => {
                self.actor.record(Step::Refused(reason));
                return sleep(LEASE / 20);
            }
        };
        self.actor.record(Step::Granted { fence: Some(fence) });
        self.actor.record(Step::ValidUntil(until));
        let renew = command("LOCK.RENEW").arg(lease_ms).arg("FENCE").arg(fence).clone();
        if self.actor.rng.bool()
            && let Ok((_, until)) = self.call(key, renew, |left_ms| left_ms)
        {
            self.actor.record(Step::ValidUntil(until));
        }
        if key != EXPIRING_KEY {
            self.actor.record(Step::Leaving);
            let _ = self.send::<()>(command("LOCK.RELEASE").arg("FENCE").arg(fence));
        }
    }

    /// `lease_of` says how long a lease an integer stands for, if it comes at once.
    fn call(&mut self, key: &str, mut command: Cmd, lease_of: impl Fn(u64) -> u64) -> Result<Success, String> {
        let id = uuid::Uuid::new_v4().to_string();
        command.arg("MAILBOX").arg(&self.name).arg(&id);
        loop {
            let sent_at = monotonic_us();
            let reply = match self.send(&command).map_err(|error| error.to_string())? {
                Value::Int(number) => return Ok((number as u64, lease_end(sent_at, lease_of(number as u64)))),
                other => text(&other),
            };
            let Some(mailbox) = reply.strip_prefix("LATER ") else { return Err(reply) };
            match self.poll(key, mailbox, &id) {
                Some(answer) => return answer,
                None => self.actor.record(Step::MailboxGone),
            }
        }
    }

    /// Until the call's answer comes, or the box is gone. It starts from 0, so earlier calls' answers come again.
    fn poll(&mut self, key: &str, mailbox: &str, id: &str) -> Option<Result<Success, String>> {
        let mut after = 0;
        loop {
            let poll = cmd("LOCK.POLL").arg(key).arg(mailbox).arg(after).arg(POLL_MS).clone();
            if self.actor.rng.u32(..150) == 0 {
                // The timeout closes the connection under the poll, as `kill -9` would.
                let _ = self.side.send_within::<()>(&poll, Duration::from_millis(5));
                sleep(LAPSE);
            }
            let sent_at = monotonic_us();
            let answers: Vec<(u64, String, Value, u64)> = match self.send(&poll) {
                Ok(answers) => answers,
                Err(error) if error.code() == Some("NOMAILBOX") => return None,
                Err(_) => {
                    sleep(LEASE / 20);
                    continue;
                }
            };
            if self.actor.rng.u32(..10) == 0 {
                // The reply is taken for lost, so the same answers must come again, with less of their leases.
                sleep(EXPIRING_LEASE.mul_f64(self.actor.rng.f64()));
                continue;
            }
            after = answers.last().map_or(after, |(number, ..)| *number);
            if let Some((_, _, reply, lease_ms)) = answers.into_iter().find(|(_, of, ..)| of == id) {
                self.actor.record(Step::Answered);
                let from = if self.plant == Some(Plant::LateLeases) { monotonic_us() } else { sent_at };
                return Some(match reply {
                    Value::Int(_) if lease_ms == 0 => Err("the hold is over".into()),
                    Value::Int(number) => Ok((number as u64, lease_end(from, lease_ms))),
                    other => Err(text(&other)),
                });
            }
        }
    }

    fn send<T: redis::FromRedisValue>(&mut self, command: &Cmd) -> RedisResult<T> {
        self.side.send(command).inspect_err(|error| assert_ne!(error.code(), Some("ERR"), "no fault explains {error}"))
    }
}
