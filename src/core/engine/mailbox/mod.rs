//! MAILBOX and LOCK.POLL: any number of waiting calls on one connection. ../README.md has the rules.

mod boxes;
mod calls;
mod id;
mod lapses;
mod polls;

use std::hash::Hash;

pub(super) use self::boxes::Mailboxes;
pub(super) use self::calls::Stored;
use self::calls::{Calls, Leftover};
pub use self::id::BoxId;
use super::blocked::Report;
use super::commands::Outcome;
use super::server::Server;
use super::state::{Engine, State};
use crate::lock::{Address, Answer, Connection, Depth, Millis, Refusal, Token};

/// The arguments of LOCK.POLL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Poll {
    pub mailbox: BoxId,
    pub after: u64,
    pub wait_ms: Millis,
}

/// One entry of a poll's reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delivery {
    pub number: u64,
    pub id: Token,
    pub answer: Answer,
    /// How long after the poll arrived the lease ends. It is 0 if there is no lease, or no longer.
    pub lease_ms: Millis,
}

impl Engine {
    /// Returns nothing if the poll waits. `Server::wake_poll` follows then.
    pub fn poll(&self, server: &impl Server, poll: Poll) -> Result<Option<Vec<Delivery>>, Refusal> {
        drop(self.state()?);
        let arrived_us = server.steady_us();
        let mut mailboxes = self.mailboxes.borrow_mut();
        let calls = mailboxes.calls(poll.mailbox)?;
        calls.drop_answers(poll.after, |answer| {
            if let Stored::Lease(report) = answer {
                self.watchlist.borrow_mut().release(&report.watch);
            }
        })?;
        let waiter = server.waiting_connection().filter(|_| !calls.has_answers());
        let reply = waiter.is_none().then(|| self.deliveries(server, calls, arrived_us));
        mailboxes.begin_poll(server, poll.mailbox, arrived_us, waiter.map(|waiter| (waiter, poll.wait_ms * 1000)));
        drop(mailboxes);
        self.plan_for_mailboxes(server);
        Ok(reply)
    }

    /// The reply of a poll that has been woken. It is made this late so that it has every answer of this turn of the
    /// event loop, and so that nothing counts as reported to a connection that has closed.
    pub fn finish_poll(&self, server: &impl Server, connection: Connection) -> Result<Vec<Delivery>, Refusal> {
        let mut mailboxes = self.mailboxes.borrow_mut();
        let Some(poll) = mailboxes.end_poll(server, connection) else { return Ok(Vec::new()) };
        Ok(self.deliveries(server, mailboxes.calls(poll.mailbox)?, poll.arrived_us))
    }

    /// The server has ended the connection's poll, usually because it closed.
    pub fn poll_hung_up(&self, server: &impl Server, connection: Connection) {
        self.mailboxes.borrow_mut().hang_up_poll(server, connection);
        self.plan_for_mailboxes(server);
    }

    /// Runs a call that has MAILBOX, unless it is a copy of one in its box. `run` is given what the call waits as.
    /// `call` is what must be the same in a copy.
    pub(super) fn run_for_mailbox<E: From<Refusal>>(
        &self,
        server: &impl Server,
        (address, call): (Address, impl Hash),
        run: impl FnOnce(Connection) -> Result<Outcome, E>,
    ) -> Result<Outcome, E> {
        let mut mailboxes = self.mailboxes.borrow_mut();
        let fingerprint = mailboxes.fingerprint(call);
        if let Some(id) = mailboxes.find_call(address, fingerprint)? {
            return Ok(Outcome::InMailbox(id));
        }
        let connection = mailboxes.next_connection();
        drop(mailboxes);
        let outcome = run(connection)?;
        if outcome != Outcome::Later {
            return Ok(outcome);
        }
        let id = self.mailboxes.borrow_mut().add_call(server, address, fingerprint, connection);
        self.plan_for_mailboxes(server);
        Ok(Outcome::InMailbox(id))
    }

    pub(super) fn put_in_mailbox(&self, server: &impl Server, connection: Connection, answer: Stored) {
        let returned = self.mailboxes.borrow_mut().put(server, connection, answer);
        match returned {
            None => self.plan_for_mailboxes(server),
            Some(Stored::Lease(report)) => self.give_back(server, report),
            Some(Stored::Plain(_)) => {}
        }
    }

    /// One piece of each kind of the mailboxes' work. None of it writes.
    pub(super) fn tend_mailboxes(&self, server: &impl Server, state: &mut State, now: Millis) {
        let mut mailboxes = self.mailboxes.borrow_mut();
        if mailboxes.is_empty() {
            return;
        }
        let steady_us = server.steady_us();
        mailboxes.time_out_one_poll(server, steady_us);
        mailboxes.lapse_one(server, steady_us);
        let leftover = mailboxes.next_leftover();
        drop(mailboxes);
        match leftover {
            Leftover::Call(connection) => match self.hang_up_unconfirmed_call(server, connection) {
                Some(report) => self.mailboxes.borrow_mut().add_leftover(Leftover::Lease(report)),
                None => self.hang_up_queued_call(server, state, connection, now),
            },
            Leftover::Lease(report) => self.give_back(server, report),
            Leftover::Nothing => {}
        }
    }

    /// When `tend_mailboxes` next has work, on the wall clock.
    pub(super) fn next_mailbox_tick_at(&self, server: &impl Server, now: Millis) -> Option<Millis> {
        let left_us = self.mailboxes.borrow().next_tick_us()? - server.steady_us();
        Some(now + (left_us.max(0) + 999) / 1000)
    }

    fn plan_for_mailboxes(&self, server: &impl Server) {
        let now_us = server.now_us();
        if let Some(at) = self.next_mailbox_tick_at(server, now_us / 1000) {
            self.timer.tick_by(server, at, now_us);
        }
    }

    /// For a lease in a box that has lapsed. A hold that its call began is released, unless a reply has reported it.
    fn give_back(&self, server: &impl Server, report: Report) {
        self.watchlist.borrow_mut().undo(report.watch, if report.began_hold { Depth::MAX } else { 0 });
        self.timer.tick_soon(server);
    }

    fn deliveries(&self, server: &impl Server, calls: &Calls, arrived_us: i64) -> Vec<Delivery> {
        // In this order, so that a stall between the two readings can only make a lease look shorter.
        let (waited_ms, now) = ((server.steady_us() - arrived_us) / 1000, server.now());
        let mut watchlist = self.watchlist.borrow_mut();
        let delivery = |(number, (id, stored)): (u64, &(Token, Stored))| {
            let (answer, lease_ms) = match stored {
                Stored::Lease(report) if report.deadline < now || watchlist.end_of(&report.watch).is_some() => {
                    (report.answer, 0)
                }
                Stored::Lease(report) => {
                    watchlist.note_success(report.watch.fence);
                    (report.answer, report.deadline - now + waited_ms)
                }
                Stored::Plain(answer) => (*answer, 0),
            };
            Delivery { number, id: id.clone(), answer, lease_ms }
        };
        calls.next_answers().map(delivery).collect()
    }
}
