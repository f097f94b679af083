//! Whether the server's own persistence will bring its locks back.

use std::cell::Cell;

use super::api::{Context, raw};

/// A start loads the AOF if the configuration file has it on, and otherwise the RDB. What the server was started with is
/// the best evidence of that file, so an AOF that has been switched on or off since is not trusted.
#[derive(Default)]
pub struct Persistence {
    started_with_aof: Cell<bool>,
    has_had_aof_throughout: Cell<bool>,
    is_saving: Cell<bool>,
    has_saved: Cell<bool>,
}

impl Persistence {
    /// Returns the same as `reread`.
    pub fn start(&self, ctx: Context) -> bool {
        self.started_with_aof.set(ctx.flags().has_aof());
        self.has_had_aof_throughout.set(ctx.flags().has_aof());
        self.reread(ctx)
    }

    /// After CONFIG SET. Returns whether each write is on the disk before its reply.
    pub fn reread(&self, ctx: Context) -> bool {
        let is = |name, value: &str| ctx.ask(c"CONFIG", &["GET", name]).is_some_and(|found| found == value);
        self.has_had_aof_throughout.set(self.has_had_aof_throughout.get() && is("appendonly", "yes"));
        self.has_had_aof_throughout.get() && is("appendfsync", "always") && is("no-appendfsync-on-rewrite", "no")
    }

    /// Follows the persistence events. Only SAVE and a shutdown's save count: a fork may be for a replica, and not for the disk.
    pub fn saving(&self, stage: u64) {
        if self.is_saving.replace(stage == raw::REDISMODULE_SUBEVENT_PERSISTENCE_SYNC_RDB_START) {
            self.has_saved.set(stage == raw::REDISMODULE_SUBEVENT_PERSISTENCE_ENDED);
        }
    }

    /// A full sync is not counted among the changes since the last save.
    pub fn data_replaced(&self) {
        self.has_saved.set(false);
    }

    /// At a shutdown, which has by then synced the AOF and made any save.
    pub fn is_saved(&self, ctx: Context) -> bool {
        let info = ctx.info(c"persistence");
        match self.started_with_aof.get() {
            true => self.has_had_aof_throughout.get() && info.text(c"aof_last_write_status") == Some("ok"),
            false => self.has_saved.get() && info.number(c"rdb_changes_since_last_save") == Some(0),
        }
    }
}
