//! Clients' commands. The server has routed each here and has not postponed it, so its key may be written.

use super::blocked::{Blocked, Waiting};
use super::commit::Cause;
use super::deadlock::Failure;
use super::mailbox::BoxId;
use super::server::{Server, SlotState};
use super::state::Engine;
use crate::lock::{
    Acquire, Acquired, Answer, Connection, Depth, Fence, Lock, Millis, Mode, Name, NotHeld, Refusal, Release, Renew,
    Tie, Token, live_hold,
};

/// The reply to an ACQUIRE or a RENEW.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The fence, or the lease left.
    Number(i64),
    Nil,
    /// It comes through `Server::unblock`.
    Later,
    /// It comes through a poll of this box.
    InMailbox(BoxId),
}

impl Engine {
    pub fn acquire(&self, server: &impl Server, name: Name, request: &Acquire) -> Result<Outcome, Failure> {
        let Some(address) = request.mailbox else { return self.run_acquire(server, name, request, None) };
        self.run_for_mailbox(server, (address, ("acquire", name, request.token)), |connection| {
            self.require_room_for_call(server, name, request.token)?;
            let block = request.block.map(|(_, block_ms)| (connection, block_ms));
            self.run_acquire(server, name, &Acquire { block, ..request.clone() }, Some(connection))
        })
    }

    #[inline(always)]
    fn run_acquire(
        &self,
        server: &impl Server,
        name: Name,
        request: &Acquire,
        mailbox_call: Option<Connection>,
    ) -> Result<Outcome, Failure> {
        if server.is_out_of_memory(name) {
            self.require_repeat(server, name, request)?;
        }
        if self.confirmation.is_needed(request.terms.replicas) && server.waiting_connection().is_none() {
            server.require_primary()?;
            return Err(Refusal::CannotWait.into());
        }
        require_timer_for(server, name, request.terms.tie)?;
        self.refuse_to_stall(server, request.terms.ttl_ms)?;
        self.guard.prepare_for(server, request.terms.ttl_ms);
        let (acquired, id) = match request.holding.is_empty() {
            true => self.change(server, (name, Cause::Command(request.token)), |lock| lock.acquire(request))?,
            false => self.acquire_holding(server, name, request)?,
        };
        Ok(match acquired {
            Acquired::Granted(fence) => {
                let block_ms = request.block.map(|(_, block_ms)| block_ms);
                self.report_to_caller(server, name, Answer::Granted(fence), (block_ms, mailbox_call))?
            }
            Acquired::Busy => {
                self.stats.refused.add(1);
                Outcome::Nil
            }
            Acquired::Blocked(connection, ticket) => {
                let (lock, token) = (id.unwrap_or_else(|| name.into()), Token::new(request.token));
                self.state()?.queued.add(Blocked::new(server, connection), Waiting { lock, token, ticket });
                Outcome::Later
            }
        })
    }

    pub fn release(&self, server: &impl Server, name: Name, request: &Release) -> Result<Depth, Refusal> {
        // Replaying a RELEASE only drops the hold, so one with MINHOLD cannot be replicated verbatim.
        let cause =
            if request.min_hold_ms.is_some() { Cause::Command(request.token) } else { Cause::Release(request.token) };
        Ok(self.change(server, (name, cause), |lock| lock.release(request))?.0)
    }

    pub fn renew(&self, server: &impl Server, name: Name, request: &Renew) -> Result<Outcome, Refusal> {
        let Some(address) = request.mailbox else { return self.run_renew(server, name, request, None) };
        let call = ("renew", name, request.token);
        self.run_for_mailbox(server, (address, call), |connection| {
            self.require_room_for_call(server, name, request.token)?;
            self.run_renew(server, name, request, Some(connection))
        })
    }

    #[inline(always)]
    fn run_renew(
        &self,
        server: &impl Server,
        name: Name,
        request: &Renew,
        mailbox_call: Option<Connection>,
    ) -> Result<Outcome, Refusal> {
        require_timer_for(server, name, request.tie)?;
        self.refuse_to_stall(server, request.ttl_ms)?;
        let is_stopped =
            self.confirmation.is_late() && request.replicas != Some(0) && server.waiting_connection().is_some();
        let (left_ms, _) = self.change(server, (name, Cause::Command(request.token)), |lock| match is_stopped {
            true => {
                live_hold(lock.holds, lock.conditions, request.token, request.fence).and(Err(Refusal::GrantsStopped))
            }
            false => lock.renew(request),
        })?;
        self.report_to_caller(server, name, Answer::Renewed(left_ms), (None, mailbox_call))
    }

    pub fn cancel(&self, server: &impl Server, name: Name, token: &[u8]) -> Result<bool, Refusal> {
        Ok(self.change(server, (name, Cause::Command(token)), |lock| lock.cancel(token))?.0)
    }

    pub fn downgrade(
        &self,
        server: &impl Server,
        name: Name,
        token: &[u8],
        fence: Option<Fence>,
    ) -> Result<(), Refusal> {
        self.change(server, (name, Cause::Command(token)), |lock| lock.downgrade(token, fence)).map(drop)
    }

    pub fn held(&self, server: &impl Server, name: Name, token: &[u8]) -> Result<Depth, Refusal> {
        self.inspect(server, name, |view| match view.hold(token, None) {
            Err(Refusal::NotHeld(_)) => Ok(0),
            hold => hold.map(|hold| hold.depth),
        })
    }

    /// Whether LOCK.CALL may run its command.
    pub fn guard(&self, server: &impl Server, name: Name, token: &[u8], fence: Fence) -> Result<(), Refusal> {
        server.require_primary()?;
        let verdict = self.view(
            server,
            name,
            || true,
            |view| match view.hold(token, Some(fence))?.mode {
                Mode::EXCLUSIVE => Ok(()),
                _ => Err(Refusal::NotHeld(NotHeld::NotExclusive)),
            },
        );
        verdict.inspect_err(|refusal| self.stats.count_refusal(*refusal))
    }

    /// Connections limit the other calls that can wait on a hold.
    fn require_room_for_call(&self, server: &impl Server, name: Name, token: &[u8]) -> Result<(), Refusal> {
        if !self.watchlist.borrow().has_full_holds() {
            return Ok(());
        }
        match self.inspect(server, name, |view| Ok(view.hold(token, None).ok().map(|hold| hold.fence))) {
            Ok(Some(fence)) if self.watchlist.borrow().is_full(fence) => Err(Refusal::PlaceFull),
            _ => Ok(()),
        }
    }

    /// At the memory limit nothing new is taken, but no waiter loses its place for asking again.
    #[cold]
    fn require_repeat(&self, server: &impl Server, name: Name, request: &Acquire) -> Result<(), Refusal> {
        let is_repeat = |lock: &mut Lock| lock.is_repeat(request).then_some(()).ok_or(Refusal::OutOfMemory);
        self.change(server, (name, Cause::Command(request.token)), is_repeat).map(drop)
    }

    /// A call that cannot be blocked waits for the disk by stopping the whole server, so it must not wait for a slow one.
    #[inline(always)]
    fn refuse_to_stall(&self, server: &impl Server, ttl_ms: Millis) -> Result<(), Refusal> {
        let would_stall = self.guard.would_stall(server, ttl_ms) && server.waiting_connection().is_none();
        if would_stall { Err(Refusal::SlowDisk) } else { Ok(()) }
    }
}

/// The timer cannot send ASKING, so it could not renew or release in a slot that is still being imported.
fn require_timer_for(server: &impl Server, name: Name, tie: Option<Tie>) -> Result<(), Refusal> {
    let is_out_of_reach = tie.is_some() && server.is_cluster() && server.slot_of(name) == SlotState::Elsewhere;
    if is_out_of_reach { Err(Refusal::SlotUnavailable) } else { Ok(()) }
}
