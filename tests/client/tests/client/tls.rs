use std::thread;

use lock_harness::{Authority, PATIENCE, Server, wait_until};
use redis::cluster::ClusterClient;
use redis::{RedisConnectionInfo, TlsCertificates};
use redis_lock_client::{Client, Error, Options, Sentinel, Source, Terms};

fn trusting(authority: &Authority) -> TlsCertificates {
    TlsCertificates { client_tls: None, root_cert: Some(authority.pem()) }
}

/// With no connection to block on, so that the waiter needs the subscription too.
fn hands_over(source: impl Source, server: &Server, key: &'static str) {
    let (client, mut c) = (Client::with_options(source, Options::default().connections(2)), server.conn());
    let terms = Terms::exclusive().wait(PATIENCE);
    let guard = client.acquire(key, terms).unwrap();
    let waiter = thread::spawn(move || client.acquire(key, terms).unwrap().fence());
    wait_until("it subscribes", || c.run("PUBSUB CHANNELS").contains("__lock__:"));
    let fence = guard.fence();
    guard.release().unwrap();
    assert!(waiter.join().unwrap() > fence);
}

#[test]
#[ignore = "needs openssl"]
fn one_server_is_reached_over_tls() {
    let authority = Authority::generate();
    let (server, url) = authority.server("");
    hands_over(redis::Client::build_with_tls(url, trusting(&authority)).unwrap(), &server, "k");
}

#[test]
#[ignore = "needs openssl"]
fn a_primary_is_found_through_a_sentinel_over_tls() {
    let authority = Authority::generate();
    let ([primary, _sentinel], url) = authority.sentinel("user locker on >secret ~* &* +@all");
    primary.conn().ok("ACL SETUSER default -lock.acquire");
    let login = RedisConnectionInfo::default().set_username("locker").set_password("secret");
    hands_over(Sentinel::new([url], "locks").unwrap().with_tls(trusting(&authority), login), &primary, "k");
}

#[test]
#[ignore = "needs openssl"]
fn a_cluster_node_that_is_no_seed_is_reached_over_tls() {
    let authority = Authority::generate();
    let (cluster, url) = authority.cluster("");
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
