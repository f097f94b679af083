//! Requests in the client's terms, and its results in the protocol's.

use std::error::Error as _;
use std::io::{self, Write as _};
use std::iter::successors;
use std::path::PathBuf;
use std::time::Duration;

use redis_lock_client::redis::{self, Cmd};
use redis_lock_client::{Error, Lease, Options, Permit, Read, Terms, Validity, Write};
use serde::Deserialize;
use serde_json::{Value, json};

pub type Outcome = redis_lock_client::Result<Value>;

#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Op {
    #[default]
    Open,
    Cancel,
    Census,
    #[serde(rename = "is_locked")]
    IsLocked,
    Collect,
    Shutdown,
    Burst,
    Close,
    Disconnect,
    Acquire,
    Hoard,
    Check,
    Call,
    Downgrade,
    Release,
    Spawn,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Request {
    pub id: u64,
    pub op: Op,
    pub topology: String,
    pub ports: Vec<u16>,
    lease_ms: Option<u64>,
    timeout_ms: Option<u64>,
    replicas: u32,
    pub label: Option<String>,
    pub prefix: String,
    pub password_file: Option<PathBuf>,
    pub username: Option<String>,
    pub password: Option<String>,
    pub request: Option<u64>,
    pub owner: String,
    pub key: Option<String>,
    pub keys: Vec<String>,
    wait_ms: Option<u64>,
    shared: bool,
    permits: Option<(u32, u32)>,
    limit: Option<u32>,
    fixed_ms: Option<u64>,
    min_hold_ms: Option<u64>,
    max_hold_ms: Option<u64>,
    command: Vec<String>,
}

pub enum AnyTerms {
    Write(Terms<Write>),
    Read(Terms<Read>),
    Permit(Terms<Permit>),
}

impl Request {
    pub fn options(&self) -> Options {
        let options = Options::default().replicas(self.replicas);
        spans(self.timeout_ms)
            .fold(spans(self.lease_ms).map(Lease::Renewed).fold(options, Options::lease), Options::timeout)
    }

    /// For Redlock, whose methods take both.
    pub fn wait_and_lease(&self) -> (Option<Duration>, Option<Lease>) {
        (spans(self.wait_ms).next(), spans(self.fixed_ms).map(Lease::Fixed).next())
    }

    pub fn usual_lease(&self) -> Lease {
        Lease::Renewed(Duration::from_millis(self.lease_ms.unwrap_or(30_000)))
    }

    pub fn terms(&self) -> AnyTerms {
        match (self.permits, self.limit) {
            (Some((weight, of)), _) => AnyTerms::Permit(self.refine(Terms::permits(weight, of))),
            (_, Some(limit)) => AnyTerms::Permit(self.refine(Terms::limit(limit))),
            _ if self.shared => AnyTerms::Read(self.refine(Terms::shared())),
            _ => AnyTerms::Write(self.refine(Terms::exclusive())),
        }
    }

    fn refine<Access>(&self, mut terms: Terms<Access>) -> Terms<Access> {
        terms = spans(self.wait_ms).fold(terms, Terms::wait);
        terms = spans(self.fixed_ms).map(Lease::Fixed).fold(terms, Terms::lease);
        terms = spans(self.min_hold_ms).fold(terms, Terms::min_hold);
        spans(self.max_hold_ms).fold(terms, Terms::max_hold)
    }

    pub fn command(&self) -> Cmd {
        Cmd::new().arg(&self.command).clone()
    }

    pub fn granted(&self, fence: Option<u64>) -> Value {
        fence.filter(|_| self.key.is_some()).map_or(json!({}), |fence| json!({"fence": fence}))
    }
}

fn spans(millis: Option<u64>) -> impl Iterator<Item = Duration> {
    millis.into_iter().map(Duration::from_millis)
}

pub fn checked(validities: &[Validity]) -> Value {
    let remaining = validities.iter().map(Validity::remaining).min().unwrap_or_default();
    json!({"valid": !remaining.is_zero(), "remaining_ms": remaining.as_millis() as u64})
}

pub fn called(value: redis::Value) -> Value {
    match value {
        redis::Value::Int(number) => json!({"value": number}),
        other => json!({"value": redis::from_redis_value::<Option<String>>(other).ok()}),
    }
}

pub fn reply(id: u64, outcome: Outcome) {
    let mut reply = outcome.unwrap_or_else(|error| {
        let kind = match error {
            Error::Busy => "busy",
            Error::Lost => "lost",
            Error::Deadlock(_) => "deadlock",
            _ => "failed",
        };
        let causes: String =
            successors(error.source(), |&cause| cause.source()).map(|cause| format!(": {cause}")).collect();
        json!({"error": kind, "message": format!("{error}{causes}")})
    });
    reply["id"] = id.into();
    emit(reply);
}

/// Writes the client's warnings to standard error.
pub struct Warnings;

impl log::Log for Warnings {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        // The suite may have stopped listening.
        let _ = io::stderr().write_all(format!("{}\n", record.args()).as_bytes());
    }

    fn flush(&self) {}
}

pub fn emit(line: Value) {
    // The suite may have stopped listening.
    let _ = io::stdout().write_all(format!("{line}\n").as_bytes());
}
