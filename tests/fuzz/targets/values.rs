//! Any holds of one value, as an RDB or a DUMP carries them. Here each follows a byte with its length.

#![no_main]

use lock_core::lock::{Holds, Mode, format};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (mut rest, mut stored, mut holds) = (input, Vec::new(), Holds::default());
    while let Some(bytes) = rest.split_off_first().and_then(|len| rest.split_off(..usize::from(*len))) {
        if format::load_hold(bytes, &mut holds).is_err() {
            break;
        }
        stored.push(bytes);
    }
    assert_eq!(holds.len(), stored.len());
    for hold in holds.iter() {
        let mut bytes = Vec::new();
        format::encode_hold(hold, &mut bytes);
        assert!(stored.contains(&&*bytes), "{hold:?} is not written as it was read");
        let fits = |other: Mode| other == hold.mode || (other.permits() > 0 && hold.mode.permits() > 0);
        let may_share = hold.mode != Mode::EXCLUSIVE && holds.iter().all(|other| fits(other.mode));
        assert!(holds.len() == 1 || may_share, "a second holder is loaded: {holds:?}");
    }
});
