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
    primary: Primary,
}

/// How to connect to the primary.
#[derive(Clone)]
enum Primary {
    Settings(Option<SentinelNodeConnectionInfo>),
    #[cfg(feature = "tls")]
    Tls(redis::TlsCertificates, redis::RedisConnectionInfo),
}

impl Sentinel {
    /// `service` is the name under which the Sentinels monitor the primary.
    pub fn new(sentinels: impl IntoIterator<Item = impl IntoConnectionInfo>, service: &str) -> RedisResult<Self> {
        let sentinels =
            sentinels.into_iter().map(IntoConnectionInfo::into_connection_info).collect::<Result<_, _>>()?;
        Ok(Self { sentinels, service: service.into(), primary: Primary::Settings(None) })
    }

    /// The primary's credentials, database or TLS mode.
    pub fn with_primary_settings(self, primary: SentinelNodeConnectionInfo) -> Self {
        Self { primary: Primary::Settings(Some(primary)), ..self }
    }

    /// In place of `with_primary_settings`, for a CA or a client certificate of your own. They are used for the primary,
    /// whose credentials and database are in `primary`, and for the Sentinels, whose URLs must be `rediss://`.
    #[cfg(feature = "tls")]
    pub fn with_tls(self, certificates: redis::TlsCertificates, primary: redis::RedisConnectionInfo) -> Self {
        Self { primary: Primary::Tls(certificates, primary), ..self }
    }

    /// A client of one Sentinel, and a search for the primary through it.
    fn through(&self, sentinel: &ConnectionInfo) -> RedisResult<(redis::Client, SentinelClient)> {
        let (service, role) = (self.service.clone(), SentinelServerType::Master);
        match self.primary.clone() {
            Primary::Settings(primary) => {
                let search = SentinelClient::build(vec![sentinel.clone()], service, primary, role)?;
                Ok((redis::Client::open(sentinel.clone())?, search))
            }
            #[cfg(feature = "tls")]
            Primary::Tls(certificates, primary) => {
                use redis::sentinel::SentinelClientBuilder as Builder;

                let direct = redis::Client::build_with_tls(sentinel.clone(), certificates.clone())?;
                let mut search = Builder::new([direct.get_connection_info().addr().clone()], service, role)?
                    .set_client_to_redis_tls_mode(redis::TlsMode::Secure)
                    .set_client_to_redis_certificates(certificates)
                    .set_client_to_redis_db(primary.db())
                    .set_client_to_redis_protocol(primary.protocol());
                let own = sentinel.redis_settings();
                search = primary.username().into_iter().fold(search, Builder::set_client_to_redis_username);
                search = primary.password().into_iter().fold(search, Builder::set_client_to_redis_password);
                search = own.username().into_iter().fold(search, Builder::set_client_to_sentinel_username);
                search = own.password().into_iter().fold(search, Builder::set_client_to_sentinel_password);
                Ok((direct, search.build()?))
            }
        }
    }
}

impl Source for Sentinel {
    /// The `redis` crate's search has no time limit, so a frozen Sentinel or primary would hold it up for good.
    /// Each Sentinel is therefore asked on a thread of its own, and the first to name a working primary wins.
    fn connect(&self, timeout: Duration) -> RedisResult<Box<dyn Link>> {
        let (started, (answers, inbox)) = (Instant::now(), mpsc::channel());
        for sentinel in &self.sentinels {
            let ((direct, mut search), answers) = (self.through(sentinel)?, answers.clone());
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
