//! What the engine needs of Redis, or of the simulator that stands in for it.

use crate::lock::{Answer, Connection, Holds, Millis, Name, Refusal};

pub trait Server: Replication + GuardFile {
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

    /// Whether the running command, on this key, would be refused for the memory limit if it were a SET.
    fn is_out_of_memory(&self, name: Name) -> bool;

    /// CLIENT PAUSE, a failover, or the last moments of a slot migration or a shutdown. Replicating then aborts the server.
    fn writes_are_paused(&self) -> bool;

    /// Whether a client could write the key now. Only while writes are not paused.
    fn slot_of(&self, name: Name) -> SlotState;

    /// Either may delete a key that has expired, and so call `Engine::unlinked`.
    fn read(&self, name: Name) -> Self::Key<'_>;
    fn write(&self, name: Name) -> Self::Key<'_>;

    /// The running command's connection, unless it is inside MULTI or a script, where nothing may wait.
    fn waiting_connection(&self) -> Option<Connection>;
    /// Leaves the running command unanswered.
    fn block(&self) -> Handle;
    /// Each handle gets exactly one answer, even after its connection has closed.
    fn unblock(&self, handle: Handle, answer: Answer);

    /// As `block`, for LOCK.POLL. If the server ends the wait itself, it calls `Engine::poll_hung_up`.
    fn block_poll(&self) -> Handle;
    /// Each such handle is woken exactly once. `Engine::finish_poll` follows in the same turn of the event loop, unless
    /// the poll has hung up.
    fn wake_poll(&self, handle: Handle);
    fn random(&self) -> u64;

    /// Replaces the one timer. `Engine::tick` is called once both clocks have moved on this far.
    fn set_timer(&self, delay_ms: Millis);

    /// Turns `Engine::closed` on or off.
    fn watch_connections(&self, is_on: bool);

    fn events_are_on(&self) -> bool;
    fn announce(&self, name: Name, event: Event);

    /// False inside MULTI, where Redis 7.0 would put a message for the caller in the middle of EXEC's reply.
    fn may_publish(&self) -> bool;
    fn publish(&self, channel: &[u8], message: &[u8]);

    /// Each writes a line to the log.
    fn inform(&self, line: &str);
    fn warn(&self, line: &str);
}

/// A position in the replication stream.
pub type Offset = i64;

/// What a primary can learn of its replicas, and of those who could promote one.
pub trait Replication {
    /// Only between commands, when the stream has every change that has been made.
    fn links(&self) -> Links;

    /// Has each replica acknowledge now what it otherwise would within a second. Only while writes are not paused, and
    /// as the only thing that its callback replicates, since a replica does not answer inside MULTI.
    fn request_acks(&self);

    /// Sends `LOCK.APPLY` with this payload to replicas, and not to the AOF. Only while writes are not paused.
    fn tell_replicas(&self, payload: &[u8]);

    /// Turns `Engine::before_sleep` on or off. Only from a command or a tick.
    fn watch_event_loop(&self, is_on: bool);

    /// How many connections listen on the channel that Sentinels use. It is cheap, but counts dead ones too.
    fn sentinel_subscribers(&self) -> usize;

    /// How many Sentinels have sent a command in the last two seconds. It takes time for each client of the server.
    fn talking_sentinels(&self) -> usize;

    /// `None` if the server will not say.
    fn cluster_view(&self) -> Option<ClusterView>;
}

#[derive(Debug, Default)]
pub struct Links {
    /// The end of the stream.
    pub offset: Offset,
    /// Those that are online, without tools that only pose as replicas.
    pub replicas: Vec<Link>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Link {
    pub address: String,
    /// 0 until it has loaded its first copy.
    pub acked: Offset,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct ClusterView {
    /// The other primaries that have slots, and so a vote in a failover.
    pub voters: Vec<Voter>,
    /// The addresses of replicas that the cluster will not promote.
    pub never_promoted: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Voter {
    pub is_connected: bool,
    pub unanswered_ping_at: Option<Millis>,
    pub last_pong_at: Millis,
}

/// The restart guard's file, which the first write creates. Each `bool` says whether the call succeeded.
pub trait GuardFile {
    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> bool;
    /// What is written survives a crash of the server at once, and a power cut after the next sync.
    fn write_at(&self, offset: u64, bytes: &[u8]) -> bool;
    fn truncate(&self, len: u64);

    /// Writes the start of the file and syncs all of it, in the background. `Engine::synced` follows.
    fn start_sync(&self, header: &[u8]);
    /// The same, before it returns. A sync that is still running does not overwrite this header.
    fn sync_now(&self, header: &[u8]) -> bool;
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
