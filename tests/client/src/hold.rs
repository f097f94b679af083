use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::node::Node;
use crate::{Error, Result, Validity};

/// What a handle's guards and their watchdog share.
pub(crate) struct Hold {
    pub key: Arc<[u8]>,
    pub token: String,
    pub fence: u64,
    pub validity: Validity,
}

impl Hold {
    /// Sends a call that extends the lease until it is answered, and counts the lease from the last attempt.
    pub fn extend(&self, node: &Node, lease: Duration, attempt: impl Fn() -> Result<()>) -> Result<()> {
        self.noting_loss(node.retry(|| {
            let sent_at = Instant::now();
            self.validity.is_valid().then_some(()).ok_or(Error::Lost)?;
            attempt()?;
            self.validity.extend(sent_at, lease).then_some(()).ok_or(Error::Lost)
        }))
    }

    pub fn noting_loss<T>(&self, outcome: Result<T>) -> Result<T> {
        if let Err(Error::Lost) = outcome {
            self.validity.end();
        }
        outcome
    }
}
