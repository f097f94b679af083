//! Who has been told that they hold a lock. It learns only from what the engine replicates and from the server's own
//! commands, so an eviction does not touch it.

use lock_core::lock::{Connection, Fence, Hold, Holds, Millis, Mode, Token};

#[derive(Clone, Copy, Debug)]
pub enum Bond {
    Tied {
        connection: Connection,
        renew_ms: Option<Millis>,
        releases: bool,
        renewed_by: Millis,
    },
    /// Its AUTORELEASE connection has closed.
    Abandoned,
}

#[derive(Clone, Debug)]
pub struct Line {
    pub hold: Hold,
    pub bond: Option<Bond>,
}

impl Line {
    pub fn is_of(&self, hold: &Hold) -> bool {
        (self.hold.fence, &self.hold.token) == (hold.fence, &hold.token)
    }

    pub fn is_abandoned(&self) -> bool {
        matches!(self.bond, Some(Bond::Abandoned))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Ledger(pub Vec<Line>);

/// The manual's rule on who may hold together, written out plainly. `permit_limit` is the newcomer's.
pub fn fits<'a>(holds: impl Iterator<Item = &'a Hold>, mode: Mode, permit_limit: u32) -> bool {
    let others: Vec<Mode> = holds.map(|hold| hold.mode).collect();
    match mode {
        Mode::EXCLUSIVE => others.is_empty(),
        Mode::SHARED => others.iter().all(|other| *other == Mode::SHARED),
        _ if mode == Mode::limited(2) => others.len() < 2 && others.iter().all(|other| *other == mode),
        _ => {
            let in_use: u32 = others.iter().map(|other| other.permits()).sum();
            others.iter().all(|other| other.permits() > 0) && in_use + mode.permits() <= permit_limit
        }
    }
}

impl Ledger {
    /// For holds that arrive from elsewhere, which leave their ties behind.
    pub fn of(holds: Option<&Holds>) -> Self {
        Self(holds.into_iter().flat_map(Holds::iter).map(|hold| Line { hold: hold.clone(), bond: None }).collect())
    }

    pub fn holds(&self) -> impl Iterator<Item = &Hold> {
        self.0.iter().map(|line| &line.hold)
    }

    pub fn live(&self, now: Millis) -> impl Iterator<Item = &Line> {
        self.0.iter().filter(move |line| line.hold.is_live(now))
    }

    pub fn line(&self, token: &[u8]) -> Option<&Line> {
        self.0.iter().find(|line| line.hold.token.bytes() == token)
    }

    pub fn remove(&mut self, token: &Token) -> Option<Line> {
        Some(self.0.remove(self.0.iter().position(|line| line.hold.token == *token)?))
    }

    pub fn untie_all(&mut self) {
        self.0.iter_mut().for_each(|line| line.bond = None);
    }

    pub fn tie(
        &mut self,
        fence: Fence,
        connection: Connection,
        (renew_ms, releases): (Option<Millis>, bool),
        now: Millis,
    ) {
        let line = self.0.iter_mut().find(|line| line.hold.fence == fence && !line.hold.is_stand_in());
        let Some(line) = line.filter(|_| renew_ms.is_some() || releases) else { return };
        line.bond = Some(match line.bond {
            Some(Bond::Tied { connection: own, renew_ms: running, releases: did, renewed_by }) if own == connection => {
                Bond::Tied {
                    connection,
                    renew_ms: running.max(renew_ms),
                    releases: releases || did,
                    renewed_by: renewed_by.max(now),
                }
            }
            _ => Bond::Tied { connection, renew_ms, releases, renewed_by: now },
        });
    }

    /// As the engine does with those that fall due while the cluster is down.
    pub fn leave_renewals_out(&mut self, until: Millis) {
        for line in &mut self.0 {
            if let Some(Bond::Tied { renewed_by, .. }) = &mut line.bond {
                *renewed_by = until.max(*renewed_by);
            }
        }
    }

    pub fn close(&mut self, closed: Connection) {
        for line in &mut self.0 {
            if let Some(Bond::Tied { connection, releases, .. }) = line.bond
                && connection == closed
            {
                line.bond = releases.then_some(Bond::Abandoned);
            }
        }
    }

    pub fn check_stored(&self, stored: Option<&Holds>) {
        let is_stored = |hold: &Hold| stored.and_then(|stored| stored.get(hold.token.bytes())) == Some(hold);
        let agrees = self.holds().all(is_stored) && stored.map_or(0, Holds::len) == self.0.len();
        assert!(agrees, "the holders were told {self:?}, and the server has {stored:?}");
    }
}
