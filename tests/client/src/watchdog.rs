//! Renews leases while their guards live.
//!
//! One thread keeps the time, and starts another for each renewal that falls due. So a short hold costs no thread,
//! and a frozen server delays only its own locks.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use crate::node::Backoff;
use crate::{Error, Result, Validity};

/// The timekeeper ends after this long with nothing to watch.
const IDLE: Duration = Duration::from_secs(5);

/// More renewals than this wait their turn, so that many guards do not become as many threads and connections.
const MAX_RUNNING: usize = 64;
/// How soon a renewal that could not be started is tried again.
const DELAY: Duration = Duration::from_millis(2);

struct Job {
    lease: Duration,
    validity: Validity,
    renew: Box<dyn Fn() -> Result<()> + Send + Sync>,
}

#[derive(Default)]
struct Schedule {
    /// Each job, and when it is due unless it is running.
    jobs: BTreeMap<u64, (Arc<Job>, Option<Instant>)>,
    last_id: u64,
    running: usize,
    /// When the timekeeper next looks, if there is one.
    wakes_at: Option<Instant>,
}

#[derive(Clone, Default)]
pub(crate) struct Watchdog(Arc<(Mutex<Schedule>, Condvar)>);

/// Renewal stops when this is dropped.
pub(crate) struct Watch(Watchdog, u64);

impl Drop for Watch {
    fn drop(&mut self) {
        self.0.schedule().jobs.remove(&self.1);
    }
}

impl Watchdog {
    pub fn watch(
        &self,
        lease: Duration,
        validity: Validity,
        renew: impl Fn() -> Result<()> + Send + Sync + 'static,
    ) -> Watch {
        let due = Instant::now() + validity.remaining().saturating_sub(lease * 2 / 3);
        let mut schedule = self.schedule();
        schedule.last_id += 1;
        let id = schedule.last_id;
        schedule.jobs.insert(id, (Arc::new(Job { lease, validity, renew: Box::new(renew) }), None));
        self.plan(schedule, id, due);
        Watch(self.clone(), id)
    }

    fn plan(&self, mut schedule: MutexGuard<Schedule>, id: u64, due: Instant) {
        let Some((_, planned)) = schedule.jobs.get_mut(&id) else { return };
        *planned = Some(due);
        match schedule.wakes_at {
            Some(wakes_at) if wakes_at <= due => return,
            Some(_) => self.0.1.notify_one(),
            // Without a thread the guard still signals its loss in time, and the next guard tries again.
            None if !self.spawn(Self::keep_time) => return,
            None => {}
        }
        schedule.wakes_at = Some(due);
    }

    fn keep_time(self) {
        let mut schedule = self.schedule();
        let mut was_idle = false;
        while !(was_idle && schedule.jobs.is_empty()) {
            let now = Instant::now();
            let Schedule { jobs, running, .. } = &mut *schedule;
            for (&id, (job, due)) in jobs.iter_mut().filter(|(_, (_, due))| due.is_some_and(|due| due <= now)) {
                let job = job.clone();
                let is_started = *running < MAX_RUNNING
                    && self.spawn(move |watchdog| {
                        watchdog.renew(id, &job);
                        watchdog.schedule().running -= 1;
                    });
                *running += usize::from(is_started);
                *due = (!is_started).then_some(now + DELAY);
            }
            was_idle = schedule.jobs.is_empty();
            let wakes_at = schedule.jobs.values().filter_map(|(_, due)| *due).min().unwrap_or(now + IDLE);
            schedule.wakes_at = Some(wakes_at);
            schedule = self.0.1.wait_timeout(schedule, wakes_at - now).unwrap_or_else(PoisonError::into_inner).0;
        }
        schedule.wakes_at = None;
    }

    fn renew(&self, id: u64, job: &Job) {
        let mut backoff = Backoff::default();
        while job.validity.is_valid() && self.schedule().jobs.contains_key(&id) {
            let sent_at = Instant::now();
            match (job.renew)() {
                Ok(()) if job.validity.extend(sent_at, job.lease) => {
                    return self.plan(self.schedule(), id, sent_at + job.lease / 3);
                }
                Ok(()) | Err(Error::Lost | Error::WrongType) => job.validity.end(),
                Err(_) => backoff.pause(),
            }
        }
    }

    fn spawn(&self, work: impl FnOnce(Self) + Send + 'static) -> bool {
        let watchdog = self.clone();
        thread::Builder::new().spawn(move || work(watchdog)).is_ok()
    }

    fn schedule(&self) -> MutexGuard<'_, Schedule> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
