//! URLs, passwords and TLS.

use std::fs;
use std::process::Command;

use lock_harness::{Authority, Sentinels, Server, free_port};

use crate::support::{expect, redis_lock};

const PASSWORD: &str = "hunter2,x";

#[track_caller]
fn expect_no_password(command: &mut Command, status: i32, words: &str) {
    let output = expect(command, status, words);
    let shown = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(!shown.contains("hunter2"), "{shown}");
}

#[test]
fn a_server_that_is_not_there_is_unavailable_whatever_the_wait() {
    let url = format!("redis://:{PASSWORD}@127.0.0.1:{}", free_port());
    for flags in ["", "-n", "-w 0.2", "--cluster", "--sentinel locks"] {
        expect_no_password(&mut redis_lock(&url, &format!("{flags} k echo ran")), 69, "unavailable");
    }
}

#[test]
fn a_wait_without_limit_sits_out_a_grace_period() {
    // Longer than a server that does not answer is given.
    let server = Server::with("lock.grace-ms 8000");
    expect(&mut redis_lock(&server.url(), "--lease 3 k true"), 0, "");
}

#[test]
fn a_wait_without_limit_outlasts_missing_replicas() {
    let server = Server::start();
    let url = server.url();
    let waiting = std::thread::spawn(move || expect(&mut redis_lock(&url, "--replicas 1 k true"), 0, ""));
    // Longer than the first try lasts.
    std::thread::sleep(std::time::Duration::from_secs(3));
    let _replica = server.replica("");
    waiting.join().unwrap();
}

#[test]
fn the_url_gives_the_user_and_the_database_and_the_flag_wins() {
    let server = Server::with("unixsocket socket");
    let mut c = server.conn();
    c.ok(&format!("ACL SETUSER me on >{PASSWORD} ~* +@all"));
    c.ok("ACL SETUSER default resetkeys");
    let url = format!("redis://me:{PASSWORD}@127.0.0.1:{}/3", server.port);
    expect(&mut redis_lock("redis://127.0.0.1:1", &format!("-u {url} --min-hold 600 k true")), 0, "");
    assert!(c.info("db3").starts_with("keys=1,"));
    let socket = format!("unix://{}/socket?user=me&pass={PASSWORD}&db=3", server.dir().display());
    expect(&mut redis_lock(&socket, "-n k true"), 1, "");
}

#[test]
fn no_message_shows_a_password() {
    let server = Server::start();
    let url = format!("redis://me:{PASSWORD}@127.0.0.1:{}", server.port);
    expect_no_password(&mut redis_lock(&url, "k true"), 69, "password");
    expect_no_password(&mut redis_lock(&url, "--cluster k true"), 69, "redis-lock: ");
    expect_no_password(&mut redis_lock(&url, "--help"), 0, "");
    for typed in [url.replace("redis:", "http:"), url.replace("redis://", ""), format!("{url}/x"), format!("{url}999")]
    {
        expect_no_password(&mut redis_lock(&typed, "k true"), 64, "URL");
    }
    for misplaced in [url, format!("unix:///socket?pass={PASSWORD}")] {
        expect_no_password(&mut redis_lock(&server.url(), &format!("-w {misplaced} k true")), 64, "***");
        expect_no_password(&mut redis_lock(&server.url(), &format!("k {misplaced}")), 127, "***");
    }
}

#[test]
fn sentinels_and_their_primary_have_passwords_of_their_own() {
    let group = Sentinels::start("");
    let mut c = group.servers[0].conn();
    c.ok(&format!("ACL SETUSER me on >{PASSWORD} ~* +@all"));
    c.ok("ACL SETUSER default resetkeys");
    let ports = [free_port(), group.sentinels[0].port];
    let urls = ports.map(|port| format!("redis://me:{PASSWORD}@127.0.0.1:{port}")).join(", ");
    let run = || redis_lock(&urls, "--sentinel locks k true");
    expect(&mut run(), 0, "");
    group.sentinels[0].conn().ok("ACL SETUSER default >watch");
    expect_no_password(&mut run(), 69, "redis-lock: ");
    expect(run().env("REDIS_SENTINEL_PASSWORD", "watch"), 0, "");
}

#[track_caller]
fn assert_only_its_authority_is_trusted(authority: &Authority, url: &str, flags: &str) {
    let stranger = Authority::generate();
    let run = |cacert: Option<&Authority>, system: &Authority| {
        let mut command = redis_lock(url, flags);
        command.args(cacert.iter().flat_map(|authority| ["--cacert".into(), authority.file()]));
        command.args(["k", "true"]).env("SSL_CERT_FILE", system.file());
        command
    };
    expect(&mut run(Some(authority), &stranger), 0, "");
    expect(&mut run(None, authority), 0, "");
    expect(&mut run(Some(&stranger), authority), 69, "certificate");
    expect(&mut run(None, &stranger), 69, "certificate");
}

#[test]
#[ignore = "needs openssl"]
fn tls_to_one_server() {
    let authority = Authority::generate();
    let (_server, url) = authority.server("");
    assert_only_its_authority_is_trusted(&authority, &url, "");
}

#[test]
#[ignore = "needs openssl"]
fn tls_to_a_cluster() {
    let authority = Authority::generate();
    let (_cluster, url) = authority.cluster("");
    assert_only_its_authority_is_trusted(&authority, &url, "--cluster");
}

#[test]
#[ignore = "needs openssl"]
fn tls_through_a_sentinel() {
    let authority = Authority::generate();
    let (_servers, url) = authority.sentinel("");
    assert_only_its_authority_is_trusted(&authority, &url, "--sentinel locks");
}

#[test]
#[ignore = "needs openssl"]
fn a_client_certificate_is_presented_to_one_server_a_cluster_and_a_sentinel() {
    let authority = Authority::generate();
    // The servers' own certificate is good for a client too.
    let [cert, key, both] = ["server.pem", "server.key", "both.pem"].map(|name| authority.file().with_file_name(name));
    fs::write(&both, [fs::read(&cert).unwrap(), fs::read(&key).unwrap()].concat()).unwrap();
    let [cacert, cert, key, both] = [authority.file(), cert, key, both].map(|path| path.display().to_string());
    let asks = "tls-auth-clients yes";
    let (single, cluster, sentinel) = (authority.server(asks), authority.cluster(asks), authority.sentinel(asks));
    for (url, flags) in [(&single.1, ""), (&cluster.1, "--cluster"), (&sentinel.1, "--sentinel locks")] {
        let run = |more: String| redis_lock(url, &format!("{flags} {more} k true"));
        expect(&mut run(format!("--cacert {cacert} --cert {cert} --key {key}")), 0, "");
        expect(run(format!("--cert {both}")).env("SSL_CERT_FILE", &cacert), 0, "");
        expect(&mut run(format!("--cacert {cacert}")), 69, "ertificate");
    }
    expect(&mut redis_lock(&single.1, &format!("--cert {cert} k true")), 64, "key");
}
