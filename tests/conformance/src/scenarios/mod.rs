//! The scenarios, a file for each promise. Each is a function, named after what must hold.

mod abandoned;
mod after_loss;
mod closing;
mod contention;
mod deadlines;
mod deadlocks;
mod features;
mod following;
mod giving_up;
mod losses;
mod mistakes;
mod owners;
mod redlock;
mod renewal;
mod resending;
mod several;
mod starvation;
mod threads;
mod waiting;

use std::fmt;

use lock_conformance::Feature;

use crate::deployment::Topology;
use crate::stage::Stage;

/// Those with the longest scenarios come first, so that the lanes finish together.
const GROUPS: [&[Scenario]; 19] = [
    following::ALL,
    deadlines::ALL,
    resending::ALL,
    renewal::ALL,
    losses::ALL,
    several::ALL,
    starvation::ALL,
    abandoned::ALL,
    features::ALL,
    waiting::ALL,
    giving_up::ALL,
    after_loss::ALL,
    threads::ALL,
    deadlocks::ALL,
    owners::ALL,
    mistakes::ALL,
    closing::ALL,
    redlock::ALL,
    contention::ALL,
];

pub struct Scenario {
    path: &'static str,
    pub play: fn(&mut Stage),
    topologies: &'static [Topology],
    pub needs: &'static [Feature],
    pub config: &'static str,
    pub has_own_process: bool,
    pub is_heavy: bool,
    pub is_for_all_faces: bool,
}

/// Unless told otherwise, it runs on a single server, on Sentinel and on Cluster.
macro_rules! scenario {
    ($play:ident) => {
        Scenario::new(concat!(module_path!(), "::", stringify!($play)), $play)
    };
}
use scenario;

impl Scenario {
    const fn new(path: &'static str, play: fn(&mut Stage)) -> Self {
        Self {
            path,
            play,
            topologies: &[Topology::Single, Topology::Sentinel, Topology::Cluster],
            needs: &[],
            config: "",
            has_own_process: false,
            is_heavy: false,
            is_for_all_faces: false,
        }
    }

    const fn on(self, topologies: &'static [Topology]) -> Self {
        Self { topologies, ..self }
    }

    /// For what does not depend on how the server is reached.
    const fn on_one_server(self) -> Self {
        self.on(&[Topology::Single])
    }

    const fn with_replicas(self) -> Self {
        self.on(&[Topology::Sentinel, Topology::Cluster])
    }

    const fn needs(self, needs: &'static [Feature]) -> Self {
        Self { needs, ..self }
    }

    /// Lines for every server's configuration.
    const fn config(self, config: &'static str) -> Self {
        Self { config, ..self }
    }

    /// The driver is new, and is killed afterwards.
    const fn own_process(self) -> Self {
        Self { has_own_process: true, ..self }
    }

    /// It needs the processors, so nothing runs beside it.
    const fn heavy(self) -> Self {
        Self { is_heavy: true, ..self.own_process() }
    }

    /// It runs once, and starts a driver for each face.
    const fn for_all_faces(self) -> Self {
        Self { is_for_all_faces: true, ..self.heavy() }
    }
}

#[derive(Clone, Copy)]
pub struct Case {
    pub scenario: &'static Scenario,
    pub topology: Topology,
}

impl Case {
    pub fn name(&self) -> &'static str {
        self.scenario.path.trim_start_matches(concat!(module_path!(), "::"))
    }
}

impl fmt::Display for Case {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} on {}", self.name(), self.topology)
    }
}

pub fn all() -> Vec<Case> {
    let cases =
        |scenario: &'static Scenario| scenario.topologies.iter().map(move |&topology| Case { scenario, topology });
    GROUPS.into_iter().flatten().flat_map(cases).collect()
}

mod prelude {
    pub use std::thread::sleep;
    pub use std::time::{Duration, Instant};

    pub use lock_conformance::Failure::{Busy, Cancelled, Deadlock, Failed, Lost, Work};
    pub use lock_conformance::{Feature, Reply, Ticket, Value, json};
    pub use lock_harness::Direction::{Replies, Requests};

    pub(super) use super::{Scenario, scenario};
    pub use crate::deployment::{Deployment, Topology};
    pub use crate::lock::Lock;
    pub use crate::session::{Owner, Session};
    pub use crate::stage::{Stage, spread_keys};
    pub use crate::timing::*;
}
