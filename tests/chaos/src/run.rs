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
use crate::health::{poll_until, wait_for_sentinels, wait_until_whole};
use crate::history::{Event, Step, Time};
use crate::nemesis::{Fault, inflict, outage};
use crate::report::{self, Episode};
use crate::setup::{KEYS, LEASE, Setup};
use crate::topology::Topology;
use crate::worker::DRIVER_THREADS;
use crate::{Plant, jobs, spelling};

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
    /// If there are any, they replace the set-up's faults.
    pub only: &'a [Fault],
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
    histories: PathBuf,
    workers: Vec<Client>,
    jobs: Option<Process>,
    /// After the clients, so that it outlives them and their histories end with the run.
    topology: Topology,
    killed: HashSet<u32>,
    drivers: BTreeMap<u32, String>,
    episodes: Vec<Episode>,
    /// The clients' faults too.
    timeline: Vec<(Time, String)>,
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
        let (rng, topology) = (Rng::with_seed(self.seed), self.setup.start(self.is_protected()));
        let mut run = Run {
            plan: self,
            rng,
            topology,
            histories,
            workers: Vec::new(),
            jobs: None,
            killed: HashSet::new(),
            drivers: BTreeMap::new(),
            episodes: Vec::new(),
            timeline: Vec::new(),
        };
        let turns = faces.iter().cycle().take(faces.len().max(MIN_WORKERS));
        run.workers = turns.map(|face| run.start_worker(face)).collect();
        run.jobs = self.setup.job_lease().map(|_| run.start_jobs());
        run.wait_for_every_driver();
        run.suffer();
        let mut violations = run.wind_down();

        let mut findings = check(&run.events(), &run.killed, self.setup.keeps_every_write());
        violations.append(&mut findings.violations);
        // A waiter that is never told still finds its hold, so nothing else would show this.
        violations.extend((self.setup != Setup::Redlock && findings.notices == 0).then(|| "no notice came".into()));
        violations.extend((self.setup != Setup::Redlock && findings.answers == 0).then(|| "no answer came".into()));
        let drivers = faces.iter().map(|face| &*face.name).collect::<Vec<_>>().join(", ");
        println!("{name} with {drivers}: {}, {} violations", report::totals(&findings), violations.len());
        report::print_faults(&run.episodes, &findings, self.setup.job_lease().is_some());
        report::print_left_out(self.faults().1, &run.episodes);
        if violations.is_empty() {
            fs::remove_dir_all(&run.histories).expect("the histories can be removed");
        } else {
            violations.iter().take(5).for_each(|violation| println!("  {violation}"));
            run.leave_evidence();
        }
        violations.is_empty()
    }

    fn faults(&self) -> (&[Fault], &[Fault]) {
        if self.only.is_empty() { self.setup.faults() } else { (self.only, &[]) }
    }

    fn is_protected(&self) -> bool {
        self.plant != Some(Plant::Unprotected)
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            self.leave_evidence();
        }
    }
}

impl Run<'_> {
    fn start_worker(&mut self, face: &Face) -> Client {
        let mut command = self.child("worker");
        command.arg(&face.name);
        command.args(self.topology.ports().iter().map(|port| format!("--port={port}")));
        command.args(self.plan.plant.map(|plant| format!("--plant={}", spelling(plant))));
        Client { worker: self.spawn(command.process_group(0), &face.name), face: face.clone() }
    }

    fn start_jobs(&mut self) -> Process {
        let mut command = self.child("jobs");
        self.spawn(&mut command, "jobs")
    }

    fn child(&mut self, role: &str) -> Command {
        let mut command = Command::new(env::current_exe().expect("this program's path"));
        command.args([role, &spelling(self.plan.setup), &self.rng.u32(..).to_string()]);
        command.args(self.topology.servers().iter().map(|server| format!("--server={}", server.port)));
        command
    }

    fn spawn(&mut self, command: &mut Command, name: &str) -> Process {
        let unnamed = self.history_of(0);
        let history = File::create(&unnamed).expect("a file for a history");
        // Libraries log every fault, which would bury the report.
        let log = File::options().create(true).append(true).open(self.histories.join("clients.log"));
        let child =
            Process::spawn(command.stdin(Stdio::piped()).stdout(history).stderr(log.expect("a file for a log")));
        fs::rename(unnamed, self.history_of(child.0.id())).expect("a history can be renamed");
        self.drivers.insert(child.0.id(), name.into());
        child
    }

    fn leave_evidence(&self) {
        for server in self.topology.servers().into_iter().chain(self.topology.sentinels()) {
            // This may run in a panic, which a second would turn into an abort.
            let _ = fs::write(self.histories.join(format!("{}.log", server.port)), server.log());
        }
        println!("  seed {}; faults at {:?}", self.plan.seed, self.timeline);
        println!("  histories and logs in {}", self.histories.display());
        println!("  drivers by process: {:?}", self.drivers);
    }

    /// A driver that is slow to start would miss a short run, and one that gets no lock at all would pass it.
    fn wait_for_every_driver(&self) {
        for client in &self.workers {
            wait_until(&format!("{} gets a lock", client.face.name), || {
                let is_through_driver = |event: &Event| DRIVER_THREADS.contains(&event.actor.1);
                let events = last_events(&self.history_of(client.id()), 1 << 24);
                events.iter().any(|event| is_through_driver(event) && matches!(event.step, Step::Granted { .. }))
            });
        }
    }

    /// Faults come in turn, each after a client's, so that even a short run has all the main ones.
    fn suffer(&mut self) {
        let (main, further) = self.plan.faults();
        // A node that won an election lately is slow to hold another, so the shards take turns too.
        let keys = KEYS.into_iter().cycle().skip(self.rng.usize(..KEYS.len()));
        self.wait_for_recovery(KEYS[0]);
        let started = Instant::now();
        for (round, (&fault, key)) in main.iter().chain(further).cycle().zip(keys).enumerate() {
            if round >= main.len() && started.elapsed() >= self.plan.duration {
                break;
            }
            wait_for_sentinels(&self.topology);
            thread::sleep(outage(&mut self.rng));
            self.trouble_a_client(round % 3 == 1);
            if self.plan.plant == Some(Plant::LostLocks) {
                self.lose_locks();
            }
            let from = monotonic_us();
            self.timeline.push((from, format!("{fault:?} at {key}")));
            inflict(fault, &mut self.topology, key, &mut self.rng);
            self.wait_for_recovery(key);
            self.episodes.push(Episode { fault, key, from, until: monotonic_us() });
        }
    }

    fn trouble_a_client(&mut self, is_fatal: bool) {
        let victim = self.rng.usize(..self.workers.len());
        self.timeline.push((monotonic_us(), if is_fatal { "KillClient" } else { "FreezeClient" }.into()));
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

    /// The next fault is then the only one, and meets a working lock.
    fn wait_for_recovery(&self, key: &str) {
        wait_until_whole(&self.topology, self.plan.setup.fails_over() && self.plan.is_protected());
        let whole_at = monotonic_us();
        poll_until("a lock is granted again", || {
            self.workers.iter().any(|client| was_granted(&self.history_of(client.id()), "", whole_at))
        });
        if let Some(jobs) = &self.jobs {
            let history = self.history_of(jobs.0.id());
            poll_until("a job runs again", || was_granted(&history, &jobs::prefix(key), whole_at));
        }
    }

    /// Every call must end, and the servers must be left with nothing.
    fn wind_down(&mut self) -> Vec<String> {
        self.jobs.iter_mut().for_each(|jobs| drop(jobs.0.stdin.take()));
        self.workers.iter_mut().for_each(|client| drop(client.worker.0.stdin.take()));
        // A plant can make calls hang.
        let patience = PATIENCE / if self.plan.plant.is_some() { 12 } else { 2 };
        let (started, patience) = (Instant::now(), patience + self.plan.setup.job_lease().unwrap_or_default());
        let within_patience = |done: &mut dyn FnMut() -> bool| {
            wait_until("the run is over", || done() || started.elapsed() > patience);
            done()
        };
        let mut violations = Vec::new();
        for process in self.workers.iter_mut().map(|client| &mut client.worker).chain(&mut self.jobs) {
            let mut has_finished = || process.0.try_wait().is_ok_and(|status| status.is_some_and(|end| end.success()));
            if !within_patience(&mut has_finished) {
                violations.push(format!(
                    "worker {} ({}) did not finish",
                    process.0.id(),
                    self.drivers[&process.0.id()]
                ));
            }
        }
        self.workers.clear();
        self.jobs = None;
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

    /// Each actor's in order.
    fn events(&self) -> Vec<Event> {
        let read = |process: &u32| fs::read_to_string(self.history_of(*process)).expect("a history can be read");
        let text: String = self.drivers.keys().map(read).collect();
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

/// Whether a lock whose name begins so was asked for after that time, and granted.
fn was_granted(history: &Path, prefix: &str, after: Time) -> bool {
    let mut askers = HashSet::new();
    last_events(history, 4 * TAIL).into_iter().any(|event| match event.step {
        Step::Asked { key, .. } if event.at > after && key.starts_with(prefix) => {
            askers.insert(event.actor);
            false
        }
        Step::Granted { .. } => askers.contains(&event.actor),
        Step::Notified | Step::Answered | Step::MailboxGone => false,
        _ => {
            askers.remove(&event.actor);
            false
        }
    })
}

/// The first line of a file's tail is cut, and the last may be unfinished.
fn last_events(file: &Path, bytes: i64) -> Vec<Event> {
    let (mut file, mut tail) = (File::open(file).expect("a history can be opened"), String::new());
    // A short file is read from its start.
    let _ = file.seek(SeekFrom::End(-bytes));
    file.read_to_string(&mut tail).expect("a history can be read");
    tail.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}
