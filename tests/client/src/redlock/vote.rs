//! One call to every node, and the count of their answers.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio_util::task::AbortOnDropHandle;

use crate::engine::{Key, Level, Owner, Request, Server};
use crate::options::{FOREVER, after};
use crate::runtime::{before, locked};
use crate::{Error, Lease, Result, Validity};

/// The holds of one token on the nodes.
pub(super) struct Majority {
    pub validity: Validity,
    key: Key,
    nodes: usize,
    levels: Arc<Mutex<Vec<Level>>>,
    /// Those that are still running may yet add their levels.
    acquisitions: Mutex<Vec<AbortOnDropHandle<()>>>,
}

impl Majority {
    /// If it fails, what it had got is given back in the background.
    pub async fn acquire(
        servers: &[Arc<Server>],
        key: &Key,
        token: Arc<str>,
        mut request: Request,
        straggler: Duration,
    ) -> Result<Arc<Self>> {
        // The nodes are renewed together.
        request.lease = Lease::Fixed(request.lease.duration());
        let levels = Arc::<Mutex<Vec<Level>>>::default();
        let ask = |server: &Arc<Server>| {
            let (server, key, token, levels) = (server.clone(), key.clone(), token.clone(), levels.clone());
            let (vote, voted) = tokio::sync::oneshot::channel();
            let task = tokio::spawn(async move {
                let level = Owner::default().enter(&server, &key, token, &request).await;
                let level = level.inspect(|level| level.hold.validity.mute());
                let _ = vote.send(level.map(|level| locked(&levels).push(level)));
            });
            (AbortOnDropHandle::new(task), async { voted.await.unwrap_or(Err(Error::Closed)) })
        };
        let (acquisitions, votes): (Vec<_>, Vec<_>) = servers.iter().map(ask).unzip();
        let (nodes, acquisitions) = (servers.len(), Mutex::new(acquisitions));
        let is_won = count(nodes, votes, straggler).await?;
        let validity = Validity::new(valid_until(nodes, &levels));
        let is_held = is_won && validity.is_valid();
        is_held.then(|| Arc::new(Self { validity, key: key.clone(), nodes, levels, acquisitions })).ok_or(Error::Busy)
    }

    pub async fn renew(self: Arc<Self>, lease: Duration) -> Result<()> {
        let renew = |level: &Level| {
            let hold = level.hold.clone();
            // A task of its own, so that a slow node is still renewed after the others have decided.
            let task = tokio::spawn(async move { hold.renew(lease, hold.server.deadline()).await });
            async { task.await.unwrap_or(Err(Error::Closed)) }
        };
        let votes = locked(&self.levels).iter().map(renew).collect();
        let is_renewed = before(self.validity.until(), count(self.nodes, votes, FOREVER)).await.unwrap_or(Ok(false))?;
        if is_renewed && self.validity.extend(valid_until(self.nodes, &self.levels)) {
            return Ok(());
        }
        self.validity.lose(&self.key);
        Err(Error::Lost)
    }

    pub async fn release(self: Arc<Self>) -> Result<()> {
        let was_valid = !self.validity.release().is_zero();
        locked(&self.acquisitions).clear();
        let votes = locked(&self.levels).drain(..).map(|mut level| level.release()).collect();
        let is_released = count(self.nodes, votes, FOREVER).await;
        if was_valid && is_released? {
            return Ok(());
        }
        self.validity.log_loss(&self.key);
        Err(Error::Lost)
    }
}

/// Until when a majority of the holds can be counted on.
fn valid_until(nodes: usize, levels: &Mutex<Vec<Level>>) -> Instant {
    let mut ends: Vec<_> = locked(levels).iter().map(|level| level.hold.validity.until()).collect();
    ends.sort_unstable();
    ends.into_iter().rev().nth(nodes / 2).unwrap_or_else(Instant::now)
}

/// Whether a majority agreed, as soon as that is certain. Nodes that have no vote count against.
///
/// Once a majority has answered, the rest get as long again, and `straggler` more.
async fn count(nodes: usize, votes: Vec<impl Future<Output = Result<()>>>, straggler: Duration) -> Result<bool> {
    let (started, majority, mut deadline) = (Instant::now(), nodes / 2 + 1, after(FOREVER));
    let (mut agreed, mut refused, mut outages, mut mistakes) = (0, nodes - votes.len(), Vec::new(), Vec::new());
    let mut votes: FuturesUnordered<_> = votes.into_iter().collect();
    while agreed < majority && refused + majority <= nodes {
        match before(deadline, votes.next()).await.flatten() {
            Some(Ok(())) => agreed += 1,
            Some(Err(Error::Busy | Error::Lost)) => refused += 1,
            Some(Err(error @ (Error::Unavailable(_) | Error::NotReplicated(_)))) => outages.push(error),
            Some(Err(error)) => mistakes.push(error),
            None if agreed + refused >= majority && straggler < FOREVER => break,
            None => return Err(Error::NoMajority(outages.pop().or(mistakes.pop()).map(Box::new))),
        }
        if mistakes.len() + majority > nodes {
            return Err(Error::NoMajority(mistakes.pop().map(Box::new)));
        } else if agreed + refused >= majority {
            deadline = deadline.min(after(started.elapsed() + straggler));
        }
    }
    Ok(agreed >= majority)
}
