//! Formats 1 to 3, for RDB, DUMP, the AOF and the replication stream. docs/format.md has the layout.

use super::{Change, Fence, Hold, Holds, Millis, Mode, Token};

/// The version that the data type is registered with, which is the same in every format so far.
pub const ENCODING_VERSION: u8 = 1;
/// A change has this version only if it puts a PERMITS hold.
const PERMITS_VERSION: u8 = 2;

/// A change of this version has no record: it tells replicas of their primary's grace period.
const GRACE_VERSION: u8 = 3;

const PUT: u8 = 1;
const DROP: u8 = 2;

/// Bounds one replicated command when a whole value is written.
const HOLDS_PER_COMMAND: usize = 256;

/// Bounds stored times, so that sums and differences of them cannot overflow.
pub(crate) const MAX_TIME: i64 = 1 << 53;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    #[error("lock data has format version {found}, and this module reads version {newest}: upgrade the module")]
    UnknownVersion { found: i32, newest: u8 },
    #[error("lock data is cut short")]
    CutShort,
    #[error("lock data is damaged: {0}")]
    Damaged(&'static str),
}

/// One step of a replicated change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record {
    Put(Hold),
    Drop(Token),
}

impl Record {
    pub fn apply(self, holds: &mut Holds) {
        match self {
            Self::Put(hold) => holds.put(hold),
            Self::Drop(token) => drop(holds.remove(token.bytes())),
        }
    }
}

pub fn check_version(found: i32, newest: u8) -> Result<(), FormatError> {
    if (1..=newest.into()).contains(&found) { Ok(()) } else { Err(FormatError::UnknownVersion { found, newest }) }
}

/// Replaces `out` with the payload of a LOCK.APPLY that makes these changes.
pub fn encode_changes(changes: &[Change], out: &mut Vec<u8>) {
    out.clear();
    out.push(ENCODING_VERSION);
    for change in changes {
        match change {
            Change::Began { hold, .. } | Change::Updated(hold) => {
                if hold.mode.permits() > 0 {
                    out[0] = PERMITS_VERSION;
                }
                out.push(PUT);
                encode_hold(hold, out);
            }
            Change::Ended(hold, _) => {
                out.push(DROP);
                encode_token(&hold.token, out);
            }
        }
    }
}

/// Encodes a whole value as the payloads of LOCK.APPLY commands.
pub fn in_commands(holds: &Holds, payload: &mut Vec<u8>, mut send: impl FnMut(&[u8])) {
    let mut changes = holds.iter().cloned().map(Change::Updated).peekable();
    while changes.peek().is_some() {
        encode_changes(&changes.by_ref().take(HOLDS_PER_COMMAND).collect::<Vec<_>>(), payload);
        send(payload);
    }
}

pub fn encode_grace(left_ms: Millis) -> Vec<u8> {
    [&[GRACE_VERSION][..], &left_ms.to_le_bytes()].concat()
}

/// The grace period left, if that is what the payload of this LOCK.APPLY says.
pub fn decode_grace(payload: &[u8]) -> Result<Option<Millis>, FormatError> {
    let mut reader = Reader(payload);
    let [version] = reader.take()?;
    check_version(version.into(), GRACE_VERSION)?;
    if version != GRACE_VERSION {
        return Ok(None);
    }
    let left_ms = i64::from_le_bytes(reader.take()?);
    require((0..=MAX_TIME).contains(&left_ms) && reader.0.is_empty(), "a grace period is out of range")?;
    Ok(Some(left_ms))
}

pub fn decode_changes(payload: &[u8]) -> Result<Vec<Record>, FormatError> {
    let mut reader = Reader(payload);
    let [version] = reader.take()?;
    check_version(version.into(), PERMITS_VERSION)?;
    let mut records = Vec::new();
    loop {
        records.push(match reader.take()? {
            [PUT] => {
                let hold = reader.hold()?;
                require(version == PERMITS_VERSION || hold.mode.permits() == 0, "a LIMIT is out of range")?;
                Record::Put(hold)
            }
            [DROP] => Record::Drop(reader.token()?),
            _ => return Err(FormatError::Damaged("unknown kind of record")),
        });
        if reader.0.is_empty() {
            return Ok(records);
        }
    }
}

#[inline(always)]
pub fn encode_hold(hold: &Hold, out: &mut Vec<u8>) {
    let mut fixed = [0; 40];
    fixed[..8].copy_from_slice(&hold.fence.0.to_le_bytes());
    fixed[8..16].copy_from_slice(&hold.granted_at.to_le_bytes());
    fixed[16..24].copy_from_slice(&hold.deadline.to_le_bytes());
    fixed[24..32].copy_from_slice(&hold.cap.to_le_bytes());
    fixed[32..36].copy_from_slice(&hold.depth.to_le_bytes());
    fixed[36..].copy_from_slice(&hold.mode.0.to_le_bytes());
    out.extend_from_slice(&fixed);
    encode_token(&hold.token, out);
}

/// Adds one stored hold to a value that is being loaded.
pub fn load_hold(bytes: &[u8], holds: &mut Holds) -> Result<(), FormatError> {
    let mut reader = Reader(bytes);
    let hold = reader.hold()?;
    require(reader.0.is_empty(), "bytes follow a hold")?;
    require(holds.get(hold.token.bytes()).is_none(), "a token has two holds")?;
    require(holds.occupancy().admits(hold.mode), "holds that cannot coexist")?;
    holds.insert(hold);
    Ok(())
}

#[inline(always)]
fn encode_token(token: &Token, out: &mut Vec<u8>) {
    let bytes = token.bytes();
    out.extend_from_slice(&(bytes.len() as u16).to_le_bytes());
    out.extend_from_slice(bytes);
}

pub(crate) fn require(holds_true: bool, otherwise: &'static str) -> Result<(), FormatError> {
    if holds_true { Ok(()) } else { Err(FormatError::Damaged(otherwise)) }
}

pub(crate) struct Reader<'a>(pub &'a [u8]);

impl Reader<'_> {
    pub fn take<const N: usize>(&mut self) -> Result<[u8; N], FormatError> {
        let (taken, rest) = self.0.split_first_chunk().ok_or(FormatError::CutShort)?;
        self.0 = rest;
        Ok(*taken)
    }

    fn token(&mut self) -> Result<Token, FormatError> {
        let len = usize::from(u16::from_le_bytes(self.take()?));
        require((1..=Token::MAX_BYTES).contains(&len), "a token's length is out of range")?;
        self.0.split_off(..len).map(Token::new).ok_or(FormatError::CutShort)
    }

    pub fn hold(&mut self) -> Result<Hold, FormatError> {
        let hold = Hold {
            fence: Fence(i64::from_le_bytes(self.take()?)),
            granted_at: i64::from_le_bytes(self.take()?),
            deadline: i64::from_le_bytes(self.take()?),
            cap: i64::from_le_bytes(self.take()?),
            depth: u32::from_le_bytes(self.take()?),
            mode: Mode(u32::from_le_bytes(self.take()?)),
            token: self.token()?,
        };
        require((1..=Fence::MAX).contains(&hold.fence.0), "a fence is out of range")?;
        require(hold.depth > 0, "a depth is 0")?;
        let is_time = |time| (0..=MAX_TIME).contains(&time);
        require(is_time(hold.granted_at) && is_time(hold.deadline), "a time is out of range")?;
        require(hold.deadline <= hold.cap, "a lease outlasts its MAXHOLD")?;
        Ok(hold)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lock::Ending;

    fn hold(token: &[u8], mode: Mode) -> Hold {
        Hold { token: Token::new(token), fence: Fence(7), depth: 2, mode, granted_at: 10, deadline: 20, cap: 30 }
    }

    fn payload(change: Change) -> Vec<u8> {
        let mut out = Vec::new();
        encode_changes(&[change], &mut out);
        out
    }

    fn stored(hold: &Hold) -> Vec<u8> {
        let mut out = Vec::new();
        encode_hold(hold, &mut out);
        out
    }

    #[test]
    fn every_cut_of_a_record_is_refused() {
        let hold = hold(&[b'x'; 100], Mode::limited(3));
        for whole in [payload(Change::Updated(hold.clone())), payload(Change::Ended(hold, Ending::Released))] {
            assert!(decode_changes(&whole).is_ok());
            assert!((0..whole.len()).all(|len| decode_changes(&whole[..len]) == Err(FormatError::CutShort)));
        }
    }

    #[test]
    fn a_newer_version_is_named() {
        assert_eq!(decode_grace(&[4, PUT]), Err(FormatError::UnknownVersion { found: 4, newest: 3 }));
    }

    #[test]
    fn only_a_change_that_puts_permits_is_in_format_2() {
        let permits = hold(b"t", Mode::weighted(Mode::MAX_LIMIT));
        assert_eq!(payload(Change::Ended(permits.clone(), Ending::Released))[0], 1);
        assert_eq!(payload(Change::Updated(hold(b"t", Mode::SHARED)))[0], 1);
        let mut put = payload(Change::Updated(permits.clone()));
        assert_eq!((put[0], decode_changes(&put)), (2, Ok(vec![Record::Put(permits)])));
        put[0] = 1;
        assert!(matches!(decode_changes(&put), Err(FormatError::Damaged(_))));
    }

    #[test]
    fn impossible_fields_are_refused() {
        let good = hold(b"t", Mode::EXCLUSIVE);
        for bad in [
            Hold { fence: Fence(0), ..good.clone() },
            Hold { fence: Fence(1 << 53), ..good.clone() },
            Hold { depth: 0, ..good.clone() },
            Hold { deadline: -1, ..good.clone() },
            Hold { deadline: 31, ..good.clone() },
            Hold { granted_at: i64::MIN, ..good.clone() },
            Hold { token: Token::new(b""), ..good.clone() },
        ] {
            assert!(matches!(load_hold(&stored(&bad), &mut Holds::default()), Err(FormatError::Damaged(_))), "{bad:?}");
        }
    }

    #[test]
    fn a_value_with_a_second_holder_is_refused() {
        for (first, second) in [
            (hold(b"a", Mode::EXCLUSIVE), hold(b"b", Mode::EXCLUSIVE)),
            (hold(b"a", Mode::SHARED), hold(b"b", Mode::EXCLUSIVE)),
            (hold(b"a", Mode::limited(1)), hold(b"b", Mode::limited(1))),
            (hold(b"a", Mode::SHARED), hold(b"a", Mode::SHARED)),
            (hold(b"a", Mode::weighted(1)), hold(b"b", Mode::SHARED)),
            (hold(b"a", Mode::limited(2)), hold(b"b", Mode::weighted(1))),
        ] {
            let mut holds = Holds::default();
            load_hold(&stored(&first), &mut holds).unwrap();
            assert!(load_hold(&stored(&second), &mut holds).is_err());
        }
    }

    #[test]
    fn a_replicated_hold_displaces_what_cannot_stand_beside_it() {
        let mut holds = Holds::default();
        for hold in [hold(b"a", Mode::SHARED), hold(b"b", Mode::SHARED), hold(b"c", Mode::EXCLUSIVE)] {
            Record::Put(hold).apply(&mut holds);
        }
        assert_eq!(holds.iter().collect::<Vec<_>>(), [&hold(b"c", Mode::EXCLUSIVE)]);
    }
}
