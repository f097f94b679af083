//! A client process, with a library's driver as its child. It works until its standard input closes, and writes its
//! history to standard output.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use lock_conformance::{Driver, Feature, Library, json};

use crate::Plant;
use crate::actor::Actor;
use crate::library_user::LibraryUser;
use crate::mailbox_user::MailboxUser;
use crate::raw_user::RawUser;
use crate::setup::{LEASE, Setup};
use crate::side::Side;

/// Two more send commands by themselves.
pub const DRIVER_THREADS: Range<u32> = 0..3;

#[derive(clap::Args)]
pub struct Worker {
    setup: Setup,
    seed: u64,
    face: String,
    /// What a client is configured with.
    #[arg(long = "port")]
    ports: Vec<u16>,
    /// Those that hold data.
    #[arg(long = "server")]
    servers: Vec<u16>,
    #[arg(long)]
    plant: Option<Plant>,
}

impl Worker {
    pub fn run(&self) {
        let (driver, is_stopping) = (&self.start_driver(), &AtomicBool::new(false));
        let repeat = |once: &mut dyn FnMut()| {
            while !is_stopping.load(Relaxed) {
                once();
                thread::sleep(self.setup.rest().mul_f64(fastrand::f64()));
            }
        };
        thread::scope(|scope| {
            let (actor, side) =
                (|thread| Actor::new(thread, self.seed, self.setup), || Side::new(self.setup, &self.ports));
            for thread in DRIVER_THREADS {
                let mut user = LibraryUser { actor: actor(thread), side: side(), driver, plant: self.plant };
                scope.spawn(move || repeat(&mut || user.take_a_turn()));
            }
            if self.setup != Setup::Redlock {
                let mut raw = RawUser::new(actor(DRIVER_THREADS.end), side(), &self.servers);
                scope.spawn(move || repeat(&mut || raw.take_a_turn()));
                let mut poller = MailboxUser::new(actor(DRIVER_THREADS.end + 1), side(), self.plant);
                scope.spawn(move || repeat(&mut || poller.take_a_turn()));
            }
            io::stdin().read_to_end(&mut Vec::new()).expect("standard input can be read");
            is_stopping.store(true, Relaxed);
        });
    }

    fn start_driver(&self) -> Driver {
        let libraries = Library::select(&[]).expect("the run has read the list");
        let face = libraries.iter().flat_map(Library::faces).find(|face| face.name == self.face).expect("it is listed");
        // The checker finds a call that is never answered.
        let driver = Driver::start(&mut face.command(), Duration::from_secs(86_400));
        let topology = match self.setup {
            Setup::Single | Setup::NoPersistence => "single",
            Setup::Sentinel => "sentinel",
            Setup::Cluster | Setup::Resharding => "cluster",
            Setup::Redlock => "redlock",
        };
        let lease_ms = LEASE.as_millis();
        let mut open = json!({"op": "open", "topology": topology, "ports": self.ports, "lease_ms": lease_ms});
        if driver.has(Feature::TimeoutMs) {
            open["timeout_ms"] = json!(self.setup.timeout().as_millis());
        }
        // A library may connect at once, and a worker that replaces a killed one starts during a fault.
        while driver.ask(open.clone()).error.is_some() {
            thread::sleep(self.setup.timeout() / 4);
        }
        driver
    }
}
