//! Sends a client's command, and checks its reply.

use crate::action::{Ask, Command, Verb};
use crate::dispatch::{self, Caller, Reply};
use crate::future::turn_comes;
use crate::ledger::Line;
use crate::node::{KeyIndex, Ownership, Stored};
use crate::waiters::{Call, Waiter};
use crate::world::World;
use lock_core::command::Error;
use lock_core::lock::{Fence, Millis, Mode, Refusal, Token};

impl World<'_> {
    pub fn send(&mut self, command: &Command) {
        let Command { key, token, is_in_multi, .. } = *command;
        let connection = self.connections[command.connection];
        // Time passes before the command and not in it, so that its reply can be checked to the millisecond.
        self.clock.pass(self.clock.open_us.get());
        let is_read = matches!(command.verb, Verb::Held | Verb::Info | Verb::Top);
        let is_let_in = if is_read { self.primary.serves(key) } else { self.primary.takes_writes(key) };
        if !is_let_in || self.calls.values().any(|call| call.connection == Some(connection)) {
            return;
        }
        let before =
            self.locks[key].ledger.line(token.as_bytes()).filter(|_| !self.primary.is_past_expiry(key)).cloned();
        let line = command.line(before.as_ref().map_or(1, |line| line.hold.fence.0));
        // A waiter can be granted and released in one step, which leaves no trace in a write-back.
        let is_untraced = before.is_some() || self.locks[key].evicted_us.is_some();
        if let Some(waiter) = self.locks[key].waiters.get(token.as_bytes()) {
            waiter.may_leave |=
                matches!((&command.verb, is_untraced), (Verb::Cancel, _) | (Verb::Release { .. }, true));
        }
        let had_place = self.locks[key].waiters.get(token.as_bytes()).is_some();
        let open_us = self.clock.open_us.replace(0);
        let reply = dispatch::run(&self.primary, Caller { connection, is_in_multi }, key, &line);
        self.clock.open_us.set(open_us);
        self.absorb(Some(command));
        if reply == Reply::Joined {
            return self.coverage.count("copies that joined a call");
        } else if matches!(
            (&command.verb, &reply),
            (Verb::Release { .. }, Reply::Number(_)) | (Verb::Downgrade, Reply::Ok)
        ) {
            self.primary.unreported.borrow_mut().excuse(|other, _| other.bytes() == token.as_bytes());
        }
        self.check_memory_limit(command, had_place || before.is_some(), &reply);

        let now = self.clock.now();
        match (&command.verb, &reply) {
            (Verb::Acquire(ask), _) => self.acquired(command, ask, &reply),
            (Verb::Renew(ttl_ms), Reply::Number(_)) => {
                self.confirm_lease(command, *ttl_ms, before.as_ref().map(|line| line.hold.fence))
            }
            (Verb::Release { min_hold_ms: Some(min_ms), .. }, Reply::Number(0)) => {
                self.check_min_hold(key, before.as_ref(), *min_ms)
            }
            (Verb::Held | Verb::Info | Verb::Call, _) => self.check_reading(command, &reply),
            (Verb::Top, _) => {
                let in_db = self.locks.chunks(self.primary.keys_per_db()).nth(self.primary.name(key).db as usize);
                let longest = in_db.into_iter().flatten().map(|lock| lock.waiters.0.len() as i64).max();
                assert_eq!(Some(reply), longest.map(Reply::Number));
                return;
            }
            _ => {}
        }
        if let Some(before) = before.filter(|line| line.is_abandoned() && line.hold.is_live(now) && !is_read) {
            let is_kept =
                self.locks[key].ledger.line(token.as_bytes()).is_some_and(|line| line.hold.fence == before.hold.fence);
            assert!(!is_kept || matches!(reply, Reply::Error(_)), "{before:?} is still used, with the reply {reply:?}");
        }
    }

    /// At the limit an ACQUIRE gets nothing new, and a waiter that asks again is not refused unless it adds a second call.
    fn check_memory_limit(&mut self, command: &Command, was_known: bool, reply: &Reply) {
        let applies = self.primary.is_at_memory_limit && matches!(command.verb, Verb::Acquire(_));
        let (lock, token) = (&mut self.locks[command.key], command.token.as_bytes());
        if *reply == Reply::Error(Refusal::OutOfMemory.into()) {
            let only_waits = lock.waiters.get(token).is_some() && lock.ledger.line(token).is_none();
            let is_own = |call: &Call| (call.key, call.token) == (command.key, command.token);
            let is_second = matches!(&command.verb, Verb::Acquire(ask) if ask.block_ms.is_some())
                && self.calls.values().any(is_own);
            assert!(applies && (!only_waits || is_second), "{command:?} gets OOM");
            self.coverage.count("calls refused at the memory limit");
        } else {
            assert!(
                !applies || was_known || matches!(reply, Reply::Error(_)),
                "a newcomer gets {reply:?} at the limit"
            );
        }
    }

    fn acquired(&mut self, command: &Command, ask: &Ask, reply: &Reply) {
        let Command { key, token, .. } = *command;
        let now = self.clock.now();
        match *reply {
            Reply::Number(fence) => return self.confirm_lease(command, ask.ttl_ms, Some(Fence(fence))),
            Reply::Error(Error::Deadlock(_)) => return self.check_verdict(key, token, ask, false),
            Reply::Error(_) | Reply::Ok | Reply::Joined => return,
            Reply::Nil => {}
            Reply::Blocked(handle) => {
                let call = Call {
                    connection: command.mailbox.is_none().then_some(self.connections[command.connection]),
                    key,
                    token,
                    ask: ask.clone(),
                    tie: (command.renews.then_some(ask.ttl_ms), command.releases),
                    timeout: ask.block_ms.filter(|ms| *ms > 0).map(|ms| (now + ms, now + ms + 1)),
                    has_hung_up: false,
                    clock_steps: self.clock_steps,
                };
                self.calls.insert(handle, call);
            }
        }
        let waits = *reply != Reply::Nil || ask.keep_ms.is_some();
        let Some(waiter) = self.locks[key].waiters.get(token.as_bytes()) else {
            return assert!(!waits, "it has no place");
        };
        waiter.permit_limit = ask.permit_limit;
        if let Some(keep_ms) = ask.keep_ms {
            waiter.kept_until = waiter.kept_until.max(if *reply == Reply::Nil { now + keep_ms } else { 0 });
            waiter.standing_ms = ask.notifies.then_some(keep_ms.min(ask.ttl_ms)).or(waiter.standing_ms);
        }
        if waits && !ask.holding.is_empty() {
            waiter.holding.clone_from(&ask.holding);
            self.check_verdict(key, token, ask, true);
        }
    }

    fn confirm_lease(&mut self, command: &Command, ttl_ms: Millis, fence: Option<Fence>) {
        let (ledger, now) = (&mut self.locks[command.key].ledger, self.clock.now());
        let hold = ledger.line(command.token.as_bytes()).expect("a holder's hold has been replicated").hold.clone();
        assert!(hold.deadline >= hold.cap.min(now + ttl_ms), "the lease of {hold:?} is too short");
        assert!(
            matches!(command.verb, Verb::Renew(_)) || Some(hold.fence) == fence,
            "the reply is not the fence of {hold:?}"
        );
        self.primary.unreported.borrow_mut().report(hold.fence);
        let tie = (command.renews.then_some(ttl_ms), command.releases);
        ledger.tie(hold.fence, self.connections[command.connection], tie, now);
    }

    fn check_min_hold(&mut self, key: KeyIndex, before: Option<&Line>, min_ms: Millis) {
        let now = self.clock.now();
        let Some(Line { hold, .. }) = before.filter(|line| line.hold.is_live(now) && !line.is_abandoned()) else {
            return;
        };
        let until = hold.cap.min(hold.granted_at + min_ms);
        let mut stand_ins = self.locks[key].ledger.holds().filter(|other| other.is_stand_in());
        if stand_ins.any(|other| (other.fence, other.mode, other.deadline) == (hold.fence, hold.mode, until)) {
            return self.coverage.count("locks kept closed by MINHOLD");
        }
        assert!(until <= now, "{hold:?} leaves its lock open");
    }

    fn check_reading(&self, command: &Command, reply: &Reply) {
        if *reply == Reply::Error(Refusal::WrongType.into()) {
            return assert!(
                self.primary.keys[command.key].borrow().as_ref().is_some_and(|stored| stored.holds().is_none())
            );
        }
        let can_release = self.primary.takes_writes(command.key);
        let counts = |line: &&Line| !(self.primary.is_past_expiry(command.key) || (line.is_abandoned() && can_release));
        let mut lines = self.locks[command.key].ledger.live(self.clock.now()).filter(counts);
        let is_own = |line: &&Line| line.hold.token.bytes() == command.token.as_bytes();
        match command.verb {
            Verb::Info => assert_eq!(*reply, Reply::Number(lines.count() as i64)),
            Verb::Held => {
                assert_eq!(*reply, Reply::Number(lines.find(is_own).map_or(0, |line| line.hold.depth.into())))
            }
            _ => assert_eq!(
                *reply == Reply::Ok,
                lines.find(is_own).is_some_and(|line| line.hold.mode == Mode::EXCLUSIVE)
            ),
        }
    }

    fn check_verdict(&mut self, key: KeyIndex, token: &'static str, ask: &Ask, was_let_wait: bool) {
        let (primary, now) = (&self.primary, self.clock.now());
        let is_stale = |key: KeyIndex| {
            let is_cut_short =
                primary.is_past_expiry(key) && primary.keys[key].borrow().as_ref().and_then(Stored::holds).is_some();
            self.locks[key].has_changed_unseen || is_cut_short || primary.slots[key] != Ownership::Ours
        };
        if primary.is_cluster && (0..self.locks.len()).any(is_stale) {
            return;
        }
        let present = |key: KeyIndex| {
            let lines =
                self.locks[key].ledger.live(now).filter(|line| !line.is_abandoned() && !primary.is_past_expiry(key));
            let lasts = |waiter: &&Waiter| {
                primary.engine.peek(primary.name(key), |queue, _| {
                    queue.place_of(waiter.token.bytes()).is_some_and(|place| place.lasts_past(now))
                })
            };
            (
                lines.map(|line| line.hold.clone()).collect(),
                self.locks[key].waiters.0.iter().filter(lasts).cloned().collect(),
            )
        };
        let mut locks: Vec<(_, Vec<Waiter>)> = (0..self.locks.len()).map(present).collect();
        let queue = &mut locks[key].1;
        let at = queue.iter().position(|waiter| waiter.token.bytes() == token.as_bytes()).unwrap_or(queue.len());
        let (mode, permit_limit, holding) = (ask.mode, ask.permit_limit, ask.holding.clone());
        let own = Waiter {
            token: Token::new(token.as_bytes()),
            joined: (0, now),
            mode,
            permit_limit,
            kept_until: 0,
            standing_ms: None,
            holding,
            may_leave: false,
        };
        queue.splice(at..queue.len().min(at + 1), [own]);
        let spans_locks = locks
            .iter()
            .enumerate()
            .any(|(other, (_, queue))| other != key && queue.iter().any(|waiter| !waiter.holding.is_empty()));
        assert_eq!(turn_comes(locks.clone(), key, token), was_let_wait, "whether its turn comes, in {locks:#?}");
        self.coverage.count(match (was_let_wait, spans_locks) {
            (true, _) => "waits with HOLDING",
            (false, true) => "deadlocks among several queues",
            (false, false) => "deadlocks in one queue",
        });
    }
}
