use std::{fs, thread};

use lock_harness::{Authority, PATIENCE, Server};
use redis::cluster::ClusterClient;
use redis::{ClientTlsConfig, RedisConnectionInfo, TlsCertificates};
use redis_lock_client::{Client, Error, Sentinel, Source, Terms};

const ASKS: &str = "tls-auth-clients yes";

/// The servers' own certificate is good for a client too.
fn trusting(authority: &Authority) -> TlsCertificates {
    let [client_cert, client_key] =
        ["server.pem", "server.key"].map(|name| fs::read(authority.file().with_file_name(name)).unwrap());
    TlsCertificates { client_tls: Some(ClientTlsConfig { client_cert, client_key }), root_cert: Some(authority.pem()) }
}

/// A waiter needs the connection for polls too.
fn hands_over(source: impl Source, server: &Server, key: &'static str) {
    let (client, mut c) = (Client::new(source), server.conn());
    let terms = Terms::exclusive().wait(PATIENCE);
    let guard = client.acquire(key, terms).unwrap();
    let waiter = thread::spawn(move || client.acquire(key, terms).unwrap().fence());
    c.wait_for_info("lock_waiters", 1);
    let fence = guard.fence();
    guard.release().unwrap();
    assert!(waiter.join().unwrap() > fence);
}

#[test]
#[ignore = "needs openssl"]
fn one_server_is_reached_over_tls() {
    let authority = Authority::generate();
    let (server, url) = authority.server(ASKS);
    hands_over(redis::Client::build_with_tls(url, trusting(&authority)).unwrap(), &server, "k");
}

#[test]
#[ignore = "needs openssl"]
fn a_primary_is_found_through_a_sentinel_over_tls() {
    let authority = Authority::generate();
    let ([primary, _sentinel], url) = authority.sentinel(&format!("{ASKS}\nuser locker on >secret ~* &* +@all"));
    primary.conn().ok("ACL SETUSER default -lock.acquire");
    let login = RedisConnectionInfo::default().set_username("locker").set_password("secret");
    hands_over(Sentinel::new([url], "locks").unwrap().with_tls(trusting(&authority), login), &primary, "k");
}

#[test]
#[ignore = "needs openssl"]
fn a_cluster_node_that_is_no_seed_is_reached_over_tls() {
    let authority = Authority::generate();
    let (cluster, url) = authority.cluster(ASKS);
    hands_over(ClusterClient::builder([url]).certs(trusting(&authority)).build().unwrap(), &cluster.nodes[1], "a");
}

#[test]
#[ignore = "needs openssl"]
fn a_certificate_from_another_authority_is_refused_at_once() {
    let authority = Authority::generate();
    let (_server, url) = authority.server("");
    let client = Client::new(redis::Client::build_with_tls(url, trusting(&Authority::generate())).unwrap());
    let error = client.acquire("k", Terms::exclusive().wait(PATIENCE)).err().unwrap();
    assert!(matches!(error, Error::Redis(_)) && error.to_string().contains("certificate"), "{error}");
}

#[test]
#[ignore = "needs openssl"]
fn a_missing_client_certificate_ends_a_wait_without_limit() {
    let authority = Authority::generate();
    let (_server, url) = authority.server(ASKS);
    let certificates = TlsCertificates { client_tls: None, ..trusting(&authority) };
    let client = Client::new(redis::Client::build_with_tls(url, certificates).unwrap());
    let error = client.acquire("k", Terms::exclusive()).err().unwrap();
    assert!(matches!(error, Error::Redis(_)) && error.to_string().contains("ertificate"), "{error}");
}
