use std::fmt;

/// Names a box. It is random, so that no other node, and no later start of this one, uses it too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BoxId(pub(super) u64);

impl BoxId {
    /// The inverse of `to_string`.
    pub fn parse(word: &[u8]) -> Option<Self> {
        let digits = word.strip_prefix(b"box").filter(|digits| digits.len() == 16)?;
        digits.iter().try_fold(0, |id, digit| Some(id << 4 | u64::from(char::from(*digit).to_digit(16)?))).map(Self)
    }
}

/// With letters in front, so that no client takes it for a number.
impl fmt::Display for BoxId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "box{:016x}", self.0)
    }
}
