//! Runs scenarios side by side, reusing drivers and servers, and reports on them.

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Mutex;
use std::thread;
use std::time::Instant;

use lock_conformance::Face;

use crate::deployment::{Deployment, Topology};
use crate::scenarios::{Case, Scenario};
use crate::session::Session;
use crate::stage::Stage;

thread_local! {
    /// Kept for the report, where it is not mixed with those of other lanes.
    static FIRST_PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
}

pub struct Runner {
    faces: Vec<Face>,
    lanes: usize,
    is_verbose: bool,
    /// Sentinel and Cluster take seconds to start.
    spare: Mutex<Vec<(Topology, Deployment)>>,
    pub failures: Mutex<Vec<String>>,
}

impl Runner {
    pub fn new(faces: Vec<Face>, lanes: usize, is_verbose: bool) -> Self {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |info| match thread::current().name() {
            Some("lane") => FIRST_PANIC.with_borrow_mut(|first| _ = first.get_or_insert_with(|| info.to_string())),
            _ => print(info),
        }));
        Self { faces, lanes, is_verbose, spare: Mutex::default(), failures: Mutex::default() }
    }

    /// The faces in `alone` run each case that is for one face. All faces run the others together.
    pub fn run(&self, cases: &[Case], alone: &[Face]) {
        let (together, apart): (Vec<Case>, Vec<Case>) = cases.iter().partition(|case| case.scenario.is_for_all_faces);
        for face in alone.iter().filter(|_| !apart.is_empty()) {
            self.run_and_report(&face.name, face, &expressible(face, &apart));
        }
        if !together.is_empty() {
            self.run_and_report("all together", &self.faces[0], &together);
        }
    }

    fn run_and_report(&self, title: &str, face: &Face, cases: &[Case]) {
        let count_failures = || self.failures.lock().expect("no lane panics with it").len();
        let (started, failed_before) = (Instant::now(), count_failures());
        let (heavy, light): (Vec<Case>, Vec<Case>) = cases.iter().partition(|case| case.scenario.is_heavy);
        self.run_in_lanes(title, face, light, self.lanes);
        self.run_in_lanes(title, face, heavy, 1);
        let failed = count_failures() - failed_before;
        println!("{title}: {} passed, {failed} failed, in {:.0?}", cases.len() - failed, started.elapsed());
    }

    fn run_in_lanes(&self, title: &str, face: &Face, cases: Vec<Case>, lanes: usize) {
        let queue = Mutex::new(cases.into_iter());
        let next = || queue.lock().expect("no lane panics with it").next();
        let lane = || {
            let mut session = None;
            while let Some(case) = next() {
                let started = Instant::now();
                if panic::catch_unwind(AssertUnwindSafe(|| self.play(face, case, &mut session))).is_err() {
                    let errors = session.take().map(|session| session.errors()).unwrap_or_default();
                    let report = format!("{}\n{errors}", FIRST_PANIC.take().unwrap_or_default());
                    println!("FAILED {title}: {case}\n    {}", report.trim_end().replace('\n', "\n    "));
                    self.failures.lock().expect("no lane panics with it").push(format!("{title}: {case}"));
                } else if self.is_verbose {
                    println!("ok {title}: {case}, in {:.1?}", started.elapsed());
                }
            }
        };
        thread::scope(|scope| {
            for _ in 0..lanes {
                thread::Builder::new().name("lane".into()).spawn_scoped(scope, lane).expect("a thread starts");
            }
        });
    }

    fn play(&self, face: &Face, Case { scenario, topology, .. }: Case, session: &mut Option<Session>) {
        if scenario.has_own_process {
            *session = None;
        }
        let mut deployment = self.deploy(scenario, topology);
        let driver = session.get_or_insert_with(|| Session::start(face));
        let mut stage = Stage::new(driver, &self.faces, topology, &mut deployment);
        (scenario.play)(&mut stage);
        stage.network.restore();
        let (is_reset, is_spent) = (!scenario.has_own_process && driver.reset(), stage.is_spent);
        drop(stage);
        if !is_reset {
            *session = None;
        }
        if !is_spent && scenario.config.is_empty() && !matches!(deployment, Deployment::Independent(_)) {
            self.spare.lock().expect("no lane panics with it").push((topology, deployment));
        }
    }

    fn deploy(&self, scenario: &Scenario, topology: Topology) -> Deployment {
        let mut spare = self.spare.lock().expect("no lane panics with it");
        let found = spare.iter().position(|(kind, _)| *kind == topology && scenario.config.is_empty());
        let used = found.map(|at| spare.remove(at).1);
        drop(spare);
        used.inspect(Deployment::clear).unwrap_or_else(|| Deployment::start(topology, scenario.config))
    }
}

/// Lists the others, each with the driver's reason.
fn expressible(face: &Face, cases: &[Case]) -> Vec<Case> {
    let lacks = Session::start(face).lacks.clone();
    let gap = |case: &Case| case.scenario.needs.iter().find(|need| lacks.contains_key(need));
    for (feature, reason) in &lacks {
        let mut names: Vec<&str> = cases.iter().filter(|case| gap(case) == Some(feature)).map(Case::name).collect();
        names.dedup();
        if !names.is_empty() {
            println!("{}: not run, because {reason}: {}", face.name, names.join(", "));
        }
    }
    cases.iter().filter(|case| gap(case).is_none()).copied().collect()
}
