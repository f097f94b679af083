//! Notes from callbacks, which may run at any moment and must not write, to the next command or timer step.

use std::cell::{Cell, RefCell};

use super::api::OwnedStr;
use super::state::{Engine, MODULE, Module, now};
use crate::lock::{Answer, Connection, Holds, Name, Refusal};
use crate::registry::{LockId, Registry};

pub enum Notice {
    /// The key has lost its value. While the server may evict, a copy comes along, since only the next callback
    /// tells whether this was an eviction.
    Unlinked(LockId, Option<Holds>),
    Evicted(LockId, Holds),
    Restored(LockId),
    HungUp(Connection),
    Closed(Connection),
    Flushed(Option<i32>),
    Swapped([i32; 2]),
    /// Slots or settings have changed, so any lock may need a step.
    Reconsider,
    Demoted,
}

#[derive(Default)]
pub struct Inbox {
    notices: RefCell<Vec<Notice>>,
    has_notices: Cell<bool>,
    /// Keys that expired, each with its number of holds, whose `lock.expire` events are still to be sent.
    expired: RefCell<Vec<(LockId, usize)>>,
}

impl Inbox {
    pub fn post(&self, notice: Notice) {
        self.notices.borrow_mut().push(notice);
        self.has_notices.set(true);
        MODULE.timer.ring_soon(&MODULE);
    }

    pub fn post_expired(&self, id: LockId, holds: usize) {
        self.expired.borrow_mut().push((id, holds));
        MODULE.timer.ring_soon(&MODULE);
    }

    /// The server sends `evicted` straight after it unlinks the key.
    pub fn mark_evicted(&self, module: &Module, name: Name) {
        let is_its_copy = |last: &mut Notice| matches!(last, Notice::Unlinked(id, Some(_)) if id.name() == name);
        let unlinked = self.notices.borrow_mut().pop_if(is_its_copy);
        if let Some(Notice::Unlinked(id, Some(holds))) = unlinked {
            self.post(Notice::Evicted(id, holds));
            // At once, because notices take memory, and the server goes on evicting until it has enough.
            if let Ok(mut engine) = module.engine.try_borrow_mut() {
                self.deliver(&mut engine);
            }
        }
    }

    /// Whether a callback may skip its notice because `concerns` says that the registry has no interest in it.
    pub fn can_skip(&self, module: &Module, concerns: impl FnOnce(&Registry) -> bool) -> bool {
        module.engine.try_borrow().is_ok_and(|engine| !concerns(&engine.registry))
    }

    /// Updates the registry, and writes nothing.
    #[inline(always)]
    pub fn deliver(&self, engine: &mut Engine) {
        if self.has_notices.get() {
            self.deliver_all(engine);
        }
    }

    #[inline(never)]
    fn deliver_all(&self, engine: &mut Engine) {
        let Engine { registry, blocked, .. } = engine;
        let now = now();
        self.has_notices.set(false);
        for notice in self.notices.take() {
            match notice {
                Notice::Unlinked(id, _) => registry.vacate(&id, now),
                Notice::Evicted(id, holds) => registry.evicted.keep(id.name(), holds, now),
                Notice::Restored(id) => registry.wake(id, now),
                Notice::HungUp(connection) => {
                    if let Some((id, ticket)) = blocked.answer(connection, Answer::Cancelled) {
                        registry.hang_up(&id, ticket, now);
                    }
                }
                Notice::Closed(connection) => registry.close(connection, now),
                Notice::Flushed(db) => registry.flush(db, now),
                Notice::Swapped(dbs) => registry.swap(dbs, now),
                Notice::Reconsider => registry.wake_all(now),
                Notice::Demoted => {
                    *registry = Registry::default();
                    blocked.answer_all(Answer::Refused(Refusal::NotPrimary));
                }
            }
        }
    }

    pub fn announce_expired(&self, module: &Module) {
        let ctx = module.own_context();
        for (id, holds) in self.expired.take() {
            let key = OwnedStr::new(id.name().key);
            ctx.select(id.name().db);
            (0..holds).for_each(|_| ctx.notify(c"lock.expire", key.as_str()));
        }
    }
}
