//! Runs the SQL in docs/recipes.md as it is written there. Each library's own tests run its recipes.

use lock_harness::Server;

use crate::support::{Caller, blocks, driver};

#[test]
#[ignore = "needs Python"]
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
