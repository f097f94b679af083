//! What waiters have been promised: an answer, a place, and their turn.

use crate::action::Ask;
use crate::node::KeyIndex;
use lock_core::lock::{Connection, Millis, Mode, Place, Queue, Token};

#[derive(Debug)]
pub struct Call {
    /// None for a call with MAILBOX.
    pub connection: Option<Connection>,
    pub key: KeyIndex,
    pub token: &'static str,
    pub ask: Ask,
    pub tie: (Option<Millis>, bool),
    /// It may not time out before the first of these, and must by the second.
    pub timeout: Option<(Millis, Millis)>,
    /// Or its box has lapsed.
    pub has_hung_up: bool,
    /// How many times the clock had stepped.
    pub clock_steps: u32,
}

#[derive(Clone, Debug)]
pub struct Waiter {
    pub token: Token,
    /// Its place's number and time. Numbers start again once a queue has emptied.
    pub joined: (u64, Millis),
    pub mode: Mode,
    pub permit_limit: u32,
    /// Its place is owed to it until then.
    pub kept_until: Millis,
    /// With NOTIFY, the lease of a hold that begins in its absence.
    pub standing_ms: Option<Millis>,
    pub holding: Vec<&'static str>,
    /// It has been granted, cancelled or sent away.
    pub may_leave: bool,
}

/// One lock's queue, as it was after the last step.
#[derive(Clone, Debug, Default)]
pub struct Waiters(pub Vec<Waiter>);

impl Waiters {
    pub fn get(&mut self, token: &[u8]) -> Option<&mut Waiter> {
        self.0.iter_mut().find(|waiter| waiter.token.bytes() == token)
    }

    pub fn excuse_all(&mut self) {
        self.0.iter_mut().for_each(|waiter| waiter.may_leave = true);
    }

    /// A hold has begun. Nobody who was ahead of its token may still be owed a place.
    pub fn check_turn(&mut self, token: &Token, is_owed: impl Fn(&Waiter) -> bool) {
        let passed = self
            .0
            .iter()
            .take_while(|waiter| waiter.token != *token)
            .find(|waiter| !waiter.may_leave && is_owed(waiter));
        assert!(passed.is_none(), "{token:?} was served ahead of {passed:?}");
        if let Some(waiter) = self.get(token.bytes()) {
            waiter.may_leave = true;
        }
    }

    /// Places keep their order, leave only with a reason, and join only at the end, as the caller's.
    pub fn follow(&mut self, queue: &Queue, caller: Option<&str>, latest: Millis) {
        let mut places = queue.places().peekable();
        self.0.retain_mut(|waiter| {
            let is_its = |place: &&Place| ((place.number, place.since), &place.token) == (waiter.joined, &waiter.token);
            let stays = places.next_if(is_its).is_some();
            assert!(stays || waiter.may_leave || waiter.kept_until <= latest, "{waiter:?} has lost its place");
            // A KEEPPLACE that has run out does not come back with the clock.
            if waiter.kept_until <= latest {
                waiter.kept_until = 0;
            }
            waiter.may_leave = false;
            stays
        });
        for place in places {
            assert!(caller.map(str::as_bytes) == Some(place.token.bytes()), "{place:?} is out of order, or nobody's");
            self.0.push(Waiter {
                token: place.token.clone(),
                joined: (place.number, place.since),
                mode: place.mode,
                permit_limit: place.permit_limit,
                kept_until: 0,
                standing_ms: None,
                holding: Vec::new(),
                may_leave: false,
            });
        }
    }
}
