//! Replies that are more than a number.

use crate::engine::View;
use crate::lock::{Hold, Mode, Obstacle, Refusal};

#[derive(Debug, PartialEq, Eq)]
pub enum Reply<'a> {
    Integer(i64),
    Bytes(&'a [u8]),
    Array(Vec<Reply<'a>>),
    /// Ordered; a flat array in RESP2.
    Map(Vec<(&'static str, Reply<'a>)>),
}

/// LOCK.INFO. `key_expiry` counts because EXPIRE can end a hold before its own deadline.
pub fn info<'a>(view: &View<'a>) -> Result<Reply<'a>, Refusal> {
    let View { queue, conditions, key_expiry, .. } = *view;
    let now = conditions.now;
    let live: Vec<&Hold> = view.holders().collect();
    let mode = match (conditions.obstacle, live.first()) {
        (Some(Obstacle::WrongType), _) => return Err(Refusal::WrongType),
        (Some(Obstacle::StringLock), _) => "exclusive",
        (None, Some(hold)) if hold.mode == Mode::EXCLUSIVE => "exclusive",
        (None, Some(_)) => "shared",
        (None, None) if queue.head().is_some_and(|head| !head.has_blocked_call()) => "reserved",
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
        ])
    };
    Ok(Reply::Map(vec![
        ("mode", Reply::Bytes(mode.as_bytes())),
        ("waiters", Reply::Integer(queue.len() as i64)),
        ("holders", Reply::Array(live.into_iter().map(holder).collect())),
    ]))
}
