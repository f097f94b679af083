use std::sync::Mutex;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use redis::RedisResult;

use crate::runtime::locked;

/// An attempt, which gives its result and when it ended.
pub(super) type Attempt<T> = Shared<BoxFuture<'static, (RedisResult<T>, Instant)>>;

/// Lets any number of callers share one attempt to connect or to refresh.
pub(super) struct SingleFlight<T> {
    latest: Mutex<Option<Attempt<T>>>,
    /// The least time between two attempts.
    interval: Duration,
}

impl<T: Clone + Send + Sync + 'static> SingleFlight<T> {
    pub fn new(interval: Duration) -> Self {
        Self { latest: Mutex::default(), interval }
    }

    /// The latest attempt if it is running, recent or still good. Otherwise it starts one, as a task.
    pub fn get<F>(&self, is_good: fn(&T) -> bool, start: impl FnOnce() -> F) -> Attempt<T>
    where
        F: Future<Output = RedisResult<T>> + Send + 'static,
    {
        let is_usable = |attempt: &&Attempt<T>| {
            attempt.peek().is_none_or(|(result, at)| result.as_ref().is_ok_and(is_good) || at.elapsed() < self.interval)
        };
        let mut latest = locked(&self.latest);
        latest.as_ref().filter(is_usable).cloned().unwrap_or_else(|| {
            let attempt = start().map(|result| (result, Instant::now())).boxed().shared();
            tokio::spawn(attempt.clone());
            latest.insert(attempt).clone()
        })
    }
}
