//! An outermost acquisition: waiting, resending, confirming, and cleaning up after giving up.
//!
//! The first few waiters of a lock BLOCK, so it changes hands in one round trip. The rest keep their places with NOTIFY
//! on the shared connections. Where the module, the ACL or the source does not allow that, they all block.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use redis::Value;

use super::Request;
use super::hold::{self, Hold};
use super::server::{Server, User};
use crate::claim::Claim;
use crate::lines::Spot;
use crate::options::millis;
use crate::retry::{Backoff, Retry};
use crate::transport::{self, Call, Failure, Loan, Manner, Pool};
use crate::{Error, Result, Validity};

/// A wait is made of rounds this long, so that a dead server or a lost message is noticed.
const ROUND: Duration = Duration::from_secs(2);
/// Bridges two blocking rounds or a reconnect. It is also how long a crashed waiter can keep the lock idle.
const KEEP_BLOCKED_PLACE_MS: u64 = 500;
/// The same for a waiter that asks only once a round.
const KEEP_PLACE_MS: u64 = 6000;
/// So many of a lock's waiters ask this often while they can neither block nor get a message.
const POLLERS: usize = 4;
const POLL: Duration = Duration::from_millis(100);

/// `holding` are the tokens of the owner's other holds.
pub(super) async fn acquire(
    server: &Arc<Server>,
    claim: Arc<Claim>,
    request: &Request,
    holding: &[Arc<Claim>],
) -> Result<Hold> {
    let user = User::new(server);
    server.attempts.fetch_add(1, SeqCst);
    let mut attempt = Attempt { server, claim: &claim, request, holding, may_be_known: false };
    match attempt.wait_and_confirm().await {
        Ok((fence, validity)) => {
            attempt.may_be_known = false;
            Ok(Hold { user, claim: claim.clone(), fence, validity, is_capped: request.max_hold.is_some() })
        }
        Err(error) => {
            attempt.cancel().await;
            Err(error)
        }
    }
}

struct Attempt<'a> {
    server: &'a Arc<Server>,
    claim: &'a Arc<Claim>,
    request: &'a Request,
    holding: &'a [Arc<Claim>],
    /// The server may have a place or a hold for the token.
    may_be_known: bool,
}

/// How a call that kept a place was made.
struct Round {
    pool: Arc<Pool>,
    is_blocking: bool,
    notifies: bool,
}

impl Attempt<'_> {
    async fn wait_and_confirm(&mut self) -> Result<(u64, Validity)> {
        let Self { server, claim, request, .. } = *self;
        let grant = server.runtime.unless_winding_down(self.wait_for_grant()).await;
        // Only now that it has left its line: until then, closing may cancel the grant.
        let (fence, mut sent_at) = grant.filter(|_| !server.is_closed.load(SeqCst)).ok_or(Error::Closed)??;
        let mut lease = request.lease.duration();
        // A lease counts from when it was asked for, so after a long wait it is asked for again.
        if server.options.replicas > 0 || request.max_hold.is_some() || sent_at.elapsed() > lease / 10 {
            let (mut retry, deadline) = (Retry::new(&server.runtime, request.patience), request.patience.deadline);
            let confirm = async {
                loop {
                    let sent_at = Instant::now();
                    match hold::renew_once(server, claim, fence, lease, deadline).await {
                        Ok(granted) => return Ok::<_, Error>((sent_at, granted)),
                        Err(error) => retry.after(error).await?,
                    }
                }
            };
            (sent_at, lease) = server.runtime.unless_winding_down(confirm).await.ok_or(Error::Closed)??;
        }
        let validity = Validity::new(sent_at, lease);
        if validity.is_valid() { Ok((fence, validity)) } else { Err(Error::Lost) }
    }

    /// Returns the fence, and when the call that got it was sent.
    async fn wait_for_grant(&mut self) -> Result<(u64, Instant)> {
        let Self { server, claim, request, .. } = *self;
        let mut spot = (!request.time_left().is_zero()).then(|| server.lines.join(claim));
        if spot.is_none() {
            server.let_leavers_leave(&claim.key).await;
        }
        let mut retry = Retry::new(&server.runtime, request.patience);
        while !server.is_closed.load(SeqCst) {
            let (sent_at, mut round) = (Instant::now(), None);
            let was_known = std::mem::replace(&mut self.may_be_known, true);
            let prepare = |pool: &Arc<Pool>| {
                let (call, loan);
                (call, loan, round) = self.prepare(pool, spot.as_mut());
                (call, loan)
            };
            let outcome = server.transport.send(&claim.key, request.patience.deadline, prepare).await;
            let left_nothing = match &outcome {
                Ok(reply) => *reply == Value::Nil && round.is_none(),
                Err(Failure { may_have_run, .. }) => !may_have_run,
            };
            self.may_be_known = was_known || !left_nothing;
            let has_time = !request.time_left().is_zero();
            match (outcome.map_err(|failure| failure.error.or_too_old()), round, &spot) {
                (Ok(Value::Nil), Some(round), Some(spot)) if has_time => {
                    retry = Retry::new(&server.runtime, request.patience);
                    self.rest(&round, spot).await;
                }
                (Ok(Value::Nil), ..) => return Err(Error::Busy),
                (Ok(reply), ..) => return Ok((hold::integer(reply)?, sent_at)),
                (Err(error), ..) if error.is_try_again() && !has_time => return Err(error),
                (Err(error), ..) => {
                    let is_try_again = error.is_try_again();
                    if is_try_again {
                        retry.note_answer();
                    }
                    let is_far_back = spot.as_ref().is_some_and(|spot| spot.rank() == usize::MAX);
                    retry.backoff.longest = if is_far_back { Backoff::CROWD } else { Backoff::USUAL };
                    match is_try_again {
                        true => self.pause_until(retry.backoff.next_try(), std::future::pending()).await,
                        false => retry.after(error).await?,
                    }
                }
            }
        }
        Err(Error::Closed)
    }

    fn prepare(&self, pool: &Arc<Pool>, spot: Option<&mut Spot>) -> (Call, Option<Loan>, Option<Round>) {
        let (mut command, span) = (self.request.command(self.claim, 1), self.request.time_left().min(ROUND));
        let call = |command, manner| Call::new(command, manner).in_flight(&self.claim.flights);
        let Some(spot) = spot.filter(|_| !span.is_zero()) else { return (call(command, Manner::Quick), None, None) };
        let can_notify = pool.notices.can_notify();
        let loan = pool.lend(can_notify.then(|| spot.rank()), || self.server.users.load(SeqCst) == 1);
        let (is_blocking, notifies) = (loan.is_some(), loan.is_none() && can_notify);
        spot.begin_round(is_blocking);
        let node = pool.clone();
        spot.room = Box::new(move || node.room_to_block().max(if node.notices.are_heard() { 0 } else { POLLERS }));
        if is_blocking {
            command.arg("BLOCK").arg(millis(span)).arg("KEEPPLACE").arg(KEEP_BLOCKED_PLACE_MS);
        } else {
            command.arg("KEEPPLACE").arg(KEEP_PLACE_MS);
        }
        if notifies {
            spot.list();
            command.arg("NOTIFY").arg(pool.notices.name());
        }
        for claim in self.holding {
            command.arg("HOLDING").arg(&claim.token);
        }
        let round = Round { pool: pool.clone(), is_blocking, notifies };
        (call(command, if is_blocking { Manner::Blocking(span) } else { Manner::Quick }), loan, Some(round))
    }

    /// Between a refusal and the next call.
    async fn rest(&self, round: &Round, spot: &Spot<'_>) {
        if round.is_blocking {
            return;
        }
        if round.notifies {
            transport::listen(&round.pool, &self.server.lines);
        }
        // A hold that the server begins for this place lasts no longer than the lease, and must be found in time.
        let refresh = (self.request.lease.duration() / 2).clamp(POLL, ROUND);
        let must_poll = !round.pool.notices.are_heard() && spot.rank() < POLLERS;
        self.pause_until(Instant::now() + if must_poll { POLL } else { refresh }, spot.called()).await;
    }

    async fn pause_until(&self, at: Instant, call: impl Future<Output = ()>) {
        self.server.runtime.before(Some(self.request.until.map_or(at, |until| until.min(at))), call).await;
    }

    /// One try, so that usually nothing is left by the time that the caller hears. `drop` sees to the rest.
    async fn cancel(&mut self) {
        if self.may_be_known && self.claim.is_quiet() && !self.request.patience.is_spent() {
            let (cancel, deadline) = (self.claim.command("LOCK.CANCEL"), self.request.patience.deadline);
            let soon = Instant::now().checked_add(self.server.options.timeout).into_iter().chain(deadline).min();
            self.may_be_known = self.server.send(&self.claim.key, &cancel, Manner::Quick, soon).await.is_err();
        }
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if self.may_be_known {
            // A frozen server runs what it was sent when it thaws, so this goes on for at least as long as a hold would.
            let span = self.request.lease.duration().max(self.server.options.retry_for);
            self.server.see_to(self.claim, self.claim.command("LOCK.CANCEL"), span);
        }
        self.server.attempts.fetch_sub(1, SeqCst);
    }
}
