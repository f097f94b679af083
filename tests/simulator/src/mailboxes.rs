//! A server's boxes as the manual describes them. What happens in one becomes a `Happening`, so that a call with MAILBOX
//! meets the checks of a blocked call.

use std::collections::VecDeque;

use crate::dispatch::Reply;
use crate::node::{Happening, KeyIndex, Node, Outage};
use crate::polls::Poll;
use lock_core::command::Error;
use lock_core::engine::{BoxId, Outcome, Server};
use lock_core::lock::{Address, Answer, Refusal, Token};

pub const LIFE_US: i64 = 5_000_000;
pub const LIFE_AFTER_CLOSE_US: i64 = 1_000_000;
/// The engine looks at the time this often, and so may take this much of each freeze or pause for time that counts.
const LOOK_US: i64 = 100_000;
const UNNOTICED_US: i64 = 250_000;
const SLACK_US: i64 = 20_000;

#[derive(Debug)]
pub struct Call {
    pub id: Token,
    /// The simulator's own, as if the call had blocked a connection.
    pub handle: usize,
    /// Its command, key and token.
    subject: (&'static str, KeyIndex, Token),
}

/// Bounds on how much of a box's time has passed.
#[derive(Debug)]
pub struct Life {
    length_us: i64,
    at_most_us: i64,
    at_least_us: i64,
    looked_us: i64,
    ticked_us: i64,
    /// The last tick was in a pause.
    is_paused: bool,
}

impl Life {
    pub fn new(length_us: i64, now_us: i64) -> Option<Self> {
        Some(Self { length_us, at_most_us: 0, at_least_us: 0, looked_us: now_us, ticked_us: now_us, is_paused: false })
    }

    fn pass(&mut self, now_us: i64, is_paused: bool) {
        let gap_us = now_us - std::mem::replace(&mut self.looked_us, now_us);
        self.at_most_us += match (self.is_paused, is_paused) {
            (true, true) => 0,
            (true, false) => UNNOTICED_US,
            (false, _) => gap_us.min(UNNOTICED_US),
        };
    }

    fn tick(&mut self, now_us: i64, is_paused: bool) {
        let gap_us = now_us - std::mem::replace(&mut self.ticked_us, now_us);
        if !std::mem::replace(&mut self.is_paused, is_paused) && !is_paused {
            self.at_least_us += gap_us.min(UNNOTICED_US);
        }
        assert!(self.at_least_us < self.length_us + UNNOTICED_US + SLACK_US, "a box outlives {self:?}");
    }
}

#[derive(Debug)]
pub struct Mailbox {
    pub id: BoxId,
    name: Token,
    waiting: Vec<Call>,
    pub answers: VecDeque<(Call, Answer)>,
    /// The numbers of the last answer that was dropped, and of the last that a poll listed.
    pub dropped: u64,
    pub listed: u64,
    /// None while a poll waits.
    pub life: Option<Life>,
    /// Its process is frozen or dead until then.
    pub silent_until_us: i64,
}

#[derive(Default)]
pub struct Mailboxes {
    pub live: Vec<Mailbox>,
    pub last_gone: Option<BoxId>,
    /// Until their replies are written.
    pub polls: Vec<Poll>,
    /// Calls that waited in a box that has lapsed, until the engine has ended them all.
    ending: Vec<usize>,
}

impl Mailboxes {
    pub fn get(&mut self, id: BoxId) -> Option<&mut Mailbox> {
        self.live.iter_mut().find(|mailbox| mailbox.id == id)
    }
}

impl Node {
    /// Checks the reply that `run` gives to an ACQUIRE or a RENEW, if that has MAILBOX.
    pub fn call(
        &self,
        address: Option<Address>,
        (command, key, token): (&'static str, KeyIndex, &[u8]),
        run: impl FnOnce() -> Result<Outcome, Error>,
    ) -> Result<Reply, Error> {
        let first = address.and_then(|Address { name, id }| {
            let boxes = self.mailboxes.borrow();
            let mailbox = boxes.live.iter().find(|mailbox| mailbox.name.bytes() == name)?;
            let mut calls = mailbox.waiting.iter().chain(mailbox.answers.iter().map(|(call, _)| call));
            let is_copy = calls.find(|call| call.id.bytes() == id)?.subject == (command, key, Token::new(token));
            Some(if is_copy { Ok(Outcome::InMailbox(mailbox.id)) } else { Err(Refusal::IdInUse.into()) })
        });
        let happened = self.happenings.borrow().len();
        let outcome = run();
        if let Some(expected) = first {
            assert_eq!((&outcome, self.happenings.borrow().len()), (&expected, happened), "for an id that is in use");
            return outcome.map(|_| Reply::Joined);
        }
        Ok(match (outcome?, address) {
            (Outcome::Number(number), _) => Reply::Number(number),
            (Outcome::Nil, _) => Reply::Nil,
            (Outcome::Later, None) => Reply::Blocked(self.last_handle.get()),
            (Outcome::InMailbox(mailbox), Some(Address { name, id })) => {
                let (handle, subject) = (self.block().0, (command, key, Token::new(token)));
                self.add_call(mailbox, Token::new(name), Call { id: Token::new(id), handle, subject });
                Reply::Blocked(handle)
            }
            (outcome, _) => panic!("a call with the mailbox {address:?} gets {outcome:?}"),
        })
    }

    fn add_call(&self, id: BoxId, name: Token, call: Call) {
        let mut boxes = self.mailboxes.borrow_mut();
        let is_one_to_one = boxes.live.iter().all(|other| (other.id == id) == (other.name == name));
        assert!(is_one_to_one && boxes.last_gone != Some(id), "{name:?} is told of {id}");
        if boxes.get(id).is_none() {
            let (waiting, answers) = Default::default();
            boxes.live.push(Mailbox {
                id,
                name,
                waiting,
                answers,
                dropped: 0,
                listed: 0,
                life: None,
                silent_until_us: 0,
            });
        }
        let has_poll = boxes.polls.iter().any(|poll| poll.is_newest_of(id));
        let mailbox = boxes.get(id).expect("it is there");
        if mailbox.waiting.is_empty() && mailbox.answers.is_empty() && !has_poll {
            mailbox.life = Life::new(LIFE_US, self.steady_us());
        }
        mailbox.waiting.push(call);
    }

    /// Notes each answer and each lapse since the last look.
    pub fn look_in_boxes(&self) {
        let Mailboxes { live, last_gone, polls, ending } = &mut *self.mailboxes.borrow_mut();
        if live.is_empty() && ending.is_empty() {
            return;
        }
        let note = |happening| self.happenings.borrow_mut().push((self.clock.now(), happening));
        live.retain_mut(|mailbox| {
            let Mailbox { id, waiting, answers, life, .. } = mailbox;
            life.iter_mut().for_each(|life| life.pass(self.steady_us(), self.outage == Outage::Paused));
            let is_there = self.engine.peek_mailbox(*id, answers.len(), |id, answer| {
                let call = waiting.remove(waiting.iter().position(|call| call.id == *id).expect("one answer a call"));
                note(Happening::Answered(call.handle, answer));
                answers.push_back((call, answer));
            });
            let is_missed = polls.iter().any(|poll| poll.is_newest_of(*id) && poll.woken_us.is_none());
            assert!(!is_missed || (is_there && answers.is_empty()), "the poll of {id} still waits");
            if is_there {
                assert!(self.is_primary, "a replica has a box");
                return true;
            }
            *last_gone = Some(*id);
            if self.is_primary {
                let is_due = life.as_ref().is_some_and(|life| life.at_most_us + SLACK_US >= life.length_us);
                assert!(is_due, "a box lapses early, after {life:?}");
                let leases = answers.iter().filter(|(_, answer)| is_lease(*answer)).map(|(call, _)| call);
                waiting.iter().chain(leases).for_each(|call| note(Happening::Lapsed(call.handle)));
                ending.extend(waiting.iter().map(|call| call.handle));
            } else {
                // NOMAILBOX stands for this.
                let refusal = Answer::Refused(Refusal::NotPrimary);
                waiting.iter().for_each(|call| note(Happening::Answered(call.handle, refusal)));
            }
            false
        });
        if !self.is_primary || !self.engine.is_ending_a_mailbox() {
            ending.drain(..).for_each(|handle| note(Happening::Answered(handle, Answer::Cancelled)));
        }
    }

    pub fn check_lives_after_tick(&self) {
        self.look_in_boxes();
        for life in self.mailboxes.borrow_mut().live.iter_mut().filter_map(|mailbox| mailbox.life.as_mut()) {
            life.tick(self.steady_us(), self.outage == Outage::Paused);
        }
    }

    /// How soon the timer must fire, and for what.
    pub fn mailbox_work(&self) -> Option<(i64, &'static str)> {
        let boxes = self.mailboxes.borrow();
        let waiting = boxes.polls.iter().filter(|poll| poll.woken_us.is_none());
        let ends = waiting.map(|poll| (poll.ends_us - self.steady_us(), "the end of a poll"));
        let look =
            boxes.live.iter().any(|mailbox| mailbox.life.is_some()).then_some((LOOK_US, "a look at a box's time"));
        ends.chain(look).chain(self.release_due_us().map(|us| (us, "the release of a lapsed box's hold"))).min()
    }
}

pub fn is_lease(answer: Answer) -> bool {
    matches!(answer, Answer::Granted(_) | Answer::Renewed(_))
}
