//! What callers ask of the rules, and how the rules refuse.

use super::{Depth, Fence, Millis, Mode};

/// A client's connection, by the server's id for it. A call with MAILBOX waits as if it had a connection of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Connection(pub u64);

impl Connection {
    /// The server counts its ids up from 1.
    const MAILBOX_CALL: u64 = 1 << 63;

    pub fn of_mailbox_call(number: u64) -> Self {
        Self(Self::MAILBOX_CALL | number)
    }

    pub fn is_mailbox_call(self) -> bool {
        self.0 & Self::MAILBOX_CALL != 0
    }
}

/// `MAILBOX name id`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address<'a> {
    pub name: &'a [u8],
    pub id: &'a [u8],
}

/// Tells one blocked call from the others on its place. Later calls have higher tickets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub(super) u64);

/// AUTORENEW and AUTORELEASE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tie {
    pub connection: Connection,
    pub renew_to_ms: Option<Millis>,
    pub release_on_close: bool,
}

/// The n of `REPLICAS n`, if it was given.
pub type MinReplicas = Option<u16>;

/// What an ACQUIRE asks of its hold, whenever that is granted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    pub ttl_ms: Millis,
    pub mode: Mode,
    /// The n of `PERMITS w OF n`, and otherwise 0.
    pub permit_limit: u32,
    pub depth: Option<Depth>,
    pub max_hold_ms: Option<Millis>,
    pub tie: Option<Tie>,
    pub replicas: MinReplicas,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Acquire<'a> {
    pub token: &'a [u8],
    pub terms: Terms,
    /// Who waits, and for how long. 0 is for ever.
    pub block: Option<(Connection, Millis)>,
    pub keep_place_ms: Option<Millis>,
    /// The name in NOTIFY, which comes only with KEEPPLACE and DEPTH 1.
    pub notify: Option<&'a [u8]>,
    /// Sorted, and each once.
    pub holding: Vec<&'a [u8]>,
    pub mailbox: Option<Address<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Release<'a> {
    pub token: &'a [u8],
    pub depth: Option<Depth>,
    pub fence: Option<Fence>,
    pub min_hold_ms: Option<Millis>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Renew<'a> {
    pub token: &'a [u8],
    pub ttl_ms: Millis,
    pub fence: Option<Fence>,
    pub tie: Option<Tie>,
    pub replicas: MinReplicas,
    pub mailbox: Option<Address<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acquired {
    Granted(Fence),
    Busy,
    Blocked(Connection, Ticket),
}

/// Each message is the error reply, code first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("NOTHELD {0}")]
    NotHeld(NotHeld),
    #[error("LOCKLIMIT the hold would be deeper than lock.max-depth allows")]
    TooDeep,
    #[error("LOCKLIMIT the lock has as many waiters as lock.max-waiters allows")]
    QueueFull,
    #[error("LOCKLIMIT 1000 calls with this token are waiting already: give each owner a token of its own")]
    PlaceFull,
    #[error("LOCKLIMIT the mailbox has 1000000 calls and answers, which is the most that it takes")]
    MailboxFull,
    #[error("NOMAILBOX this server does not have that mailbox: send the calls that waited in it again")]
    NoMailbox,
    #[error("ERR the mailbox has another command, key or token under this id: give each call an id of its own")]
    IdInUse,
    #[error("ERR after is above the number of this mailbox's last answer: each mailbox counts from 1")]
    NoSuchAnswer,
    /// The server's own words, which clients know.
    #[error("OOM command not allowed when used memory > 'maxmemory'.")]
    OutOfMemory,
    #[error(
        "ERR this token's hold is shared: it re-enters only with the same SHARED, LIMIT or number of PERMITS, and cannot be upgraded"
    )]
    HoldHasOtherMode,
    #[error("ERR this token already waits with another SHARED, LIMIT or number of PERMITS: send LOCK.CANCEL first")]
    PlaceHasOtherMode,
    #[error("ERR this token's hold has a LIMIT or PERMITS: only an exclusive hold can be downgraded")]
    DowngradeOfPermit,
    #[error("WRONGTYPE Operation against a key holding the wrong kind of value")]
    WrongType,
    /// The reply has the cause in place of this message, if grants are still stopped when it is written.
    #[error("TRYAGAIN grants were stopped, and have just resumed")]
    GrantsStopped,
    #[error(
        "TRYAGAIN a replica did not confirm the lock in time. If it is gone for good, set lock.replica-timeout-ms to 0 and back"
    )]
    Unconfirmed,
    #[error("TRYAGAIN fewer replicas than REPLICAS asks for confirmed the lock in time")]
    TooFewReplicas,
    #[error("TRYAGAIN the disk is slow to sync the restart guard's file, and MULTI and scripts cannot wait for it")]
    SlowDisk,
    #[error("TRYAGAIN the hold ended while the reply waited for a replica or for the restart guard's file")]
    EndedUnconfirmed,
    #[error(
        "ERR replicas must confirm this lock, and MULTI and scripts cannot wait for them: send LOCK.ACQUIRE by itself, or add REPLICAS 0 to take it unconfirmed"
    )]
    CannotWait,
    #[error("TRYAGAIN the lock's slot has moved, is moving or is not being served")]
    SlotUnavailable,
    #[error("READONLY this server is a replica, and only a primary changes locks")]
    NotPrimary,
    #[error("ERR a lock command cannot run inside another's keyspace event")]
    InsideEvent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotHeld {
    #[error("the lock is free")]
    Free,
    #[error("another token holds the lock")]
    OtherToken,
    #[error("the fence is not this hold's")]
    OtherFence,
    #[error("the hold is shared, and LOCK.CALL needs an exclusive one")]
    NotExclusive,
}
