pub use lock_harness::{Cluster, Conn, Direction, Proxy, Server, text, wait_until};
pub use redis::Value;

pub fn start() -> (Server, Conn) {
    with("")
}

pub fn with(config: &str) -> (Server, Conn) {
    let server = Server::with(config);
    let conn = server.conn();
    (server, conn)
}

#[derive(Debug, PartialEq)]
pub struct Holder {
    pub token: String,
    pub depth: i64,
    pub fence: i64,
    pub ttl_ms: i64,
    pub age_ms: i64,
}

#[derive(Debug)]
pub struct Info {
    pub mode: String,
    pub waiters: i64,
    pub holders: Vec<Holder>,
}

impl Info {
    pub fn tokens(&self) -> Vec<&str> {
        self.holders.iter().map(|holder| holder.token.as_str()).collect()
    }
}

#[track_caller]
pub fn items(value: Value) -> Vec<Value> {
    let Value::Array(items) = value else { panic!("expected an array, got {}", text(&value)) };
    items
}

#[track_caller]
pub fn info(conn: &mut Conn, key: &str) -> Info {
    let number = |value: &Value| text(value).parse().unwrap();
    let holder = |fields: Vec<Value>| Holder {
        token: text(&fields[1]),
        depth: number(&fields[3]),
        fence: number(&fields[5]),
        ttl_ms: number(&fields[7]),
        age_ms: number(&fields[9]),
    };
    let fields = items(conn.value(&format!("LOCK.INFO {key}")));
    let holders = items(fields[5].clone()).into_iter().map(items).map(holder).collect();
    Info { mode: text(&fields[1]), waiters: number(&fields[3]), holders }
}

#[track_caller]
pub fn expect_no_holder(conn: &mut Conn, key: &str, mode: &str, waiters: i64) {
    let info = info(conn, key);
    assert_eq!((&*info.mode, info.waiters, info.holders), (mode, waiters, vec![]));
}

#[track_caller]
pub fn wait_for_waiters(conn: &mut Conn, key: &str, count: i64) {
    wait_until(&format!("{key} has {count} waiters"), || info(conn, key).waiters == count);
}

pub fn server_ms(conn: &mut Conn) -> i64 {
    let time: Vec<i64> = items(conn.value("TIME")).iter().map(|part| text(part).parse().unwrap()).collect();
    time[0] * 1000 + time[1] / 1000
}

/// For showing that something outlasts a lease, or does not happen.
pub fn let_pass(conn: &mut Conn, ms: i64) {
    let until = server_ms(conn) + ms;
    wait_until("the server's clock has moved on", || server_ms(conn) > until);
}

pub fn dump(conn: &mut Conn, key: &str) -> Vec<u8> {
    let Value::BulkString(payload) = conn.value(&format!("DUMP {key}")) else { panic!("{key} is missing") };
    payload
}

pub fn restore(conn: &mut Conn, key: &str, payload: &[u8]) -> String {
    text(&conn.binary(&[b"RESTORE", key.as_bytes(), b"0", payload]))
}

/// Everything stored, with each key's expiry.
pub fn snapshot(conn: &mut Conn) -> Vec<String> {
    let mut keys: Vec<String> = items(conn.value("KEYS *")).iter().map(text).collect();
    keys.sort();
    let describe = |key: &String| {
        let (digest, expiry) =
            (conn.run(&format!("DEBUG DIGEST-VALUE {key}")), conn.run(&format!("PEXPIRETIME {key}")));
        format!("{key} {digest} {expiry}")
    };
    keys.iter().map(describe).collect()
}

/// Locks of every kind, made by every kind of change.
pub fn take_assorted_locks(server: &Server) {
    let mut conn = server.conn();
    let long_token = "x".repeat(512);
    for line in [
        "LOCK.ACQUIRE plain a 600000",
        "LOCK.ACQUIRE deep a 600000 MAXHOLD 900000",
        "LOCK.ACQUIRE deep a 600000 DEPTH 4",
        "LOCK.RELEASE deep a",
        "LOCK.RENEW deep a 1000000",
        &format!("LOCK.ACQUIRE long {long_token} 600000"),
        "LOCK.ACQUIRE permits a 600000 SHARED LIMIT 3",
        "LOCK.ACQUIRE permits b 900000 SHARED LIMIT 3",
        "LOCK.ACQUIRE permits c 700000 SHARED LIMIT 3",
        "LOCK.CANCEL permits b",
        "LOCK.ACQUIRE gone a 600000",
        "LOCK.RELEASE gone a",
        "LOCK.ACQUIRE readers w 600000",
    ] {
        conn.int(line);
    }
    conn.ok("LOCK.DOWNGRADE readers w");
    // Unconfirmed, since Valkey 9 can stall a long pipeline whose calls are blocked.
    conn.pipeline((0..600).map(|reader| format!("LOCK.ACQUIRE readers r{reader} 600000 SHARED REPLICAS 0")));
    conn.int("LOCK.ACQUIRE handed a 20 REPLICAS 0");
    conn.int("LOCK.ACQUIRE handed b 600000 BLOCK 0");
}

/// A primary, its replica, and the proxy that the replica's link goes through.
pub fn pair_with_proxy(config: &str) -> (Server, Server, Proxy) {
    let primary = Server::with(config);
    let link = Proxy::to(primary.port);
    let replica = Server::with(&format!("replicaof 127.0.0.1 {}\n{config}", link.port));
    replica.catch_up_with(&primary);
    (primary, replica, link)
}

/// Ends the server as SHUTDOWN does, and starts it again.
pub fn shut_down_and_restart(server: &mut Server, how: &str) {
    server.conn().send(&format!("SHUTDOWN {how}"));
    wait_until("the server has exited", || server.process.has_exited());
    server.restart();
}
