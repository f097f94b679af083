//! A made-up server. It keeps keys and a timer as Redis does, and notes what the engine does to it.

use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;

use crate::disk::Disk;
use crate::mailboxes::Mailboxes;
use crate::unreported::Unreported;
use lock_core::command::settings::Settings;
use lock_core::engine::{
    ClusterView, Content, Engine, Event, GuardFile, Handle, Key, Link, Links, Offset, Replication, Server, SlotState,
    Voter,
};
use lock_core::lock::{Answer, Connection, Holds, Millis, Name, Token};

/// A key of some database, by its position in `Node::keys`.
pub type KeyIndex = usize;

pub struct Clock {
    pub wall_us: Cell<i64>,
    pub steady_us: Cell<i64>,
    /// The latest that the wall clock has been since this was last taken.
    pub latest_us: Cell<i64>,
    /// How long opening a key takes.
    pub open_us: Cell<i64>,
    /// A step of the wall clock that comes when a key is next opened.
    pub pending_step_us: Cell<i64>,
}

impl Clock {
    pub fn new(open_us: i64) -> Rc<Self> {
        let (wall_us, steady_us) = (1_800_000_000_000_000.into(), 0.into());
        Rc::new(Self { wall_us, steady_us, latest_us: 0.into(), open_us: open_us.into(), pending_step_us: 0.into() })
    }

    pub fn pass(&self, us: i64) {
        self.step(us);
        self.steady_us.set(self.steady_us.get() + us);
    }

    pub fn step(&self, us: i64) {
        self.latest_us.set(self.latest_us.get().max(self.wall_us.get()));
        self.wall_us.set(self.wall_us.get() + us);
    }

    pub fn now(&self) -> Millis {
        self.wall_us.get() / 1000
    }
}

#[derive(Clone, Debug)]
pub enum Value {
    Lock(Holds),
    String,
    Other,
}

#[derive(Clone, Debug)]
pub struct Stored {
    pub value: Value,
    pub expiry: Option<Millis>,
}

impl Stored {
    pub fn holds(&self) -> Option<&Holds> {
        if let Value::Lock(holds) = &self.value { Some(holds) } else { None }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Ownership {
    #[default]
    Ours,
    Migrating,
    Theirs,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Outage {
    #[default]
    None,
    Paused,
    WritesRefused,
    ClusterDown,
}

#[derive(Debug)]
pub enum Happening {
    OpenedToWrite(KeyIndex),
    Expired(KeyIndex),
    Replicated(KeyIndex, Vec<u8>),
    ReplicatedVerbatim(KeyIndex),
    /// On its connection, or into its box.
    Answered(usize, Answer),
    /// A poll has listed this call's success, with its lease's end as the client counts it.
    Delivered(usize, Option<Millis>),
    /// A poll has dropped this call's answer.
    Dropped(usize),
    /// This call waited or had a lease in a box that has lapsed.
    Lapsed(usize),
    Published(Token),
    AskedForAcks,
    ToldReplicas(Vec<u8>),
    Logged(String),
}

/// What the server would say of its replicas, and of those who could promote one.
#[derive(Default)]
pub struct Peers {
    pub offset: Offset,
    pub links: Vec<Link>,
    pub sentinel_subscribers: usize,
    pub talking_sentinels: usize,
    pub voters: Vec<Voter>,
    pub never_promoted: Vec<String>,
}

pub struct Node {
    pub engine: Engine,
    pub clock: Rc<Clock>,
    pub keys: Vec<RefCell<Option<Stored>>>,
    pub names: Vec<[u8; 4]>,
    pub settings: Settings,
    pub is_primary: bool,
    pub is_loading: bool,
    pub is_cluster: bool,
    pub may_evict: bool,
    pub is_at_memory_limit: bool,
    pub outage: Outage,
    pub slots: Vec<Ownership>,
    /// The key of the command that is running, and whether that is in MULTI.
    pub command: Cell<Option<(KeyIndex, bool)>>,
    /// That command's connection, if it may wait.
    pub waiting_connection: Cell<Option<Connection>>,
    pub peers: Peers,
    /// A server that syncs every write and knows of no replica needs none.
    pub disk: Option<Rc<RefCell<Disk>>>,
    /// When it is due by the wall clock and by the steady one.
    pub timer: Cell<Option<(i64, i64)>>,
    pub watches_connections: Cell<bool>,
    pub watches_event_loop: Cell<bool>,
    pub last_handle: Cell<usize>,
    pub mailboxes: RefCell<Mailboxes>,
    pub unreported: RefCell<Unreported>,
    /// Each with the wall clock's time.
    pub happenings: RefCell<Vec<(Millis, Happening)>>,
}

impl Node {
    pub fn new(clock: &Rc<Clock>, dbs: usize, keys_per_db: usize, settings: Settings) -> Self {
        let node = Self::unstarted(clock, dbs, keys_per_db, settings);
        node.engine.start(&node, None, true);
        node
    }

    pub fn unstarted(clock: &Rc<Clock>, dbs: usize, keys_per_db: usize, settings: Settings) -> Self {
        Self {
            engine: Engine::new(settings.limits(), clock.steady_us.get()),
            clock: clock.clone(),
            keys: vec![RefCell::default(); dbs * keys_per_db],
            names: (0..keys_per_db as u32).map(u32::to_le_bytes).collect(),
            settings,
            is_primary: true,
            is_loading: false,
            is_cluster: false,
            may_evict: false,
            is_at_memory_limit: false,
            outage: Outage::None,
            slots: vec![Ownership::Ours; dbs * keys_per_db],
            command: Cell::default(),
            waiting_connection: Cell::default(),
            peers: Peers::default(),
            disk: None,
            timer: Cell::default(),
            watches_event_loop: Cell::default(),
            watches_connections: Cell::default(),
            last_handle: Cell::default(),
            mailboxes: RefCell::default(),
            unreported: RefCell::default(),
            happenings: RefCell::default(),
        }
    }

    pub fn keys_per_db(&self) -> usize {
        self.names.len()
    }

    pub fn name(&self, key: KeyIndex) -> Name<'_> {
        Name { db: (key / self.names.len()) as i32, key: &self.names[key % self.names.len()] }
    }

    fn index(&self, name: Name) -> KeyIndex {
        name.db as usize * self.names.len()
            + u32::from_le_bytes(name.key.try_into().expect("one of our names")) as usize
    }

    /// As DEL, an overwrite, an expiry or an eviction does.
    pub fn unlink(&self, key: KeyIndex) -> Option<Stored> {
        let stored = self.keys[key].take()?;
        if let Some(holds) = stored.holds() {
            self.engine.unlinked(self, self.name(key), holds);
        }
        Some(stored)
    }

    pub fn is_past_expiry(&self, key: KeyIndex) -> bool {
        self.keys[key].borrow().as_ref().and_then(|stored| stored.expiry).is_some_and(|at| at < self.clock.now())
    }

    pub fn expire_if_due(&self, key: KeyIndex) {
        if self.is_primary && !self.is_loading && self.outage != Outage::Paused && self.is_past_expiry(key) {
            self.unlink(key);
            self.note(Happening::Expired(key));
        }
    }

    /// Whether the server would route a command on this key here.
    pub fn serves(&self, key: KeyIndex) -> bool {
        match self.slots[key] {
            _ if self.outage == Outage::ClusterDown => false,
            Ownership::Ours => true,
            Ownership::Migrating => self.keys[key].borrow().is_some() && !self.is_past_expiry(key),
            Ownership::Theirs => false,
        }
    }

    pub fn takes_writes(&self, key: KeyIndex) -> bool {
        self.outage == Outage::None && self.serves(key)
    }

    /// How long until the timer fires, if the wall clock does not step.
    pub fn timer_delay_us(&self) -> Option<i64> {
        let (wall_us, steady_us) = self.timer.get()?;
        Some((wall_us - self.clock.wall_us.get()).max(steady_us - self.clock.steady_us.get()).max(0))
    }

    /// As Redis does it: the clock is read once, for every timer that is set meanwhile too.
    pub fn run_due_timers(&self) {
        let (read_us, mut ticks) = (self.clock.wall_us.get(), 0);
        // A turn of the event loop takes some time, however little happens in it.
        self.clock.pass(10);
        while self.timer.get().is_some_and(|(wall_us, _)| wall_us <= read_us) {
            ticks += 1;
            assert!(ticks < 100, "the timer fires over and over, and no client is served");
            self.timer.set(None);
            self.engine.tick(self);
            self.check_lives_after_tick();
        }
    }

    pub fn disk(&self) -> RefMut<'_, Disk> {
        self.disk.as_ref().expect("this server needs no file").borrow_mut()
    }

    fn require_right_to_replicate(&self) {
        assert!(self.is_primary, "a replica adds to the stream");
        assert!(self.outage != Outage::Paused, "replicating during a pause aborts the server");
    }

    pub fn take_happenings(&self) -> Vec<(Millis, Happening)> {
        self.look_in_boxes();
        self.happenings.take()
    }

    pub fn note(&self, happening: Happening) {
        self.look_in_boxes();
        self.happenings.borrow_mut().push((self.clock.now(), happening));
    }

    fn open(&self, name: Name, for_writing: bool) -> OpenKey<'_> {
        let key = self.index(name);
        let is_foreign = self.command.get().is_some_and(|(own, _)| own != key);
        assert!(!(self.is_cluster && is_foreign), "a command opens a key of another slot");
        self.look_in_boxes();
        self.clock.pass(self.clock.open_us.get());
        self.clock.step(self.clock.pending_step_us.take());
        self.expire_if_due(key);
        if for_writing {
            self.note(Happening::OpenedToWrite(key));
        }
        // Where it may not be deleted, an expired key is hidden.
        let is_hidden = !for_writing && self.is_past_expiry(key);
        OpenKey { node: self, key, stored: self.keys[key].borrow_mut(), is_hidden, for_writing }
    }
}

pub struct OpenKey<'a> {
    node: &'a Node,
    key: KeyIndex,
    stored: RefMut<'a, Option<Stored>>,
    is_hidden: bool,
    for_writing: bool,
}

impl OpenKey<'_> {
    fn require_right_to_write(&self) {
        let node = self.node;
        assert!(self.for_writing, "a key that is open for reading is written");
        assert!(node.is_primary || node.command.get().is_some(), "a replica writes by itself");
        assert!(node.outage == Outage::None, "a write during {:?}", node.outage);
        assert!(node.slots[self.key] != Ownership::Theirs, "a write in another node's slot");
    }
}

impl Key for OpenKey<'_> {
    fn content(&mut self) -> Content<'_> {
        match self.stored.as_mut().filter(|_| !self.is_hidden).map(|stored| &mut stored.value) {
            None => Content::Missing,
            Some(Value::Lock(holds)) => Content::Lock(holds),
            Some(Value::String) => Content::String,
            Some(Value::Other) => Content::Other,
        }
    }

    fn expiry(&self) -> Option<Millis> {
        self.stored.as_ref()?.expiry
    }

    fn store(&mut self, fresh: Holds, last_deadline: Option<Millis>) {
        self.require_right_to_write();
        let old = self.stored.take().map(|stored| stored.value);
        assert!(!matches!(old, Some(Value::String | Value::Other)), "another type's value is overwritten");
        let value = if fresh.is_empty() { old } else { Some(Value::Lock(fresh)) };
        *self.stored = value.zip(last_deadline).map(|(value, at)| Stored { value, expiry: Some(at) });
    }

    fn replicate(&self, change: &[u8]) {
        self.require_right_to_write();
        self.node.note(Happening::Replicated(self.key, change.into()));
    }

    fn replicate_verbatim(&self) {
        self.require_right_to_write();
        self.node.note(Happening::ReplicatedVerbatim(self.key));
    }
}

impl Server for Node {
    type Key<'a> = OpenKey<'a>;

    fn now_us(&self) -> i64 {
        self.clock.wall_us.get()
    }

    fn steady_us(&self) -> i64 {
        self.clock.steady_us.get()
    }

    fn is_primary(&self) -> bool {
        self.is_primary
    }

    fn is_loading(&self) -> bool {
        self.is_loading
    }

    fn is_cluster(&self) -> bool {
        self.is_cluster
    }

    fn may_evict(&self) -> bool {
        self.may_evict
    }

    fn writes_are_paused(&self) -> bool {
        self.outage == Outage::Paused
    }

    fn slot_of(&self, name: Name) -> SlotState {
        match self.outage {
            Outage::Paused => panic!("a write is tried during a pause"),
            Outage::WritesRefused => SlotState::WritesRefused,
            Outage::ClusterDown => SlotState::ClusterDown,
            Outage::None if self.serves(self.index(name)) => SlotState::Served,
            Outage::None => SlotState::Elsewhere,
        }
    }

    fn read(&self, name: Name) -> OpenKey<'_> {
        self.open(name, false)
    }

    fn write(&self, name: Name) -> OpenKey<'_> {
        self.open(name, true)
    }

    fn waiting_connection(&self) -> Option<Connection> {
        self.waiting_connection.get()
    }

    fn inform(&self, line: &str) {
        self.note(Happening::Logged(line.into()));
    }

    fn warn(&self, line: &str) {
        self.inform(line);
    }

    fn block(&self) -> Handle {
        self.last_handle.set(self.last_handle.get() + 1);
        Handle(self.last_handle.get())
    }

    fn unblock(&self, handle: Handle, answer: Answer) {
        self.note(Happening::Answered(handle.0, answer));
    }

    fn block_poll(&self) -> Handle {
        self.block()
    }

    fn wake_poll(&self, handle: Handle) {
        self.poll_woken(handle);
    }

    fn random(&self) -> u64 {
        fastrand::Rng::with_seed(self.steady_us() as u64 ^ (self.last_handle.get() as u64) << 40).u64(..)
    }

    fn is_out_of_memory(&self, _: Name) -> bool {
        self.is_at_memory_limit
    }

    fn set_timer(&self, delay_ms: Millis) {
        self.timer.set(Some((self.now_us() + delay_ms * 1000, self.steady_us() + delay_ms * 1000)));
    }

    fn watch_connections(&self, is_on: bool) {
        assert!(self.watches_connections.replace(is_on) != is_on, "ending no subscription crashes the server");
    }

    fn events_are_on(&self) -> bool {
        self.may_evict
    }

    fn announce(&self, _: Name, _: Event) {}

    fn may_publish(&self) -> bool {
        self.command.get().is_none_or(|(_, is_in_multi)| !is_in_multi)
    }

    fn publish(&self, channel: &[u8], message: &[u8]) {
        assert!(self.may_publish(), "a message lands inside EXEC's reply");
        assert!(channel.starts_with(b"__lock__:"), "a message goes to a channel that is not ours");
        self.note(Happening::Published(Token::new(message)));
    }
}

impl Replication for Node {
    fn links(&self) -> Links {
        Links { offset: self.peers.offset, replicas: self.peers.links.clone() }
    }

    fn request_acks(&self) {
        self.require_right_to_replicate();
        self.note(Happening::AskedForAcks);
    }

    fn tell_replicas(&self, payload: &[u8]) {
        self.require_right_to_replicate();
        self.note(Happening::ToldReplicas(payload.into()));
    }

    fn watch_event_loop(&self, is_on: bool) {
        assert!(self.watches_event_loop.replace(is_on) != is_on, "ending no subscription crashes the server");
    }

    fn sentinel_subscribers(&self) -> usize {
        self.peers.sentinel_subscribers
    }

    fn talking_sentinels(&self) -> usize {
        self.peers.talking_sentinels
    }

    fn cluster_view(&self) -> Option<ClusterView> {
        Some(ClusterView { voters: self.peers.voters.clone(), never_promoted: self.peers.never_promoted.clone() })
    }
}

impl GuardFile for Node {
    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> bool {
        self.disk().read_at(offset as usize, bytes);
        true
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> bool {
        self.disk().write_at(offset as usize, bytes);
        true
    }

    fn truncate(&self, len: u64) {
        self.disk().truncate(len as usize);
    }

    fn start_sync(&self, header: &[u8]) {
        self.disk().start_sync(header, self.now_us());
    }

    fn sync_now(&self, header: &[u8]) -> bool {
        self.disk().sync_now(header);
        true
    }
}
