//! The redis-cli session in the README.

use lock_harness::Server;

use crate::support::FREE;

#[test]
fn the_readmes_session_gets_its_replies() {
    let server = Server::start();
    let mut conn = server.conn();
    let readme = std::fs::read_to_string(lock_harness::project_root().join("README.md")).unwrap();
    let session = readme.split("$ redis-cli -p 6400\n").nth(1).unwrap().split("```").next().unwrap();
    let lines: Vec<&str> = session.lines().map(|line| line.split("  ").next().unwrap()).collect();
    for exchange in lines.chunks(2) {
        let command = exchange[0].strip_prefix("> ").unwrap();
        match exchange[1].split_once(' ') {
            Some(("(integer)", _)) if command.starts_with("LOCK.ACQUIRE") => assert!(conn.int(command) > 0),
            Some(("(integer)", number)) => conn.expect(command, number),
            Some(("(error)", error)) => {
                let (code, words) = error.split_once(' ').unwrap();
                conn.fails(command, code, words);
            }
            _ => assert_eq!(format!("({})", conn.run(command)), exchange[1]),
        }
    }
    conn.expect("LOCK.INFO stock:42", FREE);
}
