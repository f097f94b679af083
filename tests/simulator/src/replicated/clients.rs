//! What clients send, to any server that calls itself a primary. They renew and nest only holds that they were told of.

use std::fmt::Write;

use super::calls::Call;
use super::world::World;
use crate::action::{TOKENS, chance, pick};
use crate::dispatch::{self, Caller, Reply};
use crate::node::{KeyIndex, Outage};
use crate::polls;
use lock_core::command::Error;
use lock_core::lock::{Answer, Connection, Fence, Millis, Mode, Refusal};

/// Beyond this many, the oldest call's connection is closed.
const MOST_CALLS: usize = 16;
/// The horizon is moved before such a lease begins, and so even for a call that gets none.
const BRIEF_LEASE_MS: Millis = 500;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Acquire {
        ttl_ms: Millis,
        is_nested: bool,
    },
    Renew,
    /// RELEASE or CANCEL.
    Release,
    Downgrade,
}

#[derive(Clone, Debug)]
pub struct Sent {
    pub key: KeyIndex,
    pub token: &'static str,
    pub verb: Verb,
    pub block_ms: Option<Millis>,
    pub replicas: Option<u16>,
    pub is_in_multi: bool,
    pub is_tied: bool,
    pub has_mailbox: bool,
    pub line: String,
}

impl Sent {
    pub fn new(key: KeyIndex, token: &'static str, verb: Verb, line: String) -> Self {
        Self {
            key,
            token,
            verb,
            block_ms: None,
            replicas: None,
            is_in_multi: false,
            is_tied: false,
            has_mailbox: false,
            line,
        }
    }

    fn add(&mut self, word: &str, number: impl Into<i64>) {
        write!(self.line, " {word} {}", number.into()).expect("a string grows");
    }
}

impl World<'_> {
    pub fn send_any(&mut self) {
        let (first, count) = (self.rng.usize(..self.machines.len()), self.machines.len());
        let mut machines = (first..first + count).map(|index| index % count);
        let Some(machine) = machines.find(|index| self.machines[*index].takes_writes()) else { return };
        // A resend may reach another server than the first copy did.
        let sent = match self.calls.last().filter(|_| chance(&mut self.rng, 8)) {
            Some(call) if matches!(call.sent.verb, Verb::Acquire { is_nested: false, .. }) => call.sent.clone(),
            _ => self.compose(),
        };
        let is_working = self.leases.last_of(sent.key, sent.token).is_some_and(|told| told.until > self.now());
        if is_working && self.setup.has_silent_holder && sent.token == TOKENS[TOKENS.len() - 1] {
            return;
        }
        self.send(machine, sent);
        if chance(&mut self.rng, 70) {
            self.end_turn(machine);
        }
    }

    fn compose(&mut self) -> Sent {
        let (now, rng, setup) = (self.now(), &mut self.rng, &self.setup);
        let (key, token) = (rng.usize(..setup.keys()), pick(rng, &TOKENS[TOKENS.len() - setup.tokens..]));
        let (longest_ms, told) = (pick(rng, &setup.leases_ms), self.leases.last_of(key, token));
        let ttl_ms = rng.i64(longest_ms / 2..=longest_ms);
        let sent = |verb, line| Sent::new(key, token, verb, line);
        if chance(rng, if told.is_some() { setup.release_odds } else { 3 }) {
            let (word, options) = pick(rng, &[("RELEASE", ""), ("RELEASE", " DEPTH 0"), ("CANCEL", "")]);
            return sent(Verb::Release, format!("{word} {token}{options}"));
        }
        let mut sent = match (told, rng.u8(..20)) {
            (Some(told), 0) if told.mode == Mode::EXCLUSIVE && setup.modes.contains(&Mode::SHARED) => {
                return sent(Verb::Downgrade, format!("DOWNGRADE {token} FENCE {}", told.fence.0));
            }
            (Some(told), 1..8) => sent(Verb::Renew, format!("RENEW {token} {ttl_ms} FENCE {}", told.fence.0)),
            (Some(told), 8..11) if told.is_guaranteed && told.until > now => {
                let line = format!("ACQUIRE {token} {ttl_ms}{} DEPTH {}", words_of(told.mode), rng.u8(2..5));
                sent(Verb::Acquire { ttl_ms, is_nested: true }, line)
            }
            _ => {
                let line = format!("ACQUIRE {token} {ttl_ms}{}", words_of(pick(rng, &setup.modes)));
                let mut sent = sent(Verb::Acquire { ttl_ms, is_nested: false }, line);
                match rng.u8(..10) {
                    0..3 => {}
                    3..9 => sent.add("DEPTH", 1),
                    _ => sent.add("DEPTH 1 NOTIFY n KEEPPLACE", rng.i64(1..5000)),
                }
                if chance(rng, 35) {
                    let block_ms = pick(rng, &[0, 50, 700, 700, 3000, 20_000]);
                    sent.block_ms = Some(block_ms);
                    sent.add("BLOCK", block_ms);
                }
                sent
            }
        };
        if chance(rng, setup.replicas_odds) {
            let replicas = rng.u16(..3);
            sent.replicas = Some(replicas);
            sent.add("REPLICAS", replicas);
        }
        let is_renewal = sent.verb == Verb::Renew;
        let may_have_mailbox = is_renewal || (sent.line.contains("DEPTH") && !sent.line.contains("NOTIFY"));
        if may_have_mailbox && self.calls.len() < MOST_CALLS && chance(rng, setup.mailbox_odds) {
            sent.line += &polls::address(rng, if is_renewal { "renew" } else { "acquire" }, key, token);
            return Sent { has_mailbox: true, ..sent };
        }
        sent.is_in_multi = chance(rng, if is_renewal { 30 } else { 5 });
        sent.is_tied = chance(rng, 2);
        sent.line += if sent.is_tied { " AUTORENEW" } else { "" };
        sent
    }

    pub fn send(&mut self, machine: usize, sent: Sent) {
        assert_eq!(self.machines[machine].node.outage, Outage::None, "the server would not run a command");
        let connection = Connection(self.new_id());
        let depth = self.depth(machine, sent.key, sent.token);
        if sent.verb == Verb::Downgrade {
            self.downgrade(&sent);
        }
        if let Verb::Acquire { ttl_ms: ttl_ms @ ..=BRIEF_LEASE_MS, .. } = sent.verb {
            let (deadline, machine) = (self.now() + ttl_ms, &mut self.machines[machine]);
            machine.needed_horizon = machine.needed_horizon.max(deadline);
        }
        let node = &self.machines[machine].node;
        if let Some(hold) = self.machines[machine].live_hold(sent.key, sent.token) {
            node.unreported.borrow_mut().begin(sent.key, &hold, std::iter::empty());
        }
        let reply = dispatch::run(node, Caller { connection, is_in_multi: sent.is_in_multi }, sent.key, &sent.line);
        let multi = if sent.is_in_multi { "MULTI " } else { "" };
        trace!(self, "  {machine} key {}: {multi}{} -> {reply:?}", sent.key, sent.line);
        self.machines[machine].is_in_turn = true;
        self.tied.extend(sent.is_tied.then_some((machine, connection)));
        self.check_refusal(machine, &sent, &reply);

        // A call that is answered at once has the handle 0.
        let (handle, asks) = (if let Reply::Blocked(handle) = reply { handle } else { 0 }, sent.asks_for_lease());
        if asks && matches!(reply, Reply::Number(_) | Reply::Blocked(_)) {
            self.watch_levels(machine, &sent, depth);
            self.calls.push(Call::new(machine, handle, connection, sent.clone(), self.now()));
        }
        self.absorb(machine, Some(&sent));
        if !asks && matches!(reply, Reply::Number(_) | Reply::Ok) {
            self.machines[machine]
                .node
                .unreported
                .borrow_mut()
                .excuse(|token, _| token.bytes() == sent.token.as_bytes());
        }
        match reply {
            Reply::Number(number) if asks => {
                let is_renewal = sent.verb == Verb::Renew;
                let answer = if is_renewal { Answer::Renewed(number) } else { Answer::Granted(Fence(number)) };
                self.answered(machine, 0, answer, (self.now(), None));
            }
            Reply::Number(_) | Reply::Ok => self.keep_levels(machine, sent.key, sent.token),
            Reply::Joined => self.coverage.count("copies that joined a call"),
            _ => {}
        }
        if let Some(call) = self.calls.iter().find(|call| self.calls.len() > MOST_CALLS && !call.sent.has_mailbox) {
            self.close(call.machine, call.connection);
        }
    }

    fn check_refusal(&mut self, machine: usize, sent: &Sent, reply: &Reply) {
        let node = &self.machines[machine].node;
        assert!(!matches!(reply, Reply::Error(Error::Invalid(_))), "{sent:?} gets {reply:?}");
        if *reply == Reply::Error(Refusal::GrantsStopped.into()) {
            assert!(node.engine.stop(node).is_some(), "{sent:?} is refused, and INFO gives no cause");
            self.coverage.count("calls refused while grants were stopped");
        }
        if self.whole_since_us.is_some() && !node.is_at_memory_limit && matches!(sent.verb, Verb::Acquire { .. }) {
            let must_wait = sent.replicas.map_or(self.setup.promotable() > 0, |replicas| replicas > 0);
            let is_refused = *reply == Reply::Error(Refusal::CannotWait.into());
            assert_eq!(is_refused, sent.is_in_multi && must_wait, "{sent:?} gets {reply:?}");
            assert!(!is_refused || node.happenings.borrow().is_empty(), "{sent:?} is refused, and changes something");
        }
    }

    pub fn close_any(&mut self) {
        let calls = self.calls.iter().map(|call| (call.machine, call.connection));
        let open: Vec<_> = calls.chain(self.tied.iter().copied()).collect();
        if !open.is_empty() {
            let (machine, connection) = pick(&mut self.rng, &open);
            self.close(machine, connection);
        }
    }

    /// A frozen server would not notice.
    pub fn close(&mut self, machine: usize, connection: Connection) {
        if !self.machines[machine].runs() {
            return;
        }
        self.tied.retain(|(_, tied)| *tied != connection);
        let mut blocked = self.calls.iter_mut().filter(|call| !call.sent.has_mailbox && !call.has_hung_up);
        let call = blocked.find(|call| call.connection == connection);
        let hung_up = call.map(|call| {
            call.has_hung_up = true;
            (call.sent.key, call.sent.token, call.handle)
        });
        if let Some((key, token, handle)) = hung_up {
            trace!(self, "  {machine} call {handle} hangs up");
            self.keep_levels(machine, key, token);
        }
        self.turn(machine, |node| {
            if node.watches_connections.get() {
                node.engine.closed(node, connection);
            }
            if hung_up.is_some() {
                node.engine.hung_up(node, connection);
            }
        });
    }
}

impl Sent {
    fn asks_for_lease(&self) -> bool {
        matches!(self.verb, Verb::Acquire { .. } | Verb::Renew)
    }
}

fn words_of(mode: Mode) -> &'static str {
    match mode {
        Mode::EXCLUSIVE => "",
        Mode::SHARED => " SHARED",
        _ => " SHARED LIMIT 2",
    }
}
