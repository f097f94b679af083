//! Any payload of LOCK.APPLY, as the AOF and the replication stream carry it.

#![no_main]

use lock_core::lock::{Holds, format};

libfuzzer_sys::fuzz_target!(|payload: &[u8]| {
    if let Ok(Some(left_ms)) = format::decode_grace(payload) {
        assert!(left_ms >= 0 && format::encode_grace(left_ms) == payload);
    }
    let Ok(records) = format::decode_changes(payload) else { return };
    let mut holds = Holds::default();
    records.into_iter().for_each(|record| record.apply(&mut holds));
    assert_eq!(holds.occupancy().holds, holds.iter().count());
    assert_eq!(holds.last_deadline(), holds.iter().map(|hold| hold.deadline).max());

    // Whatever a replica takes, it can write to its own AOF and read back.
    let mut copy = Holds::default();
    format::in_commands(&holds, &mut Vec::new(), |change| {
        let records = format::decode_changes(change).expect("what was written can be read");
        records.into_iter().for_each(|record| record.apply(&mut copy));
    });
    assert!(copy.len() == holds.len() && holds.iter().all(|hold| copy.get(hold.token.bytes()) == Some(hold)));
});
