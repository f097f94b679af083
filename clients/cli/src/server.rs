//! From URLs to a client.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use redis_lock_client::redis::cluster::ClusterClient;
use redis_lock_client::redis::sentinel::SentinelNodeConnectionInfo;
use redis_lock_client::redis::{
    self, ClientTlsConfig, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, RedisConnectionInfo, RedisResult,
    TlsCertificates, TlsMode,
};
use redis_lock_client::{Client, Lease, Options, Sentinel};

use crate::arguments::Arguments;

/// A wait may take two seconds longer than it says: this long for a reply, and `CLEAN_UP`.
const TIMEOUT: Duration = Duration::from_millis(1500);
/// For giving back what a server that did not answer may have granted.
pub const CLEAN_UP: Duration = Duration::from_millis(500);

/// It connects on first use, so an error is one of usage.
pub fn client(arguments: &Arguments) -> Result<Client, String> {
    let nodes: RedisResult<Vec<_>> = split(&arguments.url).into_iter().map(|url| url.into_connection_info()).collect();
    let nodes =
        nodes.map_err(|error| format!("the URL is not like redis://[[user]:password@]host[:port][/db]: {error}"))?;
    if nodes.len() > 1 && !arguments.cluster && arguments.sentinel.is_none() {
        return Err("several URLs need --cluster or --sentinel".into());
    }
    let has_files = arguments.cacert.is_some() || arguments.cert.is_some();
    if has_files && !nodes.iter().all(has_tls) {
        return Err("--cacert and --cert need a rediss:// URL".into());
    }
    let certificates = has_files.then(|| certificates(arguments)).transpose()?;
    build(arguments, nodes, certificates).map_err(|error| error.to_string())
}

fn certificates(Arguments { cacert, cert, cert_key, .. }: &Arguments) -> Result<TlsCertificates, String> {
    let read = |path: &PathBuf| fs::read(path).map_err(|error| format!("cannot read {path:?}: {error}"));
    let client_tls = match cert {
        Some(cert) => {
            Some(ClientTlsConfig { client_cert: read(cert)?, client_key: read(cert_key.as_ref().unwrap_or(cert))? })
        }
        None => None,
    };
    Ok(TlsCertificates { client_tls, root_cert: cacert.as_ref().map(read).transpose()? })
}

fn build(
    arguments: &Arguments,
    mut nodes: Vec<ConnectionInfo>,
    certificates: Option<TlsCertificates>,
) -> RedisResult<Client> {
    let options =
        Options::default().lease(Lease::Renewed(arguments.lease())).timeout(TIMEOUT).replicas(arguments.replicas);
    Ok(match (&arguments.sentinel, arguments.cluster, certificates) {
        (Some(name), _, certificates) => Client::with_options(sentinel(nodes, name, certificates)?, options),
        (None, true, Some(certificates)) => {
            Client::with_options(ClusterClient::builder(nodes).certs(certificates).build()?, options)
        }
        (None, true, None) => Client::with_options(ClusterClient::new(nodes)?, options),
        (None, false, Some(certificates)) => {
            Client::with_options(redis::Client::build_with_tls(nodes.remove(0), certificates)?, options)
        }
        (None, false, None) => Client::with_options(redis::Client::open(nodes.remove(0))?, options),
    })
}

/// The first URL's user, password and database are the primary's, since Sentinels seldom share them.
fn sentinel(nodes: Vec<ConnectionInfo>, name: &str, certificates: Option<TlsCertificates>) -> RedisResult<Sentinel> {
    let (primary, is_tls) = (nodes[0].redis_settings().clone(), has_tls(&nodes[0]));
    let mut login = RedisConnectionInfo::default();
    if let Ok(password) = env::var("REDIS_SENTINEL_PASSWORD") {
        login = login.set_password(password);
    }
    let sentinel = Sentinel::new(nodes.into_iter().map(|node| node.set_redis_settings(login.clone())), name)?;
    if let Some(certificates) = certificates {
        return Ok(sentinel.with_tls(certificates, primary));
    }
    let settings = SentinelNodeConnectionInfo::default().set_redis_connection_info(primary);
    Ok(sentinel.with_primary_settings(if is_tls { settings.set_tls_mode(TlsMode::Secure) } else { settings }))
}

fn has_tls(node: &ConnectionInfo) -> bool {
    matches!(node.addr(), ConnectionAddr::TcpTls { .. })
}

/// Only at the last comma before a scheme, since a password may have commas too.
fn split(mut list: &str) -> Vec<&str> {
    let mut urls = Vec::new();
    while let Some(comma) = list.rfind("://").and_then(|scheme_end| list[..scheme_end].rfind(',')) {
        urls.insert(0, list[comma + 1..].trim());
        list = &list[..comma];
    }
    urls.insert(0, list.trim());
    urls
}
