use std::error::Error as StdError;
use std::io;
use std::sync::Arc;

use redis::{ErrorKind, RedisError};

/// The result of a lock operation.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a lock operation failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The hold is over: its lease ran out, or it was deleted. Others may have held the lock since.
    #[error("the lock was lost")]
    Lost,
    /// The server does not know the `LOCK.*` commands.
    #[error("the server has not loaded the lock module")]
    ModuleMissing,
    /// The key holds something other than a lock.
    #[error("the key holds another type of value")]
    WrongType,
    /// `lock.max-waiters` or `lock.max-depth` was reached.
    #[error("{0}")]
    Limit(String),
    /// Until the time was up, too few replicas confirmed the grant or renewal for
    /// [`Options::replicas`](crate::Options::replicas).
    #[error("too few replicas confirmed the lock: {0}")]
    NotReplicated(#[source] RedisError),
    /// Another guard of the same owner still counts on exclusive access, or was asked for during the downgrade.
    #[error("a hold cannot be downgraded while another of its guards lives")]
    NestedDowngrade,
    /// Too few Redlock nodes answered. This is one node's failure, if any gave one.
    #[error("no majority of the nodes answered")]
    NoMajority(#[source] Option<Box<Error>>),
    /// The server cannot be reached or cannot serve locks for now, as during a failover or a grace period.
    #[error("the server is unavailable: {0}")]
    Unavailable(#[source] RedisError),
    /// Any other error from the server or the `redis` crate.
    #[error(transparent)]
    Redis(RedisError),
    /// The wait ended, and somebody else has the lock or waits for it. The `try_` methods give `None` instead.
    #[error("the lock is busy")]
    Busy,
    /// The owner's turn could never come, because of what it holds. Release that, and start again.
    #[error("deadlock: {0}")]
    Deadlock(String),
    /// The server's module is older than this client.
    #[error("the server's lock module is too old, since this client needs 0.3.0 or later: {0}")]
    ModuleTooOld(String),
    /// The terms make no sense, such as a lease of zero.
    #[error("{0}")]
    Invalid(String),
    /// The client was closed.
    #[error("the client is closed")]
    Closed,
}

impl From<RedisError> for Error {
    fn from(error: RedisError) -> Self {
        let detail = error.detail().unwrap_or_default();
        match error.code() {
            _ if is_transient(&error) => Self::Unavailable(error),
            Some("NOTHELD") => Self::Lost,
            Some("WRONGTYPE") => Self::WrongType,
            Some("LOCKLIMIT") => Self::Limit(detail.to_owned()),
            Some("DEADLOCK") => Self::Deadlock(detail.to_owned()),
            Some("ERR") if detail.starts_with("unknown command") => Self::ModuleMissing,
            Some("ERR") if detail.starts_with("unknown option") => Self::ModuleTooOld(detail.to_owned()),
            _ => Self::Redis(error),
        }
    }
}

/// Whether sending the call again may help.
pub(crate) fn is_transient(error: &RedisError) -> bool {
    match error.code() {
        Some("TRYAGAIN" | "READONLY" | "UNBLOCKED" | "LOADING" | "BUSY" | "NOREPLICAS" | "NOMAILBOX") => true,
        Some("MASTERDOWN" | "CLUSTERDOWN" | "MOVED" | "ASK") => true,
        // `redis` turns a BUSY during its handshake into an ERR.
        Some("ERR") => {
            error.detail().is_some_and(|text| text.starts_with("max number of") || text.contains(" is busy running "))
        }
        Some(_) => false,
        None if error.is_io_error() => !is_tls_refusal(error),
        None => matches!(error.kind(), ErrorKind::MasterNameNotFoundBySentinel | ErrorKind::ClusterConnectionNotFound),
    }
}

pub(crate) fn timed_out() -> RedisError {
    io::Error::from(io::ErrorKind::TimedOut).into()
}

/// rustls reports a bad certificate as invalid data, and trying again would not help.
fn is_tls_refusal(error: &RedisError) -> bool {
    let cause = error.source().and_then(|source| source.downcast_ref::<Arc<dyn StdError + Send + Sync>>());
    cause.and_then(|cause| cause.downcast_ref::<io::Error>()).is_some_and(|io| io.kind() == io::ErrorKind::InvalidData)
}
