//! A client's own thread, which runs all of its I/O and timers.

use std::io;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError, mpsc};
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

const THREAD_NAME: &str = "redis-lock";
/// They only resolve names and settings.
const HELPER_THREADS: usize = 4;

/// The thread starts at first use, and ends with all of its tasks when this is dropped.
#[derive(Default)]
pub(crate) struct Runtime {
    thread: OnceLock<(Handle, oneshot::Sender<()>)>,
    starting: Mutex<()>,
    pub closing: CancellationToken,
    /// What closing waits for: acquisitions, releases and cancellations.
    pub pending: TaskTracker,
}

impl Runtime {
    /// It must have succeeded once before anything is spawned.
    pub fn start(&self) -> io::Result<()> {
        let _starting = locked(&self.starting);
        if self.thread.get().is_none() {
            let ((stop, stopped), (report, started)) = (oneshot::channel(), mpsc::channel());
            // Built on its own thread, since tokio does not let a caller's task drop a runtime.
            spawn_thread(move || {
                let mut builder = Builder::new_current_thread();
                let runtime =
                    builder.enable_all().thread_name(THREAD_NAME).max_blocking_threads(HELPER_THREADS).build();
                let _ = match runtime {
                    Ok(runtime) => report.send(Ok(runtime.handle().clone())).map(|()| _ = runtime.block_on(stopped)),
                    Err(error) => report.send(Err(error)),
                };
            })?;
            let handle = started.recv().map_err(io::Error::other)??;
            self.thread.get_or_init(|| (handle, stop));
        }
        Ok(())
    }

    pub fn handle(&self) -> &Handle {
        &self.thread.get().expect("the runtime was started").0
    }

    /// The task is cancelled when its handle is dropped.
    pub fn spawn<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> AbortOnDropHandle<T> {
        AbortOnDropHandle::new(self.handle().spawn(task))
    }

    /// Runs a task on the thread. Any executor can await it, and dropping the future cancels it.
    pub fn run<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &self,
        task: F,
    ) -> impl Future<Output = T> + use<T, F> {
        let task = self.spawn(task);
        async { task.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())) }
    }

    /// Runs a release or a cancellation, which nobody has to await. Closing leaves it only `grace` more.
    pub fn clean_up(&self, grace: Duration, task: impl Future<Output = ()> + Send + 'static) {
        // Boxed, since it has kilobytes, which each layer around it would copy.
        let (closing, task) = (self.closing.clone(), Box::pin(task));
        let limited = async move {
            tokio::select! {
                biased;
                () = task => {}
                () = async { closing.cancelled().await; tokio::time::sleep(grace).await } => {}
            }
        };
        self.pending.spawn_on(limited, self.handle());
    }
}

pub(crate) fn spawn_thread(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    std::thread::Builder::new().name(THREAD_NAME.into()).spawn(work).map(drop)
}

/// For the blocking face. It also works inside a caller's tokio task, whose budget it must not wait for.
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    pollster::block_on(tokio::task::unconstrained(future))
}

/// Gives `None` if the deadline comes first.
pub(crate) async fn before<T>(deadline: Instant, future: impl Future<Output = T>) -> Option<T> {
    tokio::time::timeout_at(deadline.into(), future).await.ok()
}

/// No critical section here leaves its data half changed.
pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Random pauses that grow from about 1 ms.
#[derive(Default)]
pub(crate) struct Backoff(Duration);

impl Backoff {
    /// Well under the second for which a mailbox outlives its connection.
    const LONGEST: Duration = Duration::from_millis(400);

    pub fn next(&mut self) -> Duration {
        self.0 = (self.0 * 2).clamp(Duration::from_millis(1), Self::LONGEST);
        self.0.mul_f64(0.25 + 0.75 * fastrand::f64())
    }

    pub async fn pause(&mut self) {
        tokio::time::sleep(self.next()).await;
    }
}
