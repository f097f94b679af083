//! An owner in a driver, which uses whatever its library has.

use std::collections::HashMap;
use std::thread;
use std::time::Instant;

use lock_conformance::{Driver, Failure, Feature, Reply, Value, json};
use lock_harness::monotonic_us;
use redis::{Cmd, FromRedisValue, cmd};

use crate::Plant;
use crate::actor::Actor;
use crate::history::{Mode, SECOND_LOCK, Step};
use crate::setup::{KEYS, LEASE, PAIR, Setup};
use crate::side::Side;

const LIMIT: usize = 2;
/// Used for nothing else, so that it is granted soon after it is asked for, and most of its minimum can be checked.
const CRON_KEY: &str = "{b}cron";

pub struct LibraryUser<'a> {
    pub actor: Actor,
    pub side: Side,
    pub driver: &'a Driver,
    pub plant: Option<Plant>,
}

/// A hold that was granted.
#[derive(Clone, Copy)]
struct Hold {
    /// In the history.
    thread: u32,
    owner: u32,
    fence: Option<u64>,
}

impl LibraryUser<'_> {
    pub fn take_a_turn(&mut self) {
        let key = self.actor.key();
        if self.actor.setup == Setup::Redlock {
            return self.hold(key, Mode::Exclusive);
        }
        let permits = Mode::Permits { weight: self.actor.rng.u32(1..=3), of: self.actor.rng.u32(3..=4) };
        match self.actor.rng.u8(..28) {
            0..4 if self.driver.has(Feature::Nesting) => self.hold_a_pair(),
            4 => self.hold_for_a_minimum(key, 30),
            5..8 => self.hold(key, Mode::Shared),
            8..11 if self.driver.has(Feature::Limit) => self.hold(key, Mode::Limited(LIMIT)),
            // On one key, where they meet.
            11..17 => self.hold(KEYS[2], permits),
            17..20 => self.hold_for_a_minimum(CRON_KEY, 300),
            _ => self.write(key),
        }
    }

    fn ask(&self, owner: u32, op: &str, mut fields: Value) -> Reply {
        (fields["op"], fields["owner"]) = (op.into(), owner.to_string().into());
        self.driver.ask(fields)
    }

    fn acquire(&mut self, key: &str, mode: Mode) -> Option<Hold> {
        let fields = json!({"wait_ms": self.actor.rng.choice([0, 5, 100, 3000, 3000])});
        self.acquire_as(self.actor.thread, self.actor.thread, key, mode, fields)
    }

    fn acquire_as(&self, thread: u32, owner: u32, key: &str, mode: Mode, mut fields: Value) -> Option<Hold> {
        fields["key"] = key.into();
        match mode {
            Mode::Exclusive => {}
            Mode::Shared => fields["shared"] = true.into(),
            Mode::Limited(limit) => fields["limit"] = limit.into(),
            Mode::Permits { of, .. } if self.plant == Some(Plant::LightPermits) => fields["permits"] = json!([1, of]),
            Mode::Permits { weight, of } => fields["permits"] = json!([weight, of]),
        }
        self.actor.record_as(thread, Step::Asked { key: key.into(), mode });
        let reply = self.ask(owner, "acquire", fields);
        let step = match reply.error {
            None => Step::Granted { fence: reply.fence },
            Some(Failure::Deadlock) => Step::Deadlocked,
            Some(_) => Step::Refused(reply.outcome()),
        };
        self.actor.record_as(thread, step);
        reply
            .error
            .is_none()
            .then_some(Hold { thread, owner, fence: reply.fence })
            .inspect(|hold| _ = self.count_on(*hold))
    }

    /// Records how long the library counts on the hold, and says whether it does.
    fn count_on(&self, hold: Hold) -> bool {
        // The time first: a stop before the reply can then only shorten the claim.
        let (asked_at, reply) = (monotonic_us(), self.ask(hold.owner, "check", json!({})).ok());
        let is_valid = reply.valid == Some(true);
        if is_valid {
            self.actor.record_as(hold.thread, Step::ValidUntil(asked_at + reply.remaining_ms.unwrap_or(0) * 1000));
        }
        is_valid
    }

    fn dwell(&mut self, hold: Hold) {
        let end = Instant::now() + self.actor.span();
        loop {
            thread::sleep(end.saturating_duration_since(Instant::now()).min(LEASE / 10));
            if !self.count_on(hold) || Instant::now() >= end {
                return;
            }
        }
    }

    fn release(&self, hold: Hold) -> bool {
        self.actor.record_as(hold.thread, Step::Leaving);
        self.ask(hold.owner, "release", json!({})).error.is_none()
    }

    fn hold(&mut self, key: &str, mode: Mode) {
        let Some(hold) = self.acquire(key, mode) else { return };
        if mode == Mode::Exclusive {
            self.actor.record(Step::Exposed);
        }
        self.dwell(hold);
        self.release(hold);
    }

    fn hold_for_a_minimum(&mut self, key: &str, min_hold_ms: u64) {
        let (thread, mut fields) = (self.actor.thread, json!({"wait_ms": 50}));
        if self.plant != Some(Plant::NoMinimumHold) {
            fields["min_hold_ms"] = min_hold_ms.into();
        }
        // The grant comes after this, and the server counts whole milliseconds.
        let closed_until = monotonic_us() + (min_hold_ms - 2) * 1000;
        if self.acquire_as(thread, thread, key, Mode::Exclusive, fields).is_some_and(|hold| self.release(hold)) {
            self.actor.record(Step::ClosedUntil(closed_until));
        }
    }

    /// The second wait has no limit, so only the server's DEADLOCK gets two such owners apart.
    fn hold_a_pair(&mut self) {
        let mut keys = PAIR;
        self.actor.rng.shuffle(&mut keys);
        let Some(first) = self.acquire(keys[0], Mode::Exclusive) else { return };
        self.dwell(first);
        let thread = first.thread + SECOND_LOCK;
        let owner = if self.plant == Some(Plant::NoHolding) { thread } else { first.owner };
        if let Some(second) = self.acquire_as(thread, owner, keys[1], Mode::Exclusive, json!({})) {
            self.dwell(second);
            self.release(second);
        }
        self.count_on(first);
        self.release(first);
    }

    fn write(&mut self, key: &str) {
        if !self.driver.has(Feature::Call) {
            return self.hold(key, Mode::Exclusive);
        }
        let Some(hold) = self.acquire(key, Mode::Exclusive) else { return };
        self.increment(hold, &format!("{{{key}}}:counter"));
        match self.actor.rng.u8(..4) {
            0 if self.driver.has(Feature::Reentry) => self.nest(hold, key),
            1 if self.driver.has(Feature::Downgrade) => self.downgrade(hold),
            _ => {}
        }
        self.release(hold);
    }

    /// Reads, dwells and writes, whether or not the hold is still valid: only LOCK.CALL protects it.
    fn increment(&mut self, hold: Hold, counter: &str) {
        let read = self.ask(hold.owner, "call", json!({"command": ["GET", counter]}));
        self.actor.record(Step::Exposed);
        self.dwell(hold);
        if read.error.is_some() {
            return;
        }
        let value = read.value.as_str().map_or(0, |text| text.parse::<u64>().expect("a counter")) + 1;
        let was_written = if self.plant == Some(Plant::UnguardedWrites) {
            self.side.send::<()>(&Cmd::set(counter, value)).is_ok()
        } else {
            self.ask(hold.owner, "call", json!({"command": ["SET", counter, value.to_string()]})).error.is_none()
        };
        if was_written {
            self.actor.record(Step::Wrote(value));
        }
    }

    fn nest(&mut self, hold: Hold, key: &str) {
        self.check_depth(hold, key, 1);
        let inner = self.ask(hold.owner, "acquire", json!({"key": key, "wait_ms": 3000}));
        if inner.error.is_none() && inner.fence != hold.fence {
            // An owner that has lost its hold gets a new one, whose validity says nothing about the old.
            self.ask(hold.owner, "release", json!({}));
        } else if inner.error.is_none() {
            self.check_depth(hold, key, 2);
            // A library may only log a release that timed out, and go on resending it.
            let asked_at = Instant::now();
            if self.ask(hold.owner, "release", json!({})).error.is_none()
                && asked_at.elapsed() < self.actor.setup.timeout() / 2
            {
                self.check_depth(hold, key, 1);
            }
        }
    }

    fn check_depth(&mut self, hold: Hold, key: &str, expected: u32) {
        type Map = HashMap<String, redis::Value>;
        fn field<T: FromRedisValue>(map: &Map, name: &str) -> T {
            T::from_redis_value_ref(&map[name]).expect("LOCK.INFO follows the contract")
        }
        let Ok(info) = self.side.send::<Map>(cmd("LOCK.INFO").arg(key)) else { return };
        let holders: Vec<Map> = field(&info, "holders");
        let ours = holders.iter().find(|holder| Some(field(holder, "fence")) == hold.fence);
        if self.count_on(hold) {
            self.actor.record(Step::Depth { expected, seen: ours.map_or(0, |holder| field(holder, "depth")) });
        }
    }

    fn downgrade(&mut self, hold: Hold) {
        self.actor.record(Step::Downgrading);
        // A failed downgrade may release the hold before this thread can record that, so the claim is made afterwards.
        self.actor.record(Step::Leaving);
        if self.ask(hold.owner, "downgrade", json!({})).error.is_none() && self.count_on(hold) {
            self.dwell(hold);
        }
    }
}
