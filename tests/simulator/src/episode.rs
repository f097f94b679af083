//! A run is a row of short episodes, each with a seed and a world of its own, so that a failure replays in moments.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

use crate::action::{Action, Profile};
use crate::world::World;
use crate::{replicated, scale};

const EPISODE_STEPS: u64 = 2000;
/// The large scenes are played with a run's first even seed, and with every seed that is a multiple of this.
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

/// An episode's seed decides its kind: even for the first, and odd for the second.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Kind {
    /// One primary, with every command and option.
    Single,
    /// Several servers, with failovers, partitions and restarts that lose data.
    Replicated,
}

impl Kind {
    fn of(seed: u64) -> Self {
        if seed.is_multiple_of(2) { Self::Single } else { Self::Replicated }
    }
}

/// The check that failed has said why, by its panic.
pub struct Failure {
    seed: u64,
    history: Vec<String>,
}

impl fmt::Debug for Failure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.history.iter().try_for_each(|line| writeln!(out, "{line}"))?;
        write!(out, "To replay this failure: make simulate SEED={} STEPS={EPISODE_STEPS}", self.seed)
    }
}

pub fn simulate(first_seed: u64, steps: u64, kind: Option<Kind>) -> Result<Coverage, Failure> {
    let mut coverage = Coverage::default();
    let seeds = (0..).map(|episode| first_seed.wrapping_add(episode));
    let seeds = seeds.filter(|seed| kind.is_none_or(|kind| kind == Kind::of(*seed)));
    for seed in seeds.take(steps.div_ceil(EPISODE_STEPS) as usize) {
        let outcome = match Kind::of(seed) {
            Kind::Single => single(seed, seed.wrapping_sub(first_seed) < 2 || seed % SCALE_EVERY == 0, &mut coverage),
            Kind::Replicated => replicated(seed, &mut coverage),
        };
        outcome.map_err(|history| Failure { seed, history })?;
    }
    Ok(coverage)
}

fn single(seed: u64, has_large_scenes: bool, coverage: &mut Coverage) -> Result<(), Vec<String>> {
    let mut last_steps = VecDeque::new();
    catch_unwind(AssertUnwindSafe(|| {
        play(seed, coverage, &mut last_steps);
        last_steps.clear();
        if has_large_scenes {
            scale::run(&mut Rng::with_seed(seed));
        }
    }))
    .map_err(|_| last_steps.iter().map(|(step, action)| format!("{step}: {action:?}")).collect())
}

/// Writing a history takes longer than playing, so it is done only in a second play, after a failure.
fn replicated(seed: u64, coverage: &mut Coverage) -> Result<(), Vec<String>> {
    let mut play =
        |history| catch_unwind(AssertUnwindSafe(|| replicated::play(seed, EPISODE_STEPS, coverage, history)));
    let mut history = Vec::new();
    if play(None).is_ok() {
        return Ok(());
    }
    assert!(play(Some(&mut history)).is_err(), "the episode {seed} does not replay");
    Err(history)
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
            Action::Mailbox(deed, choice) => world.act(*deed, *choice),
            Action::Fault(fault) => world.inflict(fault),
        }
        world.check_timer();
    }
    world.wind_up();
}
