//! Several locks, all or none. Everybody waits for them in byte order, holding only earlier ones, so there is no cycle.

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::join_all;

use super::call::Server;
use super::hold::Key;
use super::owner::{Level, Owner};
use super::request::{Names, Request};
use crate::runtime::before;
use crate::{Error, Lease, Result};

pub(super) struct Several {
    pub server: Arc<Server>,
    pub owner: Owner,
    pub names: Names,
    pub request: Request,
}

impl Several {
    pub async fn acquire(self, mut keys: Vec<Key>) -> Result<Vec<Level>> {
        keys.sort_unstable();
        keys.dedup();
        loop {
            let mut levels = Vec::new();
            let outcome = self.gather(&keys, &mut levels).await;
            if let Ok(true) = outcome {
                return Ok(levels);
            }
            self.give_back(levels).await;
            outcome?;
            if self.request.time_left().is_zero() {
                return Err(Error::Busy);
            }
        }
    }

    /// Returns false if one of the locks was lost during the wait for another.
    async fn gather(&self, keys: &[Key], levels: &mut Vec<Level>) -> Result<bool> {
        let Self { server, owner, names, request } = self;
        self.try_all(keys, levels).await?;
        let are_valid = |levels: &[Level]| levels.iter().all(|level| level.hold.validity.is_valid());
        if levels.len() == keys.len() {
            return Ok(are_valid(levels));
        }
        let (lease, mut renewers) = (request.lease.duration(), Vec::new());
        for key in &keys[levels.len()..] {
            if let Lease::Fixed(_) = request.lease {
                renewers.extend(levels[renewers.len()..].iter().map(|level| level.keep_renewed(lease)));
            }
            levels.push(owner.enter(server, key, names.token(), request).await?);
        }
        // The earlier ones may have been lost since their last renewal, and a fixed lease counts from here.
        let renewals = levels[..keys.len() - 1].iter().map(|level| level.hold.renew(lease, request.deadline));
        match join_all(renewals).await.into_iter().collect() {
            Ok(()) => Ok(are_valid(levels)),
            Err(Error::Lost) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Asks for all in one round trip, and keeps those before the first that it did not get.
    async fn try_all(&self, keys: &[Key], levels: &mut Vec<Level>) -> Result<()> {
        let Self { server, owner, names, request } = self;
        let at_once = request.at_once(&server.options);
        let (mut later, mut is_prefix, mut failure) = (Vec::new(), true, None);
        for outcome in join_all(keys.iter().map(|key| owner.enter(server, key, names.token(), &at_once))).await {
            is_prefix &= outcome.is_ok();
            match outcome {
                Ok(level) if is_prefix => levels.push(level),
                Ok(level) => later.push(level),
                Err(Error::Busy) if !request.time_left().is_zero() => {}
                Err(Error::Unavailable(_) | Error::NotReplicated(_)) if Instant::now() < request.deadline => {}
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        self.give_back(later).await;
        failure.map_or(Ok(()), Err)
    }

    /// Releases that are not answered by the deadline go on in the background.
    async fn give_back(&self, mut levels: Vec<Level>) {
        before(self.request.deadline, join_all(levels.iter_mut().map(Level::release))).await;
    }
}
