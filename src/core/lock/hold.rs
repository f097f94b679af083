use super::{Fence, Millis, Token};

/// How many times a token has entered its hold.
pub type Depth = u32;

/// Exclusive, shared, shared up to a limit, or a number of permits. One `u32`, which is also its stored form.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mode(pub(super) u32);

impl Mode {
    pub const EXCLUSIVE: Self = Self(0);
    pub const SHARED: Self = Self(u32::MAX);
    /// The highest LIMIT, and the highest w and n of `PERMITS w OF n`.
    pub const MAX_LIMIT: u32 = i32::MAX as u32;

    /// `limit` is 1 to `MAX_LIMIT`.
    pub fn limited(limit: u32) -> Self {
        Self(limit)
    }

    /// `permits` is 1 to `MAX_LIMIT`.
    pub fn weighted(permits: u32) -> Self {
        Self(Self::MAX_LIMIT + permits)
    }

    /// 0 for any mode but PERMITS.
    pub fn permits(self) -> u32 {
        if self == Self::SHARED { 0 } else { self.0.saturating_sub(Self::MAX_LIMIT) }
    }
}

/// A summary of a lock's holds, from which it follows whether one more may join them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Occupancy {
    /// The mode of one of the holds. It means nothing if there are none.
    pub(super) mode: Mode,
    pub holds: usize,
    pub permits: u64,
}

impl Occupancy {
    /// Whether a hold of this mode can coexist with these. The n of PERMITS plays no part, since it is not stored.
    pub fn admits(self, mode: Mode) -> bool {
        let is_under_limit = self.mode == mode && self.holds < mode.0 as usize;
        self.holds == 0 || is_under_limit || (self.permits > 0 && mode.permits() > 0)
    }

    /// Whether one may be granted. `permit_limit` is the n of `PERMITS w OF n`.
    pub fn has_room(self, mode: Mode, permit_limit: u32) -> bool {
        let fits = || mode.permits() == 0 || self.permits + u64::from(mode.permits()) <= u64::from(permit_limit);
        self.holds == 0 || (self.admits(mode) && fits())
    }

    pub fn add(&mut self, mode: Mode) {
        *self = Self { mode, holds: self.holds + 1, permits: self.permits + u64::from(mode.permits()) };
    }

    pub fn remove(&mut self, mode: Mode) {
        self.holds -= 1;
        self.permits -= u64::from(mode.permits());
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
    pub(super) const STAND_IN_PREFIX: &str = "minhold:";

    pub fn is_live(&self, now: Millis) -> bool {
        now <= self.deadline
    }

    /// Whether this hold only keeps the lock closed for MINHOLD. The stored form has no flag for that, so the token says it.
    pub fn is_stand_in(&self) -> bool {
        self.cap == self.deadline && self.token.bytes().starts_with(Self::STAND_IN_PREFIX.as_bytes())
    }

    /// Never shortens the lease.
    pub(super) fn extend(&mut self, until: Millis) {
        self.deadline = self.deadline.max(until.min(self.cap));
    }
}
