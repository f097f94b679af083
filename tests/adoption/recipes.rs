//! Runs the code in docs/recipes.md as it is written there. Those that use redis-lock are in its own tests.

use lock_harness::Server;

use crate::support::{Caller, FREE, blocks, driver, recipe_script, shell};

/// `setup` defines the recipe's inputs and its work. `pause` in it says so, and waits for a line from the test.
fn recipe(server: &Server, heading: &str, setup: &str) -> Caller {
    let script = format!("pause() {{ echo \"$*\"; read -r || exit 9; }}\n{setup}\n{}", recipe_script(heading));
    Caller::start(&mut shell(&script, server.port))
}

#[track_caller]
fn resume_to_success(mut caller: Caller) {
    caller.send("");
    assert_eq!(caller.finish(), (0, vec![]));
}

#[test]
fn one_order_per_user() {
    let server = Server::start();
    let order = |user: u32| {
        let has_order = r#"has_order() { [ "$(r EXISTS "ordered:$1")" = 1 ]; }"#;
        let create_order = r#"create_order() { pause creating; r INCR "ordered:$1" >/dev/null; }"#;
        recipe(&server, "With redis-cli alone", &format!("user={user}\n{has_order}\n{create_order}"))
    };
    let (mut first, mut other_user) = (order(7), order(8));
    assert_eq!([first.read(), other_user.read()], ["creating"; 2]);
    assert_eq!(order(7).finish(), (1, vec!["an order is in progress".into()]));
    resume_to_success(first);
    assert_eq!(order(7).finish(), (0, vec![]));
    server.conn().expect("GET ordered:7", "1");
    server.conn().expect("LOCK.INFO order:user:7", FREE);
}

#[test]
fn sql_refuses_a_holder_that_was_overtaken() {
    let server = Server::start();
    let mut conn = server.conn();
    let [schema, claim, write] = &blocks("recipes.md", "A fence checked in SQL", "sql")[..] else {
        panic!("expected a schema, a claim and a write");
    };
    let mut database = Caller::start(&mut driver("sql.py", server.port));
    let mut run = |sql: &str, fence: i64, quantity: i64| {
        database
            .ask(&format!("{{\"id\": 42, \"fence\": {fence}, \"quantity\": {quantity}}}\t{}", sql.replace('\n', " ")))
    };
    run(schema, 0, 0);
    assert_eq!(run("INSERT INTO stock (id, quantity) VALUES (42, 10)", 0, 0), "1");

    let slow = conn.int("LOCK.ACQUIRE stock:42 slow 1");
    assert_eq!(run(claim, slow, 0), "[(10,)]");
    let next = conn.int("LOCK.ACQUIRE stock:42 next 30000 BLOCK 0");
    assert_eq!(run(claim, next, 0), "[(10,)]");
    assert_eq!(run(write, slow, 9), "0");
    assert_eq!(run(claim, slow, 0), "[]");
    assert_eq!(run(write, next, 7), "1");
    assert_eq!(run(claim, next, 0), "[(7,)]");
}
