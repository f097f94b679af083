//! Replies that are more than a number.

use crate::engine::{Delivery, Queued, View};
use crate::lock::{Answer, Hold, Mode, Obstacle, Place, Refusal};

/// Without COUNT, of LOCK.INFO's places and of LOCK.TOP's locks.
pub const DEFAULT_COUNT: usize = 10;

#[derive(Debug, PartialEq, Eq)]
pub enum Reply<'a> {
    Integer(i64),
    Bytes(&'a [u8]),
    Text(String),
    Nil,
    Array(Vec<Reply<'a>>),
    /// Ordered; a flat array in RESP2.
    Map(Vec<(&'static str, Reply<'a>)>),
}

/// LOCK.INFO. `key_expiry` counts because EXPIRE can end a hold before its own deadline.
pub fn info<'a>(view: &View<'a>, count: Option<usize>) -> Result<Reply<'a>, Refusal> {
    let View { queue, conditions, key_expiry, .. } = *view;
    let (now, occupancy) = (conditions.now, view.occupancy());
    let mode = match (conditions.obstacle, view.holders().next()) {
        (Some(Obstacle::WrongType), _) => return Err(Refusal::WrongType),
        (Some(Obstacle::StringLock), _) => "exclusive",
        (None, Some(hold)) => mode_name(hold.mode),
        (None, None) if queue.head().is_some_and(|head| !head.takes_its_turn()) => "reserved",
        (None, None) => "free",
    };
    let holder = |hold: &'a Hold| {
        let ends_at = key_expiry.map_or(hold.deadline, |expiry| expiry.min(hold.deadline));
        Reply::Map(vec![
            ("token", Reply::Bytes(hold.token.bytes())),
            ("depth", Reply::Integer(hold.depth.into())),
            ("fence", Reply::Integer(hold.fence.0)),
            ("ttl_ms", Reply::Integer((ends_at - now).max(0))),
            ("age_ms", Reply::Integer((now - hold.granted_at).max(0))),
            ("permits", Reply::Integer(hold.mode.permits().into())),
        ])
    };
    let waiter = |place: &'a Place| {
        Reply::Map(vec![
            ("token", Reply::Bytes(place.token.bytes())),
            ("mode", Reply::Bytes(mode_name(place.mode).as_bytes())),
            ("permits", Reply::Integer(place.mode.permits().into())),
            ("waited_ms", Reply::Integer((now - place.since).max(0))),
            ("blocked", Reply::Integer(place.has_blocked_call().into())),
        ])
    };
    Ok(Reply::Map(vec![
        ("mode", Reply::Bytes(mode.as_bytes())),
        ("waiters", Reply::Integer(queue.len() as i64)),
        ("holders", Reply::Array(view.holders().take(count.unwrap_or(usize::MAX)).map(holder).collect())),
        ("holder_count", Reply::Integer(occupancy.holds as i64)),
        ("permits_in_use", Reply::Integer(occupancy.permits as i64)),
        ("queue", Reply::Array(queue.places().take(count.unwrap_or(DEFAULT_COUNT)).map(waiter).collect())),
    ]))
}

/// LOCK.TOP.
pub fn top<'a>(locks: &[Queued<'a>]) -> Reply<'a> {
    let lock = |lock: &Queued<'a>| {
        Reply::Map(vec![
            ("key", Reply::Bytes(lock.key)),
            ("waiters", Reply::Integer(lock.waiters.0 as i64)),
            ("longest_wait_ms", Reply::Integer(lock.longest_wait_ms.0)),
        ])
    };
    Reply::Array(locks.iter().map(lock).collect())
}

/// LOCK.POLL. `error_text` is what a call without MAILBOX would be told.
pub fn deliveries<'a>(deliveries: &'a [Delivery], error_text: impl Fn(Refusal) -> String) -> Reply<'a> {
    let delivery = |delivery: &'a Delivery| {
        let reply = match delivery.answer {
            Answer::Granted(fence) => Reply::Integer(fence.0),
            Answer::Renewed(left_ms) => Reply::Integer(left_ms),
            Answer::TimedOut | Answer::Cancelled => Reply::Nil,
            Answer::Refused(refusal) => Reply::Text(error_text(refusal)),
        };
        let (number, id) = (Reply::Integer(delivery.number as i64), Reply::Bytes(delivery.id.bytes()));
        Reply::Array(vec![number, id, reply, Reply::Integer(delivery.lease_ms)])
    };
    Reply::Array(deliveries.iter().map(delivery).collect())
}

fn mode_name(mode: Mode) -> &'static str {
    if mode == Mode::EXCLUSIVE { "exclusive" } else { "shared" }
}
