//! Two client libraries as they ship, each client on a thread and a connection of its own.

use std::thread;
use std::time::{Duration, Instant};

use lock_harness::Server;
use redis_lock_client::Client;

use crate::Effort;
use crate::contended::{GRANTS, JAIN};
use crate::contender::key;
use crate::results::{CPU, Results, Waits, jain_index};
use crate::uncontended::micros_each;

const LEASE: Duration = Duration::from_secs(30);

/// Takes and frees the lock until the time is up, and returns how long each taking took.
type Library = fn(&Server, Instant) -> Waits;

fn ours(server: &Server, until: Instant) -> Waits {
    let (lock, mut waits) = (Client::new(server.client()).handle(key(0)), Waits::default());
    while Instant::now() < until {
        let asked = Instant::now();
        let guard = lock.lock().expect("a grant");
        waits.record(asked.elapsed());
        guard.release().expect("a release");
    }
    waits
}

fn rslock(server: &Server, until: Instant) -> Waits {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
    let (manager, key, mut waits) = (rslock::LockManager::new(vec![server.url()]), key(0), Waits::default());
    runtime.block_on(async {
        while Instant::now() < until {
            let asked = Instant::now();
            let lock = manager.acquire_no_guard(key.as_bytes(), LEASE).await.expect("a grant");
            waits.record(asked.elapsed());
            manager.unlock(&lock).await;
        }
    });
    waits
}

pub fn run(effort: Effort, results: &mut Results) {
    let server = Server::start();
    let mut conn = server.conn();
    for clients in [1, 2, 64] {
        for _ in 0..effort.rounds {
            for (name, library) in [("redis-lock-client", ours as Library), ("rslock 0.10", rslock)] {
                let (cpu_before, span) = (server.process.cpu_time(), effort.millis(1000));
                let until = Instant::now() + span;
                let each: Vec<Waits> = thread::scope(|scope| {
                    let threads: Vec<_> = (0..clients).map(|_| scope.spawn(|| library(&server, until))).collect();
                    threads.into_iter().map(|thread| thread.join().expect("a client finishes")).collect()
                });
                let (cpu, mut waits) = (server.process.cpu_time() - cpu_before, Waits::default());
                each.iter().for_each(|one| waits.0.add(&one.0).expect("the histogram grows"));
                let grants = waits.0.len() as usize;
                let mut metrics = vec![(CPU, micros_each(cpu, grants)), (GRANTS, grants as f64 / span.as_secs_f64())];
                metrics.extend(waits.metrics());
                metrics.push((JAIN, jain_index(each.iter().map(|one| one.0.len() as usize))));
                results.add(&format!("Client libraries, one lock, threads: {clients}"), name, &metrics);
                conn.expect("DBSIZE", "0");
            }
        }
    }
}
