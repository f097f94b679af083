//! Follows each ACQUIRE and RENEW to its answer, and checks that the answer is true and in time.

use super::clients::{Sent, Verb};
use super::leases::Lease;
use super::setup::{LONG_LEASE_MS, Persistence};
use super::world::World;
use crate::mailboxes::is_lease;
use crate::node::KeyIndex;
use lock_core::engine::{Offset, guard_file};
use lock_core::lock::{Answer, Connection, Hold, Millis, Mode, Refusal};

const CONFIRM_MS: Millis = 1000;
/// Rounding to milliseconds, and the timer's allowance for jitter.
const SLACK_MS: Millis = 5;

#[derive(Debug)]
pub struct Call {
    pub machine: usize,
    pub handle: usize,
    pub connection: Connection,
    pub sent: Sent,
    /// Or its box has lapsed.
    pub has_hung_up: bool,
    pub grant: Option<Grant>,
    block_end: Millis,
    /// Its token has given the lock up on another server, so it ignores the answer.
    is_given_up: bool,
}

/// The change that a call is to report.
#[derive(Debug)]
pub struct Grant {
    /// As it is now.
    pub hold: Hold,
    at: Millis,
    /// The hold's deadline then, and the least that the call's answer promises.
    pub deadline: Millis,
    pub promised: Millis,
    offset: Offset,
    pub has_ended: bool,
}

impl Call {
    pub fn new(machine: usize, handle: usize, connection: Connection, sent: Sent, now: Millis) -> Self {
        let block_end = sent.block_ms.map_or(now, |ms| if ms == 0 { Millis::MAX / 2 } else { now + ms });
        Self { machine, handle, connection, sent, has_hung_up: false, grant: None, block_end, is_given_up: false }
    }

    pub fn is_of(&self, machine: usize, key: KeyIndex, token: &[u8]) -> bool {
        (self.machine, self.sent.key) == (machine, key) && self.sent.token.as_bytes() == token
    }

    /// Whether it got LATER.
    pub fn is_in_box(&self) -> bool {
        self.sent.has_mailbox && self.handle > 0
    }

    pub fn give_up_at(&self) -> Millis {
        self.block_end.max(self.grant.as_ref().map_or(0, |grant| grant.at + CONFIRM_MS))
    }
}

impl World<'_> {
    pub fn all_calls(&mut self) -> impl Iterator<Item = &mut Call> {
        self.calls.iter_mut().chain(&mut self.boxed)
    }

    /// A token that waits has no hold, so the first that is written for it is its calls' grant.
    pub fn hold_written(&mut self, machine: usize, key: KeyIndex, hold: &Hold, (at, sent): (Millis, Option<&Sent>)) {
        self.machines[machine].note_hold(hold, at);
        let offset = self.machines[machine].node.peers.offset;
        let (is_own, deadline) = (|call: &Call| call.is_of(machine, key, hold.token.bytes()), hold.deadline);
        let waiting =
            self.calls.iter().filter(|call| is_own(call) && call.grant.is_none() && hold.granted_at >= at - 1);
        self.machines[machine].node.unreported.borrow_mut().begin(key, hold, waiting.map(|call| call.handle));
        for call in self.all_calls().filter(|call| is_own(call)) {
            match &mut call.grant {
                None => {
                    call.grant = Some(Grant { hold: hold.clone(), at, deadline, promised: 0, offset, has_ended: false })
                }
                Some(grant) if grant.hold.fence == hold.fence => {
                    // An ACQUIRE may have relied on the levels that the timer takes off, and so must not succeed.
                    grant.has_ended |= sent.is_none() && hold.depth < grant.hold.depth && call.sent.verb != Verb::Renew;
                    (grant.hold.deadline, grant.hold.depth) = (deadline, hold.depth);
                    // One step can write a hold several times.
                    if grant.at == at {
                        grant.deadline = deadline;
                    }
                }
                Some(_) => {}
            }
        }
    }

    pub fn hold_ended(&mut self, machine: usize, key: KeyIndex, token: &[u8], sent: Option<&Sent>) {
        if sent.is_none() {
            self.check_release(machine, key, token);
        }
        let calls = self.all_calls().filter(|call| call.is_of(machine, key, token));
        calls.filter_map(|call| call.grant.as_mut()).for_each(|grant| grant.has_ended = true);
        if let Some(sent) = sent.filter(|sent| sent.verb == Verb::Release && sent.token.as_bytes() == token) {
            self.give_up(key, Some(sent.token));
        }
    }

    pub fn keys_emptied(&mut self, machine: usize, is_emptied: impl Fn(KeyIndex) -> bool) {
        let calls = self.all_calls().filter(|call| call.machine == machine && is_emptied(call.sent.key));
        calls.filter_map(|call| call.grant.as_mut()).for_each(|grant| grant.has_ended = true);
    }

    /// A token has released the lock, or for `None` an operator has forced it open.
    pub fn give_up(&mut self, key: KeyIndex, token: Option<&str>) {
        self.leases.give_up(key, token);
        for call in self.all_calls().filter(|call| call.sent.key == key && call.grant.is_some()) {
            call.is_given_up |= token.is_none_or(|token| token == call.sent.token);
        }
    }

    /// The holder counts as a reader from when it sends DOWNGRADE.
    pub fn downgrade(&mut self, sent: &Sent) {
        self.leases.downgrade(sent.key, sent.token);
        let calls = self.all_calls().filter(|call| (call.sent.key, call.sent.token) == (sent.key, sent.token));
        let holds = calls.filter_map(|call| Some(&mut call.grant.as_mut()?.hold));
        holds.filter(|hold| hold.mode == Mode::EXCLUSIVE).for_each(|hold| hold.mode = Mode::SHARED);
    }

    /// `running` is the command in whose step the answer came.
    pub fn answered(&mut self, machine: usize, handle: usize, answer: Answer, (at, running): (Millis, Option<&Sent>)) {
        let index = self.calls.iter().position(|call| (call.machine, call.handle) == (machine, handle));
        let mut call = self.calls.remove(index.expect("a call is answered once"));
        if handle > 0 {
            trace!(self, "  {machine} call {handle}: {answer:?}");
        }
        assert!(at <= self.due_at(&call), "{call:?} is answered late, at {at}");
        let grant = || call.grant.as_ref().unwrap_or_else(|| panic!("{call:?} gets {answer:?}, with no change"));
        match answer {
            Answer::Granted(_) | Answer::Renewed(_) => {
                // The step that hands a lock over may go on to run its token's RELEASE.
                let is_released =
                    running.is_some_and(|sent| sent.verb == Verb::Release && sent.token == call.sent.token);
                let is_held = (!grant().has_ended || is_released) && grant().hold.is_live(at);
                assert!(is_held, "{call:?} is told of a hold that has ended, at {at}");
                let promised = self.succeeded(&call, grant(), answer, at);
                call.grant.iter_mut().for_each(|grant| grant.promised = promised);
            }
            Answer::Refused(refusal @ (Refusal::Unconfirmed | Refusal::TooFewReplicas)) => {
                assert!(at >= call.give_up_at(), "{call:?} is given up early, at {at}");
                let is_too_many = call.sent.replicas >= Some(self.machines.len() as u16);
                let is_right = !self.is_calm_since(grant().at) || (refusal == Refusal::TooFewReplicas && is_too_many);
                assert!(is_right, "{call:?} gets {refusal:?} while nothing is wrong");
                self.coverage.count("calls that were not confirmed");
            }
            Answer::Refused(Refusal::EndedUnconfirmed) => {
                let lease_end = if let Verb::Acquire { ttl_ms, .. } = call.sent.verb { grant().at + ttl_ms } else { 0 };
                assert!(grant().has_ended || at > lease_end, "{call:?} is told that its hold has ended, at {at}");
                self.coverage.count("holds that ended before their reply");
            }
            Answer::Refused(Refusal::NotPrimary) => assert!(!self.machines[machine].node.is_primary, "{call:?}"),
            Answer::TimedOut | Answer::Refused(Refusal::GrantsStopped) => {
                assert!(at > call.block_end, "{call:?} times out early, at {at}");
            }
            Answer::Cancelled | Answer::Refused(_) => {}
        }
        self.note_answer(machine, call.sent.key, call.sent.token);
        if call.is_in_box() && (is_lease(answer) || call.has_hung_up) {
            self.boxed.push(call);
        }
    }

    /// Returns the end of the lease.
    fn succeeded(&mut self, call: &Call, grant: &Grant, answer: Answer, at: Millis) -> Millis {
        let Sent { key, token, verb, is_in_multi, .. } = call.sent;
        let until = match (answer, verb) {
            (Answer::Granted(fence), Verb::Acquire { ttl_ms, .. }) if fence == grant.hold.fence => grant.at + ttl_ms,
            (Answer::Renewed(left_ms), Verb::Renew) => grant.at + left_ms,
            _ => panic!("{call:?} gets {answer:?}"),
        };
        assert!(until <= grant.hold.deadline, "{call:?} gets {answer:?}, which is more than its hold has");
        self.keep_levels(call.machine, key, token);
        if !is_in_multi {
            self.check_confirmed(call, grant, at);
        } else if answer == Answer::Renewed(0) {
            self.coverage.count("renewals in MULTI with no confirmed time");
            return until;
        }
        if self.setup.persistence != Persistence::AofAlways {
            let disk = self.machines[call.machine].node.disk();
            let header = disk.durable.as_deref().and_then(|file| guard_file::decode_header(file).ok());
            let (horizon, needed) = (header.map_or(0, |(header, _)| header.horizon), grant.at + LONG_LEASE_MS);
            assert!(horizon >= until.min(needed), "{call:?} is answered with the synced horizon at {horizon}");
        }
        if !call.is_in_box() {
            self.report(call, grant, until, at);
        }
        until
    }

    /// The client has been told that it holds the lock until then.
    pub fn report(&mut self, call: &Call, grant: &Grant, until: Millis, at: Millis) {
        let Sent { key, token, verb, replicas, is_in_multi, .. } = call.sent;
        self.machines[call.machine].node.unreported.borrow_mut().report(grant.hold.fence);
        if call.is_given_up {
            return;
        }
        // A server may have lost a DOWNGRADE, or have an older hold of this token, and the holder goes by what it knows.
        let knows = matches!(verb, Verb::Renew | Verb::Acquire { is_nested: true, .. });
        let told = self.leases.last_of(key, token).filter(|told| knows || told.fence == grant.hold.fence);
        let mode = told.filter(|_| grant.hold.mode == Mode::EXCLUSIVE).map_or(grant.hold.mode, |told| told.mode);
        // A RENEW in MULTI only repeats what was confirmed, of a hold that its token may know only by `REPLICAS 0`.
        let is_known = !is_in_multi || verb != Verb::Renew || self.leases.is_guaranteed(key, grant.hold.fence);
        let is_guaranteed = (replicas != Some(0) && is_known) || self.machines.len() == 1;
        let lease = Lease { token, fence: grant.hold.fence, mode, made_at: grant.at, until, is_guaranteed };
        self.leases.report(key, lease, at);
        self.coverage.count(if call.handle == 0 { "leases reported at once" } else { "leases reported after a wait" });
    }

    fn check_confirmed(&self, call: &Call, grant: &Grant, at: Millis) {
        let delivered = &self.machines[call.machine].delivered;
        let has_it = |machine: &usize| delivered[*machine] >= grant.offset;
        let replicas = || (0..self.machines.len()).filter(|machine| *machine != call.machine);
        let asked = call.sent.replicas.unwrap_or(0).into();
        assert!(replicas().filter(has_it).count() >= asked, "{call:?} succeeds with too few replicas");
        if self.is_calm_since(grant.at) {
            let mut promotable = replicas().filter(|machine| self.setup.never_promoted != Some(*machine));
            let is_confirmed = call.sent.replicas == Some(0) || promotable.all(|machine| has_it(&machine));
            assert!(is_confirmed, "{call:?} succeeds before each replica has it");
            let wait_ms = (2 * self.setup.longest_lag_us).max(self.setup.disk_wait_us()) / 1000;
            assert!(at <= grant.at + wait_ms + SLACK_MS, "{call:?} waits for nothing, until {at}");
        }
    }

    /// Whether the system has been whole since before then, with no write pause.
    fn is_calm_since(&self, at: Millis) -> bool {
        let leader = &self.machines[self.leader];
        leader.takes_writes()
            && self.whole_since_us.is_some_and(|since_us| since_us.max(leader.unwritable_us) / 1000 < at)
    }

    fn due_at(&self, call: &Call) -> Millis {
        let synced_from = |at: Millis| at + self.setup.disk_wait_us() / 1000;
        let awake_since = self.machines[call.machine].awake_since_us / 1000;
        let synced_at = call.grant.as_ref().map_or(awake_since, |grant| synced_from(grant.at.max(awake_since)));
        call.give_up_at().max(synced_at) + SLACK_MS
    }

    pub fn check_overdue_calls(&self) {
        for call in self.calls.iter().filter(|call| self.machines[call.machine].runs()) {
            assert!(self.now() <= self.due_at(call), "{call:?} has no answer at {}", self.now());
        }
    }
}
