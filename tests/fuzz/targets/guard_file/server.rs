//! A primary with no clients and no replicas, whose clocks stand still. It has only keys and the restart guard's file.

use std::cell::{RefCell, RefMut};
use std::collections::BTreeMap;

use lock_core::engine::{ClusterView, Content, Event, GuardFile, Handle, Key, Links, Replication, Server, SlotState};
use lock_core::lock::{Answer, Connection, Holds, Millis, Name, format};

/// Early, so that most times in a file are still to come.
pub const NOW: Millis = 1000;

type Keys = BTreeMap<(i32, Vec<u8>), Holds>;

pub struct Stub {
    pub keys: RefCell<Keys>,
    pub file: RefCell<Vec<u8>>,
}

impl Stub {
    pub fn new(file: &[u8]) -> Self {
        Self { keys: RefCell::default(), file: RefCell::new(file.into()) }
    }
}

pub struct OpenKey<'a> {
    keys: RefMut<'a, Keys>,
    name: (i32, Vec<u8>),
}

impl Key for OpenKey<'_> {
    fn content(&mut self) -> Content<'_> {
        self.keys.get_mut(&self.name).map_or(Content::Missing, Content::Lock)
    }

    fn expiry(&self) -> Option<Millis> {
        self.keys.get(&self.name)?.last_deadline()
    }

    fn store(&mut self, fresh: Holds, last_deadline: Option<Millis>) {
        let old = self.keys.remove(&self.name);
        let Some(holds) = last_deadline.and(if fresh.is_empty() { old } else { Some(fresh) }) else { return };
        let mut loaded = Holds::default();
        for hold in holds.iter() {
            let mut bytes = Vec::new();
            format::encode_hold(hold, &mut bytes);
            format::load_hold(&bytes, &mut loaded).expect("an RDB with this value can be loaded");
        }
        self.keys.insert(self.name.clone(), holds);
    }

    fn replicate(&self, change: &[u8]) {
        format::decode_changes(change).expect("a replica can read the change");
    }

    fn replicate_verbatim(&self) {
        unreachable!("no command runs")
    }
}

impl Server for Stub {
    type Key<'a> = OpenKey<'a>;

    fn now_us(&self) -> i64 {
        NOW * 1000
    }

    fn steady_us(&self) -> i64 {
        0
    }

    fn is_primary(&self) -> bool {
        true
    }

    fn is_loading(&self) -> bool {
        false
    }

    fn is_cluster(&self) -> bool {
        false
    }

    fn may_evict(&self) -> bool {
        false
    }

    fn writes_are_paused(&self) -> bool {
        false
    }

    fn slot_of(&self, _: Name) -> SlotState {
        SlotState::Served
    }

    fn read(&self, name: Name) -> OpenKey<'_> {
        OpenKey { keys: self.keys.borrow_mut(), name: (name.db, name.key.into()) }
    }

    fn write(&self, name: Name) -> OpenKey<'_> {
        self.read(name)
    }

    fn waiting_connection(&self) -> Option<Connection> {
        None
    }

    fn block(&self) -> Handle {
        unreachable!("no command runs")
    }

    fn unblock(&self, _: Handle, _: Answer) {
        unreachable!("no command runs")
    }

    fn block_poll(&self) -> Handle {
        unreachable!("no command runs")
    }

    fn wake_poll(&self, _: Handle) {
        unreachable!("no command runs")
    }

    fn random(&self) -> u64 {
        unreachable!("no command runs")
    }

    fn is_out_of_memory(&self, _: Name) -> bool {
        false
    }

    fn set_timer(&self, _: Millis) {}

    fn watch_connections(&self, _: bool) {}

    fn events_are_on(&self) -> bool {
        false
    }

    fn announce(&self, _: Name, _: Event) {}

    fn may_publish(&self) -> bool {
        true
    }

    fn publish(&self, _: &[u8], _: &[u8]) {}

    fn inform(&self, _: &str) {}

    fn warn(&self, _: &str) {}
}

impl Replication for Stub {
    fn links(&self) -> Links {
        Links::default()
    }

    fn request_acks(&self) {}

    fn tell_replicas(&self, _: &[u8]) {}

    fn watch_event_loop(&self, _: bool) {}

    fn sentinel_subscribers(&self) -> usize {
        0
    }

    fn talking_sentinels(&self) -> usize {
        0
    }

    fn cluster_view(&self) -> Option<ClusterView> {
        None
    }
}

impl GuardFile for Stub {
    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> bool {
        let file = self.file.borrow();
        file.get(offset as usize..offset as usize + bytes.len()).map(|found| bytes.copy_from_slice(found)).is_some()
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> bool {
        let (mut file, end) = (self.file.borrow_mut(), offset as usize + bytes.len());
        if file.len() < end {
            file.resize(end, 0);
        }
        file[offset as usize..end].copy_from_slice(bytes);
        true
    }

    fn truncate(&self, len: u64) {
        self.file.borrow_mut().resize(len as usize, 0);
    }

    fn start_sync(&self, header: &[u8]) {
        self.write_at(0, header);
    }

    fn sync_now(&self, header: &[u8]) -> bool {
        self.write_at(0, header)
    }
}
