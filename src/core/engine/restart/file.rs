//! The bytes of the restart guard's file. docs/format.md has the layout.

use crate::lock::format::{self, FormatError, MAX_TIME, Reader, require};
use crate::lock::{Hold, Millis};

const MAGIC: &[u8; 7] = b"LOCKGRD";
const VERSION: u8 = 1;
const DATABASE: u8 = 1;
const LEASE: u8 = 2;

/// The header takes one unit, and each record a power of two of them.
pub const UNIT: usize = 128;
/// A record's length, the same with its bits inverted, and its checksum.
const PREFIX: usize = 12;
/// More replicas or Sentinels than this are damage.
const MAX_COUNT: u32 = 65_535;

/// What must outlive a restart, whatever the persistence.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Remembered {
    pub replicas: u32,
    pub sentinels: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    pub horizon: Millis,
    pub remembered: Remembered,
}

/// Stands for a database in its leases' records, so that FLUSHDB and SWAPDB rewrite one record and not all.
pub type Label = u64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record<'a> {
    Database { label: Label, db: i32 },
    Lease { label: Label, hold: Hold, key: &'a [u8] },
}

/// Where a record is, in units.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub start: u32,
    pub units: u32,
}

impl Block {
    pub fn offset(self) -> u64 {
        u64::from(self.start) * UNIT as u64
    }

    pub fn bytes(self) -> usize {
        self.units as usize * UNIT
    }
}

/// `file_len` is how long the file is at least, which shows a later reader whether it has been cut.
pub fn encode_header(header: Header, file_len: u64) -> Vec<u8> {
    let mut bytes = [&MAGIC[..], &[VERSION]].concat();
    bytes.extend(header.horizon.to_le_bytes());
    bytes.extend(header.remembered.replicas.to_le_bytes());
    bytes.extend(header.remembered.sentinels.to_le_bytes());
    bytes.extend(file_len.to_le_bytes());
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes.resize(UNIT, 0);
    bytes
}

/// Also returns the least length of the file.
pub fn decode_header(file: &[u8]) -> Result<(Header, u64), FormatError> {
    let mut reader = Reader(file);
    require(reader.take()? == *MAGIC, "it is not a restart guard's file")?;
    let [version] = reader.take()?;
    format::check_version(version.into(), VERSION)?;
    let horizon = i64::from_le_bytes(reader.take()?);
    let (replicas, sentinels) = (u32::from_le_bytes(reader.take()?), u32::from_le_bytes(reader.take()?));
    let file_len = u64::from_le_bytes(reader.take()?);
    let checksum = crc32fast::hash(&file[..file.len() - reader.0.len()]);
    require(u32::from_le_bytes(reader.take()?) == checksum, "the header's checksum is wrong")?;
    require((0..=MAX_TIME).contains(&horizon) && replicas.max(sentinels) <= MAX_COUNT, "the header is out of range")?;
    Ok((Header { horizon, remembered: Remembered { replicas, sentinels } }, file_len))
}

/// Replaces `out` with a whole block.
pub fn encode_record(record: &Record, out: &mut Vec<u8>) {
    out.clear();
    out.resize(PREFIX, 0);
    match record {
        Record::Database { label, db } => {
            out.push(DATABASE);
            out.extend(label.to_le_bytes());
            out.extend(db.to_le_bytes());
        }
        Record::Lease { label, hold, key } => {
            out.push(LEASE);
            out.extend(label.to_le_bytes());
            format::encode_hold(hold, out);
            out.extend_from_slice(key);
        }
    }
    let (len, checksum) = ((out.len() - PREFIX) as u32, crc32fast::hash(&out[PREFIX..]));
    out[..PREFIX].copy_from_slice([len, !len, checksum].map(u32::to_le_bytes).as_flattened());
    out.resize(block_bytes(len), 0);
}

/// Reads the block that `bytes` starts with. Returns its size, and its record unless it is free.
pub fn decode_block(bytes: &[u8]) -> (usize, Result<Option<Record<'_>>, FormatError>) {
    if bytes.iter().take(UNIT).all(|byte| *byte == 0) {
        return (UNIT, Ok(None));
    }
    match payload_len(bytes) {
        Ok(len) => (block_bytes(len), decode_record(&bytes[..PREFIX + len as usize]).map(Some)),
        Err(error) => (UNIT, Err(error)),
    }
}

/// Every block after the header. A damaged one does not hide those that follow.
pub fn blocks(file: &[u8]) -> impl Iterator<Item = (Block, Result<Option<Record<'_>>, FormatError>)> {
    let mut offset = UNIT;
    std::iter::from_fn(move || {
        let (bytes, content) = decode_block(file.get(offset..).filter(|rest| !rest.is_empty())?);
        let block = Block { start: (offset / UNIT) as u32, units: (bytes / UNIT) as u32 };
        offset += bytes;
        Some((block, content))
    })
}

fn block_bytes(payload_len: u32) -> usize {
    (PREFIX + payload_len as usize).next_power_of_two().max(UNIT)
}

fn payload_len(bytes: &[u8]) -> Result<u32, FormatError> {
    let mut reader = Reader(bytes);
    let len = u32::from_le_bytes(reader.take()?);
    require(u32::from_le_bytes(reader.take()?) == !len, "a record's length is wrong")?;
    if bytes.len() < PREFIX + len as usize { Err(FormatError::CutShort) } else { Ok(len) }
}

fn decode_record(bytes: &[u8]) -> Result<Record<'_>, FormatError> {
    let mut reader = Reader(&bytes[PREFIX - size_of::<u32>()..]);
    require(u32::from_le_bytes(reader.take()?) == crc32fast::hash(reader.0), "a record's checksum is wrong")?;
    let ([kind], label) = (reader.take()?, Label::from_le_bytes(reader.take()?));
    require(label < 1 << 63, "a label is out of range")?;
    match kind {
        DATABASE => {
            let db = i32::from_le_bytes(reader.take()?);
            require(db >= 0 && reader.0.is_empty(), "a database is out of range")?;
            Ok(Record::Database { label, db })
        }
        LEASE => Ok(Record::Lease { label, hold: reader.hold()?, key: reader.0 }),
        _ => Err(FormatError::Damaged("unknown kind of record")),
    }
}
