//! What a scenario has to work with.

use std::cell::RefCell;
use std::collections::HashMap;

use lock_conformance::{Face, Reply, Ticket, Value, json};
use lock_harness::{Direction, Proxy, Server};

use crate::deployment::{Deployment, Topology};
use crate::lock::Lock;
use crate::network::Network;
use crate::session::{Owner, Session};
use crate::timing::LEASE_MS;

pub struct Stage<'a> {
    pub driver: &'a Session,
    /// All that are being tested.
    pub faces: &'a [Face],
    pub topology: Topology,
    pub network: Network,
    deployment: &'a mut Deployment,
    /// By hash tag, since asking a cluster is slow.
    primaries: RefCell<HashMap<String, usize>>,
    /// The servers are not fit for another scenario.
    pub is_spent: bool,
}

impl<'a> Stage<'a> {
    pub fn new(driver: &'a Session, faces: &'a [Face], topology: Topology, deployment: &'a mut Deployment) -> Self {
        let network = Network::before(deployment);
        Self { driver, faces, topology, network, deployment, primaries: RefCell::default(), is_spent: false }
    }

    pub fn open_request(&self, mut settings: Value) -> Value {
        settings["op"] = "open".into();
        settings["topology"] = self.topology.to_string().into();
        if settings["ports"].is_null() {
            settings["ports"] = self.network.ports().into();
        }
        settings
    }

    #[track_caller]
    pub fn open_with(&self, settings: Value) {
        self.driver.ask(self.open_request(settings)).ok();
    }

    #[track_caller]
    pub fn open(&self) {
        self.open_with(json!({}));
    }

    #[track_caller]
    pub fn open_with_short_lease(&self) {
        self.open_with(json!({"lease_ms": LEASE_MS}));
    }

    /// For a mistake that may show in `open` or in the first `acquire`.
    #[track_caller]
    pub fn open_and_acquire(&self, settings: Value, acquire: Value) -> Reply {
        let opened = self.driver.ask(self.open_request(settings));
        if opened.error.is_some() { opened } else { self.owner("a").acquire(acquire) }
    }

    /// Has the library connect to every primary.
    #[track_caller]
    pub fn warm_up(&self) {
        for key in ["{a}warm-up", "{b}warm-up"] {
            self.owner("a").lock(key);
            self.owner("a").release().ok();
        }
    }

    pub fn owner(&self, name: impl ToString) -> Owner<'a> {
        self.driver.owner(name)
    }

    /// Starts a wait for each of these keys, each by an owner of its own.
    pub fn crowd<'k>(&self, keys: impl IntoIterator<Item = &'k str>) -> Vec<(Owner<'a>, Ticket)> {
        let join = |(name, key)| (self.owner(name), self.owner(name).wait_for(key));
        keys.into_iter().enumerate().map(join).collect()
    }

    /// Returns a lock that a rival holds, and the request by which owner `a` is queued for it.
    #[track_caller]
    pub fn queue_for(&self, key: &str) -> (Lock, Ticket) {
        let mut lock = self.busy_lock(key);
        let waiting = self.owner("a").wait_for(key);
        lock.wait_for_waiters(1);
        (lock, waiting)
    }

    /// As `queue_for`, but the server has then granted the lock, and the proxy keeps its replies back.
    #[track_caller]
    pub fn grant_unheard(&self, key: &str) -> (Lock, Ticket) {
        let (mut lock, waiting) = self.queue_for(key);
        lock.wait_until_polled();
        self.proxy(key).stall(Direction::Replies);
        lock.free();
        lock.wait_until_held();
        (lock, waiting)
    }

    /// In a cluster, `{a}` and `{b}` are on different primaries.
    pub fn lock(&self, key: &str) -> Lock {
        Lock { conn: self.primary(key).conn(), key: key.into() }
    }

    /// A lock that a rival holds.
    pub fn busy_lock(&self, key: &str) -> Lock {
        let mut lock = self.lock(key);
        lock.take();
        lock
    }

    /// Spread over a cluster's primaries.
    pub fn busy_locks(&self, count: usize) -> Vec<Lock> {
        spread_keys(count).iter().map(|key| self.busy_lock(key)).collect()
    }

    pub fn servers(&self) -> &[Server] {
        self.deployment.servers()
    }

    pub fn sentinels(&self) -> &[Server] {
        self.deployment.sentinels()
    }

    pub fn primary(&self, key: &str) -> &Server {
        &self.servers()[self.primary_index(key)]
    }

    pub fn replica(&self, key: &str) -> &Server {
        &self.servers()[self.deployment.replica_of(self.primary_index(key))]
    }

    /// The one in front of the key's primary.
    pub fn proxy(&self, key: &str) -> &Proxy {
        &self.network.nodes[self.primary_index(key)]
    }

    /// For a change that lasts.
    pub fn alter(&mut self) -> &mut Deployment {
        self.is_spent = true;
        self.primaries.get_mut().clear();
        self.deployment
    }

    /// Before `open`.
    pub fn replace_server(&mut self, server: Server) {
        *self.alter() = Deployment::Independent(vec![server]);
        self.network = Network::before(self.deployment);
    }

    fn primary_index(&self, key: &str) -> usize {
        let tag = key.split_inclusive('}').next().unwrap_or(key);
        *self.primaries.borrow_mut().entry(tag.into()).or_insert_with(|| self.deployment.primary_of(tag))
    }
}

pub fn spread_keys(count: usize) -> Vec<String> {
    (0..count).map(|index| format!("{{{}}}{index}", ["a", "b"][index % 2])).collect()
}
