//! An outermost acquisition, and the cleaning up when it is given up.

use std::sync::Arc;
use std::time::Duration;

use super::call::{Call, Server};
use super::hold::{Hold, Key, command, renewal};
use super::request::Request;
use crate::options::{after, millis};
use crate::{Error, Result};

/// A grant whose lease ran out on its way is asked for again, but a lease can be too short ever to arrive in time.
const MAX_LATE_GRANTS: usize = 3;
/// A frozen server runs what it was sent when it thaws, so a CANCEL is resent for a lease, or this if that is longer.
const CANCEL_FOR: Duration = Duration::from_secs(10);

/// `holding` are the tokens of the owner's other holds.
pub(super) async fn acquire(
    server: &Arc<Server>,
    key: &Key,
    token: Arc<str>,
    request: &Request,
    holding: &[Arc<str>],
) -> Result<Hold> {
    let lease = request.lease.duration();
    let mut attempt = Attempt { server, key, token: &token, lease, call: server.call(key, request.deadline) };
    let command = || {
        let (mut command, time_left) = (request.command(key, &token, 1), request.time_left());
        if !time_left.is_zero() {
            command.arg("BLOCK").arg(millis(time_left));
            holding.iter().for_each(|token| _ = command.arg("HOLDING").arg(&**token));
        }
        command
    };
    for _ in 0..MAX_LATE_GRANTS {
        let grant = attempt.call.lease(command).await?.ok_or(Error::Busy)?;
        // Until there is a `Hold` to release it.
        attempt.call.in_doubt = true;
        let until = match request.max_hold {
            // The maximum runs from the grant, which an earlier copy of the call may have got.
            Some(_) => match Box::pin(renewal(&mut attempt.call, key, &token, grant.number, lease)).await {
                Err(Error::Lost) => continue,
                renewed => renewed?,
            },
            None => grant.valid_until(lease),
        };
        let hold = Hold::new(server, key, &token, grant.number, until, request.max_hold.is_some());
        if hold.validity.is_valid() {
            attempt.call.in_doubt = false;
            return Ok(hold);
        }
    }
    Err(Error::Lost)
}

/// When it is dropped, it cancels whatever the server may have for the token.
struct Attempt<'a> {
    server: &'a Arc<Server>,
    key: &'a Key,
    token: &'a str,
    lease: Duration,
    call: Call<'a>,
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if self.call.in_doubt {
            let (server, key, deadline) = (self.server.clone(), self.key.clone(), after(self.lease.max(CANCEL_FOR)));
            let cancel = command("LOCK.CANCEL", &key, self.token);
            // If it fails, the mailbox's end or the lease's cleans up.
            let task = async move { drop(server.call(&key, deadline).send(&cancel).await) };
            self.server.runtime.clean_up(self.server.options.timeout, task);
        }
    }
}
