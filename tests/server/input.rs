use crate::support::*;

#[test]
fn bad_input_names_its_cause_and_changes_nothing() {
    let (_server, mut c) = start();
    c.int("LOCK.ACQUIRE k a 60000");
    let before = snapshot(&mut c);
    let long_token = format!("LOCK.ACQUIRE k {} 1000", "x".repeat(513));
    for (line, words) in [
        ("LOCK.ACQUIRE k a", "wrong number of arguments"),
        ("LOCK.HELD k a b", "wrong number of arguments"),
        ("LOCK.TOKEN a", "wrong number of arguments"),
        ("LOCK.ACQUIRE k a 30s", "ttl-ms takes whole milliseconds from 1 to 604800000 (lock.max-ttl-ms), not '30s'"),
        ("LOCK.ACQUIRE k a 0", "ttl-ms"),
        ("LOCK.ACQUIRE k a -1", "ttl-ms"),
        ("LOCK.ACQUIRE k a 1.5", "ttl-ms"),
        ("LOCK.ACQUIRE k a 1000\r", r"not '1000\r'"),
        ("LOCK.RENEW k a 604800001", "lock.max-ttl-ms"),
        ("LOCK.RENEW k a 99999999999999999999", "ttl-ms"),
        ("LOCK.ACQUIRE k  1000", "token takes 1 to 512 bytes, not 0"),
        (&long_token, "token takes 1 to 512 bytes, not 513"),
        ("LOCK.ACQUIRE k a 1000 WAIT 5", "unknown option 'WAIT': LOCK.ACQUIRE takes DEPTH, BLOCK"),
        ("LOCK.ACQUIRE k a 1000 FENCE 5", "unknown option 'FENCE'"),
        ("LOCK.RELEASE k a BLOCK 5", "LOCK.RELEASE takes DEPTH, FENCE"),
        ("LOCK.ACQUIRE k a 1000 BLOCK", "BLOCK needs a value"),
        ("LOCK.ACQUIRE k a 1000 BLOCK -1", "BLOCK takes whole milliseconds from 0"),
        ("LOCK.ACQUIRE k a 1000 BLOCK 9223372036854775807", "BLOCK takes"),
        ("LOCK.ACQUIRE k a 1000 BLOCK 1 block 1", "BLOCK is given twice"),
        ("LOCK.ACQUIRE k a 1000 DEPTH 0", "DEPTH takes a whole number from 1"),
        ("LOCK.ACQUIRE k a 1000 DEPTH 4294967297", "DEPTH takes"),
        ("LOCK.RELEASE k a DEPTH -1", "DEPTH takes a whole number from 0"),
        ("LOCK.RELEASE k a FENCE 0", "FENCE takes"),
        ("LOCK.RELEASE k a FENCE 9007199254740992", "FENCE takes"),
        ("LOCK.ACQUIRE k b 1000 KEEPPLACE 0", "KEEPPLACE takes whole milliseconds from 1 to 60000"),
        ("LOCK.ACQUIRE k b 1000 KEEPPLACE 60001", "KEEPPLACE takes"),
        ("LOCK.ACQUIRE k a 1000 MAXHOLD 999", "MAXHOLD must be at least ttl-ms"),
        ("LOCK.ACQUIRE k a 1000 LIMIT 2", "LIMIT needs SHARED"),
        ("LOCK.ACQUIRE k a 1000 SHARED LIMIT 0", "LIMIT takes"),
        ("LOCK.DOWNGRADE k a DEPTH 1", "unknown option"),
        ("LOCK.CALL k a x GET t", "fence takes"),
        ("LOCK.APPLY k x", "internal"),
    ] {
        c.fails(line, "ERR", words);
    }
    assert_eq!(snapshot(&mut c), before);
    assert_eq!(c.info_int("lock_tracked_keys"), 0);
}

#[test]
fn options_come_in_any_case_and_order() {
    let (_server, mut c) = start();
    c.int("lock.Acquire k a 60000 limit 2 KeepPlace 10 shared block 0 depth 1");
    c.int("LOCK.ACQUIRE k b 60000 SHARED LIMIT 2");
    assert_eq!(info(&mut c, "k").tokens(), ["a", "b"]);
}

#[test]
fn users_bytes_stay_data_in_an_error() {
    let (_server, mut c) = start();
    let reply = text(&c.binary(&[b"LOCK.ACQUIRE", b"k", b"a", b"1", b"\0%s%n\r\n+OK\xff"]));
    assert!(reply.contains(r"'\x00%s%n\r\n+OK\xff'"), "{reply}");
    assert!(text(&c.binary(&[b"LOCK.ACQUIRE", b"k", b"a", &vec![b'9'; 1 << 20]])).len() < 200);
    c.expect("PING", "PONG");
}

#[test]
fn another_type_is_left_untouched() {
    let (_server, mut c) = start();
    c.ok("SET s value");
    c.int("HSET h field 1");
    let before = snapshot(&mut c);
    for key in ["s", "h"] {
        for line in [
            "ACQUIRE ? a 1000 BLOCK 0",
            "RELEASE ? a",
            "RENEW ? a 1",
            "CANCEL ? a",
            "HELD ? a",
            "INFO ?",
            "DOWNGRADE ? a",
        ] {
            c.fails(&format!("LOCK.{}", line.replace('?', key)), "WRONGTYPE", "");
        }
    }
    assert_eq!(snapshot(&mut c), before);
}

#[test]
fn random_command_lines_never_harm_the_server() {
    let (server, mut c) = start();
    let replica = server.replica("");
    let mut rng = fastrand::Rng::with_seed(7);
    let commands = ["ACQUIRE", "ACQUIRE", "ACQUIRE", "RELEASE", "RENEW", "CANCEL", "HELD", "INFO", "DOWNGRADE", "CALL"];
    let words =
        ["DEPTH", "FENCE", "KEEPPLACE", "MAXHOLD", "SHARED", "LIMIT", "AUTORENEW", "AUTORELEASE", "SET", "j", ""];
    let numbers = ["0", "1", "2", "3", "20", "60000", "2147483647", "9007199254740991", "-1"];
    let others = ["DEL k", "RENAME k j", "RENAME j k", "PERSIST k", "PEXPIRE k 1", "SWAPDB 0 1", "SET j x", "MOVE k 1"];
    let lines = (0..30_000).map(|_| {
        if rng.u8(..20) == 0 {
            return rng.choice(others).unwrap().to_owned();
        }
        let mut line =
            format!("LOCK.{} {} t{}", rng.choice(commands).unwrap(), rng.choice(["k", "j"]).unwrap(), rng.u8(..4));
        for at in 0..rng.usize(..6) {
            let is_number = (at % 2 == 0) != (rng.u8(..8) == 0);
            line += &format!(" {}", if is_number { rng.choice(numbers) } else { rng.choice(words) }.unwrap());
        }
        line
    });
    let (mut replies, mut r) = (Vec::new(), replica.conn());
    for batch in lines.collect::<Vec<_>>().chunks(100) {
        replies.extend(c.pipeline(batch.iter().cloned()));
        wait_until("the replica has the same data", || c.run("DEBUG DIGEST") == r.run("DEBUG DIGEST"));
    }
    assert!(replies.iter().filter(|reply| matches!(reply, Value::Int(fence) if *fence > 1 << 40)).count() > 300);
    assert!(!replies.iter().any(|reply| text(reply).contains("internal error")));
}
