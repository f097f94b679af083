use std::cell::Cell;
use std::marker::PhantomData;
use std::time::Duration;

use redis::{Cmd, FromRedisValue};

use crate::engine::Level;
use crate::runtime::block_on;
use crate::{Permit, Read, Result, Write};

/// The guard of an exclusive hold.
pub type WriteGuard<'a> = Guard<'a, Write>;
/// The guard of a shared hold.
pub type ReadGuard<'a> = Guard<'a, Read>;
/// The guard of a hold with a limit, or of permits.
pub type PermitGuard<'a> = Guard<'a, Permit>;

/// One level of a hold, released on drop. It stays on its owner's thread, since that owner can re-enter.
///
/// ```compile_fail,E0277
/// # fn f(lock: redis_lock_client::Lock) {
/// let guard = lock.lock().unwrap();
/// std::thread::scope(|scope| drop(scope.spawn(move || drop(guard))));
/// # }
/// ```
///
/// Nor can the owner leave without it.
///
/// ```compile_fail,E0505
/// # fn f(lock: redis_lock_client::Lock) {
/// let _guard = lock.lock().unwrap();
/// std::thread::spawn(move || drop(lock.lock()));
/// # }
/// ```
#[must_use = "the lock is released as soon as the guard is dropped"]
pub struct Guard<'a, Access> {
    level: Blocking,
    owner: Borrowed<'a>,
    access: PhantomData<Access>,
}

/// A hold that is its own owner, released on drop. It can go to another thread, or be kept in a struct.
#[must_use = "the lock is released as soon as the guard is dropped"]
pub struct OwnedGuard<Access> {
    level: Blocking,
    access: PhantomData<Access>,
}

/// A level whose drop waits for the release.
struct Blocking(Level);

impl Drop for Blocking {
    fn drop(&mut self) {
        // There is nobody to tell, and the lease cleans up.
        let _ = block_on(self.0.release());
    }
}

struct Borrowed<'a>(PhantomData<&'a Cell<()>>);

/// Makes the borrow last until the guard's drop. Or the owner could move to another thread before it, and re-enter.
impl Drop for Borrowed<'_> {
    fn drop(&mut self) {}
}

/// What every guard can say without the server, given the path to its `Level`.
macro_rules! accessors {
    ($($level:tt)+) => {
        /// The lock's key, with the client's prefix.
        pub fn key(&self) -> &[u8] {
            &self.$($level)+.hold.key
        }

        /// Higher than that of every earlier hold on this lock. Pass it to a store, which can then refuse stale writers.
        pub fn fence(&self) -> u64 {
            self.$($level)+.hold.fence
        }

        /// As LOCK.INFO shows it.
        pub fn token(&self) -> &str {
            &self.$($level)+.hold.token
        }

        /// Whether the hold can still be counted on, by the local clock.
        pub fn is_valid(&self) -> bool {
            self.$($level)+.hold.validity.is_valid()
        }

        /// For other code to check, or to wait for the hold's loss.
        pub fn validity(&self) -> $crate::Validity {
            self.$($level)+.hold.validity.clone()
        }
    };
}
#[cfg(feature = "tokio")]
pub(crate) use accessors;

impl<Access> Guard<'_, Access> {
    pub(crate) fn new(level: Level) -> Self {
        Self { level: Blocking(level), owner: Borrowed(PhantomData), access: PhantomData }
    }

    accessors!(level.0);

    /// Makes the lease at least this long, from now.
    pub fn renew(&self, lease: Duration) -> Result<()> {
        block_on(self.level.0.renew(lease))
    }

    /// Fails with [`Error::Lost`](crate::Error::Lost) if the hold had already ended, or could no longer be counted on.
    /// A release that gets no answer is resent in the background, and is an error only if it has a minimum hold.
    pub fn release(mut self) -> Result<()> {
        block_on(self.level.0.release())
    }
}

impl<'a> WriteGuard<'a> {
    /// Lets readers in, with no gap in which a writer could enter. On an error, this guard is released.
    pub fn downgrade(self) -> Result<ReadGuard<'a>> {
        block_on(self.level.0.downgrade())?;
        Ok(Guard { level: self.level, owner: self.owner, access: PhantomData })
    }

    /// Runs a command on one key only if the hold is live at that moment, and fails with
    /// [`Error::Lost`](crate::Error::Lost) otherwise.
    ///
    /// The command may not be safe to repeat, so it is resent only while it cannot have run. After
    /// [`Error::Unavailable`](crate::Error::Unavailable) it may or may not have.
    pub fn call<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        block_on(self.level.0.call(command))
    }
}

impl<Access> OwnedGuard<Access> {
    pub(crate) fn new(level: Level) -> Self {
        Self { level: Blocking(level), access: PhantomData }
    }

    accessors!(level.0);

    /// As [`Guard::renew`].
    pub fn renew(&self, lease: Duration) -> Result<()> {
        block_on(self.level.0.renew(lease))
    }

    /// As [`Guard::release`].
    pub fn release(mut self) -> Result<()> {
        block_on(self.level.0.release())
    }
}

impl OwnedGuard<Write> {
    /// As [`Guard::downgrade`].
    pub fn downgrade(self) -> Result<OwnedGuard<Read>> {
        block_on(self.level.0.downgrade())?;
        Ok(OwnedGuard { level: self.level, access: PhantomData })
    }

    /// As [`Guard::call`].
    pub fn call<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        block_on(self.level.0.call(command))
    }
}
