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
    /// Too few replicas acknowledged a grant, which was given back, or a renewal, which was not counted.
    #[error("{acknowledged} of {required} replicas acknowledged")]
    NotReplicated {
        /// How many did.
        acknowledged: u32,
        /// [`Options::replicas`](crate::Options::replicas).
        required: u32,
    },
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
    /// The server's module lacks permits or minimum holds.
    #[error("the server's lock module is too old: {0}")]
    ModuleTooOld(String),
    /// The terms make no sense, such as a lease of zero.
    #[error("{0}")]
    Invalid(String),
    /// The client was closed.
    #[error("the client is closed")]
    Closed,
}

const PASSING: [&str; 10] =
    ["TRYAGAIN", "READONLY", "UNBLOCKED", "LOADING", "BUSY", "NOREPLICAS", "MASTERDOWN", "CLUSTERDOWN", "MOVED", "ASK"];

impl From<RedisError> for Error {
    fn from(error: RedisError) -> Self {
        let detail = error.detail().unwrap_or_default();
        let has_no_server =
            matches!(error.kind(), ErrorKind::MasterNameNotFoundBySentinel | ErrorKind::ClusterConnectionNotFound);
        match error.code() {
            Some("NOTHELD") => Self::Lost,
            Some("WRONGTYPE") => Self::WrongType,
            Some("LOCKLIMIT") => Self::Limit(detail.to_owned()),
            Some("DEADLOCK") => Self::Deadlock(detail.to_owned()),
            Some("ERR") if detail.starts_with("unknown command") => Self::ModuleMissing,
            Some("ERR") if detail.starts_with("max number of clients") => Self::Unavailable(error),
            Some(code) if PASSING.contains(&code) => Self::Unavailable(error),
            None if (error.is_io_error() && !is_tls_refusal(&error)) || has_no_server => Self::Unavailable(error),
            _ => Self::Redis(error),
        }
    }
}

/// rustls reports a bad certificate as invalid data, and trying again would not help.
fn is_tls_refusal(error: &RedisError) -> bool {
    let cause = error.source().and_then(|source| source.downcast_ref::<Arc<dyn StdError + Send + Sync>>());
    cause.and_then(|cause| cause.downcast_ref::<io::Error>()).is_some_and(|io| io.kind() == io::ErrorKind::InvalidData)
}

impl Error {
    /// For an error of a lock command itself, whose options this client chose.
    pub(crate) fn or_too_old(self) -> Self {
        match &self {
            Self::Redis(error) if error.detail().is_some_and(|detail| detail.starts_with("unknown option")) => {
                Self::ModuleTooOld(error.detail().unwrap_or_default().to_owned())
            }
            _ => self,
        }
    }

    /// The server is there, and asks to be tried again.
    pub(crate) fn is_try_again(&self) -> bool {
        matches!(self, Self::Unavailable(error) if error.code() == Some("TRYAGAIN"))
    }
}
