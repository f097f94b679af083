use std::marker::PhantomData;
use std::time::Duration;

use redis::{Cmd, FromRedisValue};

use crate::engine::Level;
use crate::guard::accessors;
use crate::{Read, Result, Write};

/// A hold that is its own owner. It can go to a spawned task, or be kept in a struct.
pub type OwnedGuard<Access> = Guard<'static, Access>;

/// One level of a hold. Dropping it sends the release in the background, and cannot report a lost lock.
#[must_use = "the lock is released as soon as the guard is dropped"]
pub struct Guard<'a, Access> {
    level: Level,
    access: PhantomData<(&'a (), Access)>,
}

impl<Access> Guard<'_, Access> {
    pub(super) fn new(level: Level) -> Self {
        Self { level, access: PhantomData }
    }

    accessors!(level);

    /// Makes the lease at least this long, from now.
    ///
    /// # Cancel safety
    ///
    /// Safe. The server may have renewed the lease, but the guard does not count on it.
    pub async fn renew(&self, lease: Duration) -> Result<()> {
        self.level.renew(lease).await
    }

    /// As [`crate::Guard::release`].
    ///
    /// # Cancel safety
    ///
    /// Safe. The release goes on in the background, and only its result is lost.
    pub async fn release(mut self) -> Result<()> {
        self.level.release().await
    }
}

impl<'a> Guard<'a, Write> {
    /// Lets readers in, with no gap in which a writer could enter. On an error, this guard is released.
    ///
    /// # Cancel safety
    ///
    /// The future has the guard, so dropping it releases the lock.
    pub async fn downgrade(self) -> Result<Guard<'a, Read>> {
        self.level.downgrade().await?;
        Ok(Guard::new(self.level))
    }

    /// As [`crate::Guard::call`].
    ///
    /// # Cancel safety
    ///
    /// Not safe: the command may still run, once, for as long as the hold lasts.
    pub async fn call<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        self.level.call(command).await
    }
}
