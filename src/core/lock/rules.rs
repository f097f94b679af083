//! The state machine of one lock. README.md lists the rules that it keeps.

use super::calls::Call;
use super::queue::{NotifyRequest, Place};
use super::token_table::ItemId;
use super::{
    Acquire, Acquired, Answer, Change, Depth, Effects, Ending, Fence, Fences, Hold, Holds, Lease, Message, Millis,
    MinReplicas, Mode, Name, NotHeld, Queue, RecentReleases, Recipient, Refusal, Release, Renew, Terms, Tie, Tied,
    Token, earliest,
};

/// The most expiries, alarms or grants handled in one step. What is left over makes `next_step_at` due at once.
pub const SLICE: usize = 256;

/// What the engine reports about the world.
#[derive(Clone, Copy, Debug)]
pub struct Conditions {
    pub now: Millis,
    /// The same moment, finer, for fences.
    pub now_us: i64,
    /// 0 outside a grace period.
    pub grace_left_ms: Millis,
    pub replica_is_late: bool,
    pub obstacle: Option<Obstacle>,
    pub max_waiters: usize,
    pub max_depth: Depth,
}

impl Conditions {
    fn in_grace(&self) -> bool {
        self.grace_left_ms > 0
    }

    /// A late replica does not stop a call that has asked for no confirmation.
    fn stop_grants(&self, replicas: MinReplicas) -> bool {
        self.in_grace() || (self.replica_is_late && replicas != Some(0))
    }
}

/// The key holds something that is not a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// A string that counts as somebody else's lock.
    StringLock,
    WrongType,
}

/// The MAILBOX calls of one token on one lock, in the queue or on its hold. One step answers them all.
/// Connections limit the calls that have no MAILBOX.
pub const MAX_CALLS_PER_TOKEN: usize = 1000;
const CHANNEL_PREFIX: &[u8] = b"__lock__:";

/// What becomes of an ACQUIRE by a token that has no hold, when the lock is full or has a queue.
enum Turn {
    /// Its place is the head, and there is room.
    Now(ItemId),
    /// It takes or keeps a place.
    Later(Option<ItemId>),
    /// It does not wait, though its token may have a place.
    Never(Option<ItemId>),
}

/// One lock at one moment. Call `settle` first, then at most one request.
pub struct Lock<'a> {
    pub name: Name<'a>,
    pub holds: &'a mut Holds,
    pub queue: &'a mut Queue,
    pub fences: &'a Fences,
    pub releases: &'a mut RecentReleases,
    pub conditions: &'a Conditions,
    pub effects: &'a mut Effects,
}

/// The token's hold, if it is live and is the one that `fence` names.
#[inline(always)]
pub fn live_hold<'a>(
    holds: &'a Holds,
    conditions: &Conditions,
    token: &[u8],
    fence: Option<Fence>,
) -> Result<&'a Hold, Refusal> {
    let reason = match holds.get(token).filter(|hold| hold.is_live(conditions.now)) {
        Some(hold) if fence.is_none_or(|fence| fence == hold.fence) => return Ok(hold),
        Some(_) => NotHeld::OtherFence,
        None if conditions.obstacle == Some(Obstacle::WrongType) => return Err(Refusal::WrongType),
        None if conditions.obstacle.is_some() || holds.last_deadline() >= Some(conditions.now) => NotHeld::OtherToken,
        None => NotHeld::Free,
    };
    Err(Refusal::NotHeld(reason))
}

/// Ends the calls and kept places whose time is up. It changes no hold, so it may run while writes are paused.
pub fn sweep_queue(queue: &mut Queue, conditions: &Conditions, effects: &mut Effects) {
    let (answer, keep_from) = match conditions.stop_grants(None) {
        true => (Answer::Refused(Refusal::GrantsStopped), None),
        false => (Answer::TimedOut, Some(conditions.now)),
    };
    for _ in 0..SLICE {
        if queue.next_alarm().is_none_or(|at| at > conditions.now) {
            break;
        }
        effects.answers.extend(queue.fire_alarm(keep_from).map(|call| (call.connection, answer)));
    }
}

/// Refuses up to `SLICE` waiters. The caller has to come back for the rest.
pub fn refuse_queue(queue: &mut Queue, refusal: Refusal, effects: &mut Effects) {
    for place in std::iter::from_fn(|| queue.remove_head()).take(SLICE) {
        answer_calls(place, Answer::Refused(refusal), effects);
    }
}

fn answer_calls(mut place: Place, answer: Answer, effects: &mut Effects) {
    while let Some(call) = place.calls.pop() {
        effects.answers.push((call.connection, answer));
    }
}

impl Lock<'_> {
    /// Ends what has expired and serves the queue, so that a new request cannot pass those who were waiting.
    #[inline(always)]
    pub fn settle(&mut self) {
        if self.holds.first_to_end().is_some_and(|hold| !hold.is_live(self.conditions.now)) {
            self.expire_holds();
        }
        if !self.queue.is_empty() {
            self.settle_queue();
        }
    }

    /// When `settle` next has work that cannot wait for a request. A lone hold needs no step: its key expires.
    #[inline(always)]
    pub fn next_step_at(&self) -> Option<Millis> {
        if self.queue.is_empty() && self.holds.len() < 2 {
            return None;
        }
        let Conditions { now, grace_left_ms, obstacle, .. } = *self.conditions;
        if self.head_can_be_served() || obstacle == Some(Obstacle::WrongType) {
            return Some(now);
        }
        let lease_end = self.holds.first_to_end().map(|hold| hold.deadline + 1);
        let grace_end = self.conditions.in_grace().then_some(now + grace_left_ms);
        earliest(earliest(lease_end, grace_end), self.queue.next_alarm())
    }

    #[inline(always)]
    pub fn acquire(&mut self, request: &Acquire) -> Result<Acquired, Refusal> {
        let Acquire { token, terms, .. } = request;
        let is_nested = terms.depth > Some(1);
        match live_hold(self.holds, self.conditions, token, None) {
            Ok(_) if self.conditions.stop_grants(terms.replicas) && !is_nested => return Err(Refusal::GrantsStopped),
            Ok(hold) => return self.reenter(hold.clone(), terms).map(Acquired::Granted),
            Err(refusal) if is_nested || refusal == Refusal::WrongType => return Err(refusal),
            Err(_) => {}
        }
        if self.queue.is_empty() && self.has_room_for(terms.mode, terms.permit_limit, terms.replicas) {
            return Ok(Acquired::Granted(self.begin(token, terms, 0)));
        }
        self.acquire_in_turn(request)
    }

    /// Whether `acquire` would take or keep a place.
    pub fn would_wait(&self, request: &Acquire) -> bool {
        let Acquire { token, terms, .. } = request;
        let is_newcomer = matches!(live_hold(self.holds, self.conditions, token, None), Err(Refusal::NotHeld(_)));
        let is_free = self.queue.is_empty() && self.has_room_for(terms.mode, terms.permit_limit, terms.replicas);
        is_newcomer && terms.depth <= Some(1) && !is_free && matches!(self.turn_of(request), Ok(Turn::Later(_)))
    }

    /// Whether the call only asks again for a place or a depth that its token has, and adds no second waiting call.
    pub fn is_repeat(&self, Acquire { token, terms, block, .. }: &Acquire) -> bool {
        match live_hold(self.holds, self.conditions, token, None) {
            Ok(hold) => terms.depth.is_some_and(|depth| depth <= hold.depth),
            Err(_) => self.queue.place_of(token).is_some_and(|place| block.is_none() || !place.has_blocked_call()),
        }
    }

    pub fn release(&mut self, request: &Release) -> Result<Depth, Refusal> {
        let Release { token, depth, fence, min_hold_ms } = *request;
        let hold = match live_hold(self.holds, self.conditions, token, fence) {
            Ok(hold) => hold,
            Err(Refusal::NotHeld(_)) if depth.unwrap_or(0) == 0 && self.was_released(token, fence) => return Ok(0),
            Err(refusal) => return Err(refusal),
        };
        let left = depth.map_or(hold.depth - 1, |depth| depth.min(hold.depth));
        if left == 0 {
            if let Some(fence) = fence {
                self.releases.remember(self.name, token, fence);
            }
            match min_hold_ms {
                Some(min_hold_ms) => self.end_no_sooner(hold.clone(), min_hold_ms),
                None => self.end(token, Ending::Released),
            }
            self.serve_queue();
        } else if left < hold.depth {
            self.update(Hold { depth: left, ..hold.clone() });
        }
        Ok(left)
    }

    /// Returns the lease left.
    pub fn renew(&mut self, request: &Renew) -> Result<Millis, Refusal> {
        let Renew { token, ttl_ms, fence, tie, replicas, .. } = *request;
        let mut hold = live_hold(self.holds, self.conditions, token, fence)?.clone();
        self.note_lease(hold.deadline, 0, replicas);
        hold.extend(self.conditions.now + ttl_ms);
        let left_ms = hold.deadline - self.conditions.now;
        self.tie(&hold, tie);
        self.update(hold);
        Ok(left_ms)
    }

    /// Returns whether the token had a place or a hold.
    pub fn cancel(&mut self, token: &[u8]) -> Result<bool, Refusal> {
        let had_hold = match live_hold(self.holds, self.conditions, token, None) {
            Err(Refusal::WrongType) => return Err(Refusal::WrongType),
            hold => hold.is_ok(),
        };
        let place = self.queue.remove(token);
        let had_place = place.is_some();
        if let Some(place) = place {
            answer_calls(place, Answer::Cancelled, self.effects);
        }
        if had_hold {
            self.end(token, Ending::Released);
        }
        self.serve_queue();
        Ok(had_hold || had_place)
    }

    pub fn downgrade(&mut self, token: &[u8], fence: Option<Fence>) -> Result<(), Refusal> {
        let hold = live_hold(self.holds, self.conditions, token, fence)?;
        if hold.mode != Mode::EXCLUSIVE && hold.mode != Mode::SHARED {
            return Err(Refusal::DowngradeOfPermit);
        }
        self.update(Hold { mode: Mode::SHARED, ..hold.clone() });
        self.serve_queue();
        Ok(())
    }

    /// AUTORELEASE: ends the hold, if it is still the one that was tied.
    pub fn abandon(&mut self, token: &[u8], fence: Fence) {
        if live_hold(self.holds, self.conditions, token, Some(fence)).is_ok() {
            self.end(token, Ending::Released);
        }
    }

    /// Takes off the levels that a call added, after it was told to try again.
    pub fn undo(&mut self, token: &[u8], fence: Fence, levels: Depth) {
        let Ok(hold) = live_hold(self.holds, self.conditions, token, Some(fence)) else { return };
        match hold.depth.saturating_sub(levels) {
            0 => self.end(token, Ending::Released),
            depth => self.update(Hold { depth, ..hold.clone() }),
        }
        self.serve_queue();
    }

    /// Brings back a hold that the server has forgotten. The key may have been loaded from before or after the hold's
    /// time, so of two holds that cannot both stand, the one with the higher fence stays. Under a LIMIT the fence does
    /// not say which of the others has ended, so one that is not `is_restored` goes: if its lease runs, the grace period
    /// covers it, or its own record is still to come.
    pub fn restore(&mut self, mut hold: Hold, is_restored: impl Fn(Fence) -> bool) {
        let is_full = !self.holds.occupancy().admits(hold.mode);
        let shares_limit = hold.mode != Mode::EXCLUSIVE && self.holds.occupancy().mode == hold.mode;
        let own = self.holds.get(hold.token.bytes());
        let is_superseded = match own {
            Some(own) => own.fence > hold.fence,
            // Only a power cut leaves too many records, and then the newest is one that was not synced.
            None if shares_limit => {
                is_full && self.holds.iter().all(|other| is_restored(other.fence) && other.fence < hold.fence)
            }
            None => is_full && self.holds.iter().any(|other| other.fence > hold.fence),
        };
        if is_superseded || !hold.is_live(self.conditions.now) || self.conditions.obstacle.is_some() {
            return;
        }
        if let Some(own) = own.filter(|own| own.fence == hold.fence) {
            hold.extend(own.deadline);
            // A hold's mode changes only by a downgrade, so the one that is not exclusive is the later.
            hold.mode = if hold.mode == Mode::EXCLUSIVE { own.mode } else { hold.mode };
            return self.update(hold);
        }
        self.end(hold.token.bytes(), Ending::Released);
        while !self.holds.occupancy().admits(hold.mode) {
            let unrecorded = self.holds.iter().find(|other| !is_restored(other.fence));
            let newest = || self.holds.iter().max_by_key(|other| other.fence);
            let Some(other) = unrecorded.or_else(newest).cloned() else { break };
            self.end(other.token.bytes(), Ending::Released);
        }
        self.update(hold);
    }

    /// Marks the lock as changed though it is not, so that the key is stored and replicated again.
    pub fn touch(&mut self) {
        self.effects.changes.extend(self.holds.first_to_end().cloned().map(Change::Updated));
    }

    fn turn_of(&self, request: &Acquire) -> Result<Turn, Refusal> {
        let Acquire { token, terms, block, keep_place_ms, .. } = request;
        let id = self.queue.id_of(token);
        if let Some(id) = id {
            let place = self.queue.place(id);
            if place.mode != terms.mode {
                return Err(Refusal::PlaceHasOtherMode);
            }
            if self.queue.is_head(id) && self.has_room_for(terms.mode, terms.permit_limit, terms.replicas) {
                // The token's blocked calls are granted first, and each adds a level. This call must not fail after that.
                let is_too_deep = terms.depth.is_none() && place.calls.len() >= self.conditions.max_depth as usize;
                return if is_too_deep { Err(Refusal::TooDeep) } else { Ok(Turn::Now(id)) };
            }
        }
        if block.is_none() && self.conditions.stop_grants(terms.replicas) {
            Err(Refusal::GrantsStopped)
        } else if block.is_none() && keep_place_ms.is_none() {
            Ok(Turn::Never(id))
        } else if id.is_none() && self.queue.len() >= self.conditions.max_waiters {
            Err(Refusal::QueueFull)
        } else if request.mailbox.is_some()
            && id.is_some_and(|id| self.queue.place(id).calls.len() >= MAX_CALLS_PER_TOKEN)
        {
            Err(Refusal::PlaceFull)
        } else {
            Ok(Turn::Later(id))
        }
    }

    #[inline(never)]
    fn acquire_in_turn(&mut self, request: &Acquire) -> Result<Acquired, Refusal> {
        let Acquire { token, ref terms, .. } = *request;
        let turn = self.turn_of(request)?;
        if let Turn::Later(Some(id)) | Turn::Never(Some(id)) = turn {
            let place = self.queue.place_mut(id);
            (place.permit_limit, place.replicas) = (terms.permit_limit, terms.replicas);
        }
        match turn {
            Turn::Now(id) => {
                let place = self.queue.place_mut(id);
                let waited_ms = self.conditions.now - place.since;
                // The waiter is asking right now, so it needs no NOTIFY message.
                place.notify = None;
                self.serve_head();
                let fence = self.enter(token, terms, waited_ms);
                self.serve_queue();
                fence.map(Acquired::Granted)
            }
            Turn::Later(id) => {
                let id = id.unwrap_or_else(|| self.queue.join(token, terms, self.conditions.now));
                Ok(self.wait(id, request))
            }
            Turn::Never(_) => Ok(Acquired::Busy),
        }
    }

    fn wait(&mut self, id: ItemId, request: &Acquire) -> Acquired {
        let Acquire { terms, block, keep_place_ms, notify, .. } = *request;
        let now = self.conditions.now;
        if let Some((name, keep_place_ms)) = notify.zip(keep_place_ms) {
            let terms = Terms { ttl_ms: terms.ttl_ms.min(keep_place_ms), tie: None, ..terms };
            let channel = [CHANNEL_PREFIX, name].concat().into();
            self.queue.place_mut(id).notify = Some(Box::new(NotifyRequest { terms, channel }));
        }
        let Some((connection, block_ms)) = block else {
            self.queue.keep(id, now + keep_place_ms.unwrap_or_default());
            return Acquired::Busy;
        };
        // One more, because `now` is rounded down and a time-out must not come early.
        let timeout_at = (block_ms > 0).then_some(now + block_ms + 1);
        let ticket = self.queue.next_ticket();
        self.queue.block(id, Call { ticket, connection, terms, timeout_at, keep_place_ms });
        Acquired::Blocked(connection, ticket)
    }

    #[inline(never)]
    fn expire_holds(&mut self) {
        for _ in 0..SLICE {
            let Some(hold) = self.holds.first_to_end().filter(|hold| !hold.is_live(self.conditions.now)) else { break };
            let token = hold.token.clone();
            self.end(token.bytes(), Ending::Expired);
        }
    }

    #[inline(never)]
    fn settle_queue(&mut self) {
        if self.conditions.obstacle == Some(Obstacle::WrongType) {
            refuse_queue(self.queue, Refusal::WrongType, self.effects);
        }
        sweep_queue(self.queue, self.conditions, self.effects);
        self.serve_queue();
    }

    /// Hands the lock straight to the head, and on to its neighbours while they fit.
    #[inline(always)]
    fn serve_queue(&mut self) {
        for _ in 0..SLICE {
            if self.queue.is_empty() || !self.head_can_be_served() {
                break;
            }
            self.serve_head();
        }
    }

    #[inline(never)]
    fn serve_head(&mut self) {
        let Some(Place { token, since, mut calls, notify, .. }) = self.queue.remove_head() else { return };
        let waited_ms = self.conditions.now - since;
        if let Some(notify) = notify.filter(|_| calls.is_empty()) {
            // A RESTORE or a RENAME can have brought a hold for a token that waits.
            if live_hold(self.holds, self.conditions, token.bytes(), None).is_err() {
                self.begin(token.bytes(), &notify.terms, waited_ms);
                self.address_lease(Recipient::Absent);
            }
            return self.effects.messages.push(Message { channel: notify.channel, token });
        }
        while let Some(call) = calls.pop() {
            let outcome = self.enter(token.bytes(), &call.terms, waited_ms);
            if outcome.is_ok() {
                self.address_lease(Recipient::Blocked { connection: call.connection, timeout_at: call.timeout_at });
            }
            self.effects.answers.push((call.connection, outcome.map_or_else(Answer::Refused, Answer::Granted)));
        }
    }

    #[inline(always)]
    fn head_can_be_served(&self) -> bool {
        // A busy lock is usually exclusive, which answers this without reading the queue.
        !self.holds.is_exclusive()
            && self.queue.head().is_some_and(|head| {
                head.takes_its_turn() && self.has_room_for(head.mode, head.permit_limit, head.replicas)
            })
    }

    #[inline(always)]
    fn has_room_for(&self, mode: Mode, permit_limit: u32, replicas: MinReplicas) -> bool {
        let may_grant = !self.conditions.stop_grants(replicas) && self.conditions.obstacle.is_none();
        may_grant && self.holds.occupancy().has_room(mode, permit_limit)
    }

    fn was_released(&self, token: &[u8], fence: Option<Fence>) -> bool {
        fence.is_some_and(|fence| self.releases.contains(self.name, token, fence))
    }

    /// For a call whose turn has come. An earlier call on the same place may have begun the hold.
    fn enter(&mut self, token: &[u8], terms: &Terms, waited_ms: Millis) -> Result<Fence, Refusal> {
        match live_hold(self.holds, self.conditions, token, None) {
            Ok(hold) => self.reenter(hold.clone(), terms),
            Err(_) => Ok(self.begin(token, terms, waited_ms)),
        }
    }

    #[inline(always)]
    fn begin(&mut self, token: &[u8], terms: &Terms, waited_ms: Millis) -> Fence {
        if !self.holds.is_empty() {
            // A step removes only so many expired holds, so this token's last one may still be stored.
            self.end(token, Ending::Expired);
        }
        let now = self.conditions.now;
        let fence = self.fences.next(self.conditions.now_us);
        let cap = terms.max_hold_ms.map_or(Hold::UNCAPPED, |max_hold_ms| now + max_hold_ms);
        let deadline = cap.min(now + terms.ttl_ms);
        let hold = Hold { token: Token::new(token), fence, depth: 1, mode: terms.mode, granted_at: now, deadline, cap };
        self.tie(&hold, terms.tie);
        self.note_lease(0, 1, terms.replicas);
        self.holds.insert(hold.clone());
        self.effects.changes.push(Change::Began { hold, waited_ms });
        fence
    }

    fn reenter(&mut self, mut hold: Hold, terms: &Terms) -> Result<Fence, Refusal> {
        if hold.mode != Mode::EXCLUSIVE && hold.mode != terms.mode {
            return Err(Refusal::HoldHasOtherMode);
        }
        let depth = terms.depth.unwrap_or(hold.depth.saturating_add(1));
        if depth > hold.depth.max(self.conditions.max_depth) {
            return Err(Refusal::TooDeep);
        }
        self.note_lease(hold.deadline, depth.saturating_sub(hold.depth), terms.replicas);
        hold.depth = hold.depth.max(depth);
        hold.extend(self.conditions.now + terms.ttl_ms);
        let fence = hold.fence;
        self.tie(&hold, terms.tie);
        self.update(hold);
        Ok(fence)
    }

    /// For the change that comes next.
    #[inline(always)]
    fn note_lease(&mut self, earlier_deadline: Millis, added_levels: Depth, replicas: MinReplicas) {
        let (change, recipient) = (self.effects.changes.len(), Recipient::Caller);
        self.effects.leases.push(Lease { change, earlier_deadline, added_levels, replicas, recipient });
    }

    /// Says who is to hear of the latest lease, when that is not the caller.
    fn address_lease(&mut self, recipient: Recipient) {
        if let Some(lease) = self.effects.leases.last_mut() {
            lease.recipient = recipient;
        }
    }

    /// Counts as a change even if nothing differs, because replicas can confirm only what they are sent.
    fn update(&mut self, hold: Hold) {
        self.holds.put(hold.clone());
        self.effects.changes.push(Change::Updated(hold));
    }

    #[inline(always)]
    fn end(&mut self, token: &[u8], ending: Ending) {
        if let Some(hold) = self.holds.remove(token) {
            self.effects.changes.push(Change::Ended(hold, ending));
        }
    }

    /// MINHOLD: replaces the hold with a stand-in, which has its mode and which nobody can renew.
    #[cold]
    fn end_no_sooner(&mut self, hold: Hold, min_hold_ms: Millis) {
        let until = hold.cap.min(hold.granted_at + min_hold_ms);
        let mut name = format!("{}{}", Hold::STAND_IN_PREFIX, hold.fence.0);
        let (stem_len, mut tries) = (name.len(), 0);
        while self.holds.get(name.as_bytes()).is_some() || self.queue.id_of(name.as_bytes()).is_some() {
            tries += 1;
            name.replace_range(stem_len.., &format!(":{tries}"));
        }
        self.end(hold.token.bytes(), Ending::Released);
        if self.conditions.now < until {
            self.update(Hold { token: Token::new(name.as_bytes()), depth: 1, deadline: until, cap: until, ..hold });
        }
    }

    fn tie(&mut self, hold: &Hold, tie: Option<Tie>) {
        if let Some(tie) = tie {
            self.effects.ties.push(Tied { token: hold.token.clone(), fence: hold.fence, tie });
        }
    }
}
