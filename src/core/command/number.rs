//! Numbers as arguments and settings give them.

use crate::lock::Millis;

/// The longest span that any argument or setting takes: about 3,000 years, which is what lets stored fixtures outlive any test.
pub const MAX_MS: Millis = 100_000_000_000_000;

/// Digits only. `str::parse` would need a UTF-8 pass first, on every command.
pub fn whole_number(digits: &[u8]) -> Option<i64> {
    if !(1..=18).contains(&digits.len()) {
        return None;
    }
    digits.iter().try_fold(0, |number, digit| digit.is_ascii_digit().then(|| number * 10 + i64::from(digit - b'0')))
}
