//! What each async method says about being cancelled. The conformance suite cancels waits.

use std::pin::pin;
use std::task::{Context, Waker};

use lock_harness::Direction::Requests;
use lock_harness::{PATIENCE, Proxy, Server, wait_until};
use redis::Cmd;
use redis_lock_client::aio::Client;
use redis_lock_client::{Error, Terms};

use crate::{ms, renewed};

fn poll_once_and_drop(future: impl Future) {
    assert!(pin!(future).poll(&mut Context::from_waker(Waker::noop())).is_pending());
}

#[tokio::test]
async fn a_guard_goes_to_a_spawned_task() {
    let server = Server::start();
    let client = Client::new(server.client());
    let guard = client.acquire("k", Terms::exclusive()).await.unwrap();
    let task = tokio::spawn(async move {
        guard.renew(PATIENCE).await?;
        guard.call::<()>(&Cmd::set("t", 1)).await?;
        let guard = guard.downgrade().await?;
        assert_eq!(client.holders("k").await?, [guard.token()]);
        client.acquire_all(["a", "k"], Terms::shared()).await?;
        guard.release().await?;
        client.close().await;
        Ok::<_, Error>(())
    });
    task.await.unwrap().unwrap();
    server.conn().expect("KEYS *", "[t]");
}

#[tokio::test]
async fn a_try_does_not_meet_a_guard_that_was_just_dropped() {
    let server = Server::start();
    let proxy = Proxy::to(server.port);
    let client = Client::with_options(proxy.client(), renewed(600_000).timeout(PATIENCE));
    let guard = client.acquire("k", Terms::exclusive()).await.unwrap();
    proxy.stall_at("LOCK.RELEASE", Requests);
    drop(guard);
    wait_until("the release is on its way", || proxy.keeps_back(Requests));
    let resume = async {
        tokio::time::sleep(ms(200)).await;
        proxy.resume(Requests);
    };
    tokio::join!(client.acquire("k", Terms::exclusive().wait(ms(0))), resume).0.unwrap().release().await.unwrap();
}

#[tokio::test]
async fn a_cancelled_release_or_downgrade_still_frees_the_lock() {
    let server = Server::start();
    let (proxy, mut c) = (Proxy::to(server.port), server.conn());
    let client = Client::with_options(proxy.client(), renewed(600_000));
    let mut guards = client.acquire_all(["a", "b", "c"], Terms::exclusive()).await.unwrap();
    proxy.black_hole(true);
    poll_once_and_drop(guards.remove(0).release());
    poll_once_and_drop(guards.remove(0).downgrade());
    drop(guards.remove(0).release());
    proxy.black_hole(false);
    c.eventually("DBSIZE", "0");
}

#[tokio::test]
async fn a_cancelled_re_entry_leaves_the_outer_hold_as_it_was() {
    let server = Server::start();
    let (proxy, mut c) = (Proxy::to(server.port), server.conn());
    let client = Client::new(proxy.client());
    let mut owner = client.owner();
    let outer = owner.acquire("k", Terms::exclusive()).await.unwrap();
    proxy.delay_replies(ms(300));
    assert!(tokio::time::timeout(ms(100), owner.acquire("k", Terms::exclusive())).await.is_err());
    wait_until("the re-entry is undone", || !c.info("cmdstat_lock.release").is_empty());
    assert!(outer.is_valid() && c.int(&format!("LOCK.HELD k {}", outer.token())) > 0);
    outer.release().await.unwrap();
    c.expect("DBSIZE", "0");
}

#[tokio::test]
async fn a_re_entry_cannot_overtake_a_downgrade() {
    let server = Server::start();
    let proxy = Proxy::to(server.port);
    let client = Client::with_options(proxy.client(), renewed(600_000).timeout(PATIENCE));
    let mut owner = client.owner();
    let outer = owner.acquire("k", Terms::exclusive()).await.unwrap();
    proxy.stall_at("LOCK.DOWNGRADE", Requests);
    let reenter = async {
        wait_until("the downgrade is on its way", || proxy.keeps_back(Requests));
        let inner = owner.acquire("k", Terms::exclusive()).await;
        proxy.resume(Requests);
        inner
    };
    let (reader, writer) = tokio::join!(biased; outer.downgrade(), reenter);
    assert!(matches!(writer, Err(Error::NestedDowngrade)), "a writer, on a lock that readers can enter");
    owner.acquire("k", Terms::shared()).await.unwrap().release().await.unwrap();
    reader.unwrap().release().await.unwrap();
}

#[tokio::test]
async fn a_hold_is_renewed_while_the_runtime_is_blocked_and_its_end_is_signalled() {
    let server = Server::start();
    let client = Client::with_options(server.client(), renewed(1200));
    let guard = client.acquire("k", Terms::exclusive()).await.unwrap();
    let validity = guard.validity();
    assert!(!validity.wait_for_end(ms(1500)));
    guard.renew(ms(600_000)).await.unwrap();
    server.conn().expect("DEL k", "1");
    tokio::time::timeout(PATIENCE, validity.ended()).await.unwrap();
}

#[test]
fn a_runtime_that_shuts_down_leaves_nothing() {
    let server = Server::start();
    let (client, mut c) = (Client::with_options(server.client(), renewed(600_000)), server.conn());
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let guard = runtime.block_on(client.acquire("k", Terms::exclusive())).unwrap();
    runtime.spawn(async move { (client.acquire("k", Terms::exclusive()).await, guard) });
    runtime.block_on(tokio::task::yield_now());
    c.wait_for_info("lock_waiters", 1);
    drop(runtime);
    c.eventually("DBSIZE", "0");
    c.wait_for_info("lock_waiters", 0);
}

#[tokio::test]
async fn the_blocking_client_works_inside_a_task() {
    let server = Server::start();
    let lock = redis_lock_client::Client::new(server.client()).handle("k");
    // More than tokio lets a task do before it must yield.
    (0..200).for_each(|_| drop(lock.lock().unwrap()));
    assert_eq!(server.conn().info_int("lock_released_total"), 200);
}
