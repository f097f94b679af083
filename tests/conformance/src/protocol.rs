//! What a driver writes.

use std::collections::BTreeMap;
use std::time::Instant;

use serde::Deserialize;
use serde_json::Value;

/// What a face may lack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Feature {
    Client,
    Nesting,
    Reentry,
    Cancel,
    Keys,
    Call,
    Downgrade,
    Limit,
    FixedMs,
    Label,
    TimeoutMs,
    Redlock,
    Fail,
    WrongClient,
    Shutdown,
    Burst,
    Abandon,
    ThrowOnLoss,
    PasswordFile,
    Discovery,
    Log,
    Multiplexing,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Failure {
    Busy,
    Cancelled,
    Lost,
    Deadlock,
    Work,
    Failed,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reply {
    pub id: u64,
    pub error: Option<Failure>,
    #[serde(default)]
    pub message: String,
    pub fence: Option<u64>,
    pub valid: Option<bool>,
    pub locked: Option<bool>,
    pub remaining_ms: Option<u64>,
    pub running: Option<u64>,
    #[serde(default)]
    pub value: Value,
    /// When it arrived.
    #[serde(skip, default = "Instant::now")]
    pub at: Instant,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub(crate) enum Line {
    Reply(Reply),
    Loss { lost: u64 },
    Greeting { lacks: BTreeMap<Feature, String> },
}

impl Reply {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert!(self.error.is_none(), "expected success, got {}", self.outcome());
        self
    }

    #[track_caller]
    pub fn fails(self, failure: Failure) -> Self {
        assert!(self.error == Some(failure), "expected {failure:?}, got {}", self.outcome());
        self
    }

    #[track_caller]
    pub fn granted_fence(self) -> u64 {
        self.ok().fence.expect("a grant has a fence")
    }

    pub fn outcome(&self) -> String {
        self.error.map_or("success".into(), |error| format!("{error:?} ({})", self.message))
    }
}
