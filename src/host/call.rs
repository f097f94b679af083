//! LOCK.CALL.

use super::dispatch::Request;
use crate::command::{Error, guarded, parse};
use crate::lock::{Mode, NotHeld, Refusal, live_hold};

pub fn guarded(request: Request) -> Result<(), Error> {
    let mut arguments = request.after_key();
    let (token, fence) = (parse::token(&mut arguments)?, parse::fence(&mut arguments)?);
    let line = &request.argv[4..];
    guarded::check(request.argv[1].bytes(), &arguments.collect::<Vec<_>>(), || request.ctx.keys_of(line))?;
    request.require_primary()?;
    request.inspect(|view| match live_hold(view.holds, &view.conditions, token, Some(fence))?.mode {
        Mode::EXCLUSIVE => Ok(()),
        _ => Err(Refusal::NotHeld(NotHeld::NotExclusive)),
    })?;
    request.ctx.forward(line[0], &line[1..]);
    Ok(())
}
