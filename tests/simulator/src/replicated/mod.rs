//! Episodes with several servers, which check the guarantee: no single fault gives a lock a second holder.

/// Adds a line to the history, if one is being written.
macro_rules! trace {
    ($world:expr, $($words:tt)*) => {
        if let Some(history) = &mut $world.history {
            let seconds = $world.clock.steady_us.get() as f64 / 1e6;
            history.push(format!("{seconds:10.4} {}", format_args!($($words)*)));
        }
    };
}

mod calls;
mod clients;
mod failover;
mod faults;
mod leases;
mod levels;
mod links;
mod machine;
mod mailboxes;
mod operator;
mod process;
mod setup;
mod stops;
mod stream;
mod voters;
mod wind_up;
mod world;

use fastrand::Rng;

use self::setup::Setup;
use self::world::World;
use crate::action::{chance, pick};
use crate::episode::Coverage;

pub fn play(seed: u64, steps: u64, coverage: &mut Coverage, history: Option<&mut Vec<String>>) {
    let mut rng = Rng::with_seed(seed);
    let mut world = World::new(Setup::new(&mut rng), rng, coverage, history);
    for _ in 0..steps {
        match world.rng.u16(..1000) {
            0..20 => world.close_any(),
            20..40 => world.begin_fault(),
            40..55 => world.operate(),
            55..200 if world.setup.mailbox_odds > 0 => world.act(),
            _ if chance(&mut world.rng, world.setup.command_odds) => world.send_any(),
            _ => {
                let most_us = pick(&mut world.rng, &[500, 20_000, world.setup.longest_pass_us]);
                let us = world.rng.i64(0..=most_us);
                world.pass(us);
            }
        }
    }
    world.wind_up();
}
