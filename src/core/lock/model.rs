//! Drives the rules and a naive model of the contract side by side, on made-up time.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

const MAX_WAITERS: usize = 4;
const MAX_DEPTH: Depth = 3;

#[derive(Clone, Debug)]
enum Op {
    Acquire { token: u8, terms: Terms, block_ms: Option<Millis>, keep_ms: Option<Millis>, notify: bool },
    Release { token: u8, depth: Option<Depth>, fence_age: Option<i64>, min_hold_ms: Option<Millis> },
    Renew { token: u8, ttl_ms: Millis },
    Cancel { token: u8 },
    Downgrade { token: u8 },
    HangUp { nth: usize },
    ForceUnlock,
    StartGrace(Millis),
    Pass(Millis),
}

fn op() -> impl Strategy<Value = Op> {
    use proptest::option::weighted;
    let token = || 0..6u8;
    let modes =
        [Mode::EXCLUSIVE, Mode::EXCLUSIVE, Mode::SHARED, Mode::limited(2), Mode::weighted(1), Mode::weighted(2)];
    let terms = (1..60i64, 0..6usize, 2..5u32, weighted(0.4, 1..5u32), weighted(0.2, 0..30i64)).prop_map(
        move |(ttl_ms, mode, permit_limit, depth, extra_ms)| Terms {
            ttl_ms,
            mode: modes[mode],
            permit_limit,
            depth,
            max_hold_ms: extra_ms.map(|extra_ms| ttl_ms + extra_ms),
            tie: None,
            replicas: None,
        },
    );
    prop_oneof![
        20 => (token(), terms, weighted(0.5, 0..40i64), weighted(0.4, 1..40i64), any::<bool>())
            .prop_map(|(token, terms, block_ms, keep_ms, notify)| {
                let notify = notify && keep_ms.is_some();
                let terms = if notify { Terms { depth: Some(1), ..terms } } else { terms };
                Op::Acquire { token, terms, block_ms, keep_ms, notify }
            }),
        14 => (token(), weighted(0.4, 0..3u32), weighted(0.5, 0..3i64), weighted(0.2, 1..40i64))
            .prop_map(|(token, depth, fence_age, min_hold_ms)| Op::Release { token, depth, fence_age, min_hold_ms }),
        4 => (token(), 1..60i64).prop_map(|(token, ttl_ms)| Op::Renew { token, ttl_ms }),
        2 => token().prop_map(|token| Op::Cancel { token }),
        2 => token().prop_map(|token| Op::Downgrade { token }),
        2 => (0..4usize).prop_map(|nth| Op::HangUp { nth }),
        1 => Just(Op::ForceUnlock),
        1 => (1..15i64).prop_map(Op::StartGrace),
        8 => (1..25i64).prop_map(Op::Pass),
    ]
}

/// A reply as a client would see it: a number, nil, nothing yet, or an error's code.
#[derive(Clone, Debug, PartialEq)]
enum Seen {
    Number(i64),
    Nil,
    Waiting,
    Error(String),
}

fn error(code: &str) -> Seen {
    Seen::Error(code.into())
}

impl From<Refusal> for Seen {
    fn from(refusal: Refusal) -> Self {
        error(refusal.to_string().split(' ').next().unwrap())
    }
}

struct ModelCall {
    id: u64,
    terms: Terms,
    until: Millis,
    keep_ms: Option<Millis>,
}

struct ModelPlace {
    token: u8,
    /// Of its latest call.
    terms: Terms,
    notified: Option<Terms>,
    calls: Vec<ModelCall>,
    kept_until: Millis,
}

/// Lists and scans, stepped every millisecond.
#[derive(Default)]
struct Model {
    now: Millis,
    grace_until: Millis,
    last_fence: i64,
    holds: Vec<Hold>,
    places: Vec<ModelPlace>,
    released: Vec<(u8, i64)>,
    answers: BTreeMap<u64, (Millis, Seen)>,
    messages: Vec<(Millis, u8)>,
}

impl Model {
    fn in_grace(&self) -> bool {
        self.now < self.grace_until
    }

    fn hold(&mut self, token: u8) -> Option<&mut Hold> {
        self.holds.iter_mut().find(|hold| hold.token.bytes() == [token])
    }

    fn drop_hold(&mut self, token: u8) {
        self.holds.retain(|hold| hold.token.bytes() != [token]);
    }

    fn fits(&self, Terms { mode, permit_limit, .. }: Terms) -> bool {
        if mode.permits() > 0 {
            let in_use: u32 = self.holds.iter().map(|hold| hold.mode.permits()).sum();
            let only_permits = self.holds.iter().all(|hold| hold.mode.permits() > 0);
            return !self.in_grace() && only_permits && in_use + mode.permits() <= permit_limit;
        }
        let is_full = mode == Mode::limited(2) && self.holds.len() >= 2;
        !self.in_grace() && !is_full && self.holds.iter().all(|hold| hold.mode == mode && mode != Mode::EXCLUSIVE)
    }

    fn enter(&mut self, token: u8, terms: Terms) -> Seen {
        let now = self.now;
        let Some(hold) = self.hold(token) else {
            self.last_fence += 1;
            self.holds.push(Hold {
                token: Token::new(&[token]),
                fence: Fence(self.last_fence),
                depth: 1,
                mode: terms.mode,
                granted_at: now,
                deadline: now + terms.ttl_ms,
                cap: terms.max_hold_ms.map_or(Hold::UNCAPPED, |ms| now + ms),
            });
            return Seen::Number(self.last_fence);
        };
        let depth = terms.depth.map_or(hold.depth + 1, |depth| depth.max(hold.depth));
        if hold.mode != Mode::EXCLUSIVE && hold.mode != terms.mode {
            return error("ERR");
        } else if depth > MAX_DEPTH {
            return error("LOCKLIMIT");
        }
        hold.depth = depth;
        hold.deadline = hold.deadline.max(now + terms.ttl_ms).min(hold.cap);
        Seen::Number(hold.fence.0)
    }

    fn settle(&mut self) {
        let (now, in_grace) = (self.now, self.in_grace());
        self.holds.retain(|hold| hold.deadline >= now);
        for place in &mut self.places {
            for call in place.calls.extract_if(.., |call| call.until < now) {
                self.answers.insert(call.id, (now, if in_grace { error("TRYAGAIN") } else { Seen::Nil }));
                place.kept_until = place.kept_until.max(now + call.keep_ms.filter(|_| !in_grace).unwrap_or(0));
            }
        }
        self.places.retain(|place| !place.calls.is_empty() || place.kept_until > now);
        let is_present = |head: &ModelPlace| !head.calls.is_empty() || head.notified.is_some();
        while self.places.first().is_some_and(|head| is_present(head) && self.fits(head.terms)) {
            let head = self.places.remove(0);
            if let Some(terms) = head.notified.filter(|_| head.calls.is_empty()) {
                self.enter(head.token, terms);
                self.messages.push((now, head.token));
            }
            self.answer_calls(head);
        }
    }

    fn answer_calls(&mut self, place: ModelPlace) {
        for call in place.calls {
            let seen = self.enter(place.token, call.terms);
            self.answers.insert(call.id, (self.now, seen));
        }
    }

    fn acquire(
        &mut self,
        id: u64,
        token: u8,
        terms: Terms,
        (block_ms, keep_ms): (Option<Millis>, Option<Millis>),
        notify: bool,
    ) -> Seen {
        let at = self.places.iter().position(|place| place.token == token);
        match (self.hold(token).is_some(), terms.depth > Some(1)) {
            (true, false) if self.in_grace() => return error("TRYAGAIN"),
            (true, _) => return self.enter(token, terms),
            (false, true) => return error("NOTHELD"),
            (false, false) if at.is_some_and(|at| self.places[at].terms.mode != terms.mode) => return error("ERR"),
            (false, false) => {}
        }
        if self.fits(terms) && (self.places.is_empty() || at == Some(0)) {
            if at.is_some() && terms.depth.is_none() && self.places[0].calls.len() >= MAX_DEPTH as usize {
                return error("LOCKLIMIT");
            } else if at.is_some() {
                let head = self.places.remove(0);
                self.answer_calls(head);
            }
            return self.enter(token, terms);
        } else if block_ms.is_none() && self.in_grace() {
            return error("TRYAGAIN");
        } else if block_ms.is_none() && keep_ms.is_none() {
            at.into_iter().for_each(|at| self.places[at].terms = terms);
            return Seen::Nil;
        } else if at.is_none() && self.places.len() >= MAX_WAITERS {
            return error("LOCKLIMIT");
        } else if at.is_none() {
            self.places.push(ModelPlace { token, terms, notified: None, calls: Vec::new(), kept_until: 0 });
        }
        let place = self.places.iter_mut().find(|place| place.token == token).unwrap();
        place.terms = terms;
        if notify {
            place.notified = Some(Terms { ttl_ms: terms.ttl_ms.min(keep_ms.unwrap()), ..terms });
        }
        let Some(block_ms) = block_ms else {
            place.kept_until = place.kept_until.max(self.now + keep_ms.unwrap());
            return Seen::Nil;
        };
        let until = if block_ms == 0 { Millis::MAX } else { self.now + block_ms };
        place.calls.push(ModelCall { id, terms, until, keep_ms });
        Seen::Waiting
    }

    fn release(&mut self, token: u8, depth: Option<Depth>, fence: Option<i64>, min_hold_ms: Option<Millis>) -> Seen {
        let now = self.now;
        let Some(hold) = self.hold(token).filter(|hold| fence.is_none_or(|fence| fence == hold.fence.0)) else {
            let is_repeat =
                depth.unwrap_or(0) == 0 && fence.is_some_and(|fence| self.released.contains(&(token, fence)));
            return if is_repeat { Seen::Number(0) } else { error("NOTHELD") };
        };
        hold.depth = depth.map_or(hold.depth - 1, |depth| depth.min(hold.depth));
        let left = hold.depth;
        if left == 0 {
            if let Some(until) = min_hold_ms.map(|ms| hold.cap.min(hold.granted_at + ms)).filter(|until| now < *until) {
                let token = Token::new(format!("minhold:{}", hold.fence.0).as_bytes());
                *hold = Hold { token, depth: 1, deadline: until, cap: until, ..*hold };
            }
            self.drop_hold(token);
            self.released.extend(fence.map(|fence| (token, fence)));
        }
        Seen::Number(left.into())
    }

    fn renew(&mut self, token: u8, ttl_ms: Millis) -> Seen {
        let now = self.now;
        let Some(hold) = self.hold(token) else { return error("NOTHELD") };
        hold.deadline = hold.deadline.max(now + ttl_ms).min(hold.cap);
        Seen::Number(hold.deadline - now)
    }

    fn cancel(&mut self, token: u8) -> Seen {
        let mut had_any = self.hold(token).is_some();
        self.drop_hold(token);
        for place in self.places.extract_if(.., |place| place.token == token) {
            had_any = true;
            self.answers.extend(place.calls.iter().map(|call| (call.id, (self.now, Seen::Nil))));
        }
        Seen::Number(had_any.into())
    }

    fn downgrade(&mut self, token: u8) -> Seen {
        match self.hold(token) {
            None => error("NOTHELD"),
            Some(hold) if hold.mode == Mode::limited(2) || hold.mode.permits() > 0 => error("ERR"),
            Some(hold) => {
                hold.mode = Mode::SHARED;
                Seen::Number(0)
            }
        }
    }

    fn hang_up(&mut self, id: u64) {
        for place in &mut self.places {
            for call in place.calls.extract_if(.., |call| call.id == id) {
                place.kept_until = place.kept_until.max(self.now + call.keep_ms.unwrap_or(0));
            }
        }
    }
}

/// The rules, stepped only on a request or when they ask for it, with a replica fed by their changes.
#[derive(Default)]
struct Real {
    holds: Holds,
    replica: Holds,
    queue: Queue,
    fences: Fences,
    releases: RecentReleases,
    wake_at: Option<Millis>,
    tickets: BTreeMap<u64, (u8, Ticket)>,
    answers: BTreeMap<u64, (Millis, Seen)>,
    messages: Vec<(Millis, u8)>,
    highest_fence: i64,
}

impl Real {
    fn step<T>(&mut self, model: &Model, decide: impl FnOnce(&mut Lock) -> T) -> T {
        let conditions = Conditions {
            now: model.now,
            // With a clock that stands still, fences count from 1 as the model's do.
            now_us: 0,
            replica_is_late: false,
            grace_left_ms: (model.grace_until - model.now).max(0),
            obstacle: None,
            max_waiters: MAX_WAITERS,
            max_depth: MAX_DEPTH,
        };
        let mut effects = Effects::default();
        let mut lock = Lock {
            name: Name { db: 0, key: b"key" },
            holds: &mut self.holds,
            queue: &mut self.queue,
            fences: &self.fences,
            releases: &mut self.releases,
            conditions: &conditions,
            effects: &mut effects,
        };
        lock.settle();
        let outcome = decide(&mut lock);
        self.wake_at = lock.next_step_at();
        self.commit(effects, model.now);
        outcome
    }

    fn commit(&mut self, effects: Effects, now: Millis) {
        for change in &effects.changes {
            if let Change::Began { hold, .. } = change {
                assert!(hold.fence.0 > self.highest_fence, "fences must rise");
                self.highest_fence = hold.fence.0;
            }
        }
        if !effects.changes.is_empty() {
            let mut payload = Vec::new();
            format::encode_changes(&effects.changes, &mut payload);
            format::decode_changes(&payload).unwrap().into_iter().for_each(|record| record.apply(&mut self.replica));
        }
        self.messages.extend(effects.messages.iter().map(|message| (now, message.token.bytes()[0])));
        for (Connection(id), answer) in effects.answers {
            let seen = match answer {
                Answer::Renewed(_) => panic!("the rules block no renewal"),
                Answer::Granted(fence) => Seen::Number(fence.0),
                Answer::TimedOut | Answer::Cancelled => Seen::Nil,
                Answer::Refused(refusal) => refusal.into(),
            };
            assert!(self.tickets.remove(&id).is_some(), "a call is answered once");
            self.answers.insert(id, (now, seen));
        }
    }

    fn ask<T: Into<i64>>(&mut self, model: &Model, decide: impl FnOnce(&mut Lock) -> Result<T, Refusal>) -> Seen {
        self.step(model, decide).map_or_else(Seen::from, |number| Seen::Number(number.into()))
    }
}

fn run(op: Op, id: u64, real: &mut Real, model: &mut Model) {
    match op {
        Op::Acquire { token, terms, block_ms, keep_ms, notify } => {
            let block = block_ms.map(|block_ms| (Connection(id), block_ms));
            let request = Acquire {
                token: &[token],
                terms,
                block,
                keep_place_ms: keep_ms,
                notify: notify.then_some(b"name"),
                holding: Vec::new(),
                mailbox: None,
            };
            let (would_wait, acquired) = real.step(model, |lock| (lock.would_wait(&request), lock.acquire(&request)));
            let waits = matches!((acquired, keep_ms), (Ok(Acquired::Blocked(..)), _) | (Ok(Acquired::Busy), Some(_)));
            assert_eq!(would_wait, waits);
            let seen = match acquired {
                Ok(Acquired::Granted(fence)) => Seen::Number(fence.0),
                Ok(Acquired::Busy) => Seen::Nil,
                Ok(Acquired::Blocked(_, ticket)) => {
                    real.tickets.insert(id, (token, ticket));
                    Seen::Waiting
                }
                Err(refusal) => refusal.into(),
            };
            assert_eq!(seen, model.acquire(id, token, terms, (block_ms, keep_ms), notify));
        }
        Op::Release { token, depth, fence_age, min_hold_ms } => {
            let fence = fence_age.map(|age| model.last_fence - age);
            let seen = real.ask(model, |lock| {
                lock.release(&Release { token: &[token], depth, fence: fence.map(Fence), min_hold_ms })
            });
            assert_eq!(seen, model.release(token, depth, fence, min_hold_ms));
        }
        Op::Renew { token, ttl_ms } => {
            assert_eq!(
                real.ask(model, |lock| lock.renew(&Renew {
                    token: &[token],
                    ttl_ms,
                    fence: None,
                    tie: None,
                    replicas: None,
                    mailbox: None
                })),
                model.renew(token, ttl_ms)
            );
        }
        Op::Cancel { token } => assert_eq!(real.ask(model, |lock| lock.cancel(&[token])), model.cancel(token)),
        Op::Downgrade { token } => {
            assert_eq!(real.ask(model, |lock| lock.downgrade(&[token], None).map(|()| 0)), model.downgrade(token));
        }
        Op::HangUp { nth } => {
            let Some((&id, &(token, ticket))) = real.tickets.iter().nth(nth) else { return };
            real.tickets.remove(&id);
            real.queue.hang_up(&[token], ticket, model.now);
            real.step(model, |_| ());
            model.hang_up(id);
        }
        Op::ForceUnlock => {
            (real.holds, real.replica, model.holds) = Default::default();
            real.step(model, |_| ());
        }
        Op::StartGrace(ms) => {
            model.grace_until = model.grace_until.max(model.now + ms);
            real.step(model, |_| ());
        }
        Op::Pass(ms) => {
            for _ in 0..ms {
                model.now += 1;
                model.settle();
                if real.wake_at.is_some_and(|at| at <= model.now) {
                    real.step(model, |_| ());
                }
            }
        }
    }
    model.settle();
}

fn compare(real: &Real, model: &Model) {
    let live: Vec<Hold> = real.holds.iter().filter(|hold| hold.is_live(model.now)).cloned().collect();
    let has_mode = |mode| live.iter().any(|hold| hold.mode == mode);
    assert!(!has_mode(Mode::EXCLUSIVE) || live.len() == 1, "a writer is alone");
    assert!(!has_mode(Mode::limited(2)) || live.len() <= 2, "never more than LIMIT");
    assert_eq!(live, model.holds);
    assert!(real.replica.iter().eq(real.holds.iter()), "the changes rebuild the value");
    assert_eq!(real.queue.len(), model.places.len());
    assert_eq!(real.answers, model.answers, "waiters are answered in order, and in the right millisecond");
    assert_eq!(real.messages, model.messages);
}

proptest! {
    #![proptest_config(Config { cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_rules_agree_with_the_model(ops in proptest::collection::vec(op(), 1..80)) {
        let (mut real, mut model) = (Real::default(), Model::default());
        let clear_up = (0..6).map(|token| Op::Cancel { token }).chain([Op::ForceUnlock]);
        for (id, op) in (0..).zip(ops.into_iter().chain(clear_up)) {
            run(op, id, &mut real, &mut model);
            compare(&real, &model);
        }
        prop_assert!(real.holds.is_empty() && real.queue.is_empty() && real.tickets.is_empty());
        prop_assert_eq!((real.wake_at, real.queue.next_alarm()), (None, None));
    }
}

#[test]
fn a_mass_lapse_is_worked_off_in_slices() {
    let (mut real, mut model) = (Real::default(), Model::default());
    let terms = Terms {
        ttl_ms: 1,
        mode: Mode::EXCLUSIVE,
        permit_limit: 0,
        depth: None,
        max_hold_ms: None,
        tie: None,
        replicas: None,
    };
    for token in 0..100_000u32 {
        let id = real.queue.join(&token.to_le_bytes(), &terms, 0);
        real.queue.keep(id, 10);
    }
    model.now = 10;
    real.step(&model, |_| ());
    assert!((99_000..100_000).contains(&real.queue.len()));
    while real.wake_at.is_some_and(|at| at <= model.now) {
        real.step(&model, |_| ());
    }
    assert!(real.queue.is_empty());
}
