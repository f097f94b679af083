//! What one owner holds, and how deeply.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use redis::{Cmd, FromRedisValue, RedisError};

use super::acquire::acquire;
use super::call::Server;
use super::hold::{Hold, Key, Released};
use super::renewer::{Renewer, start_renewer};
use super::request::Request;
use crate::error::timed_out;
use crate::options::{FOREVER, after};
use crate::runtime::locked;
use crate::{Error, Lease, Result};

/// The most that the server takes in one call.
const MAX_HOLDING: usize = 64;

/// Its guards may be anywhere, but the faces let it make only one acquisition at a time.
#[derive(Clone, Default)]
pub(crate) struct Owner(Arc<Mutex<Holds>>);

#[derive(Default)]
struct Holds {
    /// The latest hold of each lock, numbered in the order of their grants.
    by_age: BTreeMap<u64, Arc<Hold>>,
    numbers: BTreeMap<Key, u64>,
}

impl Owner {
    pub fn depth(&self, key: &[u8]) -> u32 {
        self.hold(key).map_or(0, |hold| locked(&hold.levels).depth)
    }

    pub async fn is_held(&self, key: &[u8]) -> Result<bool> {
        let Some(hold) = self.hold(key) else { return Ok(false) };
        hold.server.clone().runtime.run(async move { hold.is_held().await }).await
    }

    /// Re-enters the owner's hold. If it has none, or has lost it, this takes a new one under `token`.
    pub async fn enter(&self, server: &Arc<Server>, key: &Key, token: Arc<str>, request: &Request) -> Result<Level> {
        let reentry = match self.hold(key) {
            Some(hold) => Box::pin(self.reenter(hold, request)).await,
            None => Err(Error::Lost),
        };
        let mut level = match reentry {
            Err(Error::Lost) => self.record(Arc::new(acquire(server, key, token, request, &self.holding()).await?)),
            reentered => reentered?,
        };
        if let Lease::Renewed(lease) = request.lease {
            level.renewer = Some(level.keep_renewed(lease));
        }
        Ok(level)
    }

    async fn reenter(&self, hold: Arc<Hold>, request: &Request) -> Result<Level> {
        let depth = match &mut *locked(&hold.levels) {
            _ if !hold.validity.is_valid() => return Err(Error::Lost),
            levels if levels.is_downgrading => return Err(Error::NestedDowngrade),
            levels => {
                levels.depth += 1;
                levels.depth
            }
        };
        // It counts from here on, so that no other guard can be taken for the last one meanwhile.
        let level = self.level(hold);
        level.hold.reenter(request, depth).await?;
        Ok(level)
    }

    fn hold(&self, key: &[u8]) -> Option<Arc<Hold>> {
        let holds = locked(&self.0);
        holds.by_age.get(holds.numbers.get(key)?).cloned()
    }

    /// A lost hold is left out: it is no longer renewed, so waiting for it is no deadlock.
    fn holding(&self) -> Vec<Arc<str>> {
        let (holds, now) = (locked(&self.0), Instant::now());
        let latest = holds.by_age.values().rev().take(MAX_HOLDING);
        latest.filter(|hold| hold.validity.until() > now).map(|hold| hold.token.clone()).collect()
    }

    fn level(&self, hold: Arc<Hold>) -> Level {
        Level { owner: Some(self.clone()), hold, renewer: None }
    }

    fn record(&self, hold: Arc<Hold>) -> Level {
        let mut holds = locked(&self.0);
        let number = holds.by_age.last_key_value().map_or(0, |(latest, _)| latest + 1);
        holds.by_age.insert(number, hold.clone());
        if let Some(lost) = holds.numbers.insert(hold.key.clone(), number) {
            holds.by_age.remove(&lost);
        }
        self.level(hold)
    }

    fn forget(&self, hold: &Arc<Hold>) {
        let mut holds = locked(&self.0);
        if let Some(&number) = holds.numbers.get(&hold.key).filter(|number| Arc::ptr_eq(&holds.by_age[number], hold)) {
            holds.numbers.remove(&hold.key);
            holds.by_age.remove(&number);
        }
    }
}

/// One level of a hold: what is inside a guard. Dropping it releases in the background.
pub(crate) struct Level {
    /// `None` once it is released.
    owner: Option<Owner>,
    pub hold: Arc<Hold>,
    renewer: Option<Renewer>,
}

impl Level {
    pub(super) fn keep_renewed(&self, lease: Duration) -> Renewer {
        let (hold, Hold { server, key, validity, .. }) = (self.hold.clone(), &*self.hold);
        start_renewer(server, key.clone(), lease, validity.clone(), move || {
            let hold = hold.clone();
            async move { hold.renew(lease, after(FOREVER)).await }
        })
    }

    /// Until the caller has the level, it can be given back without a minimum hold.
    pub(super) fn set_min_hold(&self, min_hold: Option<Duration>) {
        let mut levels = locked(&self.hold.levels);
        levels.min_hold = levels.min_hold.max(min_hold);
    }

    pub async fn renew(&self, lease: Duration) -> Result<()> {
        let hold = self.hold.clone();
        self.hold.server.runtime.run(async move { hold.renew(lease, hold.server.deadline()).await }).await
    }

    pub async fn call<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        let (hold, command) = (self.hold.clone(), command.clone());
        let reply = self.hold.server.runtime.run(async move { hold.guarded_call(&command).await }).await?;
        Ok(redis::from_redis_value(reply).map_err(RedisError::from)?)
    }

    /// Unless it succeeds, the caller must release this level.
    pub async fn downgrade(&self) -> Result<()> {
        match &mut *locked(&self.hold.levels) {
            levels if levels.depth == 1 => levels.is_downgrading = true,
            _ => return Err(Error::NestedDowngrade),
        }
        let hold = self.hold.clone();
        self.hold.server.runtime.run(async move { hold.downgrade().await }).await?;
        locked(&self.hold.levels).is_downgrading = false;
        Ok(())
    }

    /// The release begins at once, and goes on if the future is dropped. A second call does nothing.
    pub fn release(&mut self) -> impl Future<Output = Result<()>> + use<> {
        let released = self.leave();
        async {
            let Some(released) = released else { return Ok(()) };
            released.await.unwrap_or_else(|_| Err(timed_out().into()))
        }
    }

    fn leave(&mut self) -> Option<Released> {
        let (owner, hold) = (self.owner.take()?, &self.hold);
        let mut levels = locked(&hold.levels);
        levels.depth -= 1;
        let (min_hold, remaining) = match levels.depth {
            0 => {
                owner.forget(hold);
                (levels.min_hold, hold.validity.release())
            }
            _ => (None, hold.validity.remaining()),
        };
        Some(hold.clone().release(levels.depth, min_hold, remaining, self.renewer.take()))
    }
}

impl Drop for Level {
    fn drop(&mut self) {
        self.leave();
    }
}
