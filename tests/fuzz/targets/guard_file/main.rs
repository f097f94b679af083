//! Any restart guard's file, through its reader and then through the start of a server.
//!
//! An odd first byte means that the rest is the file. Otherwise the rest is the header's numbers and then records, each after
//! a byte with its length, and their checksums are added here, since no mutation would get past them.

#![no_main]

mod server;

use lock_core::command::settings::Settings;
use lock_core::engine::guard_file::{self, Record, UNIT};
use lock_core::engine::{Engine, FoundFile, StopCause};

use self::server::{NOW, Stub};

/// The first 60 s of a lease, and the most that the horizon is ahead.
const LONGEST_GRACE_MS: i64 = 65_000;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((choice, rest)) = input.split_first() else { return };
    let mut file = if choice & 1 == 1 { rest.to_vec() } else { with_checksums(rest) };
    if choice & 2 != 0 {
        file.truncate(file.len().saturating_sub(usize::from(choice >> 2) * 4));
    }
    let is_whole = check_reader(&file);
    check_start(&file, is_whole);
});

fn with_checksums(mut rest: &[u8]) -> Vec<u8> {
    let mut file = [b"LOCKGRD\x01", rest.split_off(..24).unwrap_or(&[0; 24])].concat();
    file.extend(crc32fast::hash(&file).to_le_bytes());
    file.resize(UNIT, 0);
    while let Some(payload) = rest.split_off_first().and_then(|len| rest.split_off(..usize::from(*len))) {
        let (start, len) = (file.len(), payload.len() as u32);
        if len > 0 {
            file.extend([len, !len, crc32fast::hash(payload)].map(u32::to_le_bytes).as_flattened());
            file.extend(payload);
        }
        file.resize(start + (file.len() - start).next_power_of_two().max(UNIT), 0);
    }
    file
}

/// Whatever is read is written back the same. Returns whether the file is undamaged.
fn check_reader(file: &[u8]) -> bool {
    const HEADER_BYTES: usize = 36;
    let mut is_whole = guard_file::decode_header(file).is_ok_and(|(header, least_len)| {
        assert_eq!(guard_file::encode_header(header, least_len)[..HEADER_BYTES], file[..HEADER_BYTES]);
        least_len <= file.len() as u64
    });
    let (mut offset, mut written) = (UNIT, Vec::new());
    for (block, content) in guard_file::blocks(file) {
        assert_eq!(block.offset(), offset as u64, "blocks leave no gap");
        is_whole &= content.is_ok();
        if let Ok(Some(record)) = content {
            guard_file::encode_record(&record, &mut written);
            // The prefix has the checksum of the rest.
            assert!(written.len() == block.bytes() && written[..12] == file[offset..][..12], "{record:?}");
        }
        offset += block.bytes();
    }
    assert!(offset >= file.len(), "the end is not read");
    is_whole
}

/// A server starts from any file, waits for no longer than a horizon can ask, and leaves a file that is undamaged.
fn check_start(file: &[u8], is_whole: bool) {
    let (server, engine) = (Stub::new(file), Engine::new(Settings::default().limits(), 0));
    engine.start(&server, Some(FoundFile { bytes: file, is_own: true }), false);
    engine.heartbeat(&server);
    engine.tick(&server);

    let remembered = guard_file::decode_header(file).unwrap_or_default().0.remembered;
    let stop = engine.stop(&server);
    if remembered.replicas == 0 {
        assert!(stop.is_none_or(|stop| stop.cause == StopCause::Restart), "{stop:?}");
    }
    let left_ms = stop.map_or(0, |stop| stop.left_ms);
    assert!(left_ms <= LONGEST_GRACE_MS && (is_whole || left_ms >= 60_000), "{stop:?}");
    check_keys_are_closed(file, &server);
    // Labels count up from the highest in the file. Only a forged one leaves no room for that.
    let has_room = |(_, content)| !matches!(content, Ok(Some(Record::Database { label, .. } | Record::Lease { label, .. })) if label > 1 << 62);
    assert!(
        check_reader(&server.file.borrow()) || !guard_file::blocks(file).all(has_room),
        "the next start would find damage"
    );
}

/// Of records that conflict, only one comes back, so all that can be said is that the key is held.
fn check_keys_are_closed(file: &[u8], server: &Stub) {
    let records: Vec<Record> = guard_file::blocks(file).filter_map(|(_, content)| content.ok()?).collect();
    let db_of = |wanted| {
        records.iter().rev().find_map(|record| match record {
            Record::Database { label, db } if *label == wanted => Some(*db),
            _ => None,
        })
    };
    for record in &records {
        if let Record::Lease { label, hold, key } = record
            && let Some(db) = db_of(*label).filter(|_| hold.is_live(NOW))
        {
            assert!(server.keys.borrow().contains_key(&(db, key.to_vec())), "{record:?} does not come back");
        }
    }
}
