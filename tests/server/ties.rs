use crate::support::*;

#[test]
fn autorenew_lasts_as_long_as_the_connection() {
    let (server, mut c) = start();
    let mut holder = server.conn();
    holder.int("LOCK.ACQUIRE k a 900 AUTORENEW");
    let_pass(&mut c, 2000);
    c.expect("LOCK.HELD k a", "1");
    drop(holder);
    c.eventually("LOCK.HELD k a", "0");
    assert_eq!([c.info_int("lock_released_total"), c.info_int("lock_ties")], [0, 0]);
}

#[test]
fn autorelease_frees_the_whole_hold_when_the_connection_closes() {
    let (server, mut c) = start();
    c.int("LOCK.ACQUIRE k first 600000");
    let mut holder = server.blocked("LOCK.ACQUIRE k a 600000 BLOCK 0 AUTORELEASE");
    let mut waiter = server.blocked("LOCK.ACQUIRE k b 600000 BLOCK 0");
    c.expect("LOCK.RELEASE k first", "0");
    holder.read_int();
    c.int("LOCK.ACQUIRE k a 600000");
    drop(holder);
    waiter.read_int();
}

fn close(conn: Conn, observer: &mut Conn) {
    let mut conn = conn;
    observer.expect(&format!("CLIENT KILL ID {}", conn.int("CLIENT ID")), "1");
}

#[test]
fn a_killed_holder_holds_nothing_for_the_rest_of_the_pipeline() {
    let (server, mut c) = start();
    let lines = [
        ("LOCK.HELD k a", "0"),
        ("LOCK.CALL k a FENCE_ SET x 1", "NOTHELD"),
        ("LOCK.RENEW k a 600000", "NOTHELD"),
        ("LOCK.DOWNGRADE k a", "NOTHELD"),
        ("LOCK.ACQUIRE k a 600000 DEPTH 2", "NOTHELD"),
        ("LOCK.INFO k", "[mode, free,"),
    ];
    for (line, reply) in lines {
        let mut holder = server.conn();
        let fence = holder.int("LOCK.ACQUIRE k a 600000 AUTORELEASE");
        let kill = format!("CLIENT KILL ID {}", holder.int("CLIENT ID"));
        let got = text(&c.pipeline([kill, line.replace("FENCE_", &fence.to_string())])[1]);
        assert!(got.starts_with(reply), "{line} gave {got}");
        c.eventually("DBSIZE", "0");
    }
}

#[test]
fn a_tie_moves_to_the_connection_that_sent_it_last() {
    let (server, mut c) = start();
    let (mut old, mut new) = (server.conn(), server.conn());
    old.int("LOCK.ACQUIRE k a 600000 AUTORELEASE");
    new.int("LOCK.RENEW k a 600000 AUTORELEASE");
    close(old, &mut c);
    c.expect("LOCK.ACQUIRE k b 1000", "nil");
    close(new, &mut c);
    c.int("LOCK.ACQUIRE k b 1000");
}

#[test]
fn options_from_one_connection_add_up() {
    let (server, mut c) = start();
    let mut holder = server.conn();
    holder.int("LOCK.ACQUIRE k a 900 AUTORENEW");
    holder.int("LOCK.ACQUIRE k a 900 AUTORELEASE");
    holder.int("LOCK.ACQUIRE k a 3 AUTORENEW");
    let_pass(&mut c, 1200);
    assert!(c.int("PTTL k") > 3);
    holder.int("LOCK.RENEW k a 600000 AUTORENEW");
    close(holder, &mut c);
    c.int("LOCK.ACQUIRE k b 1000");
}

#[test]
fn a_tie_ends_with_its_hold_and_spares_the_tokens_next_one() {
    let (server, mut c) = start();
    for ending in ["LOCK.RELEASE k a", "DEL k", "FLUSHALL", "PEXPIRE k 1"] {
        let mut holder = server.conn();
        holder.int("LOCK.ACQUIRE k a 600000 AUTORENEW AUTORELEASE");
        c.run(ending);
        c.wait_for_info("lock_tracked_keys", 0);
        assert_eq!(c.info_int("lock_ties"), 0);
        c.int("LOCK.ACQUIRE k a 600000");
        close(holder, &mut c);
        c.expect("LOCK.RELEASE k a", "0");
    }
}

#[test]
fn maxhold_ends_a_hold_whatever_renews_it() {
    let (server, mut c) = start();
    let mut holder = server.conn();
    let fence = holder.int("LOCK.ACQUIRE k a 900 AUTORENEW MAXHOLD 1200");
    assert!(holder.int("LOCK.RENEW k a 600000") <= 1200);
    holder.int("LOCK.ACQUIRE k a 600000 MAXHOLD 600000");
    assert_eq!(c.int("PEXPIRETIME k"), fence / 1000 + 1200);
    c.int("LOCK.ACQUIRE k b 1000 BLOCK 0");
}

#[test]
fn a_script_cannot_tie_but_a_transaction_can() {
    let (server, mut c) = start();
    c.fails("EVAL return(redis.call('LOCK.ACQUIRE',KEYS[1],'a','1000','AUTORENEW')) 1 k", "ERR", "script or function");
    let mut holder = server.conn();
    holder.pipeline(["MULTI", "LOCK.ACQUIRE k a 600000 AUTORELEASE", "EXEC"].map(String::from));
    c.expect("LOCK.HELD k a", "1");
    drop(holder);
    c.eventually("DBSIZE", "0");
}

#[test]
fn ties_wait_out_a_write_pause_and_are_replicated() {
    let (primary, mut c) = start();
    let replica = primary.replica("");
    let (mut leaver, mut stayer) = (primary.conn(), primary.conn());
    leaver.int("LOCK.ACQUIRE released a 600000 AUTORELEASE");
    stayer.int("LOCK.ACQUIRE renewed a 4500 AUTORENEW");
    stayer.int("LOCK.ACQUIRE lapsed a 900 AUTORENEW");
    c.ok("CLIENT PAUSE 60000 WRITE");
    let (deadline, offset) = (c.int("PEXPIRETIME renewed"), c.info_int("master_repl_offset"));
    drop(leaver);
    let_pass(&mut c, 1600);
    c.expect("LOCK.HELD released a", "1");
    assert_eq!(c.int("PEXPIRETIME renewed"), deadline);
    assert!(c.info_int("master_repl_offset") - offset < 30, "at most a PING was replicated");
    c.ok("CLIENT UNPAUSE");
    let mut r = replica.conn();
    r.eventually("KEYS *", "[renewed]");
    wait_until("the renewal is replicated", || r.int("PEXPIRETIME renewed") > deadline);
    c.wait_for_info("lock_ties", 1);
}

#[test]
fn a_hundred_thousand_ties_are_renewed_and_released() {
    let (server, mut c) = start();
    let mut holder = server.conn();
    c.int("LOCK.ACQUIRE other a 600000 AUTORELEASE");
    holder.pipeline((0..100_000).map(|n| format!("LOCK.ACQUIRE k{n} a 9000 AUTORENEW AUTORELEASE")));
    let deadline = c.int("PEXPIRETIME k99999");
    wait_until("the last is renewed", || c.int("PEXPIRETIME k99999") > deadline);
    assert_eq!(c.info_int("lock_ties"), 100_001);
    drop(holder);
    c.wait_for_info("lock_released_total", 100_000);
    assert_eq!([c.int("DBSIZE"), c.info_int("lock_tracked_keys")], [1, 1]);
}

#[test]
fn an_autorelease_is_not_replicated_as_the_release_that_happened_to_trigger_it() {
    let (primary, mut c) = start();
    let (replica, mut leaver) = (primary.replica(""), primary.conn());
    c.int("LOCK.ACQUIRE k stayer 600000 SHARED");
    leaver.int("LOCK.ACQUIRE k leaver 600000 SHARED AUTORELEASE");
    let kill = format!("CLIENT KILL ID {}", leaver.int("CLIENT ID"));
    assert_eq!(c.pipeline([kill, "LOCK.RELEASE k stayer DEPTH 1".into()]), [Value::Int(1), Value::Int(1)]);
    replica.catch_up_with(&primary);
    assert_eq!(info(&mut replica.conn(), "k").tokens(), ["stayer"]);
}
