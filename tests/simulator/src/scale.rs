//! Scenes with many thousands of locks, which show how the engine shares the server's time. Work is counted in made-up
//! time and in allocations, so the results do not depend on the machine.

use fastrand::Rng;

use crate::dispatch::{self, Caller, Reply};
use crate::node::{Clock, Happening, Node, Stored, Value};
use lock_core::command::settings::Settings;
use lock_core::lock::Connection;

const OWNER: Caller = Caller { connection: Connection(1), is_in_multi: false };

pub fn run(rng: &mut Rng) {
    renewals_outlast_long_turns(rng);
    idle_places_cost_little(rng);
    no_bulk_event_keeps_clients_waiting(rng);
}

fn node(keys: usize, open_us: i64) -> Node {
    Node { may_evict: true, ..Node::new(&Clock::new(open_us), 2, keys, Settings::default()) }
}

fn send(node: &Node, key: usize, line: &str) -> Reply {
    let open_us = node.clock.open_us.replace(0);
    let reply = dispatch::run(node, OWNER, key, line);
    node.clock.open_us.set(open_us);
    reply
}

/// Lets time pass with a punctual timer, and returns how many keys were opened.
fn idle(node: &Node, us: i64, mut tick: impl FnMut()) -> usize {
    let end_us = node.clock.steady_us.get() + us;
    node.happenings.take();
    while let Some(delay_us) = node.timer_delay_us().filter(|delay_us| node.clock.steady_us.get() + delay_us < end_us) {
        node.clock.pass(delay_us);
        tick();
    }
    node.happenings.take().iter().filter(|(_, happening)| matches!(happening, Happening::OpenedToWrite(_))).count()
}

fn renewals_outlast_long_turns(rng: &mut Rng) {
    // Renewing them all takes 30 to 60% of the server's time.
    let (locks, turn_ms) = (rng.usize(1500..3000), rng.i64(20..300));
    let node = node(locks, 200);
    (0..locks).for_each(|key| drop(send(&node, key, "ACQUIRE a 3000 AUTORENEW")));
    while node.clock.steady_us.get() < 10_000_000 {
        node.clock.pass(rng.i64(turn_ms * 500..turn_ms * 1500));
        if node.timer_delay_us() == Some(0) {
            node.run_due_timers();
        }
    }
    let lost = (0..locks).filter(|key| send(&node, *key, "HELD a") != Reply::Number(1)).count();
    assert_eq!(lost, 0, "of {locks} renewed holds, with turns of {turn_ms} ms");
}

fn idle_places_cost_little(rng: &mut Rng) {
    let locks = rng.usize(20_000..24_000);
    let node = node(locks, 2);
    for key in 0..locks {
        send(&node, key, "ACQUIRE a 60000");
        send(&node, key, "ACQUIRE b 60000 KEEPPLACE 60000 DEPTH 1 NOTIFY n");
    }
    let looks = idle(&node, 12_000_000, || node.run_due_timers());
    assert!((locks..12 * 5000).contains(&looks), "{locks} idle places are looked at {looks} times in 12 s");
}

/// One lock has many tied readers and as many waiters, and as many other locks each have a tie and a waiter.
fn no_bulk_event_keeps_clients_waiting(rng: &mut Rng) {
    // A B-tree of the readers has several times this many nodes.
    const MOST_ALLOCATIONS: u64 = 400;
    const LONGEST_TICK_US: i64 = 9000;
    type Event = fn(&Node);
    let events: [(&str, Event); 6] = [
        ("CONFIG SET", |node| node.engine.reconsider(node)),
        ("a close", |node| node.engine.closed(node, OWNER.connection)),
        ("UNLINK", |node| drop(node.unlink(0))),
        ("SET", |node| {
            node.unlink(0);
            node.keys[0].replace(Some(Stored { value: Value::String, expiry: None }));
        }),
        ("FLUSHALL", |node| {
            node.keys.iter().for_each(|key| drop(key.take()));
            node.engine.flushed(node, None);
        }),
        ("SWAPDB", |node| {
            (0..node.keys_per_db()).for_each(|key| node.keys[key].swap(&node.keys[key + node.keys_per_db()]));
            node.engine.swapped(node, [0, 1]);
        }),
    ];
    let size = rng.usize(8000..9000);
    for (name, event) in events {
        let node = node(size, 200);
        for n in 1..size {
            send(&node, 0, &format!("ACQUIRE reader{n} 600000 SHARED AUTORELEASE"));
            send(&node, n, "ACQUIRE a 600000 AUTORELEASE");
            send(&node, n, "ACQUIRE b 600000 KEEPPLACE 60000");
        }
        (1..size).for_each(|n| drop(send(&node, 0, &format!("ACQUIRE writer{n} 600000 KEEPPLACE 60000"))));
        let check = |work: &dyn Fn()| {
            let (began_us, allocations) = (node.clock.steady_us.get(), allocation_counter::measure(work).count_total);
            let took_us = node.clock.steady_us.get() - began_us;
            assert!(
                allocations <= MOST_ALLOCATIONS && took_us <= LONGEST_TICK_US,
                "{name}: {allocations} allocations and {took_us} us at once"
            );
        };
        check(&|| event(&node));
        idle(&node, 200_000, || check(&|| node.run_due_timers()));
    }
}
