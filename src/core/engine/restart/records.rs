//! Which block of the file has the record of each long lease.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use hashbrown::DefaultHashBuilder;
use indexmap::IndexMap;

use super::file::{self, Block, Label, Record};
use super::storage::Storage;
use crate::engine::id::LockId;
use crate::engine::server::Server;
use crate::lock::format::FormatError;
use crate::lock::{Hold, Millis, Name, Token};

/// How many records of each database one heartbeat looks at, for leases whose end nothing reported.
const SWEPT_PER_HEARTBEAT: usize = 64;

/// One database's records. Erasing its label's block voids them all.
struct Table {
    label: Label,
    label_block: Block,
    /// Each block and deadline, by a hash of the key and the token. The names themselves are only in the file.
    leases: IndexMap<u64, (Block, Millis), DefaultHashBuilder>,
    sweep_index: usize,
}

#[derive(Default)]
pub struct Records {
    /// Of the holds that this server has, by database.
    held: BTreeMap<i32, Table>,
    /// Of holds that it may have lost, from an earlier run or from before a full sync, each with its database.
    forgotten: Vec<(i32, Table)>,
    /// Void blocks that are still to be zeroed.
    to_erase: Vec<Box<dyn Iterator<Item = Block>>>,
    held_count: usize,
    next_label: Label,
    hasher: DefaultHashBuilder,
}

impl Records {
    /// Takes all live leases in a file as forgotten. Returns the first damage, if there is any.
    pub fn load(&mut self, storage: &mut Storage, bytes: &[u8], now: Millis) -> Option<FormatError> {
        let (mut tables, mut leases, mut void, mut damage) = (BTreeMap::new(), Vec::new(), Vec::new(), None);
        for (block, content) in file::blocks(bytes) {
            storage.adopt(block, matches!(content, Ok(None)));
            match content {
                Ok(None) => {}
                Ok(Some(Record::Database { label, db })) => {
                    let replaced = tables.insert(label, (db, Table::new(label, block)));
                    void.extend(replaced.map(|(_, table)| table.label_block));
                    self.next_label = self.next_label.max(label + 1);
                }
                Ok(Some(Record::Lease { label, hold, .. })) => {
                    leases.push((label, block, hold.deadline));
                    self.next_label = self.next_label.max(label + 1);
                }
                Err(error) => {
                    damage.get_or_insert(error);
                    void.push(block);
                }
            }
        }
        for (label, block, deadline) in leases {
            match tables.get_mut(&label).filter(|_| deadline >= now) {
                Some((_, table)) => drop(table.leases.insert(block.start.into(), (block, deadline))),
                None => void.push(block),
            }
        }
        let (empty, live): (Vec<_>, _) = tables.into_values().partition(|(_, table)| table.leases.is_empty());
        void.extend(empty.iter().map(|(_, table)| table.label_block));
        self.forgotten = live;
        self.to_erase.push(Box::new(void.into_iter()));
        damage
    }

    pub fn held_count(&self) -> usize {
        self.held_count
    }

    pub fn has_forgotten(&self) -> bool {
        !self.forgotten.is_empty()
    }

    pub fn has_blocks_to_erase(&self) -> bool {
        !self.to_erase.is_empty()
    }

    /// Updates the hold's record. One that has none gets one only if it `is_long`.
    pub fn put(&mut self, server: &impl Server, storage: &mut Storage, name: Name, hold: &Hold, is_long: bool) {
        let id = self.hasher.hash_one((name.key, &hold.token));
        let old = self.held.get(&name.db).and_then(|table| table.leases.get(&id)).map(|(block, _)| *block);
        if old.is_none() && !is_long {
            return;
        }
        let table = self.held.entry(name.db).or_insert_with(|| {
            let label = self.next_label;
            self.next_label += 1;
            Table::new(label, storage.write(server, &Record::Database { label, db: name.db }, None))
        });
        let block =
            storage.write(server, &Record::Lease { label: table.label, hold: hold.clone(), key: name.key }, old);
        table.leases.insert(id, (block, hold.deadline));
        self.held_count += usize::from(old.is_none());
    }

    /// Returns the block of the hold's record, for the caller to erase.
    pub fn take(&mut self, name: Name, token: &Token) -> Option<Block> {
        let id = self.hasher.hash_one((name.key, token));
        let (block, _) = self.held.get_mut(&name.db)?.leases.swap_remove(&id)?;
        self.held_count -= 1;
        Some(block)
    }

    pub fn erase_later(&mut self, blocks: impl Iterator<Item = Block> + 'static) {
        self.to_erase.push(Box::new(blocks));
    }

    pub fn erase_one(&mut self, server: &impl Server, storage: &mut Storage) {
        match self.to_erase.last_mut().and_then(Iterator::next) {
            Some(block) => storage.erase(server, block),
            None => drop(self.to_erase.pop()),
        }
    }

    /// Voids the records of the holds in a database, or in all for `None`.
    pub fn drop_held(&mut self, server: &impl Server, storage: &mut Storage, db: Option<i32>) {
        let tables = match db {
            Some(db) => Vec::from_iter(self.held.remove(&db)),
            None => std::mem::take(&mut self.held).into_values().collect(),
        };
        for table in tables {
            self.held_count -= table.leases.len();
            self.void(server, storage, table);
        }
    }

    pub fn drop_forgotten(&mut self, server: &impl Server, storage: &mut Storage, db: Option<i32>) {
        let tables: Vec<_> = self.forgotten.extract_if(.., |(of, _)| db.is_none_or(|db| db == *of)).collect();
        tables.into_iter().for_each(|(_, table)| self.void(server, storage, table));
    }

    pub fn forget_held(&mut self) {
        self.forgotten.extend(std::mem::take(&mut self.held));
        self.held_count = 0;
    }

    pub fn swap(
        &mut self,
        server: &impl Server,
        storage: &mut Storage,
        [first, second]: [i32; 2],
        forgotten_too: bool,
    ) {
        let mut relabel = |db: &mut i32, table: &Table| {
            *db = if *db == first { second } else { first };
            storage.write(server, &Record::Database { label: table.label, db: *db }, Some(table.label_block));
        };
        for (mut db, table) in [first, second].map(|db| self.held.remove_entry(&db)).into_iter().flatten() {
            relabel(&mut db, &table);
            self.held.insert(db, table);
        }
        let forgotten = self.forgotten.iter_mut().filter(|(db, _)| forgotten_too && [first, second].contains(db));
        forgotten.for_each(|(db, table)| relabel(db, table));
    }

    /// Reads the next forgotten lease from the file. `None` if there is none, or it cannot be read.
    pub fn next_forgotten(&self, server: &impl Server) -> Option<(LockId, Hold)> {
        let (db, table) = self.forgotten.last()?;
        let (_, (block, _)) = table.leases.last()?;
        let mut bytes = vec![0; block.bytes()];
        match server.read_at(block.offset(), &mut bytes).then(|| file::decode_block(&bytes).1)? {
            Ok(Some(Record::Lease { hold, key, .. })) => Some((Name { db: *db, key }.into(), hold)),
            _ => None,
        }
    }

    pub fn drop_next_forgotten(&mut self, server: &impl Server, storage: &mut Storage) {
        if let Some((_, (block, _))) = self.forgotten.last_mut().and_then(|(_, table)| table.leases.pop()) {
            storage.erase(server, block);
        }
        if let Some((_, table)) = self.forgotten.pop_if(|(_, table)| table.leases.is_empty()) {
            storage.erase(server, table.label_block);
        }
    }

    /// Erases some records whose leases have ended. An atomic slot migration, for one, takes keys away unreported.
    pub fn sweep(&mut self, server: &impl Server, storage: &mut Storage, now: Millis) {
        for Table { leases, sweep_index, .. } in self.held.values_mut() {
            for _ in 0..leases.len().min(SWEPT_PER_HEARTBEAT) {
                *sweep_index = (*sweep_index).min(leases.len()).checked_sub(1).unwrap_or(leases.len() - 1);
                let (block, deadline) = leases[*sweep_index];
                if deadline < now {
                    leases.swap_remove_index(*sweep_index);
                    storage.erase(server, block);
                    self.held_count -= 1;
                }
            }
            if leases.len() * 8 + 64 < leases.capacity() {
                leases.shrink_to(leases.len() * 2);
            }
        }
    }

    fn void(&mut self, server: &impl Server, storage: &mut Storage, table: Table) {
        storage.erase(server, table.label_block);
        self.erase_later(table.leases.into_values().map(|(block, _)| block));
    }
}

impl Table {
    fn new(label: Label, label_block: Block) -> Self {
        Self { label, label_block, leases: IndexMap::default(), sweep_index: 0 }
    }
}
