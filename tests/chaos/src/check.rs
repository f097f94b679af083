//! Checks a history against what a set-up promises.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use crate::history::{Event, Mode, SECOND_LOCK, Step, Time};

/// From a grant until the holder let go, or stopped counting on its lease.
#[derive(Clone, Debug)]
pub struct Hold {
    #[expect(dead_code, reason = "it is printed with a violation")]
    actor: (u32, u32),
    mode: Mode,
    fence: Option<u64>,
    asked: Time,
    from: Time,
    until: Time,
    /// When its holder last heard that it was valid.
    heard: Time,
    is_downgraded: bool,
}

#[derive(Default)]
pub struct Findings {
    pub violations: Vec<String>,
    /// For each hold that got a second holder, when its own last heard that it was valid.
    pub second_holders: BTreeSet<Time>,
    /// When each key was granted.
    pub grants: BTreeMap<String, Vec<Time>>,
    pub holds: usize,
    pub shared_holds: usize,
    pub writes: usize,
    pub depth_checks: usize,
    pub permits: usize,
    pub notices: usize,
    pub answers: usize,
    pub lost_mailboxes: usize,
    pub minimum_holds: usize,
    pub deadlocks: usize,
}

/// `keeps_every_write` adds the checks that a lossy failover may fail: depth, and the counters.
pub fn check(events: &[Event], killed: &HashSet<u32>, keeps_every_write: bool) -> Findings {
    let mut findings = Findings::default();
    let mut holds: BTreeMap<&str, Vec<Hold>> = BTreeMap::new();
    let mut asked = HashMap::new();
    let mut current = HashMap::new();
    let mut written = HashMap::new();
    for event in events {
        let Event { at, actor, ref step } = *event;
        let held = current
            .get(&actor)
            .copied()
            .and_then(|(key, index): (&str, usize)| Some((key, holds.get_mut(key)?.get_mut(index)?)));
        match (step, held) {
            (Step::Asked { key, mode }, _) => _ = asked.insert(actor, (event, key.as_str(), *mode)),
            (Step::Refused(_), _) => _ = asked.remove(&actor),
            (Step::Deadlocked, _) => {
                findings.deadlocks += 1;
                asked.remove(&actor);
                // Only a second lock can close a cycle.
                findings.violations.extend((actor.1 < SECOND_LOCK).then(|| format!("false deadlock: {event:?}")));
            }
            (Step::Notified, _) => findings.notices += 1,
            (Step::Answered, _) => findings.answers += 1,
            (Step::MailboxGone, _) => findings.lost_mailboxes += 1,
            (Step::Granted { fence }, _) => {
                let (ask, key, mode) = asked.remove(&actor).expect("a grant follows a request");
                let of_key = holds.entry(key).or_default();
                current.insert(actor, (key, of_key.len()));
                of_key.push(Hold {
                    actor,
                    mode,
                    fence: *fence,
                    asked: ask.at,
                    from: at,
                    until: at,
                    heard: at,
                    is_downgraded: false,
                });
                findings.holds += 1;
                findings.shared_holds += usize::from(mode != Mode::Exclusive);
                findings.permits += usize::from(matches!(mode, Mode::Permits { .. }));
            }
            (Step::ValidUntil(until), Some((_, hold))) => (hold.until, hold.heard) = (hold.until.max(*until), at),
            (Step::Leaving, Some((_, hold))) => hold.until = hold.until.min(at),
            (Step::ClosedUntil(until), Some((_, hold))) => {
                findings.minimum_holds += usize::from(*until > at);
                hold.until = hold.until.max(*until);
            }
            (Step::Downgrading, Some((key, hold))) => {
                let shared = Hold { mode: Mode::Shared, from: at, is_downgraded: true, ..hold.clone() };
                hold.until = hold.until.min(at);
                let of_key = holds.entry(key).or_default();
                current.insert(actor, (key, of_key.len()));
                of_key.push(shared);
            }
            (Step::Depth { expected, seen }, _) if keeps_every_write => {
                findings.depth_checks += 1;
                findings.violations.extend((expected != seen).then(|| format!("wrong depth: {event:?}")));
            }
            (Step::Wrote(value), Some((key, _))) if keeps_every_write => {
                findings.writes += 1;
                let earlier = written.insert((key, value), event);
                findings
                    .violations
                    .extend(earlier.map(|earlier| format!("lost update on {key}: {earlier:?} and {event:?}")));
            }
            _ => {}
        }
    }
    let unanswered = asked.values().filter(|(ask, ..)| !killed.contains(&ask.actor.0));
    findings.violations.extend(unanswered.map(|(ask, ..)| format!("never answered: {ask:?}")));
    for (key, holds) in &mut holds {
        holds.sort_by_key(|hold| hold.from);
        findings.grants.insert((*key).into(), holds.iter().map(|hold| hold.from).collect());
        for holds in overlaps(holds) {
            findings.second_holders.extend(holds.first().map(|hold| hold.heard));
            findings.violations.push(format!("two holders of {key}: {holds:?}"));
        }
        findings
            .violations
            .extend(falling_fences(holds).into_iter().map(|holds| format!("fence fell on {key}: {holds:?}")));
    }
    findings
}

fn overlaps(holds: &[Hold]) -> Vec<Vec<&Hold>> {
    let (mut found, mut open) = (Vec::new(), Vec::<&Hold>::new());
    for hold in holds.iter().filter(|hold| hold.from < hold.until) {
        open.retain(|other| other.until > hold.from);
        open.push(hold);
        if !can_coexist(&open) {
            found.push(open.clone());
        }
    }
    found
}

/// The last to be granted, which has the highest fence, found all the others there.
fn can_coexist(holds: &[&Hold]) -> bool {
    let last = holds.iter().max_by_key(|hold| hold.fence).expect("there is a hold").mode;
    let are_alike = holds.iter().all(|hold| hold.mode == last);
    match last {
        Mode::Exclusive => holds.len() == 1,
        Mode::Shared => are_alike,
        Mode::Limited(limit) => are_alike && holds.len() <= limit,
        Mode::Permits { of, .. } => {
            let weight = |hold: &&Hold| if let Mode::Permits { weight, .. } = hold.mode { Some(weight) } else { None };
            holds.iter().map(weight).sum::<Option<u32>>().is_some_and(|total| total <= of)
        }
    }
}

/// A hold's fence is above that of every hold granted before it was asked for, and of every earlier hold that it
/// cannot have coexisted with.
fn falling_fences(holds: &[Hold]) -> Vec<[&Hold; 2]> {
    let fenced: Vec<&Hold> = holds.iter().filter(|hold| hold.fence.is_some() && !hold.is_downgraded).collect();
    let mut found = Vec::new();
    let (mut highest, mut last_writer, mut highest_valid): (Vec<&Hold>, Option<&Hold>, Option<&Hold>) =
        Default::default();
    for &hold in &fenced {
        let granted_before = fenced.partition_point(|other| other.from < hold.asked);
        let before_request = granted_before.checked_sub(1).and_then(|at| highest.get(at).copied());
        let is_valid = hold.from < hold.until;
        let in_conflict = if hold.mode == Mode::Exclusive { highest_valid } else { last_writer }.filter(|_| is_valid);
        let too_high = [before_request, in_conflict].into_iter().flatten().find(|earlier| earlier.fence >= hold.fence);
        found.extend(too_high.map(|earlier| [earlier, hold]));
        highest.push(highest.last().copied().filter(|top| top.fence > hold.fence).unwrap_or(hold));
        if is_valid {
            highest_valid = highest_valid.filter(|top| top.fence > hold.fence).or(Some(hold));
            last_writer = (hold.mode == Mode::Exclusive).then_some(hold).or(last_writer);
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hold(actor: u32, mode: Mode, fence: u64, [asked, from, until]: [Time; 3]) -> Vec<Event> {
        let steps = [
            (asked, Step::Asked { key: "k".into(), mode }),
            (from, Step::Granted { fence: Some(fence) }),
            (from, Step::ValidUntil(until)),
        ];
        steps.into_iter().map(|(at, step)| Event { at, actor: (actor, 0), step }).collect()
    }

    fn then(mut events: Vec<Event>, at: Time, step: Step) -> Vec<Event> {
        events.push(Event { at, actor: events[0].actor, step });
        events
    }

    fn verdict<const N: usize>(histories: [Vec<Event>; N]) -> String {
        let findings = check(&histories.concat(), &HashSet::from([9]), true);
        findings.violations.first().map_or("clean", |violation| violation.split(':').next().unwrap()).to_owned()
    }

    #[test]
    fn overlapping_holds_are_found() {
        let (writer, reader, permit) = (Mode::Exclusive, Mode::Shared, Mode::Limited(2));
        let at = |actor: u32, mode| hold(actor, mode, actor.into(), [0, actor.into(), 100]);
        assert_eq!(verdict([at(1, writer), at(2, writer)]), "two holders of k");
        assert_eq!(verdict([at(1, reader), at(2, writer)]), "two holders of k");
        assert_eq!(verdict([at(1, writer), at(2, reader)]), "two holders of k");
        assert_eq!(verdict([at(1, permit), at(2, permit), at(3, permit)]), "two holders of k");
        assert_eq!(verdict([at(1, permit), at(2, permit)]), "clean");
        assert_eq!(verdict([then(at(1, writer), 2, Step::Leaving), at(3, writer)]), "clean");
        assert_eq!(verdict([then(at(1, writer), 2, Step::Downgrading), at(3, reader)]), "clean");
        assert_eq!(verdict([then(at(1, writer), 2, Step::Downgrading), at(3, writer)]), "two holders of k");
    }

    #[test]
    fn permits_are_weighed_against_the_latest_callers_limit() {
        let at = |actor: u32, mode| hold(actor, mode, actor.into(), [0, actor.into(), 100]);
        let permits = |actor, weight, of| at(actor, Mode::Permits { weight, of });
        assert_eq!(verdict([permits(1, 3, 4), permits(2, 1, 4)]), "clean");
        assert_eq!(verdict([permits(1, 3, 4), permits(2, 2, 4)]), "two holders of k");
        assert_eq!(verdict([permits(1, 3, 4), permits(2, 2, 5)]), "clean");
        assert_eq!(verdict([permits(1, 3, 5), permits(2, 2, 4)]), "two holders of k");
        assert_eq!(verdict([at(1, Mode::Shared), permits(2, 1, 4)]), "two holders of k");
        assert_eq!(verdict([permits(1, 1, 4), at(2, Mode::Shared)]), "two holders of k");
    }

    #[test]
    fn a_minimum_hold_excludes_and_only_a_second_lock_deadlocks() {
        let released = then(hold(1, Mode::Exclusive, 1, [0, 1, 100]), 2, Step::Leaving);
        let closed = then(released, 3, Step::ClosedUntil(10));
        assert_eq!(verdict([closed.clone(), hold(2, Mode::Exclusive, 2, [0, 9, 20])]), "two holders of k");
        assert_eq!(verdict([closed.clone(), hold(2, Mode::Exclusive, 2, [0, 10, 20])]), "clean");
        assert_eq!(verdict([then(closed[..1].to_vec(), 1, Step::Deadlocked)]), "false deadlock");
    }

    #[test]
    fn falling_fences_are_found() {
        let (writer, reader) = (Mode::Exclusive, Mode::Shared);
        assert_eq!(verdict([hold(1, writer, 5, [0, 1, 2]), hold(2, writer, 5, [0, 3, 4])]), "fence fell on k");
        assert_eq!(verdict([hold(1, writer, 5, [0, 1, 2]), hold(2, reader, 4, [0, 3, 4])]), "fence fell on k");
        assert_eq!(verdict([hold(1, reader, 5, [0, 1, 9]), hold(2, reader, 4, [2, 3, 9])]), "fence fell on k");
        assert_eq!(verdict([hold(1, reader, 5, [0, 1, 9]), hold(2, reader, 4, [0, 3, 9])]), "clean");
    }

    #[test]
    fn wrong_depths_lost_updates_and_hanging_waiters_are_found() {
        let (first, second) = (hold(1, Mode::Exclusive, 1, [0, 1, 2]), hold(2, Mode::Exclusive, 2, [0, 3, 4]));
        assert_eq!(verdict([then(first.clone(), 2, Step::Depth { expected: 1, seen: 2 })]), "wrong depth");
        assert_eq!(
            verdict([then(first.clone(), 5, Step::Wrote(1)), then(second, 3, Step::Wrote(1))]),
            "lost update on k"
        );
        assert_eq!(verdict([first[..1].to_vec()]), "never answered");
        assert_eq!(verdict([hold(9, Mode::Exclusive, 1, [0, 1, 2])[..1].to_vec()]), "clean");
    }
}
