//! Runs the client's futures: timers, and tasks that go on in the background.
//!
//! It belongs to the client, and not to its caller, so that deadlines and renewals hold whatever the caller is doing.

mod caller;
mod threads;

use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

pub(crate) use caller::{block_on, may_block, without_blocking};
use futures_util::future::BoxFuture;
pub(crate) use threads::Threads;

/// The keeper stays this long after the last timer, or each of a run of short holds would have to call it back.
const NAP: Duration = Duration::from_secs(1);

/// No update made under these mutexes can be left half done by a panic.
pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Default)]
pub(crate) struct Runtime {
    pub threads: Arc<Threads>,
    schedule: Mutex<Schedule>,
    changed: Condvar,
}

type TimerId = (Instant, u64);

/// Dropping a waker can drop a task, and so a timer. None is therefore dropped while this is locked.
#[derive(Default)]
struct Schedule {
    timers: BTreeMap<TimerId, Waker>,
    timers_made: u64,
    ready: VecDeque<Arc<Task>>,
    keeper: Keeper,
}

/// The thread that fires the timers and polls the tasks.
#[derive(Clone, Copy, Default, PartialEq)]
enum Keeper {
    #[default]
    Absent,
    Called,
    Busy,
    SleepsUntil(Instant),
}

impl Runtime {
    /// Polls it once here, so that what it sends first is queued before this returns.
    pub fn spawn(self: &Arc<Self>, future: impl Future<Output = ()> + Send + 'static) -> Arc<Task> {
        let task = Arc::new(Task { runtime: self.clone(), future: Mutex::new(Some(Box::pin(future))) });
        without_blocking(|| task.poll());
        task
    }

    pub async fn sleep_until(self: &Arc<Self>, at: Instant) {
        Timer { runtime: self, at, id: None }.await;
    }

    /// `None` if the deadline comes first.
    pub async fn before<T>(self: &Arc<Self>, deadline: Option<Instant>, future: impl Future<Output = T>) -> Option<T> {
        let (mut future, mut timer) = (pin!(future), deadline.map(|at| Timer { runtime: self, at, id: None }));
        poll_fn(|context| match (future.as_mut().poll(context), &mut timer) {
            (Poll::Pending, Some(timer)) => Pin::new(timer).poll(context).map(|()| None),
            (polled, _) => polled.map(Some),
        })
        .await
    }

    /// `None` if the runtime winds down first. The future must be waiting on one of its timers whenever it waits.
    pub async fn unless_winding_down<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        let mut future = pin!(future);
        poll_fn(|context| match future.as_mut().poll(context) {
            Poll::Pending if self.threads.is_winding_down() => Poll::Ready(None),
            polled => polled.map(Some),
        })
        .await
    }

    /// From now on a thread ends as soon as it has nothing to do. Whatever waits on a timer is polled once more.
    pub fn wind_down(&self) {
        self.threads.wind_down();
        let wakers: Vec<Waker> = locked(&self.schedule).timers.values().cloned().collect();
        wakers.into_iter().for_each(Waker::wake);
        self.changed.notify_one();
    }

    fn call_keeper(self: &Arc<Self>, schedule: &mut Schedule, at: Instant) {
        match schedule.keeper {
            Keeper::Absent => {
                schedule.keeper = Keeper::Called;
                let runtime = self.clone();
                self.threads.run(move || runtime.keep());
            }
            Keeper::SleepsUntil(planned) if at < planned => {
                schedule.keeper = Keeper::Busy;
                self.changed.notify_one();
            }
            _ => {}
        }
    }

    fn keep(&self) {
        let (mut schedule, mut made_before_nap) = (locked(&self.schedule), 0);
        loop {
            schedule.keeper = Keeper::Busy;
            let now = Instant::now();
            let mut due = Vec::new();
            while let Some(timer) = schedule.timers.first_entry().filter(|timer| timer.key().0 <= now) {
                due.push(timer.remove());
            }
            // A few at a time, so that a crowd of tasks does not make the timers late.
            let count = schedule.ready.len().min(64);
            let ready: Vec<Arc<Task>> = schedule.ready.drain(..count).collect();
            if !due.is_empty() || !ready.is_empty() {
                drop(schedule);
                due.into_iter().for_each(Waker::wake);
                ready.into_iter().for_each(|task| task.poll());
                schedule = locked(&self.schedule);
                continue;
            }
            let at = if let Some((&(at, _), _)) = schedule.timers.first_key_value() {
                at
            } else if made_before_nap != schedule.timers_made && !self.threads.is_winding_down() {
                made_before_nap = schedule.timers_made;
                now + NAP
            } else {
                schedule.keeper = Keeper::Absent;
                return;
            };
            schedule.keeper = Keeper::SleepsUntil(at);
            schedule = self.changed.wait_timeout(schedule, at - now).unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}

pub(crate) struct Task {
    runtime: Arc<Runtime>,
    future: Mutex<Option<BoxFuture<'static, ()>>>,
}

impl Task {
    pub fn abort(&self) {
        *locked(&self.future) = None;
    }

    fn poll(self: &Arc<Self>) {
        let (waker, mut future) = (Waker::from(self.clone()), locked(&self.future));
        if future.as_mut().is_some_and(|future| future.as_mut().poll(&mut Context::from_waker(&waker)).is_ready()) {
            *future = None;
        }
    }
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        let mut schedule = locked(&self.runtime.schedule);
        schedule.ready.push_back(self.clone());
        self.runtime.call_keeper(&mut schedule, Instant::now());
    }
}

struct Timer<'a> {
    runtime: &'a Arc<Runtime>,
    at: Instant,
    id: Option<TimerId>,
}

impl Future for Timer<'_> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<()> {
        let (runtime, at) = (self.runtime, self.at);
        if Instant::now() >= at {
            return Poll::Ready(());
        }
        let mut schedule = locked(&runtime.schedule);
        schedule.timers_made += 1;
        let id = *self.id.get_or_insert((at, schedule.timers_made));
        let replaced = schedule.timers.insert(id, context.waker().clone());
        runtime.call_keeper(&mut schedule, at);
        let is_unattended = schedule.keeper == Keeper::Called && !runtime.threads.hire();
        drop(schedule);
        drop(replaced);
        if is_unattended {
            // The system gives no thread. Spinning still keeps the deadline.
            context.waker().wake_by_ref();
        }
        Poll::Pending
    }
}

impl Drop for Timer<'_> {
    fn drop(&mut self) {
        let Some(id) = self.id else { return };
        let removed = locked(&self.runtime.schedule).timers.remove(&id);
        drop(removed);
        if self.runtime.threads.is_winding_down() {
            self.runtime.changed.notify_one();
        }
    }
}
