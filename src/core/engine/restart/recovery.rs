//! What a server does about holds that it may have lost: the grace period, and the return of long leases.

use super::file::{self, Header, Remembered};
use super::records::Records;
use super::{Inner, LEAD_MS, LONG_LEASE_MS, PAST, RestartGuard, horizon_for};
use crate::engine::id::LockId;
use crate::engine::server::Server;
use crate::lock::format::{self, FormatError};
use crate::lock::{Hold, Millis};

/// No horizon is further ahead than this, unless the clock has stepped back.
const LONGEST_GRACE_MS: Millis = LONG_LEASE_MS + LEAD_MS;
/// Nothing reports that a cluster is up again.
const CLUSTER_POLL_MS: Millis = 10;

/// What the restart guard's file has in it when the server starts.
#[derive(Clone, Copy)]
pub struct FoundFile<'a> {
    pub bytes: &'a [u8],
    /// False for a copy of a file that a server on another port left in the directory.
    pub is_own: bool,
}

impl RestartGuard {
    pub fn start(
        &self,
        server: &impl Server,
        found: Option<FoundFile>,
        is_enabled: bool,
        syncs_every_write: bool,
    ) -> Remembered {
        self.update(|inner| {
            (inner.is_enabled, inner.syncs_every_write) = (is_enabled, syncs_every_write);
            let Some(found) = found else { return Remembered::default() };
            let grace_ms = load(server, inner, found);
            self.set_grace(server, grace_ms);
            if grace_ms > 0 {
                server.warn(&format!("holds may have been lost in the restart: no lock is granted for {grace_ms} ms"));
            }
            inner.storage.header.remembered
        })
    }

    /// After a shutdown that loses nothing, only what this run had itself forgotten is left to wait for.
    pub fn close(&self, server: &impl Server) {
        let horizon = match self.grace_left_ms(server) {
            0 => None,
            left_ms => Some(server.now() + left_ms),
        };
        self.update(|Inner { records, storage, .. }| {
            if !storage.is_unused() {
                records.drop_held(server, storage, None);
                storage.header.horizon = horizon.unwrap_or(storage.header.horizon.min(PAST));
                storage.sync_now(server);
            }
        });
    }

    #[inline(always)]
    pub fn grace_left_ms(&self, server: &impl Server) -> Millis {
        self.grace_end_us
            .get()
            .map_or(0, |end_us| ((end_us - server.steady_us()).max(0) as u64).div_ceil(1000) as Millis)
    }

    /// Whether forgotten leases are still to come back. A primary serves no lock until they have.
    #[inline(always)]
    pub fn is_restoring(&self) -> bool {
        self.summary.get().has_forgotten
    }

    pub fn next_restore_at(&self, now: Millis) -> Option<Millis> {
        let at = self.is_restoring().then(|| self.inner.borrow().restore_at)?;
        // It is further off only if the clock has stepped back.
        Some(if (now..=now + CLUSTER_POLL_MS).contains(&at) { at } else { now })
    }

    pub fn is_restore_due(&self, now: Millis) -> bool {
        self.next_restore_at(now).is_some_and(|at| at <= now)
    }

    pub fn postpone_restoring(&self, now: Millis) {
        self.update(|inner| inner.restore_at = now + CLUSTER_POLL_MS);
    }

    /// The lease to bring back next, if one is due. `drop_next_forgotten` follows once that is done.
    pub fn next_forgotten(&self, server: &impl Server, now: Millis) -> Option<(LockId, Hold)> {
        if !self.is_restore_due(now) {
            return None;
        }
        let next = self.inner.borrow().records.next_forgotten(server);
        if next.is_none() {
            self.drop_next_forgotten(server);
        }
        next
    }

    pub fn drop_next_forgotten(&self, server: &impl Server) {
        self.update(|Inner { records, storage, .. }| records.drop_next_forgotten(server, storage));
    }

    /// The primary may be one that has restarted empty, so all holds here count as forgotten until it says otherwise.
    pub fn full_sync_began(&self, server: &impl Server) {
        let now = server.now();
        let grace_ms = (horizon_for(self.latest_deadline.get(), now) + 1 - now).max(self.grace_left_ms(server));
        self.update(|inner| {
            inner.records.forget_held();
            if inner.is_enabled {
                self.set_grace(server, grace_ms);
            }
        });
    }

    pub fn replica_came_online(&self) {
        self.update(|inner| inner.must_tell_replicas = true);
    }

    /// The primary has said that this replica has all of its holds, and what is left of its grace period.
    pub fn inherit(&self, server: &impl Server, left_ms: Millis) {
        // A primary is sent its source's stream during an atomic slot migration.
        if server.is_primary() {
            return;
        }
        let left_ms = left_ms.min(LONGEST_GRACE_MS);
        self.update(|inner| {
            inner.records.drop_forgotten(server, &mut inner.storage, None);
            if inner.is_enabled {
                self.set_grace(server, left_ms);
                if left_ms > 0 {
                    inner.storage.header.horizon = inner.storage.header.horizon.max(server.now() + left_ms);
                    inner.storage.sync_if_changed(server);
                }
            }
        });
    }

    /// Returns whether it has sent anything. A server that has never had a lock cannot vouch for what came
    /// before it, and its replicas may not even have the module.
    pub(super) fn tell_replicas(&self, server: &impl Server) -> bool {
        let is_due = self.inner.borrow().must_tell_replicas && !self.is_restoring();
        if !is_due || !server.is_primary() || server.writes_are_paused() {
            return false;
        }
        let has_history = self.update(|inner| {
            inner.must_tell_replicas = false;
            inner.storage.header.horizon > 0 || self.latest_deadline.get() > 0
        });
        if has_history {
            server.tell_replicas(&format::encode_grace(self.grace_left_ms(server)));
        }
        has_history
    }

    fn set_grace(&self, server: &impl Server, left_ms: Millis) {
        self.grace_end_us.set((left_ms > 0).then(|| server.steady_us() + left_ms * 1000));
    }
}

/// Returns the grace period that the file asks for.
fn load(server: &impl Server, inner: &mut Inner, FoundFile { bytes, is_own }: FoundFile) -> Millis {
    let Inner { storage, records, is_enabled, .. } = inner;
    let now = server.now();
    let (header, header_damage) = match file::decode_header(bytes) {
        Ok((header, least_len)) => (header, (least_len > bytes.len() as u64).then_some(FormatError::CutShort)),
        Err(error) => (Header::default(), Some(error)),
    };
    let damage = header_damage.or(records.load(storage, bytes, now));
    // A lease lasts through its last millisecond.
    let mut grace_ms = (header.horizon + 1 - now).clamp(0, LONGEST_GRACE_MS);
    if let Some(damage) = damage {
        server.warn(&format!("the restart guard's file cannot be read whole: {damage}"));
        grace_ms = grace_ms.max(LONG_LEASE_MS);
    }
    if !*is_enabled {
        grace_ms = 0;
    }
    storage.header.horizon = if grace_ms > 0 { now + grace_ms } else { header.horizon.min(PAST) };
    storage.header.remembered = if is_own { header.remembered } else { Remembered::default() };
    if records.has_forgotten() && *is_enabled {
        storage.pad(server);
        storage.sync_now(server);
    } else {
        *records = Records::default();
        storage.clear(server);
    }
    grace_ms
}
