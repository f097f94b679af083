//! An ACQUIRE with HOLDING, which looks for a deadlock before it takes a place.

use super::search::{self, Deadlock, Verdict};
use crate::engine::commit::Cause;
use crate::engine::id::LockId;
use crate::engine::registry::Registry;
use crate::engine::server::{Content, Key, Server};
use crate::engine::state::Engine;
use crate::lock::{Acquire, Acquired, Holds, Lock, Name, Refusal};

const LOG_INTERVAL_US: i64 = 1_000_000;

/// Why an ACQUIRE failed.
#[derive(Debug)]
pub enum Failure {
    Refused(Refusal),
    Deadlock(Box<Deadlock>),
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl Engine {
    #[cold]
    pub(in crate::engine) fn acquire_holding(
        &self,
        server: &impl Server,
        name: Name,
        request: &Acquire,
    ) -> Result<(Acquired, Option<LockId>), Failure> {
        let subject = (name, Cause::Command(request.token));
        // The search reads other entries, so it comes between two steps.
        let try_without_waiting = |lock: &mut Lock| match lock.would_wait(request) {
            true => Ok(Err(lock.holds.clone())),
            false => lock.acquire(request).map(Ok),
        };
        let (holds, id) = match self.change(server, subject, try_without_waiting)? {
            (Ok(acquired), id) => return Ok((acquired, id)),
            (Err(holds), id) => (holds, id.unwrap_or_else(|| name.into())),
        };
        self.refuse_deadlock(server, (id, holds), request)?;
        let join = |lock: &mut Lock| Ok((lock.acquire(request)?, server.is_cluster().then(|| lock.holds.clone())));
        let ((acquired, holds), id) = self.change(server, subject, join)?;
        self.state()?.registry.note_holding(name, request, holds);
        Ok((acquired, id))
    }

    fn refuse_deadlock(&self, server: &impl Server, lock: (LockId, Holds), request: &Acquire) -> Result<(), Failure> {
        let mut state = self.state()?;
        let is_up_to_date = state.registry.update_candidates(lock.0.name(), &lock.1, search::MAX_STEPS);
        let registry = &state.registry;
        let search =
            || search::search(registry, lock, request, server.now(), |id| holds_of(server, registry, id.name()));
        match if is_up_to_date { search() } else { Verdict::GaveUp } {
            Verdict::TurnWillCome => {}
            Verdict::GaveUp => self.stats.abandoned_searches.add(1),
            Verdict::Deadlock(mut deadlock) => {
                self.stats.deadlocks.add(1);
                let steady_us = server.steady_us();
                match state.deadlock_logged_us {
                    Some(logged_us) if steady_us < logged_us + LOG_INTERVAL_US => deadlock.locks.clear(),
                    _ => state.deadlock_logged_us = Some(steady_us),
                }
                return Err(Failure::Deadlock(Box::new(deadlock)));
            }
        }
        Ok(())
    }
}

fn holds_of(server: &impl Server, registry: &Registry, name: Name) -> Holds {
    // From Redis 7.4 on, a cluster looks for any key in the slot of the command that is running.
    if server.is_cluster() {
        return registry.search_cache(name).and_then(|cache| cache.holds.clone()).unwrap_or_default();
    }
    match server.read(name).content() {
        Content::Lock(holds) => holds.clone(),
        Content::Missing => registry.evicted.get(name).cloned().unwrap_or_default(),
        Content::String | Content::Other => Holds::default(),
    }
}
