//! The redis-cli sessions in the README and on the commands' page.

use std::collections::HashMap;
use std::fs;

use lock_harness::{Server, project_root};
use regex::{Captures, Regex};

use crate::support::shell;

/// Runs all of a page's examples, in order and on one server. Returns how many commands there were.
fn replay(page: &str) -> usize {
    let server = Server::start();
    let text = fs::read_to_string(project_root().join(page)).unwrap();
    // A comment follows two spaces.
    let exchange = Regex::new(r"(?m)^> (LOCK\..*?)(?:  .*)?\n((?:[^>`\n].*\n)+)").unwrap();
    let comment = Regex::new(r"(?m)(\S)  .*$").unwrap();
    // Fences, boxes and UUIDs, which later commands may repeat.
    let made = Regex::new(r"\b(\d{16}|box[0-9a-f]{16}|[0-9a-f-]{36})\b").unwrap();
    // In a list, the last item may be a time.
    let time = Regex::new(r"(\n +\d\) \(integer\)) \d+\n$").unwrap();
    let mut actual: HashMap<String, String> = HashMap::new();
    for found in exchange.captures_iter(&text) {
        let command = made.replace_all(&found[1], |shown: &Captures| actual[&shown[0]].clone());
        let output = shell(&format!("redis-cli --no-raw -p 6400 {command}"), server.port).output().unwrap();
        let (shown, reply) = (comment.replace_all(&found[2], "$1"), String::from_utf8(output.stdout).unwrap());
        let shape = |reply: &str| time.replace(&made.replace_all(reply, "?"), "$1").into_owned();
        assert_eq!(shape(&reply), shape(&shown), "the reply to {command}");
        let pairs = made.find_iter(&shown).zip(made.find_iter(&reply));
        actual.extend(pairs.map(|(shown, real)| (shown.as_str().into(), real.as_str().into())));
    }
    exchange.find_iter(&text).count()
}

#[test]
fn each_example_gets_the_replies_that_it_shows() {
    assert!(replay("README.md") >= 3);
    assert!(replay("docs/commands.md") >= 20);
}
