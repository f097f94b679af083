//! Whether a call's turn could ever come. ../README.md explains the search.

use std::collections::BTreeMap;
use std::iter::Peekable;

use hashbrown::HashMap;

use crate::engine::id::LockId;
use crate::engine::registry::Registry;
use crate::lock::{Acquire, Hold, Holds, Millis, Mode, Occupancy, Place, Places, Token};

pub const MAX_STEPS: usize = 10_000;
/// A step hashes and compares names, so long ones count as more steps.
const BYTES_PER_STEP: usize = 256;
const MAX_KEYS_REPORTED: usize = 8;
/// The number of a place that the caller has yet to take.
const LAST: u64 = u64::MAX;

pub enum Verdict {
    TurnWillCome,
    GaveUp,
    Deadlock(Deadlock),
}

#[derive(Debug)]
pub struct Deadlock {
    /// One of the caller's list that is in the way, if any is.
    pub token: Option<Token>,
    /// The first few locks that are stuck, for the log, starting with the caller's. Empty if it is too soon to log again.
    pub locks: Vec<LockId>,
}

/// `holds` are those of the caller's lock, and `holds_of` gives any other's.
pub fn search(
    registry: &Registry,
    (lock, holds): (LockId, Holds),
    request: &Acquire,
    now: Millis,
    mut holds_of: impl FnMut(&LockId) -> Holds,
) -> Verdict {
    let own_number = registry.entries.queue_of(lock.name()).place_of(request.token).map_or(LAST, |place| place.number);
    let mut search = Search {
        registry,
        request,
        own_number,
        now,
        steps: 0,
        locks: Vec::new(),
        lock_indexes: HashMap::new(),
        pins: Vec::new(),
        pin_indexes: HashMap::new(),
    };
    search.want(&lock, own_number);
    let (mut own_holds, mut explored) = (Some(holds), 0);
    while let Some(next) = search.locks.get(explored) {
        let holds = own_holds.take().unwrap_or_else(|| holds_of(&next.id));
        if search.find_pinned_holds(explored, &holds).is_err() {
            return Verdict::GaveUp;
        }
        explored += 1;
    }
    match search.play_out() {
        Ok(true) => Verdict::TurnWillCome,
        Ok(false) => Verdict::Deadlock(search.describe()),
        Err(OutOfSteps) => Verdict::GaveUp,
    }
}

struct OutOfSteps;

/// A lock on which the caller, or a place that pins a hold in the caller's way, is waiting.
struct Waited<'a> {
    id: LockId,
    /// Its holds that are still pinned. All others count as released.
    occupancy: Occupancy,
    pins: Vec<usize>,
    /// The places whose turn matters and has not come, by number, each with the pins that it keeps.
    wanted: BTreeMap<u64, Vec<usize>>,
    unserved: Peekable<Places<'a>>,
}

/// A token whose holds stay while any place names it.
struct Pin {
    token: Token,
    /// Each as a lock's index and a place's number.
    places: Vec<(usize, u64)>,
    unserved_places: usize,
    holds: Vec<(usize, Mode)>,
}

/// The caller's lock has index 0.
struct Search<'a> {
    registry: &'a Registry,
    request: &'a Acquire<'a>,
    own_number: u64,
    now: Millis,
    steps: usize,
    locks: Vec<Waited<'a>>,
    lock_indexes: HashMap<LockId, usize>,
    pins: Vec<Pin>,
    pin_indexes: HashMap<Token, usize>,
}

impl Search<'_> {
    fn step(&mut self, name_bytes: usize) -> Result<(), OutOfSteps> {
        self.steps += 1 + name_bytes / BYTES_PER_STEP;
        // Each lock is a step too: opening it costs more than looking at a hold or a place.
        if self.steps + self.locks.len() > MAX_STEPS { Err(OutOfSteps) } else { Ok(()) }
    }

    /// Notes that this place's turn matters, and returns its lock's index.
    fn want(&mut self, id: &LockId, number: u64) -> usize {
        let index = *self.lock_indexes.entry(id.clone()).or_insert(self.locks.len());
        if index == self.locks.len() {
            let unserved = self.registry.entries.queue_of(id.name()).places().peekable();
            let (pins, wanted) = Default::default();
            self.locks.push(Waited { id: id.clone(), occupancy: Occupancy::default(), pins, wanted, unserved });
        }
        self.locks[index].wanted.entry(number).or_default();
        index
    }

    fn find_pinned_holds(&mut self, lock: usize, holds: &Holds) -> Result<(), OutOfSteps> {
        let name = self.locks[lock].id.name();
        let to_check: Vec<&Hold> = match self.registry.search_cache(name).and_then(|cache| cache.candidates.as_ref()) {
            // Only the candidates of the caller's lock are up to date.
            Some(candidates) if lock == 0 => {
                let own = self.request.holding.iter().copied().filter(|token| !candidates.tokens.contains(*token));
                candidates
                    .tokens
                    .iter()
                    .map(Token::bytes)
                    .chain(own)
                    .filter_map(|token| holds.get(token))
                    .take(MAX_STEPS + 1)
                    .collect()
            }
            _ => holds.iter().take(MAX_STEPS + 1).collect(),
        };
        let tied = self.registry.ties_of(name);
        for hold in to_check {
            self.step(hold.token.bytes().len())?;
            let is_abandoned = tied.is_some_and(|tied| self.registry.ties.is_abandoned(tied, hold.fence));
            if hold.is_live(self.now)
                && !is_abandoned
                && let Some(pin) = self.pin_of(&hold.token)?
            {
                self.pins[pin].holds.push((lock, hold.mode));
                self.locks[lock].pins.push(pin);
                self.locks[lock].occupancy.add(hold.mode);
            }
        }
        Ok(())
    }

    /// The token's pin, if any place names it.
    fn pin_of(&mut self, token: &Token) -> Result<Option<usize>, OutOfSteps> {
        if let Some(known) = self.pin_indexes.get(token) {
            return Ok(Some(*known));
        }
        let (registry, mut places) = (self.registry, Vec::new());
        if self.request.holding.binary_search(&token.bytes()).is_ok() {
            places.push((0, self.own_number));
        }
        for list in registry.lists.lists_naming(token) {
            self.step(list.lock.name().key.len() + list.waiter.bytes().len())?;
            // The caller's new list replaces the one that its place had.
            let is_replaced = list.waiter.bytes() == self.request.token && list.lock == self.locks[0].id;
            let place = registry.entries.queue_of(list.lock.name()).place_of(list.waiter.bytes());
            if let Some(place) = place.filter(|place| !is_replaced && place.lasts_past(self.now)) {
                places.push((self.want(&list.lock, place.number), place.number));
            }
        }
        if places.is_empty() {
            return Ok(None);
        }
        let pin = self.pins.len();
        places.iter().for_each(|(lock, number)| self.locks[*lock].wanted.entry(*number).or_default().push(pin));
        self.pins.push(Pin { token: token.clone(), unserved_places: places.len(), places, holds: Vec::new() });
        self.pin_indexes.insert(token.clone(), pin);
        Ok(Some(pin))
    }

    /// Serves every place that can be served, until it is the caller's turn or nothing moves.
    fn play_out(&mut self) -> Result<bool, OutOfSteps> {
        // The locks furthest from the caller come first: what they release can make walking a nearer queue unnecessary.
        let mut to_try: Vec<usize> = (0..self.locks.len()).collect();
        while let Some(lock) = to_try.pop() {
            while let Some((number, pins)) = self.serve_next_wanted(lock)? {
                if (lock, number) == (0, self.own_number) {
                    return Ok(true);
                }
                for pin in pins {
                    let pin = &mut self.pins[pin];
                    pin.unserved_places -= 1;
                    for (freed, mode) in pin.holds.iter().filter(|_| pin.unserved_places == 0) {
                        self.locks[*freed].occupancy.remove(*mode);
                        to_try.push(*freed);
                    }
                }
            }
        }
        Ok(false)
    }

    fn serve_next_wanted(&mut self, lock: usize) -> Result<Option<(u64, Vec<usize>)>, OutOfSteps> {
        let own_claim = (self.request.terms.mode, self.request.terms.permit_limit);
        loop {
            let Waited { occupancy, wanted, unserved, .. } = &mut self.locks[lock];
            let Some(first_wanted) = wanted.first_entry() else { return Ok(None) };
            // With nothing pinned every place gets its turn, so the queue need not be walked.
            if occupancy.holds == 0 {
                return Ok(Some(first_wanted.remove_entry()));
            }
            let head: Option<&Place> = unserved.peek().copied();
            let number = head.map_or(LAST, |head| head.number);
            let claim = match head {
                Some(head) if (lock, number) != (0, self.own_number) => {
                    head.lasts_past(self.now).then_some((head.mode, head.permit_limit))
                }
                _ => Some(own_claim),
            };
            if claim.is_some_and(|(mode, permit_limit)| !occupancy.has_room(mode, permit_limit)) {
                return Ok(None);
            }
            unserved.next();
            if number == *first_wanted.key() {
                return Ok(Some(first_wanted.remove_entry()));
            }
            self.step(0)?;
        }
    }

    /// Follows what is still stuck, outwards from the caller.
    fn describe(mut self) -> Deadlock {
        let (mut stuck, mut is_listed) = (vec![0], vec![false; self.locks.len()]);
        let (mut token, mut next) = (None, 0);
        is_listed[0] = true;
        while let Some(lock) = stuck.get(next).copied() {
            next += 1;
            for pin in &self.locks[lock].pins {
                let pin = &mut self.pins[*pin];
                for (other, number) in std::mem::take(&mut pin.places) {
                    if (other, number) == (0, self.own_number) {
                        token.get_or_insert_with(|| pin.token.clone());
                    } else if self.locks[other].wanted.contains_key(&number) && !is_listed[other] {
                        is_listed[other] = true;
                        stuck.push(other);
                    }
                }
            }
        }
        let locks = stuck.into_iter().take(MAX_KEYS_REPORTED).map(|lock| self.locks[lock].id.clone()).collect();
        Deadlock { token, locks }
    }
}
