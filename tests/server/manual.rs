//! The manual's warnings about what the server itself does.

use std::fs;

use lock_harness::module_path;

use crate::support::*;

/// EXEC's reply.
pub fn transaction(c: &mut Conn, lines: &[String]) -> Value {
    c.pipeline([&["MULTI".into()], lines, &["EXEC".into()]].concat()).pop().unwrap()
}

fn renew_and_call(c: &mut Conn, fence: i64, commands: [&str; 2]) -> Vec<Value> {
    let [first, second] = commands.map(|command| format!("LOCK.CALL k a {fence} {command}"));
    let lines = [format!("LOCK.RENEW k a 600000 FENCE {fence}"), first, second];
    items(transaction(c, &lines))
}

#[test]
fn a_call_that_fails_in_a_transaction_undoes_no_other() {
    let (server, mut admin) = start();
    admin.ok("ACL SETUSER u on nopass ~* +@all -append");
    let mut c = server.conn();
    c.ok("AUTH u x");
    let fence = c.int("LOCK.ACQUIRE k a 600000");
    for second in ["LPUSH t x", "INCRBY t x", "APPEND t x"] {
        let replies = renew_and_call(&mut c, fence, ["SET t 1", second]);
        assert!(matches!(replies[..], [Value::Int(_), Value::Okay, Value::ServerError(_)]), "{replies:?}");
        c.expect("GETDEL t", "1");
    }
}

#[test]
fn a_hold_does_not_end_between_the_calls_of_a_transaction_that_renews_it() {
    let (_server, mut c) = start();
    let fence = c.int("LOCK.ACQUIRE k a 600000");
    let call = format!("LOCK.CALL k a {fence} INCR t");
    // The key has 50 ms left when RENEW runs.
    let lines = ["PEXPIRE k 50", "LOCK.RENEW k a 900000", &call, "DEBUG SLEEP 0.1", &call].map(String::from);
    assert_eq!(text(&transaction(&mut c, &lines)), "[1, 900000, 1, OK, 2]");

    c.expect("DEL k", "1");
    let replies = renew_and_call(&mut c, fence, ["INCR t", "INCR t"]);
    assert!(replies.iter().all(|reply| text(reply).starts_with("NOTHELD")), "{replies:?}");
    c.expect("GET t", "2");
}

#[test]
fn at_the_memory_limit_a_release_works_alone_and_in_multi_only_after_7_2() {
    let (server, mut c) = start();
    c.int("LOCK.ACQUIRE k a 600000");
    c.int("LOCK.ACQUIRE k a 600000");
    c.ok("CONFIG SET maxmemory 1");
    c.expect("LOCK.RELEASE k a", "1");
    let reply = text(&transaction(&mut c, &["LOCK.RELEASE k a".into()]));
    // Valkey calls itself 7.2 for ever.
    let valkey = c.info("valkey_version");
    let is_old = server.version() < (7, 4) && (valkey.is_empty() || valkey.starts_with("7."));
    assert!(reply.starts_with(if is_old { "EXECABORT" } else { "[0]" }), "{reply}");
}

#[test]
fn lua_keeps_a_fence_whole_only_in_the_ways_that_the_manual_names() {
    let (_server, mut c) = start();
    let script = "local fence = redis.call('LOCK.ACQUIRE', KEYS[1], 'a', 600000)
        return {fence, string.format('%d', fence), tostring(fence), '' .. fence, cjson.encode(fence)}";
    let forms: Vec<String> = items(c.binary(&[b"EVAL", script.as_bytes(), b"1", b"k"])).iter().map(text).collect();
    let fence = info(&mut c, "k").holders[0].fence.to_string();
    assert_eq!(forms.iter().map(|form| *form == fence).collect::<Vec<_>>(), [true, true, false, false, false]);
    c.expect(&format!("EVAL return(redis.call('LOCK.RELEASE',KEYS[1],'a','FENCE',ARGV[1])) 1 k {fence}"), "0");
}

#[test]
fn config_rewrite_breaks_the_next_start_if_the_module_is_loaded_from_an_included_file() {
    let include = |dir: &std::path::Path| {
        fs::write(dir.join("lock.conf"), format!("loadmodule \"{}\"\n", module_path().display())).unwrap();
    };
    let server = Server::try_start("include lock.conf", include).unwrap();
    server.conn().ok("CONFIG REWRITE");
    let rewritten = fs::read_to_string(server.dir().join("server.conf")).unwrap();
    let added = rewritten.lines().find(|line| line.starts_with("loadmodule")).expect("the rewrite adds the line");
    let log = Server::try_start(&format!("include lock.conf\n{added}"), include).err().expect("it does not start");
    assert!(log.contains("Can't load module"), "{log}");
    Server::try_start(added, |_| ()).unwrap().conn().int("LOCK.ACQUIRE k a 1000");
}
