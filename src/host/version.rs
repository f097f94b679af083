//! Which servers the module can run in.

use std::fmt;

use super::api::{self, raw};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Version(u8, u8, u8);

/// Before 7.0.5 the server does not export `SetAbsExpire`, and before 7.0.6 it crashes in the event for a closed
/// connection. Valkey's numbers begin at 7.2.
const OLDEST: Version = Version(7, 0, 6);
/// Before this, WAIT overlooks what a module wrote while the caller was blocked.
const OLDEST_WITH_SOUND_WAIT: Version = Version(7, 0, 12);
/// The first two release candidates of 7.2, which overlook it too.
const CANDIDATES_WITH_UNSOUND_WAIT: [Version; 2] = [Version(7, 1, 240), Version(7, 1, 241)];

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}

/// Refuses a server that the module would crash, and warns about one whose WAIT cannot be trusted.
pub fn check() -> Result<(), String> {
    // SAFETY: the API has been fetched. The pointer is null before Redis 6.0.9.
    let number = unsafe { raw::RedisModule_GetServerVersion.map(|version| version()) };
    let version = number.map(i32::to_be_bytes).map(|[_, major, minor, patch]| Version(major, minor, patch));
    if let Some(warning) = judge(version)? {
        api::log_warning(&warning);
    }
    Ok(())
}

fn judge(version: Option<Version>) -> Result<Option<String>, String> {
    let need = format!("it needs Redis {OLDEST} or later, or Valkey");
    match version {
        None => Err(need),
        Some(version) if version < OLDEST => Err(format!("{need}, and this server is {version}")),
        Some(version) if version < OLDEST_WITH_SOUND_WAIT || CANDIDATES_WITH_UNSOUND_WAIT.contains(&version) => {
            Ok(Some(format!(
                "on Redis {version}, WAIT can vouch for a lock that no replica has: \
                 upgrade to {OLDEST_WITH_SOUND_WAIT}, or to 7.2.0 or later, before you rely on it"
            )))
        }
        Some(_) => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_that_would_crash_is_refused_with_the_version_needed() {
        for version in [None, Some(Version(6, 2, 20)), Some(Version(6, 9, 242)), Some(Version(7, 0, 5))] {
            assert!(judge(version).unwrap_err().contains("needs Redis 7.0.6"));
        }
    }

    #[test]
    fn only_a_server_with_an_unsound_wait_gets_a_warning() {
        for version in [Version(7, 0, 6), Version(7, 0, 11), Version(7, 1, 241)] {
            assert!(judge(Some(version)).unwrap().unwrap().contains("WAIT"));
        }
        for version in [Version(7, 0, 12), Version(7, 1, 242), Version(7, 2, 0), Version(255, 255, 255)] {
            assert_eq!(judge(Some(version)), Ok(None));
        }
    }
}
