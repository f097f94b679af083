use lock_simulator::{Kind, simulate};

fn every_check_holds_and_a_seed_replays_exactly(kind: Kind, steps: u64, things_counted: usize) {
    let coverage = simulate(1, steps, Some(kind)).unwrap();
    assert!(coverage.0.len() >= things_counted, "every kind of thing that is counted happened: {coverage:?}");
    assert_eq!(simulate(1, steps, Some(kind)).unwrap(), coverage);
}

#[test]
fn a_single_primary() {
    every_check_holds_and_a_seed_replays_exactly(Kind::Single, 60_000, 21);
}

/// Of all that is counted, only a start with a damaged file is too rare for this.
#[test]
fn replicated_servers() {
    every_check_holds_and_a_seed_replays_exactly(Kind::Replicated, 60_000, 24);
}
