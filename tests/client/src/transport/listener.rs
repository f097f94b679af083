//! The subscription to one server's NOTIFY messages. They are only hints: each makes a waiter ask again.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use redis::{RedisResult, cmd};

use super::pool::Pool;
use crate::Error;
use crate::lines::Lines;

/// How often it looks whether it is still needed, or tries to connect again.
const GLANCE: Duration = Duration::from_millis(100);

/// Keeps the subscription going for a few more rounds.
pub(crate) fn listen(pool: &Arc<Pool>, lines: &Arc<Lines>) {
    if !pool.notices.want() {
        return;
    }
    let (threads, pool, lines) = (&pool.runtime.threads, pool.clone(), lines.clone());
    threads.run(move || {
        while !pool.notices.retire(pool.runtime.threads.is_winding_down()) {
            let outcome = subscribe(&pool, &lines).map_err(Error::from);
            pool.notices.set_heard(false);
            match outcome {
                Ok(true) => {}
                Err(Error::Unavailable(_)) => thread::sleep(GLANCE),
                Ok(false) | Err(_) => {
                    pool.notices.note_no_subscription();
                    return lines.call_listed();
                }
            }
        }
    });
}

/// Returns false if the source's connections cannot subscribe.
fn subscribe(pool: &Pool, lines: &Lines) -> RedisResult<bool> {
    let (epoch, mut link) = (pool.epoch(), pool.connect()?);
    link.set_timeout(pool.options.timeout)?;
    let Some(connection) = link.as_connection() else { return Ok(false) };
    // `PubSub::subscribe` would take NOPERM for success.
    let subscribe = cmd("SUBSCRIBE").arg(format!("__lock__:{}", pool.notices.name())).get_packed_command();
    connection.send_packed_command(&subscribe)?;
    connection.recv_response()?.extract_error()?;
    connection.set_read_timeout(Some(GLANCE))?;
    pool.notices.set_heard(true);
    lines.call_listed();
    // Its drop would unsubscribe from patterns too, which the ACL may refuse and log. The connection is closed anyway.
    let mut messages = ManuallyDrop::new(connection.as_pubsub());
    while pool.notices.are_wanted() && pool.epoch() == epoch && !pool.runtime.threads.is_winding_down() {
        match messages.get_message() {
            Ok(message) => lines.call(&String::from_utf8_lossy(message.get_payload_bytes())),
            Err(error) if error.is_timeout() => {}
            Err(error) => return Err(error),
        }
    }
    Ok(true)
}
