//! What the engine needs of Redis, or of the simulator that stands in for it.

use crate::lock::{Answer, Holds, Millis, Name, Refusal};

pub trait Server {
    type Key<'a>: Key
    where
        Self: 'a;

    /// The wall clock, which key expiry uses too. It can step either way.
    fn now_us(&self) -> i64;

    fn now(&self) -> Millis {
        self.now_us() / 1000
    }

    /// A clock that never steps.
    fn steady_us(&self) -> i64;

    fn is_primary(&self) -> bool;

    /// A writable replica would run a client's command too.
    fn require_primary(&self) -> Result<(), Refusal> {
        if self.is_primary() { Ok(()) } else { Err(Refusal::NotPrimary) }
    }

    fn is_loading(&self) -> bool;
    fn is_cluster(&self) -> bool;
    fn may_evict(&self) -> bool;

    /// CLIENT PAUSE, a failover, or the last moments of a slot migration or a shutdown. Replicating then aborts the server.
    fn writes_are_paused(&self) -> bool;

    /// Whether a client could write the key now. Only while writes are not paused.
    fn slot_of(&self, name: Name) -> SlotState;

    /// Either may delete a key that has expired, and so call `Engine::unlinked`.
    fn read(&self, name: Name) -> Self::Key<'_>;
    fn write(&self, name: Name) -> Self::Key<'_>;

    /// Leaves the running command unanswered.
    fn block(&self) -> Handle;
    /// Each handle gets exactly one answer, even after its connection has closed.
    fn unblock(&self, handle: Handle, answer: Answer);

    /// Replaces the one timer. `Engine::tick` is called once both clocks have moved on this far.
    fn set_timer(&self, delay_ms: Millis);

    /// Turns `Engine::closed` on or off.
    fn watch_connections(&self, is_on: bool);

    fn events_are_on(&self) -> bool;
    fn announce(&self, name: Name, event: Event);

    /// False inside MULTI, where Redis 7.0 would put a message for the caller in the middle of EXEC's reply.
    fn may_publish(&self) -> bool;
    fn publish(&self, channel: &[u8], message: &[u8]);
}

/// An open key, closed on drop.
pub trait Key {
    fn content(&mut self) -> Content<'_>;
    fn expiry(&self) -> Option<Millis>;

    /// Makes the key match the holds, which are in it already or are `fresh`: gone if there are none, and otherwise
    /// expiring with the last.
    fn store(&mut self, fresh: Holds, last_deadline: Option<Millis>);

    /// Sends `LOCK.APPLY key change` to replicas and the AOF.
    fn replicate(&self, change: &[u8]);
    /// Sends them the running command as it came.
    fn replicate_verbatim(&self);
}

pub enum Content<'a> {
    Missing,
    Lock(&'a mut Holds),
    String,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SlotState {
    Served,
    /// Another node's, or migrating and without this key.
    Elsewhere,
    ClusterDown,
    /// Whatever the key: too few replicas for `min-replicas-to-write`, or a failing disk.
    WritesRefused,
}

/// The server's name for a blocked call.
#[derive(Debug)]
pub struct Handle(pub usize);

/// A keyspace event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Acquire,
    Release,
    Expire,
}
