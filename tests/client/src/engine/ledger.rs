//! What one owner holds, and how deeply.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use redis::{Cmd, FromRedisValue};

use super::acquire::acquire;
use super::hold::Hold;
use super::server::parse;
use super::{Request, Session};
use crate::claim::{Claim, Key};
use crate::options::millis;
use crate::retry::Patience;
use crate::runtime::locked;
use crate::watchdog::Watch;
use crate::{Error, Lease, Result};

/// The most that the server takes in one call.
const MAX_HOLDING: usize = 64;

/// Its guards may be anywhere, but the faces let it make only one acquisition at a time.
pub(crate) struct Ledger {
    pub session: Session,
    book: Mutex<Book>,
}

#[derive(Default)]
struct Book {
    entries: BTreeMap<Key, Entry>,
    by_age: BTreeMap<u64, Arc<Claim>>,
    grants: u64,
}

struct Entry {
    hold: Arc<Hold>,
    depth: u32,
    min_hold: Option<Duration>,
    age: u64,
    /// A re-entry now could be answered as exclusive, and then be made shared behind its guard's back.
    is_downgrading: bool,
}

impl Ledger {
    pub fn new(session: &Session) -> Arc<Self> {
        Arc::new(Self { session: session.clone(), book: Mutex::default() })
    }

    pub fn depth(&self, key: &[u8]) -> u32 {
        locked(&self.book).entries.get(key).map_or(0, |entry| entry.depth)
    }

    pub async fn is_held(&self, key: &[u8], patience: Patience) -> Result<bool> {
        let Some(hold) = locked(&self.book).entries.get(key).map(|entry| entry.hold.clone()) else { return Ok(false) };
        hold.is_held(patience).await
    }

    pub async fn enter(self: &Arc<Self>, key: Key, request: &Request) -> Result<Level> {
        self.enter_for_now(key, request).await.inspect(|level| level.commit(request))
    }

    /// Until it is committed, the level can be given back without a minimum hold.
    pub(super) async fn enter_for_now(self: &Arc<Self>, key: Key, request: &Request) -> Result<Level> {
        let level =
            |hold| Level { ledger: self.clone(), hold, watch: None, is_bounded: request.is_bounded, is_in: true };
        if self.session.server().runtime.threads.is_winding_down() {
            return Err(Error::Closed);
        }
        let mut level = match self.deepen(&key)? {
            Some((hold, depth)) => {
                // It counts from here on, so that no other guard can be taken for the last one meanwhile.
                let level = level(hold);
                level.hold.reenter(request, depth).await?;
                level
            }
            None => {
                let (claim, holding) = (Claim::new(key, &self.session.origin), self.holding(request));
                level(self.record(acquire(self.session.server(), claim, request, &holding).await?))
            }
        };
        if let Lease::Renewed(lease) = request.lease {
            level.watch = Some(level.hold.watch(lease));
        }
        if let Some(min_hold) = request.min_hold
            && let Err(error) = level.rehearse_release(min_hold, request.patience).await
        {
            let _ = level.release_within(Patience { retry_for: Duration::ZERO, ..request.patience }).await;
            return Err(error);
        }
        Ok(level)
    }

    fn deepen(&self, key: &[u8]) -> Result<Option<(Arc<Hold>, u32)>> {
        let mut book = locked(&self.book);
        let Some(entry) = book.entries.get_mut(key) else { return Ok(None) };
        if entry.is_downgrading {
            return Err(Error::NestedDowngrade);
        }
        entry.depth += 1;
        Ok(Some((entry.hold.clone(), entry.depth)))
    }

    fn set_downgrading(&self, key: &[u8], is_downgrading: bool) -> Result<()> {
        let mut book = locked(&self.book);
        let entry = book.entries.get_mut(key).filter(|entry| entry.depth == 1).ok_or(Error::NestedDowngrade)?;
        entry.is_downgrading = is_downgrading;
        Ok(())
    }

    fn holding(&self, request: &Request) -> Vec<Arc<Claim>> {
        let room = if request.time_left().is_zero() { 0 } else { MAX_HOLDING };
        locked(&self.book).by_age.values().rev().take(room).cloned().collect()
    }

    fn record(&self, hold: Hold) -> Arc<Hold> {
        let (hold, mut book) = (Arc::new(hold), locked(&self.book));
        book.grants += 1;
        let age = book.grants;
        book.by_age.insert(age, hold.claim.clone());
        let entry = Entry { hold: hold.clone(), depth: 1, min_hold: None, age, is_downgrading: false };
        book.entries.insert(hold.claim.key.clone(), entry);
        hold
    }

    /// Returns the depth that is left, and the minimum hold if that is none.
    fn take_off(&self, key: &[u8]) -> Option<(u32, Option<Duration>)> {
        let mut book = locked(&self.book);
        let entry = book.entries.get_mut(key)?;
        entry.depth -= 1;
        if entry.depth > 0 {
            return Some((entry.depth, None));
        }
        let Entry { age, min_hold, .. } = book.entries.remove(key)?;
        book.by_age.remove(&age);
        Some((0, min_hold))
    }
}

/// One level of a hold: what is inside a guard. Dropping it releases in the background.
pub(crate) struct Level {
    ledger: Arc<Ledger>,
    pub hold: Arc<Hold>,
    watch: Option<Watch>,
    is_bounded: bool,
    is_in: bool,
}

impl Level {
    pub(super) fn commit(&self, request: &Request) {
        if request.min_hold.is_some()
            && let Some(entry) = locked(&self.ledger.book).entries.get_mut(&self.hold.claim.key)
        {
            entry.min_hold = entry.min_hold.max(request.min_hold);
        }
    }

    /// A release to the present depth changes nothing. But if the module lacks MINHOLD, or does not allow one so long,
    /// the caller hears it before the work rather than after.
    async fn rehearse_release(&self, min_hold: Duration, patience: Patience) -> Result<()> {
        let (server, key) = (self.hold.server(), &self.hold.claim.key);
        let command = release_command(&self.hold, self.ledger.depth(key), Some(min_hold));
        let reply = server.runtime.unless_winding_down(server.send_until_answered(key, &command, patience)).await;
        self.hold.noting_loss(reply.ok_or(Error::Closed)?).map(drop).map_err(Error::or_too_old)
    }

    pub async fn renew(&self, lease: Duration) -> Result<()> {
        self.hold.renew(lease, self.patience()).await
    }

    pub async fn call<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        parse(self.hold.call(command, self.patience()).await?)
    }

    /// Unless it succeeds, the caller must release this level.
    pub async fn downgrade(&self) -> Result<()> {
        self.ledger.set_downgrading(&self.hold.claim.key, true)?;
        self.hold.downgrade(self.patience()).await?;
        self.ledger.set_downgrading(&self.hold.claim.key, false)
    }

    pub fn is_released(&self) -> bool {
        !self.is_in
    }

    pub async fn release(&mut self) -> Result<()> {
        self.release_within(self.patience()).await
    }

    pub(super) async fn release_within(&mut self, patience: Patience) -> Result<()> {
        let Some(mut release) = self.leave() else { return Ok(()) };
        let hold = release.hold;
        let outcome = hold.server().send_until_answered(&hold.claim.key, &release.command, patience).await;
        release.is_answered = !matches!(outcome, Err(Error::Unavailable(_)));
        if release.remaining.is_zero() {
            // Whatever the server says now, the holder could not count on the lock throughout.
            return Err(Error::Lost);
        }
        hold.noting_loss(outcome).map(drop).map_err(Error::or_too_old)
    }

    /// Takes this level off here. What it returns does so on the server.
    fn leave(&mut self) -> Option<Release<'_>> {
        self.watch = None;
        std::mem::take(&mut self.is_in).then_some(())?;
        let (hold, remaining) = (&*self.hold, self.hold.validity.remaining());
        let (depth, min_hold) = self.ledger.take_off(&hold.claim.key)?;
        if depth == 0 {
            hold.validity.end();
        }
        let command = release_command(hold, depth, min_hold);
        Some(Release { hold, command, remaining, is_answered: false })
    }

    fn patience(&self) -> Patience {
        self.ledger.session.patience(self.is_bounded)
    }
}

impl Drop for Level {
    fn drop(&mut self) {
        self.leave();
    }
}

fn release_command(hold: &Hold, depth: u32, min_hold: Option<Duration>) -> Cmd {
    let mut command = hold.claim.command("LOCK.RELEASE");
    command.arg("DEPTH").arg(depth).arg("FENCE").arg(hold.fence);
    if let Some(min_hold) = min_hold {
        command.arg("MINHOLD").arg(millis(min_hold));
    }
    command
}

/// If it is dropped unanswered, it is sent in the background for as long as the lease may last.
struct Release<'a> {
    hold: &'a Hold,
    command: Cmd,
    /// The hold's validity when the release began.
    remaining: Duration,
    is_answered: bool,
}

impl Drop for Release<'_> {
    fn drop(&mut self) {
        if !self.is_answered {
            let server = self.hold.server();
            let span = self.remaining.saturating_add(server.options.timeout);
            server.see_to(&self.hold.claim, std::mem::take(&mut self.command), span);
        }
    }
}
