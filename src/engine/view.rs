//! A lock as a command that does not write sees it.

use super::server::{Content, Key, Server, Slot};
use super::state::Engine;
use super::ties::{LockTies, Ties};
use crate::lock::{Conditions, Fence, Hold, Holds, Millis, Name, NotHeld, Queue, Refusal, live_hold};

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub queue: &'a Queue,
    pub conditions: &'a Conditions,
    pub key_expiry: Option<Millis>,
    holds: &'a Holds,
    /// Given if some holds may be abandoned, and are to count as released.
    ties: Option<(&'a Ties, &'a LockTies)>,
}

impl<'a> View<'a> {
    /// The token's hold, if it is live and is the one that `fence` names.
    pub fn hold(&self, token: &[u8], fence: Option<Fence>) -> Result<&'a Hold, Refusal> {
        match live_hold(self.holds, self.conditions, token, fence)? {
            hold if !self.is_abandoned(hold) => Ok(hold),
            _ if self.holds.len() == 1 => Err(Refusal::NotHeld(NotHeld::Free)),
            _ => Err(Refusal::NotHeld(NotHeld::OtherToken)),
        }
    }

    /// The live holds, oldest first.
    pub fn holders(&self) -> impl Iterator<Item = &'a Hold> {
        self.holds.iter().filter(|hold| hold.is_live(self.conditions.now) && !self.is_abandoned(hold))
    }

    fn is_abandoned(&self, hold: &Hold) -> bool {
        self.ties.is_some_and(|(ties, tied)| ties.is_abandoned(tied, hold.fence))
    }
}

impl Engine {
    /// Writes nothing, so it is safe on a replica and during a pause.
    pub fn inspect<T>(
        &self,
        server: &impl Server,
        name: Name,
        look: impl FnOnce(&View) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        // While a release cannot be written, a failover may yet undo it, so readers are shown what is stored.
        self.view(server, name, || !server.writes_are_paused() && server.slot_of(name) == Slot::Served, look)
    }

    /// `may_release` says whether an abandoned hold counts as released (6).
    pub(super) fn view<T>(
        &self,
        server: &impl Server,
        name: Name,
        may_release: impl FnOnce() -> bool,
        look: impl FnOnce(&View) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let mut state = self.state()?;
        self.deliver(server, &mut state);
        // Asked before the key is opened, since asking can expire it.
        let tied = state.registry.get(name).and_then(|(_, tied)| tied);
        let hides = tied.is_some_and(|tied| state.registry.ties.may_have_abandoned(tied)) && may_release();

        let mut key = server.read(name);
        self.deliver(server, &mut state);
        let (registry, key_expiry) = (&state.registry, key.expiry());
        let content = key.content();
        let conditions = &self.conditions(server, &content);
        let no_holds = Holds::default();
        let holds = match content {
            Content::Lock(holds) => holds,
            Content::Missing => registry.evicted.get(name).unwrap_or(&no_holds),
            Content::String | Content::Other => &no_holds,
        };
        let entry = registry.get(name);
        let ties = entry.and_then(|(_, tied)| Some((&registry.ties, tied?))).filter(|_| hides);
        look(&View {
            queue: entry.map_or(registry.no_queue(), |(entry, _)| &entry.queue),
            conditions,
            key_expiry,
            holds,
            ties,
        })
    }
}
