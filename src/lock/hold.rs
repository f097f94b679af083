use super::{Fence, Millis, Token};

/// How many times a token has entered its hold.
pub type Depth = u32;

/// Exclusive, shared, or shared up to a limit. One `u32`, which is also its stored form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode(pub(super) u32);

impl Mode {
    pub const EXCLUSIVE: Self = Self(0);
    pub const SHARED: Self = Self(u32::MAX);
    pub const MAX_LIMIT: u32 = i32::MAX as u32;

    /// `limit` is 1 to `MAX_LIMIT`.
    pub fn limited(limit: u32) -> Self {
        Self(limit)
    }

    /// How many holds of this mode may coexist.
    pub fn capacity(self) -> usize {
        self.0.max(1) as usize
    }
}

/// One token's possession of one lock.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hold {
    pub token: Token,
    pub fence: Fence,
    pub depth: Depth,
    pub mode: Mode,
    pub granted_at: Millis,
    /// The last millisecond in which the hold is live, as with a key's expiry.
    pub deadline: Millis,
    /// The latest deadline that MAXHOLD allows, or `UNCAPPED`.
    pub cap: Millis,
}

impl AsRef<Token> for Hold {
    fn as_ref(&self) -> &Token {
        &self.token
    }
}

impl Hold {
    pub const UNCAPPED: Millis = Millis::MAX;

    pub fn is_live(&self, now: Millis) -> bool {
        now <= self.deadline
    }

    /// Never shortens the lease.
    pub(super) fn extend(&mut self, until: Millis) {
        self.deadline = self.deadline.max(until.min(self.cap));
    }
}
