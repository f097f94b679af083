//! Single calls that have much to look through: deadlock searches, LOCK.TOP and LOCK.INFO.

use lock_harness::Server;

use crate::Effort;
use crate::contender::{LEASE_MS, key};
use crate::mazes::{CALLER, MOST_NAMED, Maze, SHAPES, holding};
use crate::population::Outcome::Hold;
use crate::population::{KEEP_PLACE, short_queues};
use crate::results::Results;
use crate::uncontended::Bench;
use crate::watch::{add_yardstick, longest_wait};
use crate::wire::{Reply, Wire, encode};

pub const TABLE: &str = "Another client's wait, during one call that searches";
pub const DEADLOCK: &str = "deadlock: ";
pub const TOP: &str = "LOCK.TOP";
pub const SHORT_INFO: &str = "LOCK.INFO COUNT 10, 100,000 readers";

const GIVEN_UP: &str = "lock_deadlock_searches_abandoned_total";

pub fn run(effort: Effort, results: &mut Results) {
    (0..effort.rounds).for_each(|_| add_yardstick(effort, TABLE, results));
    for (name, count, names @ [key, token], build) in SHAPES {
        let server = Server::start();
        let (mut maze, mut conn) = (Maze::new(Wire::open(server.port), names), server.conn());
        build(&mut maze, effort.count(count));
        let (caller, keep) = (format!("{} {}", key(0), token(CALLER)), KEEP_PLACE.join(" "));
        let call = format!("LOCK.ACQUIRE {caller} {LEASE_MS} {keep} {}", holding(token, CALLER, MOST_NAMED));
        for _ in 0..effort.rounds {
            let (mut reply, given_up_before) = (String::new(), conn.info_int(GIVEN_UP));
            let [wait, busy] = longest_wait(&server, || reply = conn.run(&call));
            let gave_up = conn.info_int(GIVEN_UP) > given_up_before;
            assert!(
                if gave_up { reply == "nil" } else { reply.starts_with("DEADLOCK") },
                "{name}: the reply is {reply}"
            );
            results.add(
                TABLE,
                &format!("{DEADLOCK}{name}"),
                &[wait, busy, ("gave up (1) or found it (0)", gave_up.into())],
            );
            conn.expect(&format!("LOCK.CANCEL {caller}"), if gave_up { "1" } else { "0" });
        }
    }
    listings(effort, results);
}

fn listings(effort: Effort, results: &mut Results) {
    let (mut bench, count, crowded) = (Bench::start(""), effort.count(100_000), key(CALLER));
    short_queues(&mut bench.wire, count);
    Hold.fill(&mut bench.wire, count, &["SHARED"], |reader| (CALLER, reader));
    let calls: [(&str, &[&str], usize); 4] = [
        ("LOCK.TOP, 100,000 queues", &[TOP], 10),
        ("LOCK.TOP COUNT 1000, 100,000 queues", &[TOP, "COUNT", "1000"], 1000),
        (SHORT_INFO, &["LOCK.INFO", &crowded, "COUNT", "10"], 12),
        ("LOCK.INFO without COUNT, 100,000 readers", &["LOCK.INFO", &crowded], 12),
    ];
    for (name, call, length) in calls {
        for _ in 0..effort.rounds {
            encode(&mut bench.wire.out, call);
            let stall = longest_wait(&bench.server, || assert_eq!(bench.wire.exchange_large(), Reply::List(length)));
            results.add(TABLE, name, &stall);
        }
    }
}
