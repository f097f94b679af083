//! What a set-up's run prints.

use std::collections::BTreeMap;

use crate::check::Findings;
use crate::history::Time;
use crate::jobs;
use crate::nemesis::Fault;
use crate::spelling;

/// One fault, from its start until the set-up was whole again.
pub struct Episode {
    pub fault: Fault,
    /// Its target served this key.
    pub key: &'static str,
    pub from: Time,
    pub until: Time,
}

impl Episode {
    /// The longest time in which no job was granted a lock in the key's slot.
    fn pause(&self, findings: &Findings) -> Time {
        let of_jobs = findings.grants.iter().filter(|(key, _)| key.starts_with(&jobs::prefix(self.key)));
        let mut times: Vec<Time> = of_jobs.flat_map(|(_, times)| times).copied().collect();
        times.retain(|time| (self.from..self.until).contains(time));
        times.extend([self.from, self.until]);
        times.sort_unstable();
        times.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or_default()
    }
}

pub fn totals(findings: &Findings) -> String {
    let Findings { holds, shared_holds, permits, notices, minimum_holds, deadlocks, writes, depth_checks, .. } =
        findings;
    let Findings { answers, lost_mailboxes, .. } = findings;
    format!(
        "{holds} holds ({shared_holds} shared, {permits} of those permits), {notices} notices, {answers} polled answers, \
         {lost_mailboxes} lost mailboxes, {minimum_holds} minimum holds, {deadlocks} deadlocks, {writes} guarded writes \
         and {depth_checks} depths checked"
    )
}

/// A line for each kind of fault. A lost hold can meet its second holder several faults later, so it is put down to
/// the first fault that ended after its holder last heard of it.
pub fn print_faults(episodes: &[Episode], findings: &Findings, has_jobs: bool) {
    let mut by_fault = BTreeMap::<Fault, Vec<&Episode>>::new();
    episodes.iter().for_each(|episode| by_fault.entry(episode.fault).or_default().push(episode));
    let cause = |time: &Time| episodes.iter().find(|episode| *time < episode.until).map(|episode| episode.fault);
    for (fault, episodes) in by_fault {
        let second_holders = findings.second_holders.iter().filter(|time| cause(time) == Some(fault)).count();
        print!("  {} x {}: {second_holders} holds got a second holder", episodes.len(), spelling(fault));
        if has_jobs {
            let pause = episodes.iter().map(|episode| episode.pause(findings)).max().unwrap_or_default();
            print!(", longest pause in grants {:.1} s", pause as f64 / 1e6);
        }
        println!();
    }
}

pub fn print_left_out(faults: &[Fault], episodes: &[Episode]) {
    let left_out = faults.iter().filter(|fault| episodes.iter().all(|episode| episode.fault != **fault));
    let names: Vec<String> = left_out.copied().map(spelling).collect();
    if !names.is_empty() {
        println!("  left out for lack of time: {}", names.join(", "));
    }
}
