//! Gets one call to the server that has its key, within a deadline. It follows redirections, and never resends.

mod addresses;
mod call;
mod cluster;
mod listener;
mod notices;
mod pool;
mod wire;

use std::any::Any;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

pub(crate) use call::{Call, Failure, Manner, Outcome};
use cluster::Cluster;
use futures_util::future::join_all;
pub(crate) use listener::listen;
pub(crate) use pool::{Limits, Loan, Pool};
use redis::cluster::ClusterClient;

use crate::runtime::{Runtime, without_blocking};
use crate::{Error, Options, Source};

/// More than this means that the nodes disagree, and the caller had better pause.
const MAX_REDIRECTIONS: usize = 4;

pub(crate) struct Transport(Topology);

enum Topology {
    Single(Arc<Pool>),
    Cluster(Arc<Cluster>),
}

impl Transport {
    pub fn new(source: impl Source, options: Options, limits: Limits, runtime: Arc<Runtime>) -> Self {
        Self(match (&source as &dyn Any).downcast_ref::<ClusterClient>() {
            Some(client) => Topology::Cluster(Cluster::new(client.clone(), options, limits, runtime)),
            None => Topology::Single(Pool::new(source, options, limits, runtime)),
        })
    }

    /// `prepare` makes the call for each node that is tried, with a connection of its own if it blocks.
    pub async fn send(
        &self,
        key: &[u8],
        deadline: Option<Instant>,
        mut prepare: impl FnMut(&Arc<Pool>) -> (Call, Option<Loan>),
    ) -> Outcome {
        let (mut pool, cluster) = match &self.0 {
            Topology::Single(pool) => (pool.clone(), None),
            Topology::Cluster(cluster) => (cluster.owner(key, deadline).await?, Some(cluster)),
        };
        let (mut is_asking, mut redirections) = (false, 0);
        loop {
            let (call, loan) = prepare(&pool);
            let outcome = pool.send(Call { is_asking, ..call }, loan, deadline).await;
            let next = match (&outcome, cluster) {
                (Err(Failure { error: Error::Unavailable(error), .. }), Some(cluster)) => {
                    cluster.redirect(&pool, error)
                }
                _ => None,
            };
            let Some(next) = next.filter(|_| redirections < MAX_REDIRECTIONS) else { return outcome };
            (pool, is_asking) = next;
            redirections += 1;
        }
    }

    /// Runs these at once. The calls that they make at the same moment go to each node in one write.
    pub fn together<F: Future>(&self, futures: impl IntoIterator<Item = F>) -> impl Future<Output = Vec<F::Output>> {
        let all = join_all(futures);
        async move {
            let mut all = pin!(all);
            poll_fn(|context| {
                let _corks: Vec<_> = self.pools().into_iter().map(Pool::cork).collect();
                without_blocking(|| all.as_mut().poll(context))
            })
            .await
        }
    }

    pub fn close_idle(&self) {
        self.pools().iter().for_each(|pool| pool.close_idle());
    }

    fn pools(&self) -> Vec<Arc<Pool>> {
        match &self.0 {
            Topology::Single(pool) => vec![pool.clone()],
            Topology::Cluster(cluster) => cluster.pools(),
        }
    }
}
