//! One box's calls: those that wait, and the answers that have not been dropped.

use std::collections::VecDeque;

use hashbrown::DefaultHashBuilder;
use indexmap::IndexMap;

use crate::engine::blocked::Report;
use crate::engine::shrink::Shrink;
use crate::lock::{Answer, Connection, Refusal, Token};

const MAX_CALLS: usize = 1_000_000;
const MAX_ANSWERS_PER_POLL: usize = 1000;

/// An answer in a box.
pub enum Stored {
    Lease(Report),
    /// One that reports no lease.
    Plain(Answer),
}

struct Call {
    /// A hash of its command, lock and token, to tell a resent copy from another call with the same id.
    fingerprint: u64,
    /// Until it is answered.
    waits_as: Option<Connection>,
}

#[derive(Default)]
pub struct Calls {
    by_id: IndexMap<Token, Call, DefaultHashBuilder>,
    answers: VecDeque<(Token, Stored)>,
    /// The number of the last answer that was dropped.
    dropped: u64,
}

/// What a box that has lapsed still has to end.
pub enum Leftover {
    Call(Connection),
    Lease(Report),
    Nothing,
}

impl Calls {
    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn has_answers(&self) -> bool {
        !self.answers.is_empty()
    }

    /// Whether the call is a copy of one that is here. If not, there is room for it.
    pub fn has(&self, id: &[u8], fingerprint: u64) -> Result<bool, Refusal> {
        match self.by_id.get(id) {
            Some(call) if call.fingerprint == fingerprint => Ok(true),
            Some(_) => Err(Refusal::IdInUse),
            None if self.by_id.len() >= MAX_CALLS => Err(Refusal::MailboxFull),
            None => Ok(false),
        }
    }

    pub fn add(&mut self, id: Token, fingerprint: u64, connection: Connection) {
        self.by_id.insert(id, Call { fingerprint, waits_as: Some(connection) });
    }

    pub fn answer(&mut self, id: Token, answer: Stored) {
        if let Some(call) = self.by_id.get_mut(&id) {
            call.waits_as = None;
        }
        self.answers.push_back((id, answer));
    }

    pub fn drop_answers(&mut self, up_to: u64, mut dropped: impl FnMut(Stored)) -> Result<(), Refusal> {
        let count = up_to.saturating_sub(self.dropped);
        if count > self.answers.len() as u64 {
            return Err(Refusal::NoSuchAnswer);
        }
        self.dropped += count;
        for (id, answer) in self.answers.drain(..count as usize) {
            self.by_id.swap_remove(&id);
            dropped(answer);
        }
        self.answers.shrink_if_sparse();
        self.by_id.shrink_if_sparse();
        Ok(())
    }

    /// What one poll replies with, each with its number and id.
    pub fn next_answers(&self) -> impl Iterator<Item = (u64, &(Token, Stored))> {
        (self.dropped + 1..).zip(&self.answers).take(MAX_ANSWERS_PER_POLL)
    }

    /// The waiting calls come first, so that no lock is handed from one call of this box to the next.
    pub fn into_leftovers(self) -> impl Iterator<Item = Leftover> {
        let calls = self.by_id.into_values().map(|call| call.waits_as.map_or(Leftover::Nothing, Leftover::Call));
        calls.chain(self.answers.into_iter().map(|(_, answer)| match answer {
            Stored::Lease(report) => Leftover::Lease(report),
            Stored::Plain(_) => Leftover::Nothing,
        }))
    }
}
