//! The timer on a server whose clients leave it little time. `make bench` has the sizes and the figures.

use crate::support::*;

#[test]
fn renewals_outlast_long_turns_of_the_event_loop() {
    const HOLDS: usize = 20_000;
    let (server, mut c) = start();
    let mut holder = server.conn();
    holder.pipeline((0..HOLDS).map(|n| format!("LOCK.ACQUIRE k{n} a 6000 AUTORENEW")));
    // Two connections, so that a turn is never short. A fixed 2 ms after each would renew a few thousand a second.
    let (mut busy, until) = ([server.conn(), server.conn()], server_ms(&mut c) + 7000);
    busy.iter_mut().for_each(|conn| conn.send("DEBUG SLEEP 0.25"));
    while server_ms(&mut c) < until {
        for conn in &mut busy {
            conn.read();
            conn.send("DEBUG SLEEP 0.25");
        }
    }
    busy.iter_mut().for_each(|conn| assert_eq!(conn.read(), "OK"));
    let depths = c.pipeline((0..HOLDS).map(|n| format!("LOCK.HELD k{n} a")));
    assert_eq!(depths.iter().filter(|depth| **depth != Value::Int(1)).count(), 0, "holds lost");
}

#[test]
fn a_bulk_event_on_thousands_of_ties_and_places_leaves_nothing_behind() {
    const COUNT: usize = 5000;
    let (server, mut c) = with("maxmemory 1gb\nmaxmemory-policy allkeys-lru");
    for event in ["CONFIG SET lock.max-depth 9", "UNLINK crowd", "SET crowd x", "FLUSHALL ASYNC", "SWAPDB 0 1"] {
        let mut holder = server.conn();
        holder.pipeline((0..COUNT).flat_map(|n| {
            [
                format!("LOCK.ACQUIRE crowd r{n} 600000 SHARED AUTORELEASE"),
                format!("LOCK.ACQUIRE k{n} a 600000 AUTORENEW AUTORELEASE"),
                format!("LOCK.ACQUIRE k{n} b 600000 KEEPPLACE 300"),
            ]
        }));
        assert_eq!(c.info_int("lock_ties"), 2 * COUNT as i64);
        c.run(event);
        let ties = match event.split(' ').next() {
            Some("CONFIG") => 2 * COUNT,
            Some("UNLINK" | "SET") => COUNT,
            _ => 0,
        };
        assert_eq!(c.info_int("lock_ties"), ties as i64, "at once after {event}");
        drop(holder);
        c.wait_for_info("lock_tracked_keys", 0);
        assert_eq!([c.info_int("lock_ties"), c.info_int("lock_waiters")], [0, 0]);
        c.expect("EXISTS k0 k4999", "0");
        c.ok("FLUSHALL");
    }
}
