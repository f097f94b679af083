use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use redis::{Arg, Cmd, FromRedisValue, cmd};

use crate::hold::Hold;
use crate::watchdog::Watch;
use crate::{Error, Lease, Lock, Result, Validity};

/// Marks exclusive access.
pub enum Write {}
/// Marks access shared with other readers.
pub enum Read {}
/// Marks one permit of a semaphore.
pub enum Permit {}

/// The guard of an exclusive hold.
pub type WriteGuard<'a> = Guard<'a, Write>;
/// The guard of a shared hold.
pub type ReadGuard<'a> = Guard<'a, Read>;
/// The guard of a hold with a limit.
pub type PermitGuard<'a> = Guard<'a, Permit>;

/// One level of a hold, released on drop.
#[must_use = "the lock is released as soon as the guard is dropped"]
pub struct Guard<'a, Access> {
    level: Level<'a>,
    access: PhantomData<Access>,
}

struct Level<'a> {
    lock: &'a Lock,
    hold: Arc<Hold>,
    watch: Option<Watch>,
    is_released: bool,
}

impl Level<'_> {
    fn release(&mut self) -> Result<()> {
        self.watch = None;
        if std::mem::replace(&mut self.is_released, true) { Ok(()) } else { self.lock.leave(&self.hold) }
    }
}

impl Drop for Level<'_> {
    fn drop(&mut self) {
        // There is nobody to tell, and the lease cleans up.
        let _ = self.release();
    }
}

impl<'a, Access> Guard<'a, Access> {
    pub(crate) fn new(lock: &'a Lock, hold: Arc<Hold>, lease: Lease) -> Self {
        let watch = matches!(lease, Lease::Renewed(_)).then(|| {
            let (node, hold, lease) = (lock.client.node.clone(), hold.clone(), lease.duration());
            let validity = hold.validity.clone();
            lock.client.watchdog.watch(lease, validity, move || node.renew(&hold.key, &hold.token, hold.fence, lease))
        });
        Self { level: Level { lock, hold, watch, is_released: false }, access: PhantomData }
    }

    /// Higher than that of every earlier hold on this lock. Pass it to a store, which can then refuse stale writers.
    pub fn fence(&self) -> u64 {
        self.level.hold.fence
    }

    /// As LOCK.INFO shows it.
    pub fn token(&self) -> &str {
        &self.level.hold.token
    }

    /// Whether the hold can still be counted on, by the local clock.
    pub fn is_valid(&self) -> bool {
        self.level.hold.validity.is_valid()
    }

    /// For another thread to check, or to wait for the hold's loss.
    pub fn validity(&self) -> Validity {
        self.level.hold.validity.clone()
    }

    /// Makes the lease at least this long, from now.
    pub fn renew(&self, lease: Duration) -> Result<()> {
        let (node, hold) = (&self.level.lock.client.node, &self.level.hold);
        hold.extend(node, lease, || node.renew(&hold.key, &hold.token, hold.fence, lease))
    }

    /// Fails with [`Error::Lost`] if the hold had already ended.
    pub fn release(mut self) -> Result<()> {
        self.level.release()
    }
}

impl<'a> WriteGuard<'a> {
    /// Lets readers in, with no gap in which a writer could enter. On an error, this guard is released.
    pub fn downgrade(self) -> Result<ReadGuard<'a>> {
        let Level { lock, hold, .. } = &self.level;
        if lock.depth() > 1 {
            return Err(Error::NestedDowngrade);
        }
        let mut downgrade = cmd("LOCK.DOWNGRADE");
        downgrade.arg(&*hold.key).arg(&hold.token).arg("FENCE").arg(hold.fence);
        hold.noting_loss(lock.client.node.send_until_answered::<()>(&downgrade))?;
        Ok(Guard { level: self.level, access: PhantomData })
    }

    /// Runs a command on one key only if the hold is live at that moment, and fails with [`Error::Lost`] otherwise.
    ///
    /// The command may not be safe to repeat, so it is resent only while it cannot have run. After
    /// [`Error::Unavailable`] it may or may not have.
    pub fn call<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        let Level { lock, hold, .. } = &self.level;
        let mut call = cmd("LOCK.CALL");
        call.arg(&*hold.key).arg(&hold.token).arg(hold.fence);
        for argument in command.args_iter() {
            if let Arg::Simple(bytes) = argument {
                call.arg(bytes);
            }
        }
        hold.noting_loss(lock.client.node.send_once(&call))
    }
}
