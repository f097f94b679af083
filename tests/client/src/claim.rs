use std::sync::Arc;

use redis::Cmd;
use uuid::Uuid;

pub(crate) type Key = Arc<[u8]>;

/// What a client's tokens begin with: `label:host:pid:`.
#[derive(Clone)]
pub(crate) struct Origin(Arc<str>);

impl Origin {
    pub fn new(label: Option<&str>) -> Self {
        let (label, colon) = label.map_or(("", ""), |label| (label, ":"));
        Self(format!("{label}{colon}{}:{}:", gethostname::gethostname().to_string_lossy(), std::process::id()).into())
    }
}

/// One token's dealings with one lock, from its first call to its last.
pub(crate) struct Claim {
    pub key: Key,
    pub token: String,
    /// Each ACQUIRE carries a clone until it is answered or its connection is closed.
    pub flights: Arc<()>,
}

impl Claim {
    pub fn new(key: Key, origin: &Origin) -> Arc<Self> {
        let token = [&*origin.0, Uuid::new_v4().hyphenated().encode_lower(&mut Uuid::encode_buffer())].concat();
        Arc::new(Self { key, token, flights: Arc::default() })
    }

    pub fn command(&self, name: &str) -> Cmd {
        // Room for the usual options, so that it need not grow.
        let mut command = Cmd::with_capacity(12, self.key.len() + self.token.len() + 96);
        command.arg(name).arg(&*self.key).arg(&self.token);
        command
    }

    /// No ACQUIRE is on its way, so none can arrive after a CANCEL that is sent now.
    pub fn is_quiet(&self) -> bool {
        Arc::strong_count(&self.flights) == 1
    }
}
