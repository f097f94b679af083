//! A primary, its replica and their clients, and the checks that follow everything the engine does.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::action::{CONNECTIONS, Command, Profile, Verb};
use crate::episode::Coverage;
use crate::ledger::{Bond, Ledger, Line, fits};
use crate::node::{Clock, Happening, KeyIndex, Node, Outage, Ownership, Stored, Value};
use crate::polls::Deed;
use crate::waiters::{Call, Waiter, Waiters};
use lock_core::command::settings::{Setting, Settings};
use lock_core::lock::format::{self, Record};
use lock_core::lock::{Answer, Connection, Fence, Hold, Millis, Refusal, Token};

#[derive(Clone, Default)]
pub struct Known {
    pub ledger: Ledger,
    pub waiters: Waiters,
    /// Since when it has been evicted, on the steady clock.
    pub evicted_us: Option<i64>,
    /// It has changed in a way that the engine learns of only by looking.
    pub has_changed_unseen: bool,
    /// What another node has of it, and whether a calm has passed since it left.
    pub away: Option<(Option<Stored>, bool)>,
}

impl Known {
    /// A waiter for whom RESTORE or the like has brought a hold re-enters that in its turn.
    fn excuse_holder(&mut self, token: &[u8]) {
        if let Some(waiter) = self.waiters.get(token).filter(|_| self.ledger.line(token).is_some()) {
            waiter.may_leave = true;
        }
    }
}

/// A grant in a box.
#[derive(Debug)]
pub struct Boxed {
    key: KeyIndex,
    token: &'static str,
    fence: Fence,
    /// A poll must report a lease until then, if the hold is still there.
    pub promised: Millis,
}

pub struct World<'a> {
    pub clock: Rc<Clock>,
    pub primary: Node,
    pub replica: Node,
    pub locks: Vec<Known>,
    pub connections: [Connection; CONNECTIONS],
    /// By handle.
    pub calls: BTreeMap<usize, Call>,
    pub boxed: BTreeMap<usize, Boxed>,
    /// Holds that began for an absent waiter, who has not been told.
    pub untold: Vec<Token>,
    pub highest_fence: Fence,
    /// The highest that the replica has been sent or has loaded.
    pub replica_fence: Fence,
    pub primary_since_us: i64,
    pub outage_ended_us: i64,
    pub next_heartbeat_us: i64,
    pub clock_steps: u32,
    /// The count of steps at the last heartbeat.
    pub mended_clock_steps: u32,
    pub coverage: &'a mut Coverage,
}

impl<'a> World<'a> {
    pub fn new(profile: &Profile, coverage: &'a mut Coverage) -> Self {
        let clock = Clock::new(profile.open_us);
        let node = |is_primary| Node {
            is_primary,
            is_cluster: profile.is_cluster,
            may_evict: profile.may_evict,
            ..Node::new(&clock, profile.dbs, profile.keys_per_db, Settings::default())
        };
        let mut last_connection = 0..;
        Self {
            primary: node(true),
            replica: node(false),
            locks: vec![Known::default(); profile.dbs * profile.keys_per_db],
            connections: [(); CONNECTIONS].map(|()| Connection(last_connection.next().unwrap_or_default())),
            calls: BTreeMap::new(),
            boxed: BTreeMap::new(),
            untold: Vec::new(),
            highest_fence: Fence(0),
            replica_fence: Fence(0),
            primary_since_us: 0,
            outage_ended_us: 0,
            next_heartbeat_us: 0,
            clock_steps: 0,
            mended_clock_steps: 0,
            clock,
            coverage,
        }
    }

    pub fn grace_end_us(&self) -> i64 {
        self.primary_since_us + self.primary.settings.get(Setting::GraceMs) * 1000
    }

    /// A new connection takes its place.
    pub fn close(&mut self, connection: usize) {
        let closed = self.connections[connection];
        self.connections[connection].0 += CONNECTIONS as u64;
        if self.primary.watches_connections.get() {
            self.primary.engine.closed(&self.primary, closed);
        }
        if let Some(call) = self.calls.values_mut().find(|call| call.connection == Some(closed)) {
            call.has_hung_up = true;
            self.primary.engine.hung_up(&self.primary, closed);
        }
        self.locks.iter_mut().for_each(|lock| lock.ledger.close(closed));
        self.absorb(None);
    }

    pub fn act(&mut self, deed: Deed, choice: usize) {
        self.primary.act(deed, choice).inspect(|what| self.coverage.count(what));
        self.absorb(None);
    }

    /// Goes through what the engine has just done, in a command or otherwise, and feeds the replica.
    pub fn absorb(&mut self, command: Option<&Command>) {
        let latest = self.clock.now().max(self.clock.latest_us.take() / 1000);
        for (at, happening) in self.primary.take_happenings() {
            match happening {
                Happening::OpenedToWrite(key) => self.locks[key].has_changed_unseen = false,
                Happening::Expired(key) => {
                    if self.replica.keys[key].borrow().as_ref().is_some_and(|stored| stored.holds().is_none()) {
                        self.locks[key].waiters.excuse_all();
                    }
                    self.locks[key].ledger = Ledger::default();
                    self.replica.unlink(key);
                }
                Happening::Replicated(key, change) => self.replicated(key, &change, command, (at, latest)),
                Happening::ReplicatedVerbatim(key) => {
                    self.passed_on(key, command.expect("only a command is passed on"), at)
                }
                Happening::Answered(handle, answer) => self.answered(handle, answer, command, at),
                Happening::Delivered(handle, until) => self.delivered(handle, until, at),
                Happening::Dropped(handle) => drop(self.boxed.remove(&handle)),
                Happening::Lapsed(handle) => {
                    self.primary.unreported.borrow_mut().lapse(handle);
                    self.calls.entry(handle).and_modify(|call| call.has_hung_up = true);
                    self.boxed.remove(&handle);
                }
                Happening::Published(token) => {
                    self.primary.unreported.borrow_mut().excuse(|other, _| *other == token);
                    self.untold.iter().position(|untold| *untold == token).map(|at| self.untold.remove(at));
                    self.locks.iter_mut().for_each(|lock| lock.excuse_holder(token.bytes()));
                }
                Happening::Logged(_) => {}
                Happening::AskedForAcks | Happening::ToldReplicas(_) => panic!("the engine knows of no replica"),
            }
        }
        self.replica.happenings.borrow_mut().clear();
        if let Some(lock) = command.filter(|command| command.is_in_multi).map(|command| &mut self.locks[command.key]) {
            // Their messages come after EXEC.
            lock.ledger.clone().holds().for_each(|hold| lock.excuse_holder(hold.token.bytes()));
        }
        (0..self.locks.len()).for_each(|key| self.check_lock(key, command, latest));
    }

    fn replicated(&mut self, key: KeyIndex, change: &[u8], command: Option<&Command>, (at, latest): (Millis, Millis)) {
        let records = format::decode_changes(change).expect("a change can be read");
        let has_permits = records.iter().any(|record| matches!(record, Record::Put(hold) if hold.mode.permits() > 0));
        assert_eq!(change[0], 1 + u8::from(has_permits), "only PERMITS needs format 2");
        self.replay(key, |replica| {
            replica.engine.replay_change(replica, replica.name(key), change).expect("it was read")
        });
        if self.locks[key].evicted_us.is_some() {
            // A write-back is the whole value, so what ended in that step goes unmentioned.
            let is_put = |line: &Line, record: &Record| matches!(record, Record::Put(hold) if line.is_of(hold));
            let is_mentioned = |line: &Line| records.iter().any(|record| is_put(line, record));
            self.locks[key].ledger.0.retain(|line| is_mentioned(line) || !may_end(&self.primary, line, command, at));
        }
        for record in records {
            match record {
                Record::Put(hold) => self.put(key, hold, command, (at, latest)),
                Record::Drop(token) => self.dropped(key, &token, command, at),
            }
        }
    }

    fn passed_on(&mut self, key: KeyIndex, command: &Command, at: Millis) {
        assert!(
            matches!(command.verb, Verb::Release { min_hold_ms: None, .. }),
            "replaying this would lose its MINHOLD"
        );
        self.replay(key, |replica| replica.engine.replay_release(replica, replica.name(key), command.token.as_bytes()));
        self.dropped(key, &Token::new(command.token.as_bytes()), Some(command), at);
    }

    fn replay(&mut self, key: KeyIndex, apply: impl FnOnce(&Node)) {
        let open_us = self.clock.open_us.replace(0);
        self.replica.command.set(Some((key, false)));
        apply(&self.replica);
        self.replica.command.set(None);
        self.clock.open_us.set(open_us);
    }

    fn dropped(&mut self, key: KeyIndex, token: &Token, command: Option<&Command>, at: Millis) {
        let Some(line) = self.locks[key].ledger.remove(token) else { return };
        assert!(may_end(&self.primary, &line, command, at), "{line:?} is ended for no reason");
        self.coverage.count(match () {
            () if line.is_abandoned() => "holds released by a close",
            () if line.hold.is_live(at) && command.is_none() => "holds released by a lapse",
            () => "holds ended otherwise",
        });
    }

    fn put(&mut self, key: KeyIndex, hold: Hold, command: Option<&Command>, (at, latest): (Millis, Millis)) {
        self.replica_fence = self.replica_fence.max(hold.fence);
        let is_caller = command.is_some_and(|command| command.token.as_bytes() == hold.token.bytes());
        let ledger = &mut self.locks[key].ledger;
        if let Some(line) = ledger.0.iter_mut().find(|line| line.is_of(&hold)) {
            let is_waiting =
                self.calls.values().any(|call| call.key == key && call.token.as_bytes() == hold.token.bytes());
            return update(line, hold, is_caller || is_waiting, command.is_none(), latest);
        }
        if !hold.is_stand_in() {
            self.begun(key, &hold, command.filter(|_| is_caller), (at, latest));
        }
        self.locks[key].ledger.0.push(Line { hold, bond: None });
    }

    fn begun(&mut self, key: KeyIndex, hold: &Hold, command: Option<&Command>, (at, latest): (Millis, Millis)) {
        assert!(hold.fence > self.highest_fence, "the fence of {hold:?} does not rise");
        self.highest_fence = hold.fence;
        assert!(self.grace_end_us() <= self.clock.steady_us.get(), "{hold:?} begins in a grace period");
        let Known { ledger, waiters, .. } = &mut self.locks[key];
        let waiter = waiters.get(hold.token.bytes()).cloned();
        let asked = command.and_then(|command| if let Verb::Acquire(ask) = &command.verb { Some(ask) } else { None });
        let permit_limit = asked.map(|ask| ask.permit_limit).max(waiter.as_ref().map(|waiter| waiter.permit_limit));
        let permit_limit = permit_limit.unwrap_or_else(|| panic!("nobody asked for {hold:?}"));
        let others = ledger.live(at).map(|line| &line.hold);
        assert!(fits(others, hold.mode, permit_limit), "A SECOND HOLDER: {hold:?} beside {ledger:?}");

        let calls = &self.calls;
        let own = calls.iter().filter(|(_, call)| call.key == key && call.token.as_bytes() == hold.token.bytes());
        self.primary.unreported.borrow_mut().begin(key, hold, own.map(|(handle, _)| *handle));
        let is_blocked =
            |token: &Token| calls.values().any(|call| call.key == key && call.token.as_bytes() == token.bytes());
        let will_block = |call: &Call| !call.has_hung_up && call.timeout.is_none_or(|(early, _)| early > at);
        let is_owed = |waiter: &Waiter| {
            waiter.kept_until > latest
                || calls
                    .values()
                    .any(|call| call.key == key && call.token.as_bytes() == waiter.token.bytes() && will_block(call))
        };
        waiters.check_turn(&hold.token, |waiter| is_owed(waiter) && ledger.line(waiter.token.bytes()).is_none());
        if asked.is_none() && !is_blocked(&hold.token) {
            let (asked_ms, lease_ms) = (waiter.and_then(|waiter| waiter.standing_ms), hold.deadline - hold.granted_at);
            // A write-back shows only how the step ended, which may be with a RENEW of the new hold.
            let is_renewed = command.is_some_and(|command| matches!(command.verb, Verb::Renew(ms) if ms == lease_ms));
            let is_right = asked_ms.is_some_and(|ms| ms == lease_ms || (is_renewed && ms < lease_ms));
            assert!(is_right, "{hold:?} begins in its absence, with a place that asked for {asked_ms:?} ms");
            self.untold.push(hold.token.clone());
            self.coverage.count("holds begun for NOTIFY");
        }
    }

    fn answered(&mut self, handle: usize, answer: Answer, command: Option<&Command>, at: Millis) {
        let call = self.calls.remove(&handle).expect("a call is answered once");
        let lock = &mut self.locks[call.key];
        if matches!(answer, Answer::Granted(_) | Answer::Refused(Refusal::TooDeep | Refusal::HoldHasOtherMode)) {
            lock.excuse_holder(call.token.as_bytes());
        }
        match answer {
            Answer::Granted(fence) => {
                // The step that granted it may have gone on to run its token's RELEASE.
                let is_held = lock.ledger.line(call.token.as_bytes()).is_some_and(|line| line.hold.fence == fence);
                assert!(
                    (is_held || asks_to_end(command, call.token.as_bytes())) && !call.has_hung_up,
                    "{call:?} is told of a hold that it does not have"
                );
                if let Some(connection) = call.connection {
                    lock.ledger.tie(fence, connection, call.tie, at);
                    self.primary.unreported.borrow_mut().report(fence);
                } else {
                    // RESTORE makes copies of a hold, and the end of any counts as the end of all.
                    let mut copies =
                        self.locks.iter().flat_map(|lock| lock.ledger.holds()).filter(|hold| hold.fence == fence);
                    let only = copies.next().filter(|_| copies.next().is_none());
                    let promised = only.map_or(0, |hold| hold.deadline.min(at + call.ask.ttl_ms - 1));
                    self.boxed.insert(handle, Boxed { key: call.key, token: call.token, fence, promised });
                }
                self.coverage.count("blocked calls granted");
            }
            Answer::TimedOut | Answer::Refused(Refusal::GrantsStopped) => {
                assert!(call.timeout.is_some_and(|(early, _)| early < at), "{call:?} times out early");
                if let Some((waiter, keep_ms)) =
                    lock.waiters.get(call.token.as_bytes()).zip(call.ask.keep_ms).filter(|_| answer == Answer::TimedOut)
                {
                    waiter.kept_until = waiter.kept_until.max(at + keep_ms);
                }
                self.coverage.count("blocked calls timed out");
            }
            Answer::Cancelled => {
                let is_cancelled = lock.waiters.get(call.token.as_bytes()).is_some_and(|waiter| waiter.may_leave);
                assert!(call.has_hung_up || is_cancelled, "nobody cancelled {call:?}");
            }
            Answer::Renewed(_) => panic!("a renewal waits, with no replica and no file to wait for"),
            Answer::Refused(_) => self.coverage.count("blocked calls refused"),
        }
    }

    /// The ledger's holds do not conflict or shrink, so neither do leases that lie within them.
    fn delivered(&mut self, handle: usize, until: Option<Millis>, at: Millis) {
        let boxed @ Boxed { key, token, fence, promised } = &self.boxed[&handle];
        let (lock, mut unreported) = (&self.locks[*key], self.primary.unreported.borrow_mut());
        let hold = lock.ledger.line(token.as_bytes()).map(|line| &line.hold).filter(|hold| hold.fence == *fence);
        let is_short = hold.is_some() && *promised > at && until < Some(promised - 1);
        let is_long = until > hold.map(|hold| hold.deadline) && lock.away.is_none();
        assert!(!is_short && !is_long, "{boxed:?} is reported until {until:?}, at {at}, with {hold:?}");
        if until.is_some() {
            unreported.report(*fence);
            self.coverage.count("leases reported by a poll");
        } else {
            unreported.excuse(|_, other| other == *fence);
        }
    }

    fn check_lock(&mut self, key: KeyIndex, command: Option<&Command>, latest: Millis) {
        let (primary, calls, lock) = (&self.primary, &self.calls, &mut self.locks[key]);
        let (stored, copy) = (primary.keys[key].borrow(), self.replica.keys[key].borrow());
        let holds = stored.as_ref().and_then(Stored::holds);
        let agrees = holds.map(|holds| holds.iter()).into_iter().flatten().eq(copy
            .as_ref()
            .and_then(Stored::holds)
            .into_iter()
            .flat_map(|holds| holds.iter()));
        let expiry = |stored: &Option<Stored>| stored.as_ref().map(|stored| stored.expiry);
        assert!(agrees && expiry(&stored) == expiry(&copy), "the primary has {stored:?}, and the replica {copy:?}");

        if primary.outage == Outage::ClusterDown {
            lock.ledger.leave_renewals_out(latest);
        }
        let is_obstacle = |stored: &Stored| match stored.value {
            Value::Lock(_) => false,
            Value::String => !primary.settings.limits().strings_are_locks,
            Value::Other => true,
        };
        if primary.outage == Outage::ClusterDown
            || primary.slots[key] != Ownership::Ours
            || stored.as_ref().is_some_and(is_obstacle)
        {
            lock.waiters.excuse_all();
        }
        primary.engine.peek(primary.name(key), |queue, evicted| {
            if evicted.is_none() && lock.evicted_us.take().is_some() {
                let is_kept = |line: &Line| holds.is_some_and(|holds| holds.get(line.hold.token.bytes()).is_some());
                lock.ledger.0.retain(|line| is_kept(line) || !may_end(primary, line, command, latest));
            }
            lock.ledger.check_stored(holds.or(evicted));
            let is_blocked = |call: &&Call| call.key == key && !call.has_hung_up;
            for call in calls.values().filter(is_blocked) {
                let is_queued = queue.place_of(call.token.as_bytes()).is_some_and(|place| place.has_blocked_call());
                assert!(is_queued, "{call:?} is in no queue, and will never be answered");
            }
            let caller = command.filter(|command| command.key == key).map(|command| command.token);
            lock.waiters.follow(queue, caller, latest);
        });
    }
}

fn may_end(node: &Node, line: &Line, command: Option<&Command>, now: Millis) -> bool {
    line.is_abandoned()
        || !line.hold.is_live(now)
        || asks_to_end(command, line.hold.token.bytes())
        || node.unreported.borrow().may_release(line.hold.fence)
}

fn asks_to_end(command: Option<&Command>, token: &[u8]) -> bool {
    command.is_some_and(|command| {
        command.token.as_bytes() == token && matches!(command.verb, Verb::Release { .. } | Verb::Cancel)
    })
}

/// A hold changes only at its token's request, or by AUTORENEW, and its lease never shortens.
fn update(line: &mut Line, hold: Hold, is_asked: bool, is_timer: bool, now: Millis) {
    let mut is_renewal = false;
    if let Some(Bond::Tied { renew_ms: Some(_), renewed_by, .. }) = &mut line.bond
        && is_timer
    {
        (is_renewal, *renewed_by) = (true, now.max(*renewed_by));
    }
    let may_change = (is_asked || is_renewal) && !line.is_abandoned();
    assert!(hold == line.hold || may_change, "{line:?} becomes {hold:?} for no reason");
    assert!((line.hold.deadline..=line.hold.cap).contains(&hold.deadline), "{line:?} gets the lease of {hold:?}");
    line.hold = hold;
}
