//! What is known about getting NOTIFY's messages from one server.

use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use crate::runtime::locked;

/// A subscription that could not be had is tried again after this long, since ACLs get changed.
const LACK_LASTS: Duration = Duration::from_secs(60);
/// The subscription ends when no waiter has asked for it for this long, which is a few rounds.
const LINGER: Duration = Duration::from_secs(6);

#[derive(Default)]
pub(crate) struct Notices {
    name: OnceLock<String>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    no_subscription_at: Option<Instant>,
    /// Set while there is a listener.
    wanted_at: Option<Instant>,
    are_heard: bool,
}

impl Notices {
    pub fn name(&self) -> &str {
        self.name.get_or_init(|| uuid::Uuid::new_v4().to_string())
    }

    /// Whether NOTIFY is of any use, for all that is known.
    pub fn can_notify(&self) -> bool {
        locked(&self.state).no_subscription_at.is_none_or(|at| at.elapsed() > LACK_LASTS)
    }

    pub fn are_heard(&self) -> bool {
        locked(&self.state).are_heard
    }

    pub(super) fn note_no_subscription(&self) {
        let mut state = locked(&self.state);
        (state.no_subscription_at, state.wanted_at) = (Some(Instant::now()), None);
    }

    pub(super) fn set_heard(&self, are_heard: bool) {
        locked(&self.state).are_heard = are_heard;
    }

    /// Returns true if the caller must start the listener.
    pub(super) fn want(&self) -> bool {
        locked(&self.state).wanted_at.replace(Instant::now()).is_none()
    }

    pub(super) fn are_wanted(&self) -> bool {
        locked(&self.state).wanted_at.is_some_and(|at| at.elapsed() < LINGER)
    }

    /// Returns true if the listener must end.
    pub(super) fn retire(&self, regardless: bool) -> bool {
        locked(&self.state).wanted_at.take_if(|at| regardless || at.elapsed() >= LINGER).is_some()
    }
}
