//! The `lock.*` settings, and the module arguments that preset them.

use super::Quoted;
use super::number::{MAX_MS, whole_number};
use crate::engine::Limits;
use crate::lock::Depth;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setting {
    MaxTtlMs,
    MaxWaiters,
    MaxDepth,
    GraceMs,
    StringKeys,
    ReplicaTimeoutMs,
    RestartGuard,
}

pub enum Allowed {
    Range(i64, i64),
    /// The value is the word's position.
    Words(&'static [&'static str]),
}

impl Setting {
    pub const ALL: [Self; 7] = [
        Self::MaxTtlMs,
        Self::MaxWaiters,
        Self::MaxDepth,
        Self::GraceMs,
        Self::StringKeys,
        Self::ReplicaTimeoutMs,
        Self::RestartGuard,
    ];

    /// Without the `lock.` prefix.
    pub fn name(self) -> &'static str {
        match self {
            Self::MaxTtlMs => "max-ttl-ms",
            Self::MaxWaiters => "max-waiters",
            Self::MaxDepth => "max-depth",
            Self::GraceMs => "grace-ms",
            Self::StringKeys => "string-keys",
            Self::ReplicaTimeoutMs => "replica-timeout-ms",
            Self::RestartGuard => "restart-guard",
        }
    }

    pub fn allowed(self) -> Allowed {
        match self {
            Self::MaxTtlMs => Allowed::Range(1, MAX_MS),
            Self::MaxWaiters => Allowed::Range(0, i32::MAX.into()),
            Self::MaxDepth => Allowed::Range(1, i32::MAX.into()),
            Self::GraceMs | Self::ReplicaTimeoutMs => Allowed::Range(0, MAX_MS),
            Self::StringKeys => Allowed::Words(&["error", "held"]),
            Self::RestartGuard => Allowed::Words(&["no", "yes"]),
        }
    }

    fn default_value(self) -> i64 {
        match self {
            Self::MaxTtlMs => 7 * 24 * 60 * 60 * 1000,
            Self::MaxWaiters => 100_000,
            Self::MaxDepth => 65_535,
            Self::GraceMs | Self::StringKeys => 0,
            Self::ReplicaTimeoutMs => 15_000,
            Self::RestartGuard => 1,
        }
    }

    fn parse(self, value: &[u8]) -> Result<i64, String> {
        let (parsed, expected) = match self.allowed() {
            Allowed::Range(min, max) => (
                whole_number(value).filter(|number| (min..=max).contains(number)),
                format!("a whole number from {min} to {max}"),
            ),
            Allowed::Words(words) => (
                (0..).zip(words).find(|(_, word)| word.as_bytes().eq_ignore_ascii_case(value)).map(|(at, _)| at),
                words.join(" or "),
            ),
        };
        parsed.ok_or_else(|| format!("{} takes {expected}, not {}", self.name(), Quoted(value)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings([i64; Setting::ALL.len()]);

impl Default for Settings {
    fn default() -> Self {
        Self(Setting::ALL.map(Setting::default_value))
    }
}

impl Settings {
    pub fn get(&self, setting: Setting) -> i64 {
        self.0[setting as usize]
    }

    pub fn set(&mut self, setting: Setting, value: i64) {
        self.0[setting as usize] = value;
    }

    pub fn limits(&self) -> Limits {
        Limits {
            max_waiters: self.get(Setting::MaxWaiters) as usize,
            max_depth: self.get(Setting::MaxDepth) as Depth,
            grace_ms: self.get(Setting::GraceMs),
            strings_are_locks: self.get(Setting::StringKeys) == 1,
            replica_timeout_ms: self.get(Setting::ReplicaTimeoutMs),
            has_restart_guard: self.get(Setting::RestartGuard) == 1,
        }
    }

    /// Reads `name value` pairs. A name may carry its `lock.` prefix.
    pub fn from_arguments<'a>(mut arguments: impl Iterator<Item = &'a [u8]>) -> Result<Self, String> {
        let mut settings = Self::default();
        let mut seen = Vec::new();
        while let Some(typed) = arguments.next() {
            let name = typed.to_ascii_lowercase();
            let name = name.strip_prefix(b"lock.").unwrap_or(&name);
            let Some(setting) = Setting::ALL.into_iter().find(|setting| setting.name().as_bytes() == name) else {
                let known = Setting::ALL.map(Setting::name).join(", ");
                return Err(format!("unknown setting {}: the settings are {known}", Quoted(typed)));
            };
            if seen.contains(&setting) {
                return Err(format!("{} is given twice", setting.name()));
            }
            seen.push(setting);
            let value = arguments.next().ok_or_else(|| format!("{} needs a value", setting.name()))?;
            settings.set(setting, setting.parse(value)?);
        }
        Ok(settings)
    }
}
