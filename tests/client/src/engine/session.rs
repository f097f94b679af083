//! A client's life, and the questions that it can ask without holding anything.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use redis::{Value, cmd};

use super::server::{Server, parse};
use crate::claim::Origin;
use crate::retry::Patience;
use crate::{Error, Options, Result, Source};

/// What a client, its owners and their guards share. Background tasks have only the [`Server`], so that they can
/// finish after the last of those is dropped, but do not keep the client going.
#[derive(Clone)]
pub(crate) struct Session {
    life: Arc<Life>,
    pub origin: Origin,
}

struct Life(Arc<Server>);

impl Life {
    fn wind_down(&self) {
        self.0.runtime.wind_down();
        self.0.transport.close_idle();
    }
}

impl Drop for Life {
    fn drop(&mut self) {
        self.wind_down();
    }
}

impl Session {
    pub fn new(source: impl Source, options: Options) -> Self {
        Self { life: Arc::new(Life(Arc::new(Server::new(source, options)))), origin: Origin::new(None) }
    }

    pub fn server(&self) -> &Arc<Server> {
        &self.life.0
    }

    pub fn options(&self) -> &Options {
        &self.server().options
    }

    /// For a call that waits for no lock. `by_default` applies unless [`Options::bounded_waits`] is set.
    pub fn patience(&self, by_default: bool) -> Patience {
        Patience::new(self.options(), self.options().is_bounded.unwrap_or(by_default), Duration::ZERO)
    }

    /// The tokens, oldest first.
    pub async fn holders(&self, key: &[u8], patience: Patience) -> Result<Vec<String>> {
        if self.server().is_closed.load(SeqCst) {
            return Err(Error::Closed);
        }
        let field = |map, name| Ok::<_, Error>(parse::<HashMap<String, Value>>(map)?.remove(name).unwrap_or_default());
        let info = self.server().send_until_answered(key, cmd("LOCK.INFO").arg(key), patience).await?;
        let token = |holder| Ok(String::from_utf8_lossy(&parse::<Vec<u8>>(field(holder, "token")?)?).into_owned());
        parse::<Vec<Value>>(field(info, "holders")?)?.into_iter().map(token).collect()
    }

    /// Blocks for up to one timeout.
    pub fn close(&self) {
        let (server, started) = (self.server(), Instant::now());
        server.is_closed.store(true, SeqCst);
        self.life.wind_down();
        // These may be reading a socket, where only the server can reach them. None of them can still return a guard,
        // since a waiter looks whether the client is closed after it has left its line.
        for claim in server.lines.blocking() {
            server.see_to(&claim, claim.command("LOCK.CANCEL"), server.options.timeout);
        }
        let is_over = || server.attempts.load(SeqCst) == 0 && server.runtime.threads.have_ended();
        while !is_over() && started.elapsed() < server.options.timeout {
            thread::sleep(Duration::from_millis(1));
        }
    }
}
