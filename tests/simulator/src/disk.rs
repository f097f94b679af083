//! The restart guard's file, on a disk that takes time to sync and loses what was not synced.

use fastrand::Rng;

const SECTOR: usize = 512;

enum Stage {
    /// The thread has yet to write the header.
    Asked,
    /// With what the file had when the sync began.
    Syncing(Vec<u8>),
}

pub struct Disk {
    /// What a reader gets. `None` before the first write.
    pub cached: Option<Vec<u8>>,
    pub durable: Option<Vec<u8>>,
    header: Vec<u8>,
    /// With the time of its end.
    stage: Option<(i64, Stage)>,
    longest_sync_us: i64,
    rng: Rng,
}

impl Disk {
    pub fn new(longest_sync_us: i64, rng: Rng) -> Self {
        Self { cached: None, durable: None, header: Vec::new(), stage: None, longest_sync_us, rng }
    }

    pub fn read_at(&self, offset: usize, bytes: &mut [u8]) {
        bytes.copy_from_slice(&self.cached.as_ref().expect("there is a file")[offset..][..bytes.len()]);
    }

    pub fn write_at(&mut self, offset: usize, bytes: &[u8]) {
        let file = self.cached.get_or_insert_default();
        file.resize(file.len().max(offset + bytes.len()), 0);
        file[offset..][..bytes.len()].copy_from_slice(bytes);
    }

    pub fn truncate(&mut self, len: usize) {
        self.cached.get_or_insert_default().resize(len, 0);
    }

    pub fn start_sync(&mut self, header: &[u8], now_us: i64) {
        assert!(self.stage.is_none(), "two syncs run at once");
        self.cached.get_or_insert_default();
        self.header = header.into();
        self.stage = Some((now_us + self.rng.i64(0..200), Stage::Asked));
    }

    pub fn sync_now(&mut self, header: &[u8]) {
        self.header = header.into();
        let bytes = self.write_header();
        if let Some((_, Stage::Syncing(older))) = &mut self.stage {
            older.clone_from(&bytes);
        }
        self.durable = Some(bytes);
    }

    pub fn due_us(&self) -> Option<i64> {
        self.stage.as_ref().map(|(due_us, _)| *due_us)
    }

    /// Takes the running sync one stage further, and returns whether it has ended.
    pub fn advance(&mut self, now_us: i64) -> bool {
        match self.stage.take().expect("a sync is running").1 {
            Stage::Asked => {
                let due_us = now_us + self.rng.i64(self.longest_sync_us / 10..=self.longest_sync_us);
                self.stage = Some((due_us, Stage::Syncing(self.write_header())));
            }
            Stage::Syncing(bytes) => self.durable = Some(bytes),
        }
        self.stage.is_none()
    }

    pub fn lacks_first_header(&self) -> bool {
        self.cached.as_ref().is_some_and(|file| file.first().is_none_or(|byte| *byte == 0))
    }

    pub fn end_process(&mut self) {
        self.stage = None;
    }

    /// The file's length, and each sector by itself, are left as they were at some time since the last sync.
    pub fn cut_power(&mut self) {
        let syncing = if let Some((_, Stage::Syncing(bytes))) = self.stage.take() { Some(bytes) } else { None };
        let versions = [self.durable.clone(), syncing.or(self.durable.take()), self.cached.take()];
        let choices = if self.rng.bool() { 1 } else { versions.len() };
        self.durable = versions[self.rng.usize(..choices)].clone();
        for (index, sector) in self.durable.iter_mut().flat_map(|file| file.chunks_mut(SECTOR)).enumerate() {
            let version = versions[self.rng.usize(..choices)].as_deref().unwrap_or_default();
            let bytes = version.iter().skip(index * SECTOR).chain(std::iter::repeat(&0));
            sector.iter_mut().zip(bytes).for_each(|(byte, kept)| *byte = *kept);
        }
        self.cached.clone_from(&self.durable);
    }

    fn write_header(&mut self) -> Vec<u8> {
        self.write_at(0, &self.header.clone());
        self.cached.clone().unwrap_or_default()
    }
}
