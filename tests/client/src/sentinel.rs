use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{io, thread};

use redis::sentinel::{SentinelClient, SentinelNodeConnectionInfo, SentinelServerType};
use redis::{ConnectionInfo, IntoConnectionInfo, RedisResult};

use crate::{Link, Source};

/// A source that asks the Sentinels for the primary each time it connects.
#[derive(Clone)]
pub struct Sentinel {
    sentinels: Vec<ConnectionInfo>,
    service: String,
    primary: Option<SentinelNodeConnectionInfo>,
}

impl Sentinel {
    /// `service` is the name under which the Sentinels monitor the primary.
    pub fn new(sentinels: impl IntoIterator<Item = impl IntoConnectionInfo>, service: &str) -> RedisResult<Self> {
        let sentinels =
            sentinels.into_iter().map(IntoConnectionInfo::into_connection_info).collect::<Result<_, _>>()?;
        Ok(Self { sentinels, service: service.into(), primary: None })
    }

    /// The primary's credentials, database or TLS mode.
    pub fn with_primary_settings(self, primary: SentinelNodeConnectionInfo) -> Self {
        Self { primary: Some(primary), ..self }
    }
}

impl Source for Sentinel {
    /// The `redis` crate's search has no time limit, so a frozen Sentinel or primary would hold it up for good.
    /// Each Sentinel is therefore asked on a thread of its own, and the first to name a working primary wins.
    fn connect(&self, timeout: Duration) -> RedisResult<Box<dyn Link>> {
        let (started, (answers, inbox)) = (Instant::now(), mpsc::channel());
        for sentinel in &self.sentinels {
            let (service, primary, answers) = (self.service.clone(), self.primary.clone(), answers.clone());
            let mut search =
                SentinelClient::build(vec![sentinel.clone()], service, primary, SentinelServerType::Master)?;
            let direct = redis::Client::open(sentinel.clone())?;
            // Only a Sentinel that answers in time is searched, so that a frozen one does not collect threads.
            let mut ask = move || {
                let mut link = direct.connect(timeout)?;
                link.set_timeout(timeout)?;
                redis::cmd("PING").exec(&mut *link)?;
                search.get_client()
            };
            thread::Builder::new().spawn(move || drop(answers.send(ask())))?;
        }
        drop(answers);
        let mut failure = io::Error::new(io::ErrorKind::TimedOut, "no Sentinel named a primary").into();
        while let Ok(answer) = inbox.recv_timeout(timeout.saturating_sub(started.elapsed())) {
            match answer {
                Ok(primary) => return primary.connect(timeout),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }
}
