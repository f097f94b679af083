use std::time::Duration;

use lock_harness::{Server, project_root};
use redis_lock_client::{Client, Terms, redis};

/// The README's lines are compiled here, with another address.
#[test]
fn the_readmes_snippet_sells_under_the_lock() -> Result<(), Box<dyn std::error::Error>> {
    let server = Server::start();
    let sell = |fence| assert!(server.conn().run("LOCK.INFO stock:42").contains(&format!("fence, {fence},")));

    let client = Client::new(redis::Client::open(server.url())?);
    let guard = client.acquire("stock:42", Terms::exclusive().wait(Duration::from_secs(10)))?;
    sell(guard.fence());

    let readme = std::fs::read_to_string(project_root().join("README.md"))?;
    let snippet = readme.split("```rust\n").nth(1).unwrap().split("```").next().unwrap();
    let snippet = snippet.replace("\"redis://127.0.0.1:6400\"", "server.url()").replace('\n', "\n    ");
    assert!(include_str!("readme.rs").contains(snippet.trim_end()), "{snippet}");
    Ok(())
}
