//! What the owners of boxes do, and the checks on each poll's reply.

use fastrand::Rng;

use crate::action::{chance, pick};
use crate::dispatch::Caller;
use crate::mailboxes::{LIFE_AFTER_CLOSE_US, LIFE_US, Life, is_lease};
use crate::node::{Happening, KeyIndex, Node};
use lock_core::command::parse::{self, Sender};
use lock_core::engine::{BoxId, Delivery, Handle, Server};
use lock_core::lock::{Connection, Millis, Refusal};

/// Above those of other calls.
const FIRST_CONNECTION: u64 = 1 << 40;

#[derive(Debug)]
pub struct Poll {
    mailbox: BoxId,
    connection: Connection,
    handle: usize,
    sent_us: i64,
    pub ends_us: i64,
    pub woken_us: Option<i64>,
    is_superseded: bool,
}

impl Poll {
    pub fn is_newest_of(&self, mailbox: BoxId) -> bool {
        self.mailbox == mailbox && !self.is_superseded
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Deed {
    Poll {
        after: After,
        wait_ms: Millis,
        is_in_multi: bool,
    },
    /// A poll's connection closes.
    HangUp,
    /// The process sends no poll for so long.
    Freeze(Millis),
    Die,
}

#[derive(Clone, Copy, Debug)]
pub enum After {
    LastReply,
    /// The last reply was lost.
    LastPoll,
    Zero,
    TooHigh,
}

impl Deed {
    pub fn new(rng: &mut Rng) -> Self {
        let after = match rng.u8(..40) {
            0..3 => return Self::HangUp,
            3 => return Self::Freeze(rng.i64(0..8000)),
            4 | 5 => return Self::Die,
            6 => After::TooHigh,
            7 | 8 => After::Zero,
            9..14 => After::LastPoll,
            _ => After::LastReply,
        };
        Self::Poll { after, wait_ms: pick(rng, &[1, 40, 900, 5000, 5000]), is_in_multi: chance(rng, 3) }
    }
}

/// The option's words. There are so few ids that many calls are copies, and a few use another call's id.
pub fn address(rng: &mut Rng, command: &str, key: KeyIndex, token: &str) -> String {
    let (process, number) = (rng.u8(..3), rng.u8(..3));
    match chance(rng, 4) {
        true => format!(" MAILBOX p{process} any"),
        false => format!(" MAILBOX p{process} {command}-{key}-{token}-{number}"),
    }
}

impl Node {
    /// `choice` picks the box, or the poll that hangs up. Returns what happened, if that is to be counted.
    pub fn act(&self, deed: Deed, choice: usize) -> Option<&'static str> {
        self.look_in_boxes();
        let (mut boxes, now_us) = (self.mailboxes.borrow_mut(), self.steady_us());
        if let Deed::HangUp = deed {
            let index = choice.checked_rem(boxes.polls.len())?;
            drop(boxes);
            return Some(self.hang_up_poll(index));
        }
        let (index, last_gone) = (choice.checked_rem(boxes.live.len()).filter(|_| choice > 0), boxes.last_gone);
        let Some(mailbox) = index.map(|index| &mut boxes.live[index]) else {
            drop(boxes);
            let poll = lock_core::engine::Poll { mailbox: last_gone?, after: 0, wait_ms: 1 };
            assert_eq!(self.engine.poll(self, poll), Err(Refusal::NoMailbox));
            return None;
        };
        let id = mailbox.id;
        match deed {
            _ if now_us < mailbox.silent_until_us => None,
            Deed::Poll { after, wait_ms, is_in_multi } => {
                let after = match after {
                    After::LastReply => mailbox.listed,
                    After::LastPoll => mailbox.dropped,
                    After::Zero => 0,
                    After::TooHigh => mailbox.dropped + mailbox.answers.len() as u64 + 1,
                };
                let is_free = |connection: &Connection| boxes.polls.iter().all(|poll| poll.connection != *connection);
                let connection = (FIRST_CONNECTION..).map(Connection).find(is_free)?;
                drop(boxes);
                self.poll(Caller { connection, is_in_multi }, &format!("{id} {after} {wait_ms}"))
            }
            Deed::Freeze(ms) => {
                mailbox.silent_until_us = now_us + ms * 1000;
                None
            }
            Deed::Die | Deed::HangUp => {
                mailbox.silent_until_us = i64::MAX;
                let index = boxes.polls.iter().position(|poll| poll.is_newest_of(id))?;
                drop(boxes);
                Some(self.hang_up_poll(index))
            }
        }
    }

    fn poll(&self, caller: Caller, arguments: &str) -> Option<&'static str> {
        let request = parse::poll(arguments.split(' ').map(str::as_bytes)).expect("a poll is well formed");
        let (id, sent_us) = (request.mailbox, self.steady_us());
        self.waiting_connection.set(caller.blockable());
        let reply = self.engine.poll(self, request);
        self.waiting_connection.set(None);

        let mut boxes = self.mailboxes.borrow_mut();
        let mailbox = boxes.get(id).expect("it was there");
        let count = request.after.saturating_sub(mailbox.dropped);
        if count > mailbox.answers.len() as u64 {
            assert_eq!(reply, Err(Refusal::NoSuchAnswer));
            return None;
        }
        mailbox.dropped += count;
        let dropped: Vec<_> = mailbox.answers.drain(..count as usize).collect();
        let (reply, waits) = (reply.expect("the box is there"), mailbox.answers.is_empty() && !caller.is_in_multi);
        assert_eq!(reply.is_none(), waits, "whether a poll of {mailbox:?} waits");
        mailbox.life = Life::new(LIFE_US, sent_us).filter(|_| !waits);
        let older = boxes.polls.iter_mut().find(|poll| poll.is_newest_of(id)).map(|older| {
            older.is_superseded = true;
            assert!(older.woken_us.is_some(), "{older:?} waits beside a newer poll");
            "polls ended by a newer one"
        });
        if waits {
            let (connection, handle, ends_us) =
                (caller.connection, self.last_handle.get(), sent_us + request.wait_ms * 1000);
            boxes.polls.push(Poll {
                mailbox: id,
                connection,
                handle,
                sent_us,
                ends_us,
                woken_us: None,
                is_superseded: false,
            });
        }
        drop(boxes);
        dropped.iter().for_each(|(call, _)| self.note(Happening::Dropped(call.handle)));
        reply.inspect(|deliveries| self.check_deliveries(id, sent_us, deliveries));
        older
    }

    pub fn poll_woken(&self, handle: Handle) {
        let mut boxes = self.mailboxes.borrow_mut();
        let poll = boxes.polls.iter_mut().find(|poll| poll.handle == handle.0 && poll.woken_us.is_none());
        let poll = poll.expect("a poll is woken once");
        poll.woken_us = Some(self.steady_us());
        let id = poll.mailbox;
        boxes.get(id).expect("a box lives while a poll waits").life = Life::new(LIFE_US, self.steady_us());
    }

    fn hang_up_poll(&self, index: usize) -> &'static str {
        let (connection, was_woken) = {
            let poll = &self.mailboxes.borrow().polls[index];
            (poll.connection, poll.woken_us.is_some())
        };
        self.engine.poll_hung_up(self, connection);
        let mut boxes = self.mailboxes.borrow_mut();
        let poll = boxes.polls.remove(index);
        assert!(poll.woken_us.is_some(), "the server leaks {poll:?}");
        if let Some(mailbox) = boxes.get(poll.mailbox).filter(|_| !poll.is_superseded) {
            mailbox.life = Life::new(LIFE_AFTER_CLOSE_US, self.steady_us());
        }
        if was_woken { "polls that hung up after they were woken" } else { "polls that hung up" }
    }

    /// At the end of a turn of the event loop, writes the replies of those that have been woken.
    pub fn finish_polls(&self) {
        let woken: Vec<_> = self.mailboxes.borrow_mut().polls.extract_if(.., |poll| poll.woken_us.is_some()).collect();
        for poll in woken {
            self.look_in_boxes();
            let reply = self.engine.finish_poll(self, poll.connection);
            if poll.is_superseded {
                assert_eq!(reply, Ok(Vec::new()), "for {poll:?}");
            } else if self.mailboxes.borrow_mut().get(poll.mailbox).is_none() {
                assert_eq!(reply, Err(Refusal::NoMailbox), "for {poll:?}");
            } else {
                let deliveries = reply.expect("the box is there");
                assert!(!deliveries.is_empty() || poll.woken_us >= Some(poll.ends_us), "{poll:?} ends early");
                self.check_deliveries(poll.mailbox, poll.sent_us, &deliveries);
            }
        }
    }

    fn check_deliveries(&self, id: BoxId, sent_us: i64, deliveries: &[Delivery]) {
        let mut boxes = self.mailboxes.borrow_mut();
        let mailbox = boxes.get(id).expect("it was there");
        let expected = (mailbox.dropped + 1..).zip(&mailbox.answers).map(|(n, (call, answer))| (n, &call.id, *answer));
        let listed = deliveries.iter().map(|delivery| (delivery.number, &delivery.id, delivery.answer));
        assert!(listed.eq(expected), "a poll of {mailbox:?} gets {deliveries:?}");
        mailbox.listed = mailbox.dropped + deliveries.len() as u64;
        // The client's clock is steady, and the server's may have stepped since.
        let sent_at = (self.now_us() - (self.steady_us() - sent_us)) / 1000;
        for (Delivery { lease_ms, .. }, (call, answer)) in deliveries.iter().zip(&mailbox.answers) {
            assert!(*lease_ms == 0 || (*lease_ms > 0 && is_lease(*answer)), "{answer:?} has a lease of {lease_ms} ms");
            let delivered = Happening::Delivered(call.handle, (*lease_ms > 0).then_some(sent_at + lease_ms));
            self.happenings.borrow_mut().extend(is_lease(*answer).then_some((self.clock.now(), delivered)));
        }
    }
}
