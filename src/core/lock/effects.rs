//! What the rules decided, for the engine to carry out.

use super::{Connection, Depth, Fence, Hold, Millis, MinReplicas, Refusal, Tie, Token};

#[derive(Debug, Default)]
pub struct Effects {
    /// Already made to the holds, in this order.
    pub changes: Vec<Change>,
    pub leases: Vec<Lease>,
    pub ties: Vec<Tied>,
    /// For blocked calls, each of which is answered once.
    pub answers: Vec<(Connection, Answer)>,
    pub messages: Vec<Message>,
}

impl Effects {
    #[inline(always)]
    pub fn clear(&mut self) {
        self.changes.clear();
        self.leases.clear();
        self.ties.clear();
        self.answers.clear();
        self.messages.clear();
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Began { hold: Hold, waited_ms: Millis },
    Updated(Hold),
    Ended(Hold, Ending),
}

impl Change {
    pub fn hold(&self) -> &Hold {
        let (Self::Began { hold, .. } | Self::Updated(hold) | Self::Ended(hold, _)) = self;
        hold
    }
}

/// A grant, re-entry or renewal. The engine decides when it is safe to report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease {
    /// The index in `Effects::changes` of the hold as this left it.
    pub change: usize,
    /// 0 for a new hold.
    pub earlier_deadline: Millis,
    pub added_levels: Depth,
    pub replicas: MinReplicas,
    pub recipient: Recipient,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recipient {
    /// Whoever made the step's request.
    Caller,
    Blocked {
        connection: Connection,
        timeout_at: Option<Millis>,
    },
    /// A waiter with NOTIFY, who has to ask again to be told of a lease.
    Absent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Released,
    Expired,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tied {
    pub token: Token,
    pub fence: Fence,
    pub tie: Tie,
}

/// Tells a waiter that gave NOTIFY that its hold has begun.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub channel: Box<[u8]>,
    pub token: Token,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Granted(Fence),
    /// With the lease left.
    Renewed(Millis),
    TimedOut,
    Cancelled,
    Refused(Refusal),
}
