//! The space in the restart guard's file, and the state of its syncs.

use std::collections::BTreeMap;

use super::file::{self, Block, Header, Record, UNIT};
use crate::engine::server::Server;
use crate::lock::Millis;

/// A disk writes a sector of this many units whole, so a block that fits in one is never torn by a power cut.
const SECTOR_UNITS: u32 = 4;
/// Records are synced this long after they are written, and a file that has failed is tried again this often.
const SYNC_INTERVAL_US: i64 = 500_000;
const SLOW_SYNC_US: i64 = 1_000_000;

#[derive(Default)]
pub struct Storage {
    /// What the file should say. `sync_if_changed` sends it on its way.
    pub header: Header,
    /// What the disk was last given, and the horizon of a sync that is still running.
    sent: Header,
    running: Option<Millis>,
    synced_horizon: Millis,
    last_sync_us: i64,
    has_unsynced_records: bool,
    /// Whether the last sync failed, whether the running one is overdue, and whether a record could not be written.
    is_failing: bool,
    is_slow: bool,
    has_lost_record: bool,
    has_warned: bool,
    /// The units in use or free, after the header.
    units: u32,
    /// The starts of zeroed blocks, by their size.
    free: BTreeMap<u32, Vec<u32>>,
    buffer: Vec<u8>,
}

impl Storage {
    /// Where the file cannot be written, the module serves all the same.
    pub fn synced_horizon(&self) -> Millis {
        if self.is_failing { Millis::MAX } else { self.synced_horizon }
    }

    pub fn lacks_anything(&self) -> bool {
        self.is_failing || self.has_lost_record
    }

    pub fn is_slow(&self) -> bool {
        self.is_slow && self.running.is_some()
    }

    pub fn is_unused(&self) -> bool {
        self.units == 0 && self.header == Header::default() && self.sent == self.header
    }

    /// For each block of a file that is being read, in order.
    pub fn adopt(&mut self, block: Block, is_free: bool) {
        self.units += block.units;
        if is_free {
            self.free.entry(block.units).or_default().push(block.start);
        }
    }

    /// A file that was cut inside its last block would otherwise look cut at the next start too.
    pub fn pad(&self, server: &impl Server) {
        server.truncate(self.file_len());
    }

    /// Cuts off all blocks. The header goes first, or a crash in between would leave a file that looks cut.
    pub fn clear(&mut self, server: &impl Server) {
        (self.units, self.free) = Default::default();
        self.sync_now(server);
        if !self.is_failing {
            server.truncate(UNIT as u64);
        }
    }

    /// Writes over `old`, which is an earlier state of the same record, or else to a new block.
    pub fn write(&mut self, server: &impl Server, record: &Record, old: Option<Block>) -> Block {
        file::encode_record(record, &mut self.buffer);
        let units = (self.buffer.len() / UNIT) as u32;
        let block = old.filter(|old| old.units == units).unwrap_or_else(|| self.allocate(units));
        self.write_buffer(server, block);
        block
    }

    pub fn erase(&mut self, server: &impl Server, block: Block) {
        self.buffer.clear();
        self.buffer.resize(block.bytes(), 0);
        self.write_buffer(server, block);
        self.free.entry(block.units).or_default().push(block.start);
    }

    pub fn sync_if_changed(&mut self, server: &impl Server) {
        if self.header != self.sent && !self.is_failing {
            self.start_sync(server);
        }
    }

    pub fn heartbeat(&mut self, server: &impl Server, has_records: bool) {
        self.has_lost_record &= has_records;
        self.is_slow = self.running.is_some() && server.steady_us() >= self.last_sync_us + SLOW_SYNC_US;
        if (self.has_unsynced_records || self.is_failing) && server.steady_us() >= self.last_sync_us + SYNC_INTERVAL_US
        {
            self.start_sync(server);
        }
        self.sync_if_changed(server);
    }

    pub fn sync_now(&mut self, server: &impl Server) {
        let header = self.prepare_sync(server);
        self.note_sync(server, self.sent.horizon, server.sync_now(&header));
    }

    pub fn synced(&mut self, server: &impl Server, has_succeeded: bool) {
        if let Some(horizon) = self.running.take() {
            self.note_sync(server, horizon, has_succeeded);
        }
        self.sync_if_changed(server);
    }

    fn start_sync(&mut self, server: &impl Server) {
        if self.running.is_none() {
            self.running = Some(self.header.horizon);
            server.start_sync(&self.prepare_sync(server));
        }
    }

    fn prepare_sync(&mut self, server: &impl Server) -> Vec<u8> {
        (self.sent, self.last_sync_us, self.has_unsynced_records) = (self.header, server.steady_us(), false);
        // Turning the guard off lowers the horizon.
        self.synced_horizon = self.synced_horizon.min(self.sent.horizon);
        file::encode_header(self.sent, self.file_len())
    }

    fn note_sync(&mut self, server: &impl Server, horizon: Millis, has_succeeded: bool) {
        if !has_succeeded {
            self.is_failing = true;
            return self.warn(server);
        }
        self.is_failing = false;
        self.synced_horizon = self.synced_horizon.max(horizon).min(self.sent.horizon);
    }

    fn file_len(&self) -> u64 {
        u64::from(1 + self.units) * UNIT as u64
    }

    fn allocate(&mut self, units: u32) -> Block {
        if let Some(start) = self.free.get_mut(&units).and_then(Vec::pop) {
            return Block { start, units };
        }
        while !(1 + self.units).is_multiple_of(units.min(SECTOR_UNITS)) {
            self.adopt(Block { start: 1 + self.units, units: 1 }, true);
        }
        let block = Block { start: 1 + self.units, units };
        self.adopt(block, false);
        block
    }

    fn write_buffer(&mut self, server: &impl Server, block: Block) {
        self.has_unsynced_records = true;
        if !server.write_at(block.offset(), &self.buffer) {
            self.has_lost_record = true;
            self.warn(server);
        }
        // A key can be as long as 512 MB.
        self.buffer.clear();
        self.buffer.shrink_to(UNIT * SECTOR_UNITS as usize * 2);
    }

    #[cold]
    fn warn(&mut self, server: &impl Server) {
        if !std::mem::replace(&mut self.has_warned, true) {
            server.warn(
                "locks are not protected: a restart can give one a second holder, because the restart guard's file \
                 cannot be written. Make the server's directory writable, or set lock.grace-ms",
            );
        }
    }
}
