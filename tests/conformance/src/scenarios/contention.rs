//! Holds taken in one language exclude the others.

use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::thread;

use super::prelude::*;

pub const ALL: &[Scenario] = &[
    scenario!(libraries_share_one_queue).on_one_server().for_all_faces(),
    scenario!(libraries_exclude_each_other_in_every_mode).for_all_faces(),
];

/// At least two processes, even of one face.
fn start_all(stage: &Stage) -> Vec<Session> {
    let start = |face| {
        let session = Session::start(face);
        session.ask(stage.open_request(json!({}))).ok();
        session
    };
    stage.faces.iter().cycle().take(stage.faces.len().max(2)).map(start).collect()
}

fn libraries_share_one_queue(stage: &mut Stage) {
    let (sessions, mut lock) = (start_all(stage), stage.busy_lock("k"));
    let join = |(turn, session): (usize, &Session)| {
        let waiting = session.owner(turn).wait_for("k");
        lock.wait_for_waiters(turn + 1);
        waiting
    };
    let turns = || sessions.iter().cycle().take(sessions.len() * 3).enumerate();
    let waits: Vec<Ticket> = turns().map(join).collect();
    lock.free();
    for ((turn, session), waiting) in turns().zip(waits) {
        assert_eq!(session.reply(waiting).granted_fence(), lock.holder().fence);
        session.owner(turn).release().ok();
    }
}

fn libraries_exclude_each_other_in_every_mode(stage: &mut Stage) {
    // What each hold counts for. Any mix that the modes forbid adds up to a total that no mode allows.
    const READER: i64 = 1 << 16;
    const WRITER: i64 = 1 << 32;
    type IsAllowed = fn(i64) -> bool;
    let modes: [(Value, i64, IsAllowed); 4] = [
        (json!({"key": "k"}), WRITER, |total| total == WRITER),
        (json!({"key": "k", "shared": true}), READER, |total| total < WRITER && total % READER == 0),
        (json!({"key": "k", "permits": [1, 3]}), 1, |total| total <= 3),
        (json!({"key": "k", "permits": [2, 3]}), 2, |total| total <= 3),
    ];
    let (sessions, total) = (start_all(stage), AtomicI64::new(0));
    let contend = |owner: Owner, first: usize| {
        for (request, weight, is_allowed) in modes.iter().cycle().skip(first).take(24) {
            owner.hold(request.clone());
            let seen = total.fetch_add(*weight, SeqCst) + weight;
            sleep(ms(1));
            total.fetch_sub(*weight, SeqCst);
            owner.release().ok();
            assert!(is_allowed(seen), "{request} was granted beside others: {seen:#x}");
        }
    };
    thread::scope(|scope| {
        for (session, name) in sessions.iter().flat_map(|session| (0..3).map(move |name| (session, name))) {
            scope.spawn(move || contend(session.owner(name), name));
        }
    });
    stage.lock("k").assert_free();
}
