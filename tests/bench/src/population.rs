//! Fills a server with locks, holds, places or ties.

use crate::contender::{LEASE_MS, key, token};
use crate::uncontended::in_batches;
use crate::wire::{Reply, Wire, encode};

/// The longest that a place can be kept.
pub const KEEP_PLACE: [&str; 2] = ["KEEPPLACE", "60000"];
pub const TIE: [&str; 2] = ["AUTORENEW", "AUTORELEASE"];

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Hold,
    Place,
}

impl Outcome {
    pub fn check(self, reply: &Reply) {
        assert!(
            matches!((self, reply), (Self::Hold, Reply::Integer(1..)) | (Self::Place, Reply::Nil)),
            "an acquire got {reply:?}"
        );
    }

    /// Puts an ACQUIRE that should end this way among the wire's unsent commands.
    pub fn ask(self, wire: &mut Wire, key: &str, token: &str, options: &[&str]) {
        let keep: &[&str] = if self == Self::Place { &KEEP_PLACE } else { &[] };
        encode(&mut wire.out, &[&["LOCK.ACQUIRE", key, token, LEASE_MS], keep, options].concat());
    }

    /// Sends the `count` ACQUIREs that `ask` makes, in batches.
    pub fn fill_with(self, wire: &mut Wire, count: usize, ask: impl Fn(&mut Wire, usize)) {
        for batch in in_batches(count) {
            batch.clone().for_each(|number| ask(wire, number));
            wire.exchange(batch.len()).iter().for_each(|reply| self.check(reply));
        }
    }

    /// `call` gives the numbers of each ACQUIRE's lock and token.
    pub fn fill(self, wire: &mut Wire, count: usize, options: &[&str], call: impl Fn(usize) -> (usize, usize)) {
        self.fill_with(wire, count, |wire, number| {
            let (lock, owner) = call(number);
            self.ask(wire, &key(lock), &token(owner), options);
        });
    }
}

/// Holds `count` locks, and gives each one place.
pub fn short_queues(wire: &mut Wire, count: usize) {
    Outcome::Hold.fill(wire, count, &[], |lock| (lock, lock));
    Outcome::Place.fill(wire, count, &[], |lock| (lock, count + lock));
}
