use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use redis::{RedisError, Value, cmd};

use crate::acquire::{Mode, Request};
use crate::hold::Hold;
use crate::{Client, Error, Guard, Lease, PermitGuard, ReadGuard, Result, WriteGuard};

/// One owner of one lock. It belongs to one thread, and acquiring again while one of its guards lives re-enters.
///
/// A handle that holds for writing may also take read and permit guards. One that holds for reading cannot upgrade.
pub struct Lock {
    pub(crate) client: Client,
    key: Arc<[u8]>,
    hold: RefCell<Option<Arc<Hold>>>,
    depth: Cell<u32>,
}

impl Lock {
    pub(crate) fn new(client: Client, key: Vec<u8>) -> Self {
        Self { client, key: key.into(), hold: RefCell::default(), depth: Cell::new(0) }
    }

    /// Waits its turn for exclusive access, however long that takes.
    pub fn lock(&self) -> Result<WriteGuard<'_>> {
        self.enter_at_last(Mode::Exclusive)
    }

    /// Does not wait. `None` means that somebody else has the lock, or waits for it.
    pub fn try_lock(&self) -> Result<Option<WriteGuard<'_>>> {
        self.try_lock_for(Duration::ZERO, self.client.node.options.lease)
    }

    /// Waits up to `wait`, and then holds for `lease`.
    pub fn try_lock_for(&self, wait: Duration, lease: Lease) -> Result<Option<WriteGuard<'_>>> {
        self.enter(Mode::Exclusive, wait, lease)
    }

    /// `lock`, by the name that pairs with `read`.
    pub fn write(&self) -> Result<WriteGuard<'_>> {
        self.lock()
    }

    /// Waits for access that is shared with other readers.
    pub fn read(&self) -> Result<ReadGuard<'_>> {
        self.enter_at_last(Mode::Shared)
    }

    /// `read`, with a wait and a lease.
    pub fn try_read_for(&self, wait: Duration, lease: Lease) -> Result<Option<ReadGuard<'_>>> {
        self.enter(Mode::Shared, wait, lease)
    }

    /// Waits for one of `limit` permits. Every user of the lock must name the same limit.
    pub fn permit(&self, limit: u32) -> Result<PermitGuard<'_>> {
        self.enter_at_last(Mode::Limited(limit))
    }

    /// `permit`, with a wait and a lease.
    pub fn try_permit_for(&self, limit: u32, wait: Duration, lease: Lease) -> Result<Option<PermitGuard<'_>>> {
        self.enter(Mode::Limited(limit), wait, lease)
    }

    /// Asks the server whether anybody holds the lock.
    pub fn is_locked(&self) -> Result<bool> {
        let mut info: HashMap<String, Value> =
            self.client.node.send_until_answered(cmd("LOCK.INFO").arg(&*self.key))?;
        let mode: String =
            redis::from_redis_value(info.remove("mode").unwrap_or_default()).map_err(RedisError::from)?;
        Ok(mode == "exclusive" || mode == "shared")
    }

    /// Asks the server whether this handle holds the lock.
    pub fn is_held_by_me(&self) -> Result<bool> {
        let Some(hold) = &*self.hold.borrow() else { return Ok(false) };
        let depth: u32 = self.client.node.send_until_answered(cmd("LOCK.HELD").arg(&*self.key).arg(&hold.token))?;
        Ok(depth > 0)
    }

    /// How many of this handle's guards live.
    pub fn depth(&self) -> u32 {
        self.depth.get()
    }

    fn enter_at_last<M>(&self, mode: Mode) -> Result<Guard<'_, M>> {
        loop {
            if let Some(guard) = self.enter(mode, Duration::MAX, self.client.node.options.lease)? {
                return Ok(guard);
            }
        }
    }

    fn enter<M>(&self, mode: Mode, wait: Duration, lease: Lease) -> Result<Option<Guard<'_, M>>> {
        let request = Request { node: &self.client.node, key: &self.key, mode, lease: lease.duration() };
        let outer = self.hold.borrow().clone();
        let hold = match outer {
            Some(hold) => self.reenter(&request, &hold).map(|()| hold)?,
            None => match request.acquire(wait)? {
                Some(hold) => Arc::new(hold),
                None => return Ok(None),
            },
        };
        self.hold.replace(Some(hold.clone()));
        self.depth.set(self.depth.get() + 1);
        Ok(Some(Guard::new(self, hold, lease)))
    }

    fn reenter(&self, request: &Request, hold: &Hold) -> Result<()> {
        let (node, command) = (request.node, request.command(&hold.token, self.depth.get() + 1));
        hold.extend(node, request.lease, || match node.send::<u64>(&command, Duration::ZERO)? {
            fence if fence != hold.fence => Err(Error::Lost),
            fence if node.options.replicas > 0 => node.renew(&hold.key, &hold.token, fence, request.lease),
            _ => Ok(()),
        })
    }

    /// Takes one level off, here at once and then on the server.
    pub(crate) fn leave(&self, hold: &Hold) -> Result<()> {
        let depth = self.depth.get() - 1;
        self.depth.set(depth);
        if depth == 0 {
            hold.validity.end();
            self.hold.take();
        }
        let mut release = cmd("LOCK.RELEASE");
        release.arg(&*hold.key).arg(&hold.token).arg("DEPTH").arg(depth).arg("FENCE").arg(hold.fence);
        hold.noting_loss(self.client.node.send_until_answered(&release))
    }
}
