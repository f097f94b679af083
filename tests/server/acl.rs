use crate::support::*;

/// The rule that docs/operations.md gives for this server.
fn documented_rule(server: &Server) -> String {
    let docs = std::fs::read_to_string(lock_harness::project_root().join("docs/operations.md")).unwrap();
    let has_category = server.conn().run("ACL CAT").contains(" lock");
    let mut rules = docs.lines().filter(|line| line.starts_with("ACL SETUSER"));
    rules.find(|rule| rule.contains("+@lock") == has_category).unwrap().to_owned()
}

#[test]
fn the_documented_rule_allows_locks_and_nothing_else() {
    let (server, mut c) = start();
    c.ok(&documented_rule(&server));
    c.ok("AUTH locker change-me");
    let token = c.run("LOCK.TOKEN");
    for line in ["ACQUIRE ? 60000 BLOCK 0", "RENEW ? 60000", "HELD ?", "DOWNGRADE ?", "RELEASE ?", "CANCEL ?"] {
        let reply = c.value(&format!("LOCK.{}", line.replace('?', &format!("lock:1 {token}"))));
        assert!(matches!(reply, Value::Int(_) | Value::Okay), "{line} gave {}", text(&reply));
    }
    c.fails("LOCK.POLL lock:1 none 0 1", "NOMAILBOX", "");
    c.fails("LOCK.POLL other none 0 1", "NOPERM", "");
    assert_eq!(info(&mut c, "lock:1").mode, "free");
    for line in ["LOCK.TOP", "SUBSCRIBE other", "PUBLISH __lock__:n a"] {
        c.fails(line, "NOPERM", "");
    }
    for line in ["LOCK.ACQUIRE other a 1000", "LOCK.INFO other", "DEL lock:1", "SET lock:1 x", "FLUSHALL"] {
        c.fails(line, "NOPERM", "");
    }
    c.expect("SUBSCRIBE __lock__:n", "[subscribe, __lock__:n, 1]");
}

#[test]
fn read_permission_on_a_key_does_not_allow_locking_it() {
    let (_server, mut c) = start();
    c.ok("ACL SETUSER u on nopass %R~* +@all");
    c.ok("AUTH u x");
    c.expect("LOCK.HELD k a", "0");
    for line in [
        "ACQUIRE k a 1",
        "RELEASE k a",
        "RENEW k a 1",
        "CANCEL k a",
        "DOWNGRADE k a",
        "CALL k a 1 GET t",
        "POLL k b 0 1",
    ] {
        c.fails(&format!("LOCK.{line}"), "NOPERM", "");
    }
}

#[test]
fn commands_are_in_the_categories_that_the_server_allows() {
    let (server, mut c) = start();
    let mut members = |category: &str| {
        let mut names: Vec<String> = items(c.value(&format!("ACL CAT {category}"))).iter().map(text).collect();
        names.retain(|name| name.starts_with("lock."));
        names.sort();
        names.join(" ").replace("lock.", "")
    };
    if server.version() < (7, 2) {
        return assert_eq!(members("write"), "", "Redis 7.0 has no categories for modules");
    }
    // ACL CAT leaves module commands out on some servers, so ask what a user of each category may do.
    for (category, allowed, denied) in [
        ("read", "HELD k a", "RELEASE k a"),
        ("write", "RENEW k a 1", "INFO k"),
        ("write", "POLL k b 0 1", "INFO k"),
        ("fast", "RELEASE k a", "INFO k"),
        ("blocking", "ACQUIRE k a 1", "RELEASE k a"),
    ] {
        c.ok(&format!("ACL SETUSER {category} ~* +@{category}"));
        c.ok(&format!("ACL DRYRUN {category} LOCK.{allowed}"));
        assert_ne!(c.run(&format!("ACL DRYRUN {category} LOCK.{denied}")), "OK");
    }
    let has_own_category = c.run("ACL CAT").contains(" lock");
    assert_eq!(has_own_category, server.version() >= (7, 4) || c.info("server_name") == "valkey");
}
