//! Arrangements of holds and places that make a deadlock search as slow as it can be.

use crate::contender::{key, token};
use crate::population::Outcome::{Hold, Place};
use crate::wire::{Reply, Wire};

/// The number of the caller's token, and of the lock that it holds.
pub const CALLER: usize = 9_000_000;
/// The same for a holder that waits for nothing.
const IDLER: usize = CALLER + 1;
pub const MOST_NAMED: usize = 64;

/// Each builds waits that lead from lock 0 to the caller's lock, so that the caller closes a cycle by asking for lock 0.
/// The cycle is at the far end, so a search finds it or gives up, but cannot rule it out early. They differ in what a
/// search might fail to count as a step. Each place joins a lock whose holders do not wait yet, which needs no search.
pub type Shape = (&'static str, usize, Names, fn(&mut Maze, usize));

pub const SHAPES: [Shape; 9] = [
    ("a cycle of 4,900 locks, long names", 4900, LONG, Maze::chain),
    ("a cycle of 20,000 locks", 20_000, USUAL, Maze::chain),
    ("a cycle of 2,000 locks whose places each name 64 tokens, long names", 2000, LONG, Maze::wordy_chain),
    ("a holder that waits for 9,900 reserved locks, long names", 9900, LONG, Maze::reserved_fan),
    ("a holder that waits for 100,000 held locks", 100_000, USUAL, Maze::fan),
    ("100,000 readers, of which the last waits", 100_000, USUAL, Maze::one_waiting_reader),
    ("100,000 readers, which all wait", 100_000, USUAL, Maze::waiting_readers),
    ("a holder whose place is the last of 100,000", 100_000, USUAL, Maze::long_queue),
    ("2,000 holders of permits, which come free one after another", 2000, USUAL, Maze::permits),
];

/// How a number becomes a key, and a token.
pub type Names = [fn(usize) -> String; 2];

const USUAL: Names = [key, token];
/// They differ only at their ends, so that comparing is as slow as hashing.
const LONG: Names = [|number| format!("{number:01024}"), |number| format!("{number:0512}")];

pub struct Maze {
    wire: Wire,
    names: Names,
}

/// `other`, except that the last of `count` gets the caller's lock.
fn or_callers(number: usize, count: usize, other: usize) -> usize {
    if number + 1 == count { CALLER } else { other }
}

impl Maze {
    pub fn new(wire: Wire, names: Names) -> Self {
        let mut maze = Self { wire, names };
        maze.hold(2, &[], |number| (CALLER + number, CALLER + number));
        maze
    }

    fn chain(&mut self, count: usize) {
        self.hold(count, &[], |link| (link, link));
        self.wait(count, 1, |link| (or_callers(link, count, link + 1), link));
    }

    fn wordy_chain(&mut self, count: usize) {
        self.hold(count, &[], |link| (link, link));
        self.wait(count, MOST_NAMED, |link| (or_callers(link, count, link + 1), link));
    }

    fn fan(&mut self, count: usize) {
        self.hold(count, &[], |lock| (lock, lock));
        self.wait(count, 1, |lock| (or_callers(lock, count, lock + 1), 0));
    }

    /// A search has to open each of these locks, and finds no hold there to count.
    fn reserved_fan(&mut self, count: usize) {
        self.fan(count);
        let [key, token] = self.names;
        for lock in 1..count {
            assert_eq!(self.wire.call(&["LOCK.RELEASE", &key(lock), &token(lock)]), Reply::Integer(0));
        }
    }

    /// As many other tokens are named, so that neither the holders nor the named tokens are quick to go through.
    fn one_waiting_reader(&mut self, count: usize) {
        self.hold(count, &["SHARED"], |reader| (0, reader));
        self.wait(count - 1, 1, |other| (IDLER, count + other));
        self.wait(1, 1, |_| (CALLER, count - 1));
    }

    fn waiting_readers(&mut self, count: usize) {
        self.hold(count, &["SHARED"], |reader| (0, reader));
        self.wait(count, 1, |reader| (or_callers(reader, count, IDLER), reader));
    }

    /// The caller holds a permit. Each place has room beside it but the last, so the whole queue has to be walked.
    fn long_queue(&mut self, count: usize) {
        let [key, token] = self.names;
        let permits = |weight| ["PERMITS", weight, "OF", "3"];
        self.hold(1, &[], |_| (0, 0));
        self.hold(2, &permits("1"), |number| (1, CALLER + number));
        Place.fill(&mut self.wire, count - 1, &permits("2"), |ahead| (1, ahead + 1));
        Place.ask(&mut self.wire, &key(1), &token(0), &["HOLDING", &token(0)]);
        Place.check(&self.wire.exchange(1)[0]);
    }

    /// Each holder also has a lock that the one before it waits for, so a search that plays the future out in passes
    /// frees only one holder per pass. The first also waits for the caller.
    fn permits(&mut self, count: usize) {
        self.hold(count, &["PERMITS", "1", "OF", "1000000"], |holder| (0, holder));
        self.hold(count - 1, &[], |holder| (holder + 1, holder + 1));
        self.wait(count, 1, |holder| (if holder + 1 == count { IDLER } else { holder + 1 }, holder));
        self.wait(1, 1, |_| (CALLER, 0));
    }

    /// `call` gives the numbers of a lock and a token.
    fn hold(&mut self, count: usize, options: &[&str], call: impl Fn(usize) -> (usize, usize)) {
        let [key, token] = self.names;
        Hold.fill_with(&mut self.wire, count, |wire, number| {
            let (lock, owner) = call(number);
            Hold.ask(wire, &key(lock), &token(owner), options);
        });
    }

    /// Each place names that many tokens, of which its own is the last.
    fn wait(&mut self, count: usize, named: usize, call: impl Fn(usize) -> (usize, usize)) {
        let [key, token] = self.names;
        Place.fill_with(&mut self.wire, count, |wire, number| {
            let (lock, owner) = call(number);
            Place.ask(wire, &key(lock), &token(owner), &holding(token, owner, named).split(' ').collect::<Vec<_>>());
        });
    }
}

pub fn holding(token: fn(usize) -> String, owner: usize, named: usize) -> String {
    let others = (1..named).map(|other| (owner + CALLER) * MOST_NAMED + other);
    others.chain([owner]).map(|number| format!("HOLDING {}", token(number))).collect::<Vec<_>>().join(" ")
}
