//! One set-up's run: start, faults in turn, stop, check.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use fastrand::Rng;
use lock_harness::{PATIENCE, Process, monotonic_us, project_root, wait_until};

use crate::check::check;
use crate::history::{Event, Step, Time};
use crate::nemesis::{inflict, outage};
use crate::setup::{KEYS, LEASE, Setup, Topology};
use crate::{Plant, spelling};

const WORKERS: usize = 4;

pub struct Plan {
    pub setup: Setup,
    pub duration: Duration,
    pub seed: u64,
    pub plant: Option<Plant>,
}

struct Run<'a> {
    plan: &'a Plan,
    rng: Rng,
    topology: Topology,
    histories: PathBuf,
    workers: Vec<Process>,
    killed: HashSet<u32>,
    faults: Vec<(Time, String)>,
}

impl Plan {
    /// Prints what it found, and returns whether that was clean.
    pub fn run(&self) -> bool {
        let name = spelling(self.setup);
        let histories = project_root().join(format!("target/chaos/{name}-{}-{}", self.seed, std::process::id()));
        fs::create_dir_all(&histories).expect("a directory for the histories");
        let (rng, topology) = (Rng::with_seed(self.seed), self.setup.start());
        let mut run = Run {
            plan: self,
            rng,
            topology,
            histories,
            workers: Vec::new(),
            killed: HashSet::new(),
            faults: Vec::new(),
        };
        run.workers = (0..WORKERS).map(|_| run.start_worker()).collect();
        run.suffer();
        let healed_at = monotonic_us();
        let mut violations = run.wind_down(healed_at);

        let findings = check(&run.events(), &run.killed, self.setup.keeps_every_write());
        violations.extend(findings.violations);
        let mut counts = BTreeMap::<&str, usize>::new();
        run.faults.iter().for_each(|(_, fault)| *counts.entry(fault).or_default() += 1);
        println!(
            "{name}: {} holds ({} shared), {} guarded writes and {} depths checked, {} violations; faults {counts:?}",
            findings.holds,
            findings.shared_holds,
            findings.writes,
            findings.depth_checks,
            violations.len()
        );
        if violations.is_empty() {
            fs::remove_dir_all(&run.histories).expect("the histories can be removed");
        } else {
            violations.iter().take(5).for_each(|violation| println!("  {violation}"));
            println!("  seed {}; faults at {:?}\n  histories in {}", self.seed, run.faults, run.histories.display());
        }
        violations.is_empty()
    }
}

impl Run<'_> {
    fn start_worker(&mut self) -> Process {
        let seed = self.rng.u32(..).to_string();
        let unnamed = self.history_of(0);
        let history = File::create(&unnamed).expect("a file for a history");
        let mut command = Command::new(env::current_exe().expect("this program's path"));
        command.args(["worker", &spelling(self.plan.setup), &seed]).args(self.topology.urls());
        command.args((self.plan.plant == Some(Plant::UnguardedWrites)).then_some("--unguarded"));
        let worker = Process::spawn(command.stdin(Stdio::piped()).stdout(history));
        fs::rename(unnamed, self.history_of(worker.0.id())).expect("a history can be renamed");
        worker
    }

    /// Faults come in turn, each after a client's, so that even a short run has them all.
    fn suffer(&mut self) {
        let (started, faults) = (Instant::now(), self.plan.setup.faults());
        for (round, fault) in faults.iter().cycle().enumerate() {
            if round >= faults.len() && started.elapsed() >= self.plan.duration {
                break;
            }
            self.wait_for_a_grant_after(monotonic_us());
            thread::sleep(outage(&mut self.rng));
            self.trouble_a_client(round % 3 == 1);
            if self.plan.plant == Some(Plant::LostLocks) {
                self.lose_locks();
            }
            self.faults.push((monotonic_us(), format!("{fault:?}")));
            // A frozen holder goes on counting on its grant, which is how a lost one comes to overlap the next.
            let witness = &self.workers[self.rng.usize(..WORKERS)];
            let history = self.history_of(witness.0.id());
            inflict(*fault, &mut self.topology, &mut self.rng, &|| freeze_when_exposed(witness, &history));
            witness.thaw();
        }
    }

    fn trouble_a_client(&mut self, is_fatal: bool) {
        let victim = self.rng.usize(..WORKERS);
        self.faults.push((monotonic_us(), if is_fatal { "KillClient" } else { "FreezeClient" }.into()));
        if is_fatal {
            assert!(!self.workers[victim].has_exited(), "a worker ended by itself");
            self.killed.insert(self.workers[victim].0.id());
            self.workers[victim] = self.start_worker();
        } else {
            freeze_when_exposed(&self.workers[victim], &self.history_of(self.workers[victim].0.id()));
            thread::sleep(LEASE / 2 + outage(&mut self.rng));
            self.workers[victim].thaw();
        }
    }

    fn history_of(&self, process: u32) -> PathBuf {
        self.histories.join(format!("{process}.jsonl"))
    }

    fn lose_locks(&mut self) {
        for key in KEYS.repeat(30) {
            self.topology.servers().iter().for_each(|server| _ = server.conn().run(&format!("DEL {key}")));
        }
    }

    /// The system has recovered, and the next fault meets a working lock.
    fn wait_for_a_grant_after(&self, time: Time) {
        wait_until("a lock is granted again", || {
            thread::sleep(Duration::from_millis(50));
            self.files()
                .map(|file| last_events(&file))
                .any(|events| events.iter().any(|event| event.at > time && matches!(event.step, Step::Granted { .. })))
        });
    }

    /// Every call must end, and the servers must be left with nothing.
    fn wind_down(&mut self, healed_at: Time) -> Vec<String> {
        self.wait_for_a_grant_after(healed_at);
        self.workers.iter_mut().for_each(|worker| drop(worker.0.stdin.take()));
        let within_patience = |done: &mut dyn FnMut() -> bool| {
            let started = Instant::now();
            wait_until("the run is over", || done() || started.elapsed() > PATIENCE / 2);
            done()
        };
        let mut violations = Vec::new();
        for mut worker in std::mem::take(&mut self.workers) {
            if !within_patience(&mut || {
                worker.0.try_wait().is_ok_and(|status| status.is_some_and(|status| status.success()))
            }) {
                violations.push(format!("worker {} did not finish", worker.0.id()));
            }
        }
        for server in self.topology.servers() {
            let mut conn = server.conn();
            if !within_patience(&mut || conn.run("KEYS ?") == "[]" && conn.info("lock_tracked_keys") == "0") {
                violations.push(format!(
                    "left on port {}: {} {}",
                    server.port,
                    conn.run("KEYS ?"),
                    conn.run("INFO lock")
                ));
            }
        }
        violations
    }

    fn files(&self) -> impl Iterator<Item = PathBuf> + use<> {
        fs::read_dir(&self.histories).expect("the histories can be listed").flatten().map(|entry| entry.path())
    }

    /// Each actor's in order.
    fn events(&self) -> Vec<Event> {
        let text: String = self.files().map(|file| fs::read_to_string(file).expect("a history can be read")).collect();
        text.lines().map(|line| serde_json::from_str(line).expect("a history has whole lines")).collect()
    }
}

/// A stop at a random moment nearly always finds a worker waiting. After a second of trying, any moment will do.
fn freeze_when_exposed(worker: &Process, history: &Path) {
    let started = Instant::now();
    loop {
        worker.freeze();
        let steps = last_events(history);
        let steps = steps.into_iter().filter(|event| !matches!(event.step, Step::ValidUntil(_)));
        let latest: BTreeMap<_, _> = steps.map(|event| (event.actor, event.step)).collect();
        if latest.values().any(|step| matches!(step, Step::Exposed)) || started.elapsed().as_secs() > 0 {
            return;
        }
        worker.thaw();
        thread::sleep(Duration::from_millis(1));
    }
}

/// The first line of a file's tail is cut, and the last may be unfinished.
fn last_events(file: &Path) -> Vec<Event> {
    let (mut file, mut tail) = (File::open(file).expect("a history can be opened"), String::new());
    // A short file is read from its start.
    let _ = file.seek(SeekFrom::End(-4096));
    file.read_to_string(&mut tail).expect("a history can be read");
    tail.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}
