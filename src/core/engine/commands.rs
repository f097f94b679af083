//! Clients' commands. The server has routed each here and has not postponed it, so its key may be written.

use super::blocked::Waiting;
use super::commit::Cause;
use super::deadlock::Failure;
use super::server::{Server, SlotState};
use super::state::Engine;
use crate::lock::{Acquire, Acquired, Depth, Fence, Millis, Mode, Name, NotHeld, Refusal, Release, Renew, Tie, Token};

impl Engine {
    /// After `Acquired::Blocked`, the answer comes through `Server::unblock`.
    pub fn acquire(&self, server: &impl Server, name: Name, request: &Acquire) -> Result<Acquired, Failure> {
        require_timer_for(server, name, request.terms.tie)?;
        let (acquired, id) = match request.holding.is_empty() {
            true => self.change(server, (name, Cause::Command(request.token)), |lock| lock.acquire(request))?,
            false => self.acquire_holding(server, name, request)?,
        };
        match acquired {
            Acquired::Granted(_) => {}
            Acquired::Busy => self.stats.refused.add(1),
            Acquired::Blocked(connection, ticket) => {
                let (lock, token) = (id.unwrap_or_else(|| name.into()), Token::new(request.token));
                self.state()?.blocked.block(server, connection, Waiting { lock, token, ticket });
            }
        }
        Ok(acquired)
    }

    pub fn release(&self, server: &impl Server, name: Name, request: &Release) -> Result<Depth, Refusal> {
        // The first release replays RELEASE through its parser, and would keep the hold on meeting MINHOLD.
        let cause =
            if request.min_hold_ms.is_some() { Cause::Command(request.token) } else { Cause::Release(request.token) };
        Ok(self.change(server, (name, cause), |lock| lock.release(request))?.0)
    }

    pub fn renew(&self, server: &impl Server, name: Name, request: &Renew) -> Result<Millis, Refusal> {
        require_timer_for(server, name, request.tie)?;
        Ok(self.change(server, (name, Cause::Command(request.token)), |lock| lock.renew(request))?.0)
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

    /// The fields of `INFO lock`, or none in the middle of a step, where a crash report can ask for them.
    pub fn report(&self, server: &impl Server, mut field: impl FnMut(&str, u64)) {
        let Ok(mut state) = self.state() else { return };
        self.deliver(server, &mut state);
        let registry = &state.registry;
        field("waiters", registry.entries.place_count() as u64);
        field("ties", registry.ties.count() as u64);
        field("tracked_keys", (registry.entries.len() + registry.evicted.len()) as u64);
        self.stats.report(&mut field);
    }
}

/// The timer cannot send ASKING, so it could not renew or release in a slot that is still being imported.
fn require_timer_for(server: &impl Server, name: Name, tie: Option<Tie>) -> Result<(), Refusal> {
    let is_out_of_reach = tie.is_some() && server.is_cluster() && server.slot_of(name) == SlotState::Elsewhere;
    if is_out_of_reach { Err(Refusal::SlotUnavailable) } else { Ok(()) }
}
