//! Several locks, all or none. Everybody waits for them in byte order, holding only earlier ones, so there is no cycle.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Ledger, Level, Request};
use crate::claim::Key;
use crate::retry::Patience;
use crate::{Error, Lease, Result};

pub(crate) async fn enter_all(ledger: &Arc<Ledger>, mut keys: Vec<Key>, request: &Request) -> Result<Vec<Level>> {
    keys.sort_unstable();
    keys.dedup();
    loop {
        let mut levels = Vec::new();
        let outcome = gather(ledger, &keys, request, &mut levels).await;
        if let Ok(true) = outcome {
            levels.iter().for_each(|level| level.commit(request));
            return Ok(levels);
        }
        give_back(ledger, levels, request).await;
        outcome?;
        if request.time_left().is_zero() {
            return Err(Error::Busy);
        }
    }
}

/// Returns false if one of the locks was lost during the wait for another.
async fn gather(ledger: &Arc<Ledger>, keys: &[Key], request: &Request, levels: &mut Vec<Level>) -> Result<bool> {
    try_all(ledger, keys, request, levels).await?;
    if levels.len() == keys.len() {
        return Ok(true);
    }
    let (lease, mut watches) = (request.lease.duration(), Vec::new());
    for key in &keys[levels.len()..] {
        if let Lease::Fixed(_) = request.lease {
            watches.extend(levels[watches.len()..].iter().map(|level| level.hold.watch(lease)));
        }
        levels.push(ledger.enter_for_now(key.clone(), request).await?);
    }
    // The earlier ones may have been lost since their last renewal, and a fixed lease counts from here.
    let renewals = levels[..keys.len() - 1].iter().map(|level| level.hold.renew(lease, request.patience));
    match ledger.session.server().transport.together(renewals).await.into_iter().collect() {
        Ok(()) => Ok(true),
        Err(Error::Lost) => Ok(false),
        Err(error) => Err(error),
    }
}

/// Asks for all in one round trip, and keeps those before the first that it did not get.
async fn try_all(ledger: &Arc<Ledger>, keys: &[Key], request: &Request, levels: &mut Vec<Level>) -> Result<()> {
    let mut at_once = *request;
    (at_once.until, at_once.patience) =
        (Some(Instant::now()), Patience { retry_for: Duration::ZERO, ..request.patience });
    let tries = keys.iter().map(|key| ledger.enter_for_now(key.clone(), &at_once));
    let (mut later, mut is_prefix, mut failure) = (Vec::new(), true, None);
    for outcome in ledger.session.server().transport.together(tries).await {
        is_prefix &= outcome.is_ok();
        match outcome {
            Ok(level) if is_prefix => levels.push(level),
            Ok(level) => later.push(level),
            Err(Error::Busy) if !request.time_left().is_zero() => {}
            Err(Error::Unavailable(_)) if !request.patience.is_spent() => {}
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    give_back(ledger, later, request).await;
    failure.map_or(Ok(()), Err)
}

/// One try each. Those that fail go on in the background.
async fn give_back(ledger: &Ledger, mut levels: Vec<Level>, request: &Request) {
    let patience = Patience { retry_for: Duration::ZERO, ..request.patience };
    ledger.session.server().transport.together(levels.iter_mut().map(|level| level.release_within(patience))).await;
}
