use std::sync::Arc;

use crate::node::Node;
use crate::watchdog::Watchdog;
use crate::{Lock, Options, Source};

/// Makes lock handles. Share it, or clones of it, between threads: they use one pool of connections.
#[derive(Clone)]
pub struct Client {
    pub(crate) node: Arc<Node>,
    pub(crate) watchdog: Watchdog,
}

impl Client {
    /// Connects on first use.
    pub fn new(source: impl Source) -> Self {
        Self::with_options(source, Options::default())
    }

    /// As `new`, with other settings.
    pub fn with_options(source: impl Source, options: Options) -> Self {
        Self { node: Arc::new(Node::new(source, options)), watchdog: Watchdog::default() }
    }

    /// A new owner for the lock of this name. Two handles exclude each other, even on one thread.
    pub fn handle(&self, key: impl Into<Vec<u8>>) -> Lock {
        Lock::new(self.clone(), key.into())
    }
}
