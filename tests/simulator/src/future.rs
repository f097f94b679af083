//! The naive test for a deadlock: play the whole future out, a place at a time.

use crate::ledger::fits;
use crate::waiters::Waiter;
use lock_core::lock::Hold;

/// Whether this waiter of this lock is ever served. Each lock is its present holds and its queue.
pub fn turn_comes(mut locks: Vec<(Vec<Hold>, Vec<Waiter>)>, lock: usize, token: &str) -> bool {
    loop {
        let named: Vec<&str> =
            locks.iter().flat_map(|(_, queue)| queue).flat_map(|waiter| waiter.holding.clone()).collect();
        for (holds, _) in &mut locks {
            holds.retain(|hold| named.iter().any(|token| token.as_bytes() == hold.token.bytes()));
        }
        let can_move = |(holds, queue): &(Vec<Hold>, Vec<Waiter>)| {
            queue.first().is_some_and(|head| fits(holds.iter(), head.mode, head.permit_limit))
        };
        let Some(moving) = locks.iter().position(can_move) else { return false };
        // It is granted, and in time releases.
        if locks[moving].1.remove(0).token.bytes() == token.as_bytes() && moving == lock {
            return true;
        }
    }
}
