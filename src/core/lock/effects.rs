//! What the rules decided, for the engine to carry out.

use super::{Connection, Fence, Hold, Millis, Refusal, Tie, Token};

#[derive(Debug, Default)]
pub struct Effects {
    /// Already made to the holds, in this order.
    pub changes: Vec<Change>,
    pub ties: Vec<Tied>,
    /// For blocked calls, each of which is answered once.
    pub answers: Vec<(Connection, Answer)>,
    pub messages: Vec<Message>,
}

impl Effects {
    #[inline(always)]
    pub fn clear(&mut self) {
        self.changes.clear();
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
    TimedOut,
    Cancelled,
    Refused(Refusal),
}
