//! Random calls, with each DEADLOCK and each nil checked by playing out what LOCK.INFO shows.

use std::collections::HashMap;

use crate::maps::*;
use crate::support::*;

const KEYS: usize = 4;
const TOKENS: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    Exclusive,
    Shared,
    Limit(usize),
    Permits(u32, u32),
}

impl Mode {
    fn options(self) -> String {
        match self {
            Self::Exclusive => String::new(),
            Self::Shared => " SHARED".into(),
            Self::Limit(limit) => format!(" SHARED LIMIT {limit}"),
            Self::Permits(weight, of) => format!(" PERMITS {weight} OF {of}"),
        }
    }

    fn fits_beside(self, held: &[Self]) -> bool {
        let weight = |mode: &Self| if let Self::Permits(weight, _) = mode { Some(*weight) } else { None };
        match self {
            Self::Exclusive => held.is_empty(),
            Self::Shared => held.iter().all(|mode| *mode == self),
            Self::Limit(limit) => held.len() < limit && held.iter().all(|mode| *mode == self),
            Self::Permits(own, of) => held.iter().map(weight).sum::<Option<u32>>().is_some_and(|sum| sum + own <= of),
        }
    }
}

/// A token always asks for a key in the same mode.
type Modes = [[Mode; TOKENS]; KEYS];
/// The HOLDING list of each place, by key and token.
type Lists = HashMap<(usize, usize), Vec<usize>>;

#[derive(Clone, Debug)]
struct Lock {
    holders: Vec<usize>,
    queue: Vec<usize>,
}

fn read_locks(c: &mut Conn) -> Vec<Lock> {
    let tokens = |info: &Value, list| rows(field(info, list), "token").iter().map(|row| row.parse().unwrap()).collect();
    let infos = c.pipeline((0..KEYS).map(|key| format!("LOCK.INFO {key}")));
    infos.iter().map(|info| Lock { holders: tokens(info, "holders"), queue: tokens(info, "queue") }).collect()
}

fn turn_comes(mut locks: Vec<Lock>, modes: &Modes, mut lists: Lists, (key, token): (usize, usize)) -> bool {
    if !locks[key].queue.contains(&token) {
        locks[key].queue.push(token);
    }
    loop {
        for lock in &mut locks {
            lock.holders.retain(|holder| lists.values().flatten().any(|named| named == holder));
        }
        let can_move = |at: &usize| {
            let held: Vec<Mode> = locks[*at].holders.iter().map(|holder| modes[*at][*holder]).collect();
            locks[*at].queue.first().is_some_and(|head| modes[*at][*head].fits_beside(&held))
        };
        let Some(at) = (0..KEYS).find(can_move) else { return false };
        let served = (at, locks[at].queue.remove(0));
        if served == (key, token) {
            return true;
        }
        lists.remove(&served);
    }
}

fn random_modes(rng: &mut fastrand::Rng) -> Modes {
    [(); KEYS].map(|()| {
        let usual = rng.u8(..4);
        [(); TOKENS].map(|()| match if rng.u8(..4) == 0 { rng.u8(..4) } else { usual } {
            0 => Mode::Exclusive,
            1 => Mode::Shared,
            2 => Mode::Limit(2 + usize::from(rng.u8(..6) == 0)),
            _ => Mode::Permits(rng.u32(1..4), rng.u32(3..7)),
        })
    })
}

#[test]
fn deadlock_is_the_reply_exactly_when_the_turn_could_never_come() {
    let (_server, mut c) = start();
    let (mut rng, mut verdicts) = (fastrand::Rng::with_seed(11), [0; 2]);
    for _ in 0..80 {
        let (modes, mut lists) = (random_modes(&mut rng), Lists::new());
        for _ in 0..50 {
            let place @ (key, token) = (rng.usize(..KEYS), rng.usize(..TOKENS));
            if rng.u8(..6) == 0 {
                c.run(&format!("LOCK.CANCEL {key} {token}"));
                continue;
            }
            let locks = read_locks(&mut c);
            lists.retain(|(key, token), _| locks[*key].queue.contains(token));
            let list: Vec<usize> =
                (0..TOKENS).filter(|named| rng.u8(..10) < if *named == token { 8 } else { 1 }).collect();
            let holding: String = list.iter().map(|named| format!(" HOLDING {named}")).collect();
            let (mode, notify) = (modes[key][token].options(), if rng.bool() { " NOTIFY n" } else { "" });
            let line = format!("LOCK.ACQUIRE {key} {token} 600000 DEPTH 1 KEEPPLACE 60000{mode}{holding}{notify}");
            let reply = c.value(&line);
            if matches!(reply, Value::Int(_)) {
                continue;
            }
            let mut supposed = lists.clone();
            supposed.extend((!list.is_empty()).then_some((place, list.clone())));
            let is_stuck = !list.is_empty() && !turn_comes(locks.clone(), &modes, supposed.clone(), place);
            let expected = if is_stuck { "DEADLOCK" } else { "nil" };
            assert!(text(&reply).starts_with(expected), "{line} gave {reply:?} in {locks:?}, {lists:?}, {modes:?}");
            verdicts[usize::from(is_stuck)] += 1;
            if !is_stuck {
                lists = supposed;
            }
        }
        c.pipeline((0..KEYS * TOKENS).map(|n| format!("LOCK.CANCEL {} {}", n / TOKENS, n % TOKENS)));
    }
    assert!(verdicts.iter().all(|count| *count > 200), "{verdicts:?}");
}
