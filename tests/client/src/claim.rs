use std::sync::{Arc, LazyLock};

use redis::{Cmd, cmd};

pub(crate) type Key = Arc<[u8]>;

static HOST: LazyLock<String> = LazyLock::new(|| gethostname::gethostname().to_string_lossy().into_owned());

/// One token's dealings with one lock, from its first call to its last.
pub(crate) struct Claim {
    pub key: Key,
    pub token: String,
    /// Each ACQUIRE carries a clone until it is answered or its connection is closed.
    pub flights: Arc<()>,
}

impl Claim {
    pub fn new(key: Key, label: Option<&str>) -> Arc<Self> {
        let (label, colon) = label.map_or(("", ""), |label| (label, ":"));
        let token = format!("{label}{colon}{}:{}:{}", *HOST, std::process::id(), uuid::Uuid::new_v4());
        Arc::new(Self { key, token, flights: Arc::default() })
    }

    pub fn command(&self, name: &str) -> Cmd {
        let mut command = cmd(name);
        command.arg(&*self.key).arg(&self.token);
        command
    }

    /// No ACQUIRE is on its way, so none can arrive after a CANCEL that is sent now.
    pub fn is_quiet(&self) -> bool {
        Arc::strong_count(&self.flights) == 1
    }
}
