//! A run is a row of short episodes, each with a seed and a world of its own, so that a failure replays in moments.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

use crate::action::{Action, Profile};
use crate::scale;
use crate::world::World;

const EPISODE_STEPS: u64 = 2000;
/// The large scenes are played with a run's first seed, and with every seed that is a multiple of this.
const SCALE_EVERY: u64 = 2000;
const STEPS_SHOWN: usize = 40;

/// How often each thing of interest happened.
#[derive(Debug, Default, PartialEq)]
pub struct Coverage(pub BTreeMap<&'static str, u64>);

impl Coverage {
    pub(crate) fn count(&mut self, what: &'static str) {
        *self.0.entry(what).or_default() += 1;
    }
}

/// The check that failed has said why, by its panic.
pub struct Failure {
    seed: u64,
    last_steps: VecDeque<(u64, Action)>,
}

impl fmt::Debug for Failure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.last_steps.iter().try_for_each(|(step, action)| writeln!(out, "{step}: {action:?}"))?;
        write!(out, "To replay this failure: make simulate SEED={} STEPS={EPISODE_STEPS}", self.seed)
    }
}

pub fn simulate(first_seed: u64, steps: u64) -> Result<Coverage, Failure> {
    let mut coverage = Coverage::default();
    for seed in (0..steps.div_ceil(EPISODE_STEPS)).map(|episode| first_seed.wrapping_add(episode)) {
        let mut last_steps = VecDeque::new();
        catch_unwind(AssertUnwindSafe(|| {
            play(seed, &mut coverage, &mut last_steps);
            last_steps.clear();
            if seed == first_seed || seed % SCALE_EVERY == 0 {
                scale::run(&mut Rng::with_seed(seed));
            }
        }))
        .map_err(|_| Failure { seed, last_steps })?;
    }
    Ok(coverage)
}

fn play(seed: u64, coverage: &mut Coverage, last_steps: &mut VecDeque<(u64, Action)>) {
    let mut rng = Rng::with_seed(seed);
    let profile = Profile::new(&mut rng);
    let mut world = World::new(&profile, coverage);
    for step in 0..EPISODE_STEPS {
        if last_steps.len() == STEPS_SHOWN {
            last_steps.pop_front();
        }
        last_steps.push_back((step, profile.next(&mut rng)));
        match &last_steps[last_steps.len() - 1].1 {
            Action::Command(command) => world.send(command),
            Action::Pass(ms) => world.pass(*ms),
            Action::Stall(ms) => world.clock.pass(ms * 1000),
            Action::Calm => world.calm(),
            Action::Close(connection) => world.close(*connection),
            Action::Fault(fault) => world.inflict(fault),
        }
        world.check_timer();
    }
    world.wind_up();
}
