//! Replays a primary's decisions, from its stream or the AOF. It reads no clock and no limit, so the result is the
//! same whenever it runs.

use super::api::{Content, log_warning};
use super::dispatch::Request;
use crate::command::{Error, Quoted};
use crate::lock::format::{self, Record};
use crate::lock::{Holds, Token};

/// LOCK.APPLY.
pub fn apply(request: Request) -> Result<(), Error> {
    if !request.ctx.flags().is_replayed() {
        return Err(Error::invalid("LOCK.APPLY is internal: it is accepted only from a primary or the AOF"));
    }
    let records = format::decode_changes(request.argv[2].bytes()).map_err(|cause| {
        log_warning(&format!("a change to the lock {} was not applied: {cause}", Quoted(request.argv[1].bytes())));
        Error::invalid(cause)
    })?;
    store(request, records);
    Ok(())
}

/// A primary passes LOCK.RELEASE on only if it ended the token's hold, so its options no longer matter.
pub fn release(request: Request, token: &[u8]) {
    store(request, [Record::Drop(Token::new(token))]);
}

fn store(Request { module, ctx, argv }: Request, records: impl IntoIterator<Item = Record>) {
    let mut key = module.write_key(ctx, argv[1]);
    let mut fresh = Holds::default();
    // Whatever else is there, the primary has a lock under this name.
    let holds = if let Content::Lock(holds) = key.content() { holds } else { &mut fresh };
    for record in records {
        if let Record::Put(hold) = &record {
            module.fences.raise(hold.fence);
        }
        record.apply(holds);
    }
    let last_deadline = holds.last_deadline();
    key.store(fresh, last_deadline);
    // For this server's own AOF.
    ctx.replicate_verbatim();
    ctx.reply_ok();
}
