use std::sync::{Arc, Mutex, Once};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};
use redis::sentinel::{SentinelClient, SentinelNodeConnectionInfo, SentinelServerType};
use redis::{ConnectionInfo, IntoConnectionInfo, RedisResult};

use super::connection::{Context, Endpoint};
use super::link::Link;
use super::source::Source;
use super::topology::{Node, Topology, first_success};
use crate::error::timed_out;
use crate::options::after;
use crate::runtime::{Runtime, before, block_on, locked};

const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// A source that asks the Sentinels for the primary, whose ACL must allow ROLE.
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

    /// The `redis` crate's search waits for each frozen Sentinel in turn, so each gets a search of its own.
    async fn find_primary(&self) -> RedisResult<redis::Client> {
        let ask = async |sentinel| self.through(sentinel)?.1.async_get_client().await;
        let mut searches: Vec<_> = self.sentinels.iter().map(ask).collect();
        // So that a Sentinel that has missed a failover does not always win.
        fastrand::shuffle(&mut searches);
        first_success(searches).await
    }
}

impl Source for Sentinel {
    fn connect(&self, timeout: Duration) -> RedisResult<Box<dyn Link>> {
        let (runtime, sentinel, deadline) = (Runtime::default(), self.clone(), after(timeout));
        runtime.start()?;
        let primary = block_on(runtime.run(async move { before(deadline, sentinel.find_primary()).await }));
        primary.ok_or_else(timed_out)??.connect(timeout)
    }

    fn into_topology(self) -> Arc<dyn Topology> {
        Arc::new(Monitored { source: self, primary: Mutex::default(), subscribe: Once::new() })
    }
}

struct Monitored {
    source: Sentinel,
    primary: Mutex<Option<Arc<Node>>>,
    subscribe: Once,
}

impl Monitored {
    fn adopt(&self, client: &redis::Client) {
        let (found, mut primary) = (client.get_connection_info(), locked(&self.primary));
        let is_found =
            |node: &Arc<Node>| matches!(&node.endpoint, Endpoint::Server(info) if info.addr() == found.addr());
        if !primary.as_ref().is_some_and(is_found) {
            *primary = Some(Node::new(Endpoint::Server(found.clone().into())));
        }
    }

    /// A replaced primary serves for ten more seconds, and would keep idle waiters all that time.
    async fn follow_failovers(&self, sentinel: &ConnectionInfo) -> RedisResult<()> {
        let (direct, mut search) = self.source.through(sentinel)?;
        let mut subscription = direct.get_async_pubsub().await?;
        subscription.subscribe("+switch-master").await?;
        while subscription.on_message().next().await.is_some() {
            // A Sentinel speaks only once, so a search that fails is tried again.
            while search.async_get_client().await.map(|primary| self.adopt(&primary)).is_err() {
                tokio::time::sleep(RETRY_INTERVAL).await;
            }
        }
        Ok(())
    }
}

impl Topology for Monitored {
    fn node(&self, _: &[u8]) -> Option<Arc<Node>> {
        locked(&self.primary).clone()
    }

    fn refresh(self: Arc<Self>, _: Context) -> BoxFuture<'static, RedisResult<()>> {
        self.subscribe.call_once(|| {
            for (this, sentinel) in self.source.sentinels.iter().map(|sentinel| (self.clone(), sentinel.clone())) {
                tokio::spawn(async move {
                    loop {
                        // Without it, the next call that fails still finds the new primary.
                        let _ = this.follow_failovers(&sentinel).await;
                        tokio::time::sleep(RETRY_INTERVAL).await;
                    }
                });
            }
        });
        async move { self.source.find_primary().await.map(|primary| self.adopt(&primary)) }.boxed()
    }
}
