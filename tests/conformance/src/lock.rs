//! A lock as its server has it, seen and contended for on a connection that no fault touches.

use std::collections::HashMap;

use lock_harness::Conn;
use redis::{FromRedisValue, Value};

use crate::timing::{PATIENCE, eventually};

pub struct Lock {
    pub conn: Conn,
    pub key: String,
}

#[derive(Debug, PartialEq)]
pub struct Holder {
    pub token: String,
    pub depth: u32,
    pub fence: u64,
    pub ttl_ms: u64,
}

type Map = HashMap<String, Value>;

fn field<T: FromRedisValue>(map: &Map, name: &str) -> T {
    T::from_redis_value_ref(&map[name]).expect("LOCK.INFO follows the contract")
}

impl Lock {
    /// As a rival, for ten minutes.
    #[track_caller]
    pub fn take(&mut self) {
        self.conn.int(&format!("LOCK.ACQUIRE {} rival 600000 DEPTH 1", self.key));
    }

    /// Returns the moment that the server lets a rival have it.
    #[track_caller]
    pub fn take_when_free(&mut self) {
        self.conn.int(&format!("LOCK.ACQUIRE {} rival 600000 DEPTH 1 BLOCK {}", self.key, PATIENCE.as_millis()));
    }

    /// Fails unless the rival still holds it.
    #[track_caller]
    pub fn free(&mut self) {
        self.conn.expect(&format!("LOCK.RELEASE {} rival", self.key), "0");
    }

    #[track_caller]
    pub fn delete(&mut self) {
        self.conn.expect(&format!("DEL {}", self.key), "1");
    }

    pub fn mode(&mut self) -> String {
        field(&self.info(), "mode")
    }

    pub fn waiters(&mut self) -> usize {
        field(&self.info(), "waiters")
    }

    pub fn holders(&mut self) -> Vec<Holder> {
        let holder = |map: Map| Holder {
            token: field(&map, "token"),
            depth: field(&map, "depth"),
            fence: field(&map, "fence"),
            ttl_ms: field(&map, "ttl_ms"),
        };
        field::<Vec<Map>>(&self.info(), "holders").into_iter().map(holder).collect()
    }

    #[track_caller]
    pub fn holder(&mut self) -> Holder {
        let mut holders = self.holders();
        assert_eq!(holders.len(), 1, "the holders of {}", self.key);
        holders.remove(0)
    }

    #[track_caller]
    pub fn wait_for_waiters(&mut self, count: usize) {
        eventually(&format!("{} has {count} waiters", self.key), || self.waiters() == count);
    }

    /// Whether a poll, or any other call, is waiting in the lock's server.
    pub fn is_polled(&mut self) -> bool {
        self.conn.info_int("blocked_clients") > 0
    }

    #[track_caller]
    pub fn wait_until_polled(&mut self) {
        eventually("a poll waits", || self.is_polled());
    }

    #[track_caller]
    pub fn wait_until_held(&mut self) {
        eventually(&format!("{} is granted", self.key), || self.holders().iter().any(|holder| holder.token != "rival"));
    }

    #[track_caller]
    pub fn assert_free(&mut self) {
        assert_eq!((self.holders(), self.waiters()), (vec![], 0), "the holders and waiters of {}", self.key);
    }

    #[track_caller]
    pub fn wait_until_free(&mut self) {
        eventually(&format!("{} is free", self.key), || self.mode() == "free");
    }

    fn info(&mut self) -> Map {
        redis::cmd("LOCK.INFO").arg(&self.key).query(&mut self.conn.0).expect("the server answers LOCK.INFO")
    }
}
