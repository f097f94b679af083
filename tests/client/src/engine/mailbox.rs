//! Collects the answers to calls that were told LATER, with one poll for each box.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use redis::{Cmd, RedisError, RedisResult, Value, cmd};
use tokio::sync::{oneshot, watch};
use uuid::Uuid;

use crate::adapter::{Adapter, Channel, POLL_SPAN};
use crate::error::{is_transient, timed_out};
use crate::options::millis;
use crate::runtime::{Backoff, locked};

/// An answer from a box. Its lease counts from when its poll was sent.
pub(super) struct Answer {
    pub reply: RedisResult<Value>,
    pub sent_at: Instant,
    pub lease: Duration,
}

pub(super) struct Mailbox {
    adapter: Arc<Adapter>,
    name: String,
    next_id: AtomicU64,
    calls: Mutex<HashMap<u64, oneshot::Sender<Answer>>>,
    boxes: Mutex<HashMap<String, Polled>>,
}

struct Polled {
    /// That of the latest call. It routes the polls.
    key: Arc<[u8]>,
    /// Each waiting call has a receiver, through which it hears why polling has ended.
    failure: watch::Sender<Option<RedisError>>,
}

/// An id, which is registered before its call is sent, since the answer can come before the LATER.
pub(super) struct Ticket<'a> {
    mailbox: &'a Arc<Mailbox>,
    id: u64,
    answer: oneshot::Receiver<Answer>,
}

impl Mailbox {
    pub fn new(adapter: Arc<Adapter>) -> Arc<Self> {
        let (next_id, calls, boxes) = Default::default();
        Arc::new(Self { adapter, name: Uuid::new_v4().simple().to_string(), next_id, calls, boxes })
    }

    pub fn ticket(self: &Arc<Self>) -> Ticket<'_> {
        let (id, (sender, answer)) = (self.next_id.fetch_add(1, Relaxed), oneshot::channel());
        locked(&self.calls).insert(id, sender);
        Ticket { mailbox: self, id, answer }
    }

    fn join(self: &Arc<Self>, name: &str, key: &Arc<[u8]>) -> watch::Receiver<Option<RedisError>> {
        let mut boxes = locked(&self.boxes);
        let polled = boxes.entry(name.into()).or_insert_with(|| {
            tokio::spawn(self.clone().keep_polling(name.into()));
            Polled { key: key.clone(), failure: watch::Sender::default() }
        });
        polled.key = key.clone();
        polled.failure.subscribe()
    }

    /// It goes on for one poll after the last answer, so that the next call finds a poll waiting.
    async fn keep_polling(self: Arc<Self>, name: String) {
        let (mut after, mut backoff) = (0, Backoff::default());
        let failure = loop {
            let key = locked(&self.boxes)[&name].key.clone();
            let is_idle = match self.poll(&key, &name, &mut after).await {
                Ok(answers) => {
                    backoff = Backoff::default();
                    answers == 0
                }
                Err(error) if error.code() == Some("NOMAILBOX") || !is_transient(&error) => break Some(error),
                Err(_) => {
                    let _ = tokio::join!(self.adapter.refresh(), backoff.pause());
                    true
                }
            };
            if is_idle && locked(&self.boxes)[&name].failure.is_closed() {
                break None;
            }
        };
        // No call can have joined since the check, because all tasks run on one thread.
        if let Some(polled) = locked(&self.boxes).remove(&name) {
            polled.failure.send_replace(failure);
        }
    }

    /// Returns the number of answers.
    async fn poll(&self, key: &[u8], name: &str, after: &mut u64) -> RedisResult<usize> {
        let (mut poll, sent_at) = (cmd("LOCK.POLL"), Instant::now());
        poll.arg(key).arg(name).arg(*after).arg(millis(POLL_SPAN));
        let reply = self.adapter.send(key, &poll, Channel::Polls, &mut false).await?;
        let entries: Vec<Value> = redis::from_redis_value(reply)?;
        let answers = entries.len();
        for entry in entries {
            let (number, id, reply, lease_ms): (u64, u64, Value, u64) = redis::from_redis_value(entry)?;
            *after = number;
            // An unknown id is a repeat, or that of a call that has been given up and cancels for itself.
            if let Some(call) = locked(&self.calls).remove(&id) {
                let _ = call.send(Answer {
                    reply: error_from_text(reply),
                    sent_at,
                    lease: Duration::from_millis(lease_ms),
                });
            }
        }
        Ok(answers)
    }
}

fn error_from_text(reply: Value) -> RedisResult<Value> {
    let Value::BulkString(text) = reply else { return Ok(reply) };
    let text = String::from_utf8_lossy(&text);
    let (code, detail) = text.split_once(' ').unwrap_or((&text, ""));
    Err(redis::make_extension_error(code.into(), Some(detail.into())))
}

impl Ticket<'_> {
    pub fn sign(&self, command: &mut Cmd) {
        command.arg("MAILBOX").arg(&self.mailbox.name).arg(self.id);
    }

    /// Fails if the box is gone or cannot be polled. The ticket is used up once this has succeeded.
    pub async fn answer(&mut self, name: &str, key: &Arc<[u8]>) -> RedisResult<Answer> {
        let mut failure = self.mailbox.join(name, key);
        tokio::select! {
            biased;
            Ok(answer) = &mut self.answer => Ok(answer),
            _ = failure.changed() => Err(failure.borrow().clone().unwrap_or_else(timed_out)),
        }
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        locked(&self.mailbox.calls).remove(&self.id);
    }
}
