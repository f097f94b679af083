use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use crate::Lease;

/// Marks exclusive access.
pub enum Write {}
/// Marks access shared with other readers.
pub enum Read {}
/// Marks permits of a semaphore.
pub enum Permit {}

/// What an `acquire` asks for.
///
/// ```
/// # use std::time::Duration;
/// # use redis_lock_client::Terms;
/// let nightly = Terms::exclusive().wait(Duration::ZERO).min_hold(Duration::from_secs(60));
/// ```
#[must_use]
pub struct Terms<Access> {
    pub(crate) settings: Settings,
    access: PhantomData<Access>,
}

/// `Terms`, without the type.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub mode: Mode,
    pub wait: Duration,
    pub lease: Option<Lease>,
    pub min_hold: Option<Duration>,
    pub max_hold: Option<Duration>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Mode {
    Exclusive,
    Shared,
    Limited(u32),
    Permits { weight: u32, of: u32 },
}

impl Settings {
    fn new(mode: Mode) -> Self {
        Self { mode, wait: Duration::MAX, lease: None, min_hold: None, max_hold: None }
    }
}

impl Terms<Write> {
    /// Nobody else holds the lock meanwhile.
    pub fn exclusive() -> Self {
        Self::of(Settings::new(Mode::Exclusive))
    }
}

impl Terms<Read> {
    /// Other readers may hold it too.
    pub fn shared() -> Self {
        Self::of(Settings::new(Mode::Shared))
    }
}

impl Terms<Permit> {
    /// `weight` units of a semaphore that has `of` in all. Callers may differ in both.
    pub fn permits(weight: u32, of: u32) -> Self {
        Self::of(Settings::new(Mode::Permits { weight, of }))
    }

    /// One of `limit` holds, as [`Lock::permit`](crate::Lock::permit) takes. Every caller must name the same limit.
    pub fn limit(limit: u32) -> Self {
        Self::of(Settings::new(Mode::Limited(limit)))
    }
}

impl<Access> Terms<Access> {
    fn of(settings: Settings) -> Self {
        Self { settings, access: PhantomData }
    }

    /// Gives up with [`Error::Busy`](crate::Error::Busy) after this long; zero tries once. Without it there is no limit,
    /// even while the server is unavailable.
    pub fn wait(self, wait: Duration) -> Self {
        Self::of(Settings { wait, ..self.settings })
    }

    /// In place of [`Options::lease`](crate::Options::lease).
    pub fn lease(self, lease: Lease) -> Self {
        Self::of(Settings { lease: Some(lease), ..self.settings })
    }

    /// The lock stays closed until this long after the grant, even if it is released sooner.
    pub fn min_hold(self, min_hold: Duration) -> Self {
        Self::of(Settings { min_hold: Some(min_hold), ..self.settings })
    }

    /// The hold is lost this long after the grant, however it is renewed. A re-entry cannot set or change that.
    pub fn max_hold(self, max_hold: Duration) -> Self {
        Self::of(Settings { max_hold: Some(max_hold), ..self.settings })
    }
}

impl<Access> Clone for Terms<Access> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<Access> Copy for Terms<Access> {}

impl<Access> fmt::Debug for Terms<Access> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_tuple("Terms").field(&self.settings).finish()
    }
}
