//! Every way in which a server's locks get to another server.

use std::fs;
use std::path::Path;

use crate::fixtures::describe;
use crate::persistence::rewrite_aof;
use crate::support::*;

/// The AOF holds the module's own commands, also after a rewrite.
const PLAIN_AOF: &str = "appendonly yes\nappendfsync always\naof-use-rdb-preamble no";

fn from_rdb(source: &Server) -> Server {
    // The child that synchronised a replica may not have been reaped yet.
    source.conn().eventually("SAVE", "OK");
    Server::with_files("", |dir| _ = fs::copy(source.dir().join("dump.rdb"), dir.join("dump.rdb")).unwrap())
}

fn from_aof(source: &Server) -> Server {
    let copy = |dir: &Path| {
        fs::create_dir(dir.join("appendonlydir")).unwrap();
        let manifest = "appendonly.aof.manifest";
        let listing = fs::read_to_string(source.dir().join("appendonlydir").join(manifest)).unwrap();
        // Files of type h are history, which the server may be deleting.
        let files = listing.lines().filter(|line| !line.contains("type h")).filter_map(|line| line.split(' ').nth(1));
        for name in files.chain([manifest]).map(|name| Path::new("appendonlydir").join(name)) {
            fs::copy(source.dir().join(&name), dir.join(&name)).unwrap();
        }
    };
    Server::with_files(PLAIN_AOF, copy)
}

fn from_dumps(source: &Server) -> Server {
    let target = Server::start();
    let (mut from, mut to) = (source.conn(), target.conn());
    for key in items(from.value("KEYS *")).iter().map(text) {
        assert_eq!(restore(&mut to, &key, &dump(&mut from, &key)), "OK");
        wait_until("the module has put the TTL back", || to.int(&format!("PTTL {key}")) > 0);
    }
    target
}

/// What `change` leaves on a server is the same in each copy, and passes `check` there.
pub fn in_every_copy(change: impl FnOnce(&Server), check: impl Fn(&mut Conn)) {
    let source = Server::with(PLAIN_AOF);
    let promoted = source.replica("");
    change(&source);
    let expected = describe(&mut source.conn());
    assert_ne!(expected, "");
    let verify = |way: &str, copy: Server| {
        eprintln!("the copy from {way}");
        assert_eq!(describe(&mut copy.conn()), expected);
        check(&mut copy.conn());
    };
    promoted.catch_up_with(&source);
    promoted.conn().ok("REPLICAOF NO ONE");
    verify("the replication stream", promoted);
    verify("an RDB", from_rdb(&source));
    verify("DUMP", from_dumps(&source));
    verify("the AOF", from_aof(&source));
    rewrite_aof(&mut source.conn());
    verify("a rewritten AOF", from_aof(&source));
}

/// A primary that has the holds that `lines` made on another, and has just begun a long grace period.
pub fn in_a_grace_period(lines: &[&str]) -> (Server, Conn) {
    let (source, mut c) = start();
    lines.iter().for_each(|line| _ = c.int(line));
    c.ok("SAVE");
    let copy = |dir: &Path| _ = fs::copy(source.dir().join("dump.rdb"), dir.join("dump.rdb")).unwrap();
    let server = Server::with_files("lock.grace-ms 600000", copy);
    let conn = server.conn();
    (server, conn)
}
