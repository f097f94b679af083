use lock_simulator::simulate;

#[test]
fn every_check_holds_and_a_seed_replays_exactly() {
    let coverage = simulate(1, 60_000).unwrap();
    assert_eq!(coverage.0.len(), 14, "every kind of thing that is counted happened: {coverage:?}");
    assert_eq!(simulate(1, 60_000).unwrap(), coverage);
}
