//! What can happen in one step, and how often it does in an episode.

use std::fmt::Write;

use fastrand::Rng;

use crate::node::{KeyIndex, Outage};
use crate::polls::{self, Deed};
use lock_core::command::settings::Setting;
use lock_core::lock::{Millis, Mode};

/// One is too long to be stored inline.
pub const TOKENS: [&str; 8] = ["a", "b", "c", "d", "e", "f", "g", "a-token-that-is-longer-than-any-uuid-could-be"];
pub const CONNECTIONS: usize = 10;

#[derive(Clone, Debug)]
pub enum Action {
    Command(Command),
    /// Milliseconds in which the timer fires on time.
    Pass(Millis),
    /// Milliseconds in which the server is too busy to tick it.
    Stall(Millis),
    /// Long enough with no outage for every poll to have had its turn.
    Calm,
    Close(usize),
    /// With a number that picks the box.
    Mailbox(Deed, usize),
    Fault(Fault),
}

#[derive(Clone, Debug)]
pub enum Fault {
    Delete(KeyIndex),
    Overwrite {
        key: KeyIndex,
        by_string: bool,
    },
    /// PEXPIRE, or PERSIST.
    Expire(KeyIndex, Option<Millis>),
    Sweep(KeyIndex),
    Rename(KeyIndex, KeyIndex),
    /// DUMP, and `RESTORE ... 0 REPLACE`.
    Restore(KeyIndex, KeyIndex),
    Flush(Option<usize>),
    SwapDb,
    Evict(KeyIndex),
    Outage(Outage),
    MemoryLimit(bool),
    MoveSlot {
        key: KeyIndex,
        is_atomic: bool,
    },
    Configure(Setting, i64),
    StepClock {
        ms: Millis,
        is_in_ring: bool,
    },
    Failover,
    Restart {
        from_aof: bool,
    },
}

#[derive(Clone, Debug)]
pub struct Command {
    pub connection: usize,
    pub is_in_multi: bool,
    pub key: KeyIndex,
    pub token: &'static str,
    pub verb: Verb,
    /// Whether to send FENCE with the token's present fence, or with a wrong one.
    pub right_fence: Option<bool>,
    pub renews: bool,
    pub releases: bool,
    /// The words of MAILBOX.
    pub mailbox: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Verb {
    Acquire(Ask),
    Release { depth: Option<u32>, min_hold_ms: Option<Millis> },
    Renew(Millis),
    Cancel,
    Downgrade,
    Held,
    Call,
    Info,
    Top,
}

#[derive(Clone, Debug)]
pub struct Ask {
    pub ttl_ms: Millis,
    pub mode: Mode,
    pub permit_limit: u32,
    pub depth: Option<u32>,
    pub block_ms: Option<Millis>,
    pub keep_ms: Option<Millis>,
    pub max_hold_ms: Option<Millis>,
    pub notifies: bool,
    pub holding: Vec<&'static str>,
}

impl Command {
    pub fn line(&self, fence: i64) -> String {
        let token = self.token;
        let mut line = String::with_capacity(128);
        let mut add = |words: std::fmt::Arguments| line.write_fmt(words).expect("a string grows");
        let mut numbers = Vec::new();
        match &self.verb {
            Verb::Acquire(ask) => {
                add(format_args!("ACQUIRE {token} {}", ask.ttl_ms));
                match ask.mode {
                    Mode::EXCLUSIVE => {}
                    Mode::SHARED => add(format_args!(" SHARED")),
                    mode if mode.permits() > 0 => {
                        add(format_args!(" PERMITS {} OF {}", mode.permits(), ask.permit_limit))
                    }
                    _ => add(format_args!(" SHARED LIMIT 2")),
                }
                ask.holding.iter().for_each(|held| add(format_args!(" HOLDING {held}")));
                numbers.extend([
                    ("DEPTH", ask.depth.map(i64::from)),
                    ("BLOCK", ask.block_ms),
                    ("KEEPPLACE", ask.keep_ms),
                ]);
                numbers.extend([("MAXHOLD", ask.max_hold_ms), ("NOTIFY", ask.notifies.then_some(1))]);
            }
            Verb::Release { depth, min_hold_ms } => {
                add(format_args!("RELEASE {token}"));
                numbers.extend([("DEPTH", depth.map(i64::from)), ("MINHOLD", *min_hold_ms)]);
            }
            Verb::Renew(ttl_ms) => add(format_args!("RENEW {token} {ttl_ms}")),
            Verb::Cancel => add(format_args!("CANCEL {token}")),
            Verb::Downgrade => add(format_args!("DOWNGRADE {token}")),
            Verb::Held => add(format_args!("HELD {token}")),
            Verb::Call => add(format_args!("CALL {token} {fence}")),
            Verb::Info => add(format_args!("INFO COUNT 2")),
            Verb::Top => add(format_args!("TOP")),
        }
        numbers.push(("FENCE", self.right_fence.map(|is_right| fence + i64::from(!is_right))));
        numbers
            .into_iter()
            .for_each(|(word, number)| number.into_iter().for_each(|n| add(format_args!(" {word} {n}"))));
        for (word, _) in
            [("AUTORENEW", self.renews), ("AUTORELEASE", self.releases)].into_iter().filter(|(_, is_on)| *is_on)
        {
            add(format_args!(" {word}"));
        }
        line + self.mailbox.as_deref().unwrap_or_default()
    }
}

const FAULT_KINDS: usize = 16;

/// An episode's size and habits. Each leaves some things out, so that others can pile up.
#[derive(Debug)]
pub struct Profile {
    pub dbs: usize,
    pub keys_per_db: usize,
    pub is_cluster: bool,
    pub may_evict: bool,
    pub open_us: i64,
    tokens: usize,
    /// The longest lease, wait and KEEPPLACE.
    span_ms: Millis,
    modes: Vec<Mode>,
    faults: Vec<usize>,
    /// Each of these is out of 100.
    fault_odds: u8,
    tie_odds: u8,
    holding_odds: u8,
    release_odds: u8,
    mailbox_odds: u8,
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

pub fn chance(rng: &mut Rng, percent: u8) -> bool {
    rng.u8(..100) < percent
}

impl Profile {
    pub fn new(rng: &mut Rng) -> Self {
        let is_cluster = chance(rng, 35);
        let modes =
            [Mode::EXCLUSIVE, Mode::SHARED, Mode::limited(2), Mode::weighted(1), Mode::weighted(2), Mode::weighted(3)];
        let mut modes: Vec<Mode> = modes.into_iter().filter(|_| rng.bool()).collect();
        modes.push(pick(rng, &[Mode::EXCLUSIVE, Mode::SHARED, Mode::weighted(1)]));
        let mailbox_odds = pick(rng, &[0, 0, 30, 80]);
        Self {
            dbs: if is_cluster { 1 } else { 2 },
            keys_per_db: rng.usize(1..=if is_cluster { 5 } else { 3 }),
            is_cluster,
            may_evict: rng.bool(),
            open_us: pick(rng, &[2, 2, 50, 700]),
            tokens: rng.usize(2..=TOKENS.len()),
            // A lapse finds only a hold that lasts for seconds.
            span_ms: pick(rng, if mailbox_odds > 0 { &[200, 3000, 8000] } else { &[30, 200, 200, 5000] }),
            modes,
            faults: (0..FAULT_KINDS).filter(|kind| *kind == 0 || rng.bool()).collect(),
            fault_odds: pick(rng, &[0, 3, 10, 25]),
            tie_odds: pick(rng, &[0, 10, 40]),
            holding_odds: pick(rng, &[0, 20, 80]),
            release_odds: pick(rng, &[10, 25, 40]),
            mailbox_odds,
        }
    }

    pub fn next(&self, rng: &mut Rng) -> Action {
        if chance(rng, self.fault_odds) {
            return Action::Fault(self.fault(rng));
        }
        match rng.u16(..1000) {
            0 => Action::Calm,
            1..130 => {
                let most = pick(rng, &[1, 10, self.span_ms / 4]);
                Action::Pass(rng.i64(0..=most))
            }
            130..150 => Action::Stall(rng.i64(1..=self.span_ms / 4)),
            150..210 => Action::Close(rng.usize(..CONNECTIONS)),
            210..330 if self.mailbox_odds > 0 => Action::Mailbox(Deed::new(rng), rng.usize(..30)),
            _ => Action::Command(self.command(rng)),
        }
    }

    fn key(&self, rng: &mut Rng) -> KeyIndex {
        rng.usize(..self.dbs * self.keys_per_db)
    }

    fn span(&self, rng: &mut Rng, percent: u8) -> Option<Millis> {
        chance(rng, percent).then(|| rng.i64(1..=self.span_ms))
    }

    fn command(&self, rng: &mut Rng) -> Command {
        let token = pick(rng, &TOKENS[TOKENS.len() - self.tokens..]);
        let mut verb = match rng.u8(..20) {
            _ if chance(rng, self.release_odds) => {
                Verb::Release { depth: rng.bool().then(|| rng.u32(..4) / 3), min_hold_ms: self.span(rng, 15) }
            }
            0 | 1 => Verb::Renew(rng.i64(1..=self.span_ms)),
            2 => Verb::Cancel,
            3 => Verb::Downgrade,
            4 => Verb::Held,
            5 => Verb::Call,
            6 => {
                if rng.bool() {
                    Verb::Info
                } else {
                    Verb::Top
                }
            }
            _ => Verb::Acquire(self.ask(rng, token)),
        };
        let takes_fence = matches!(verb, Verb::Release { .. } | Verb::Renew(_) | Verb::Downgrade);
        let (key, mut takes_tie) = (self.key(rng), matches!(verb, Verb::Acquire(_) | Verb::Renew(_)));
        let mailbox = (takes_tie && chance(rng, self.mailbox_odds)).then(|| {
            takes_tie = false;
            let Verb::Acquire(ask) = &mut verb else { return polls::address(rng, "renew", key, token) };
            (ask.depth, ask.notifies) = (ask.depth.or(Some(1)), false);
            ask.block_ms = ask.block_ms.or(self.span(rng, 70));
            polls::address(rng, "acquire", key, token)
        });
        Command {
            connection: rng.usize(..CONNECTIONS),
            is_in_multi: mailbox.is_none() && chance(rng, 5),
            key,
            token,
            verb,
            right_fence: (takes_fence && rng.bool()).then(|| chance(rng, 90)),
            renews: takes_tie && chance(rng, self.tie_odds),
            releases: takes_tie && chance(rng, self.tie_odds),
            mailbox,
        }
    }

    fn ask(&self, rng: &mut Rng, token: &'static str) -> Ask {
        let (ttl_ms, keep_ms) = (rng.i64(self.span_ms / 10..=self.span_ms), self.span(rng, 50));
        let notifies = keep_ms.is_some() && rng.bool();
        let mut holding = Vec::new();
        while chance(rng, self.holding_odds) && holding.len() < 2 {
            holding.push(if chance(rng, 70) { token } else { pick(rng, &TOKENS) });
        }
        Ask {
            ttl_ms,
            mode: pick(rng, &self.modes),
            permit_limit: rng.u32(3..=5),
            depth: if notifies { Some(1) } else { pick(rng, &[None, Some(1), Some(1), Some(1), Some(2)]) },
            block_ms: if chance(rng, 5) { Some(0) } else { self.span(rng, 35) },
            keep_ms,
            max_hold_ms: self.span(rng, 15).map(|more_ms| ttl_ms + more_ms),
            notifies,
            holding,
        }
    }

    fn fault(&self, rng: &mut Rng) -> Fault {
        let key = self.key(rng);
        match pick(rng, &self.faults) {
            1 if chance(rng, 40) => Fault::Overwrite { key, by_string: chance(rng, 70) },
            2 => Fault::Expire(key, self.span(rng, 80)),
            3 => Fault::Sweep(key),
            4 if !self.is_cluster => Fault::Rename(key, self.key(rng)),
            5 => Fault::Restore(key, self.key(rng)),
            6 => Fault::Flush(rng.bool().then(|| rng.usize(..self.dbs))),
            7 if !self.is_cluster => Fault::SwapDb,
            8 if self.may_evict => Fault::Evict(key),
            9 => {
                let last = if self.is_cluster { Outage::ClusterDown } else { Outage::Paused };
                Fault::Outage(pick(rng, &[Outage::Paused, Outage::WritesRefused, last, Outage::None, Outage::None]))
            }
            10 if self.is_cluster && chance(rng, 30) => Fault::MoveSlot { key, is_atomic: rng.bool() },
            11 => {
                let settings = [
                    (Setting::StringKeys, rng.i64(0..2)),
                    (Setting::MaxWaiters, rng.i64(2..20)),
                    (Setting::MaxDepth, rng.i64(1..5)),
                    (Setting::GraceMs, self.span_ms * rng.i64(0..2)),
                ];
                let (setting, value) = pick(rng, &settings);
                Fault::Configure(setting, value)
            }
            12 => Fault::StepClock {
                ms: pick(rng, &[3, 50, 700, 3_600_000]) * pick(rng, &[-1, 1]),
                is_in_ring: chance(rng, 30),
            },
            13 if chance(rng, 30) => Fault::Failover,
            14 if chance(rng, 10) => Fault::Restart { from_aof: rng.bool() },
            15 => Fault::MemoryLimit(chance(rng, 25)),
            _ => Fault::Delete(key),
        }
    }
}
