use crate::support::*;

#[test]
fn bad_input_names_its_cause_and_changes_nothing() {
    let (_server, mut c) = start();
    c.int("LOCK.ACQUIRE k a 60000");
    let before = snapshot(&mut c);
    let long_token = format!("LOCK.ACQUIRE k {} 1000", "x".repeat(513));
    let long_name = format!("LOCK.ACQUIRE k b 1000 DEPTH 1 KEEPPLACE 1000 NOTIFY {}", "x".repeat(129));
    let long_holding = format!("LOCK.ACQUIRE k b 1000 KEEPPLACE 1000 HOLDING {}", "x".repeat(513));
    let many_holding = format!("LOCK.ACQUIRE k b 1000 KEEPPLACE 1000{}", " HOLDING x".repeat(65));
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
        ("LOCK.ACQUIRE k b 1000 DEPTH 1 NOTIFY n", "KEEPPLACE"),
        ("LOCK.ACQUIRE k b 1000 KEEPPLACE 1000 NOTIFY n", "DEPTH 1"),
        ("LOCK.ACQUIRE k a 1000 DEPTH 2 KEEPPLACE 1000 NOTIFY n", "DEPTH 1"),
        ("LOCK.ACQUIRE k b 1000 DEPTH 1 KEEPPLACE 1000 NOTIFY", "NOTIFY needs a value"),
        ("LOCK.ACQUIRE k b 1000 DEPTH 1 KEEPPLACE 1000 NOTIFY ", "1 to 128 bytes, not 0"),
        (&long_name, "1 to 128 bytes, not 129"),
        ("LOCK.ACQUIRE k b 1000 DEPTH 1 KEEPPLACE 1000 NOTIFY n notify m", "NOTIFY is given twice"),
        ("LOCK.ACQUIRE k b 1000 KEEPPLACE 1000 HOLDING", "HOLDING needs a value"),
        ("LOCK.ACQUIRE k b 1000 KEEPPLACE 1000 HOLDING ", "1 to 512 bytes, not 0"),
        (&long_holding, "1 to 512 bytes, not 513"),
        (&many_holding, "64"),
        ("LOCK.ACQUIRE j a 1000 PERMITS", "PERMITS"),
        ("LOCK.ACQUIRE j a 1000 PERMITS 2", "OF"),
        ("LOCK.ACQUIRE j a 1000 PERMITS 2 5", "OF"),
        ("LOCK.ACQUIRE j a 1000 PERMITS 2 LIMIT 5", "OF"),
        ("LOCK.ACQUIRE j a 1000 PERMITS 2 OF", "OF"),
        ("LOCK.ACQUIRE j a 1000 OF 5", "OF"),
        ("LOCK.ACQUIRE j a 1000 PERMITS 0 OF 5", "PERMITS"),
        ("LOCK.ACQUIRE j a 1000 PERMITS 1.5 OF 5", "not '1.5'"),
        ("LOCK.ACQUIRE j a 1000 PERMITS 6 OF 5", "PERMITS"),
        ("LOCK.ACQUIRE j a 1000 PERMITS 1 OF 2147483648", "2147483647"),
        ("LOCK.ACQUIRE j a 1000 PERMITS 1 OF 5 PERMITS 1 OF 5", "PERMITS is given twice"),
        ("LOCK.ACQUIRE j a 1000 SHARED PERMITS 1 OF 5", "SHARED"),
        ("LOCK.ACQUIRE j a 1000 PERMITS 1 OF 5 LIMIT 5", "LIMIT"),
        ("LOCK.ACQUIRE k a 1000 MINHOLD 5", "unknown option 'MINHOLD'"),
        ("LOCK.RELEASE k a MINHOLD", "MINHOLD needs a value"),
        ("LOCK.RELEASE k a MINHOLD 0", "MINHOLD takes whole milliseconds from 1"),
        ("LOCK.RELEASE k a MINHOLD 604800001", "lock.max-ttl-ms"),
        ("LOCK.RELEASE k a MINHOLD 5 MINHOLD 5", "MINHOLD is given twice"),
        ("LOCK.RENEW k a 1000 NOTIFY n", "unknown option 'NOTIFY'"),
        ("LOCK.INFO k 5", "unknown option '5'"),
        ("LOCK.INFO k COUNT", "COUNT needs a value"),
        ("LOCK.INFO k COUNT -1", "COUNT takes a whole number from 0 to 10000"),
        ("LOCK.INFO k COUNT 10001", "COUNT takes a whole number from 0 to 10000"),
        ("LOCK.TOP 5", "unknown option '5'"),
        ("LOCK.TOP COUNT", "COUNT needs a value"),
        ("LOCK.TOP COUNT 1001", "to 1000"),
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
    // A value may be spelt like an option.
    c.int("LOCK.ACQUIRE j a 60000 holding shared Notify block permits 2 of 3 depth 1 Holding of keepplace 10");
    c.expect("LOCK.RELEASE j a minhold 60000 depth 0", "0");
    c.expect("LOCK.ACQUIRE j b 60000 PERMITS 2 OF 3", "nil");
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
            "INFO ? COUNT 0",
            "ACQUIRE ? a 1000 DEPTH 1 KEEPPLACE 1000 NOTIFY n HOLDING a PERMITS 1 OF 2",
            "RELEASE ? a MINHOLD 1000",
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
    let mut rng = fastrand::Rng::with_seed(8);
    // Whole options, which single words would hardly ever add up to.
    let phrases = [
        "PERMITS ? OF ?",
        "PERMITS 1 OF 3",
        "PERMITS 2 OF 3",
        "DEPTH 1 KEEPPLACE 20 NOTIFY n",
        "DEPTH 1 KEEPPLACE ? NOTIFY ?",
        "KEEPPLACE 20 HOLDING t0 HOLDING t1",
        "HOLDING t2",
        "MAXHOLD ?",
        "SHARED",
        "AUTORELEASE",
    ];
    let starts = ["ACQUIRE # 20", "ACQUIRE # ?", "ACQUIRE # 60000", "RELEASE # MINHOLD ?", "CANCEL #", "RENEW # ?"];
    let lines = lines.chain((0..15_000).map(|_| {
        let mut line = match rng.u8(..20) {
            0 => rng.choice(others).unwrap().to_owned(),
            1 => rng.choice(["LOCK.TOP COUNT ?", "LOCK.INFO k COUNT ?"]).unwrap().to_owned(),
            _ => format!("LOCK.{}", rng.choice(starts).unwrap()),
        };
        for _ in 0..if line.contains("ACQUIRE") { rng.u8(..4) } else { 0 } {
            line += &format!(" {}", rng.choice(phrases).unwrap());
        }
        while line.contains('?') {
            line = line.replacen('?', rng.choice(numbers).unwrap(), 1);
        }
        line.replace('#', &format!("{} t{}", rng.choice(["k", "j"]).unwrap(), rng.u8(..4)))
    }));
    let (mut replies, mut r) = (Vec::new(), replica.conn());
    for batch in lines.collect::<Vec<_>>().chunks(100) {
        replies.extend(c.pipeline(batch.iter().cloned()));
        wait_until("the replica has the same data", || c.run("DEBUG DIGEST") == r.run("DEBUG DIGEST"));
    }
    assert!(replies.iter().filter(|reply| matches!(reply, Value::Int(fence) if *fence > 1 << 40)).count() > 300);
    assert!(replies.iter().any(|reply| text(reply).starts_with("DEADLOCK")));
    assert!(!replies.iter().any(|reply| text(reply).contains("internal error")));
}
