//! Ways to wait that a library uses seldom or never, sent as plain commands.

use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};
use std::{iter, thread};

use lock_harness::monotonic_us;
use redis::{Cmd, RedisResult, cmd};

use crate::actor::Actor;
use crate::history::{Mode, Step};
use crate::setup::LEASE;
use crate::side::{Side, node};

const KEEP_PLACE_MS: u64 = 300;
const REFRESH: Duration = Duration::from_millis(KEEP_PLACE_MS / 3);

pub struct RawUser {
    actor: Actor,
    side: Side,
    channel: String,
    notices: Receiver<String>,
}

struct Claim {
    key: &'static str,
    token: String,
}

impl Claim {
    fn command(&self, name: &str) -> Cmd {
        cmd(name).arg(self.key).arg(&self.token).clone()
    }
}

impl RawUser {
    pub fn new(actor: Actor, side: Side, servers: &[u16]) -> Self {
        let (channel, (sender, notices)) = (uuid::Uuid::new_v4().to_string(), mpsc::channel());
        for &port in servers {
            let (channel, sender) = (channel.clone(), sender.clone());
            thread::spawn(move || {
                while listen(port, &channel, &sender).is_err() {
                    thread::sleep(REFRESH);
                }
            });
        }
        Self { actor, side, channel, notices }
    }

    pub fn take_a_turn(&mut self) {
        let claim = Claim { key: self.actor.key(), token: uuid::Uuid::new_v4().to_string() };
        self.actor.record(Step::Asked { key: claim.key.into(), mode: Mode::Exclusive });
        let outcome = if self.actor.rng.bool() { self.wait_for_ever(&claim) } else { self.wait_for_a_notice(&claim) };
        match outcome {
            Ok(Some(fence)) => self.leave(&claim, fence),
            Ok(None) => self.actor.record(Step::Refused("nil".into())),
            Err(error) => {
                self.actor.record(Step::Refused(error.to_string()));
                thread::sleep(LEASE / 20);
            }
        }
    }

    fn acquire(&self, claim: &Claim) -> Cmd {
        claim.command("LOCK.ACQUIRE").arg(LEASE.as_millis() as u64).arg("DEPTH").arg(1).clone()
    }

    /// With no time-out of its own, so only the server can end the wait. The server renews the lease as well. It never
    /// counts on its hold, since it cannot tell when the lease began.
    fn wait_for_ever(&mut self, claim: &Claim) -> RedisResult<Option<u64>> {
        let mut acquire = self.acquire(claim);
        acquire.arg(&["BLOCK", "0", "AUTORENEW", "MAXHOLD"]).arg(LEASE.as_millis() as u64 * 2);
        let fence: Option<u64> = self.side.send_within(&acquire, Duration::from_secs(86_400))?;
        Ok(fence.inspect(|fence| self.actor.record(Step::Granted { fence: Some(*fence) })))
    }

    /// Now and then it walks away from the hold that the server began for it, which then has to expire.
    fn wait_for_a_notice(&mut self, claim: &Claim) -> RedisResult<Option<u64>> {
        let mut acquire = self.acquire(claim);
        acquire.arg("KEEPPLACE").arg(KEEP_PLACE_MS).arg("NOTIFY").arg(&self.channel);
        loop {
            let sent_at = monotonic_us();
            if let Some(fence) = self.side.send(&acquire)? {
                self.actor.record(Step::Granted { fence: Some(fence) });
                self.actor.record(Step::ValidUntil(sent_at + (LEASE - LEASE / 100).as_micros() as u64));
                return Ok(Some(fence));
            }
            let refresh_at = Instant::now() + REFRESH;
            let next = || self.notices.recv_timeout(refresh_at.saturating_duration_since(Instant::now())).ok();
            if iter::from_fn(next).any(|token| token == claim.token) {
                self.actor.record(Step::Notified);
                if self.actor.rng.u32(..100) == 0 {
                    return Ok(None);
                }
            }
        }
    }

    fn leave(&mut self, claim: &Claim, fence: u64) {
        thread::sleep(Duration::from_millis(1));
        self.actor.record(Step::Leaving);
        if let Err(error) = self.side.send::<()>(claim.command("LOCK.RELEASE").arg("FENCE").arg(fence)) {
            assert_ne!(error.code(), Some("ERR"), "only a fault may fail a release: {error}");
        }
    }
}

/// Until the connection fails, or nobody wants the tokens.
fn listen(port: u16, channel: &str, tokens: &Sender<String>) -> RedisResult<()> {
    let mut connection = node(port).get_connection()?;
    let mut subscription = connection.as_pubsub();
    subscription.subscribe(format!("__lock__:{channel}"))?;
    while tokens.send(subscription.get_message()?.get_payload()?).is_ok() {}
    Ok(())
}
