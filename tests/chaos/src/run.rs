//! One set-up's run: start, faults in turn, stop, check.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use fastrand::Rng;
use lock_conformance::{Driver, Face, Feature};
use lock_harness::{PATIENCE, Process, monotonic_us, project_root, wait_until};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::check::check;
use crate::history::{Event, Step, Time};
use crate::nemesis::{inflict, outage};
use crate::setup::{KEYS, LEASE, Setup, Topology};
use crate::worker::RAW_THREAD;
use crate::{Plant, spelling};

/// There are more if there are more drivers.
const MIN_WORKERS: usize = 4;
/// Enough of a history for what each thread is doing.
const TAIL: i64 = 4096;
/// All keys but the counters.
const LIST_LOCKS: &str = "KEYS *[^r]";

pub struct Plan<'a> {
    pub setup: Setup,
    pub duration: Duration,
    pub seed: u64,
    pub plant: Option<Plant>,
    pub faces: &'a [Face],
}

/// A worker and its driver: a process group, which is stopped and killed as one.
struct Client {
    worker: Process,
    face: Face,
}

impl Client {
    fn id(&self) -> u32 {
        self.worker.0.id()
    }

    fn signal(&self, signal: Signal) {
        killpg(Pid::from_raw(self.id() as i32), signal).expect("a client can be signalled");
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        if !self.worker.has_exited() {
            self.signal(Signal::SIGKILL);
        }
    }
}

struct Run<'a> {
    plan: &'a Plan<'a>,
    rng: Rng,
    topology: Topology,
    histories: PathBuf,
    workers: Vec<Client>,
    killed: HashSet<u32>,
    drivers: BTreeMap<u32, String>,
    faults: Vec<(Time, String)>,
}

impl Plan<'_> {
    /// Prints what it found, and returns whether that was clean.
    pub fn run(&self) -> bool {
        let name = spelling(self.setup);
        let can_take_part = |face: &&Face| {
            self.setup != Setup::Redlock || Driver::start(&mut face.command(), PATIENCE).has(Feature::Redlock)
        };
        let faces: Vec<&Face> = self.faces.iter().filter(can_take_part).collect();
        if faces.is_empty() {
            println!("{name}: not run, because none of these libraries has it");
            return true;
        }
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
            drivers: BTreeMap::new(),
            faults: Vec::new(),
        };
        let turns = faces.iter().cycle().take(faces.len().max(MIN_WORKERS));
        run.workers = turns.map(|face| run.start_worker(face)).collect();
        run.wait_for_every_driver();
        run.suffer();
        let healed_at = monotonic_us();
        let mut violations = run.wind_down(healed_at);

        let findings = check(&run.events(), &run.killed, self.setup.keeps_every_write());
        violations.extend(findings.violations);
        // A waiter that is never told still finds its hold, so nothing else would show this.
        violations.extend((self.setup != Setup::Redlock && findings.notices == 0).then(|| "no notice came".into()));
        let mut counts = BTreeMap::<&str, usize>::new();
        run.faults.iter().for_each(|(_, fault)| *counts.entry(fault).or_default() += 1);
        println!(
            "{name} with {}: {} holds ({} shared, {} of those permits), {} notices, {} minimum holds, {} deadlocks, \
             {} guarded writes and {} depths checked, {} violations; faults {counts:?}",
            faces.iter().map(|face| &*face.name).collect::<Vec<_>>().join(", "),
            findings.holds,
            findings.shared_holds,
            findings.permits,
            findings.notices,
            findings.minimum_holds,
            findings.deadlocks,
            findings.writes,
            findings.depth_checks,
            violations.len()
        );
        if violations.is_empty() {
            fs::remove_dir_all(&run.histories).expect("the histories can be removed");
        } else {
            violations.iter().take(5).for_each(|violation| println!("  {violation}"));
            println!("  seed {}; faults at {:?}\n  histories in {}", self.seed, run.faults, run.histories.display());
            println!("  drivers by process: {:?}", run.drivers);
        }
        violations.is_empty()
    }
}

impl Run<'_> {
    fn start_worker(&mut self, face: &Face) -> Client {
        let seed = self.rng.u32(..).to_string();
        let unnamed = self.history_of(0);
        let history = File::create(&unnamed).expect("a file for a history");
        let mut command = Command::new(env::current_exe().expect("this program's path"));
        command.args(["worker", &spelling(self.plan.setup), &seed, &face.name]);
        command.args(self.topology.ports().iter().map(|port| format!("--port={port}")));
        command.args(self.topology.servers().iter().map(|server| format!("--server={}", server.port)));
        command.args(self.plan.plant.map(|plant| format!("--plant={}", spelling(plant))));
        let worker = Process::spawn(command.process_group(0).stdin(Stdio::piped()).stdout(history));
        fs::rename(unnamed, self.history_of(worker.0.id())).expect("a history can be renamed");
        self.drivers.insert(worker.0.id(), face.name.clone());
        Client { worker, face: face.clone() }
    }

    /// A driver that is slow to start would miss a short run, and one that gets no lock at all would pass it.
    fn wait_for_every_driver(&self) {
        for client in &self.workers {
            wait_until(&format!("{} gets a lock", client.face.name), || {
                let is_through_driver = |event: &Event| event.actor.1 != RAW_THREAD;
                let events = last_events(&self.history_of(client.id()), 1 << 24);
                events.iter().any(|event| is_through_driver(event) && matches!(event.step, Step::Granted { .. }))
            });
        }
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
            let witness = &self.workers[self.rng.usize(..self.workers.len())];
            let history = self.history_of(witness.id());
            inflict(*fault, &mut self.topology, &mut self.rng, &|| freeze_when_exposed(witness, &history));
            witness.signal(Signal::SIGCONT);
        }
    }

    fn trouble_a_client(&mut self, is_fatal: bool) {
        let victim = self.rng.usize(..self.workers.len());
        self.faults.push((monotonic_us(), if is_fatal { "KillClient" } else { "FreezeClient" }.into()));
        if is_fatal {
            assert!(!self.workers[victim].worker.has_exited(), "a worker ended by itself");
            self.killed.insert(self.workers[victim].id());
            self.workers[victim] = self.start_worker(&self.workers[victim].face.clone());
        } else {
            freeze_when_exposed(&self.workers[victim], &self.history_of(self.workers[victim].id()));
            thread::sleep(LEASE / 2 + outage(&mut self.rng));
            self.workers[victim].signal(Signal::SIGCONT);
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
                .map(|file| last_events(&file, TAIL))
                .any(|events| events.iter().any(|event| event.at > time && matches!(event.step, Step::Granted { .. })))
        });
    }

    /// Every call must end, and the servers must be left with nothing.
    fn wind_down(&mut self, healed_at: Time) -> Vec<String> {
        self.wait_for_a_grant_after(healed_at);
        self.workers.iter_mut().for_each(|client| drop(client.worker.0.stdin.take()));
        // A plant can make calls hang.
        let (started, patience) = (Instant::now(), PATIENCE / if self.plan.plant.is_some() { 12 } else { 2 });
        let within_patience = |done: &mut dyn FnMut() -> bool| {
            wait_until("the run is over", || done() || started.elapsed() > patience);
            done()
        };
        let mut violations = Vec::new();
        for mut client in std::mem::take(&mut self.workers) {
            if !within_patience(&mut || {
                client.worker.0.try_wait().is_ok_and(|status| status.is_some_and(|status| status.success()))
            }) {
                violations.push(format!("worker {} ({}) did not finish", client.id(), client.face.name));
            }
        }
        for server in self.topology.servers() {
            let mut conn = server.conn();
            if !within_patience(&mut || conn.run(LIST_LOCKS) == "[]" && conn.info("lock_tracked_keys") == "0") {
                violations.push(format!(
                    "left on port {}: {} {}",
                    server.port,
                    conn.run(LIST_LOCKS),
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
fn freeze_when_exposed(client: &Client, history: &Path) {
    let started = Instant::now();
    loop {
        client.signal(Signal::SIGSTOP);
        let steps = last_events(history, TAIL);
        let steps = steps.into_iter().filter(|event| !matches!(event.step, Step::ValidUntil(_)));
        let latest: BTreeMap<_, _> = steps.map(|event| (event.actor, event.step)).collect();
        if latest.values().any(|step| matches!(step, Step::Exposed)) || started.elapsed().as_secs() > 0 {
            return;
        }
        client.signal(Signal::SIGCONT);
        thread::sleep(Duration::from_millis(1));
    }
}

/// The first line of a file's tail is cut, and the last may be unfinished.
fn last_events(file: &Path, bytes: i64) -> Vec<Event> {
    let (mut file, mut tail) = (File::open(file).expect("a history can be opened"), String::new());
    // A short file is read from its start.
    let _ = file.seek(SeekFrom::End(-bytes));
    file.read_to_string(&mut tail).expect("a history can be read");
    tail.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}
