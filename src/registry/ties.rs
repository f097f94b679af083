//! Holds tied to a connection, indexed by connection and by their next renewal.

use std::collections::BTreeSet;

use hashbrown::HashMap;

use super::LockId;
use crate::lock::{Connection, Fence, Millis, Tied, Token};

/// One lock's ties.
pub(super) type Ties = HashMap<Fence, TiedHold>;

pub(super) struct TiedHold {
    pub token: Token,
    pub release_on_close: bool,
    connection: Connection,
    renewing: Option<Renewing>,
}

#[derive(Clone, Copy)]
struct Renewing {
    ttl_ms: Millis,
    next_at: Millis,
}

impl Renewing {
    fn starting(now: Millis, ttl_ms: Millis) -> Self {
        Self { ttl_ms, next_at: now + (ttl_ms / 3).max(1) }
    }
}

/// An AUTORENEW that is due.
pub struct Renewal {
    pub lock: LockId,
    pub token: Token,
    pub fence: Fence,
    pub ttl_ms: Millis,
}

#[derive(Default)]
pub(super) struct TieIndex {
    by_connection: HashMap<Connection, BTreeSet<(Fence, LockId)>>,
    renewals: BTreeSet<(Millis, Fence, LockId)>,
    count: usize,
}

impl TieIndex {
    /// Options from the tie's own connection add up, so a nested call cannot weaken the outer one's watchdog.
    /// Another connection takes the tie over, with only the options it sent.
    pub fn tie(&mut self, id: &LockId, ties: &mut Ties, tied: &Tied, now: Millis) {
        let Tied { token, fence, tie } = tied;
        let earlier = self.untie(id, ties, *fence).filter(|earlier| earlier.connection == tie.connection);
        let asked = tie.renew_to_ms.map(|ttl_ms| Renewing::starting(now, ttl_ms));
        let running = earlier.as_ref().and_then(|earlier| earlier.renewing);
        let renewing = running.into_iter().chain(asked).max_by_key(|renewing| renewing.ttl_ms);
        let release_on_close = tie.release_on_close || earlier.is_some_and(|earlier| earlier.release_on_close);
        self.renewals.extend(renewing.map(|renewing| (renewing.next_at, *fence, id.clone())));
        self.by_connection.entry(tie.connection).or_default().insert((*fence, id.clone()));
        self.count += 1;
        ties.insert(*fence, TiedHold { token: token.clone(), release_on_close, connection: tie.connection, renewing });
    }

    pub fn untie(&mut self, id: &LockId, ties: &mut Ties, fence: Fence) -> Option<TiedHold> {
        let tie = ties.remove(&fence)?;
        self.forget(id, fence, &tie);
        Some(tie)
    }

    pub fn untie_all(&mut self, id: &LockId, ties: &mut Ties) {
        for (fence, tie) in std::mem::take(ties) {
            self.forget(id, fence, &tie);
        }
    }

    pub fn has(&self, connection: Connection) -> bool {
        self.by_connection.contains_key(&connection)
    }

    /// The caller unties each.
    pub fn take(&mut self, connection: Connection) -> impl Iterator<Item = (LockId, Fence)> + use<> {
        self.by_connection.remove(&connection).into_iter().flatten().map(|(fence, id)| (id, fence))
    }

    #[inline]
    pub fn next_renewal_at(&self) -> Option<Millis> {
        self.renewals.first().map(|(at, ..)| *at)
    }

    /// `renew` must follow.
    pub fn pop_renewal(&mut self) -> Option<(LockId, Fence)> {
        self.renewals.pop_first().map(|(_, fence, id)| (id, fence))
    }

    /// Plans the next renewal, and describes this one.
    pub fn renew(&mut self, id: &LockId, ties: &mut Ties, fence: Fence, now: Millis) -> Option<Renewal> {
        let tie = ties.get_mut(&fence)?;
        let renewing = tie.renewing.insert(Renewing::starting(now, tie.renewing?.ttl_ms));
        self.renewals.insert((renewing.next_at, fence, id.clone()));
        Some(Renewal { lock: id.clone(), token: tie.token.clone(), fence, ttl_ms: renewing.ttl_ms })
    }

    pub fn count(&self) -> usize {
        self.count
    }

    fn forget(&mut self, id: &LockId, fence: Fence, tie: &TiedHold) {
        self.count -= 1;
        if let Some(renewing) = tie.renewing {
            self.renewals.remove(&(renewing.next_at, fence, id.clone()));
        }
        if let Some(held) = self.by_connection.get_mut(&tie.connection) {
            held.remove(&(fence, id.clone()));
            if held.is_empty() {
                self.by_connection.remove(&tie.connection);
            }
        }
    }
}
