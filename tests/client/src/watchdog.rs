//! Renews a lease while its guard lives. Renewals are tasks, not threads, so those that fall due together are pipelined.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use crate::retry::Backoff;
use crate::runtime::{Runtime, Task};
use crate::{Error, Result, Validity};

/// Renewal stops when this is dropped, or the client is closed.
pub(crate) struct Watch(Arc<Task>);

impl Watch {
    /// `renew` makes one attempt, and gives the lease that it got.
    pub fn start<Renewal: Future<Output = Result<Duration>> + Send>(
        runtime: &Arc<Runtime>,
        lease: Duration,
        validity: Validity,
        renew: impl Fn() -> Renewal + Send + 'static,
    ) -> Self {
        let new_backoff = move || Backoff::up_to((lease / 10).clamp(Backoff::USUAL, Backoff::CROWD));
        let mut due = on_the_beat(Instant::now() + validity.remaining().saturating_sub(lease * 2 / 3), lease);
        let (timers, mut backoff) = (runtime.clone(), new_backoff());
        Self(runtime.spawn(async move {
            while timers.unless_winding_down(timers.sleep_until(due)).await.is_some() && validity.is_valid() {
                let sent_at = Instant::now();
                // Boxed, so that a hold that ends before its first renewal costs little.
                match Box::pin(renew()).await {
                    Ok(granted) if validity.extend(sent_at, granted) => {
                        (due, backoff) = (on_the_beat(sent_at + lease / 3, lease), new_backoff());
                    }
                    Ok(_) | Err(Error::Lost | Error::WrongType) => return validity.end(),
                    Err(_) => due = backoff.next_try(),
                }
            }
        }))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// A little earlier, at one of 30 moments in each lease, so that many holds' renewals go out in few writes.
fn on_the_beat(due: Instant, lease: Duration) -> Instant {
    static FIRST_BEAT: LazyLock<Instant> = LazyLock::new(Instant::now);
    let beat_us = (lease / 30).as_micros().max(1);
    due - Duration::from_micros((due.saturating_duration_since(*FIRST_BEAT).as_micros() % beat_us) as u64)
}
