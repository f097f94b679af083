//! All of a client's threads. They start when there is work, and end when there has been none for a while.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::locked;

const LINGER: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Threads {
    staff: Mutex<Staff>,
    has_work: Condvar,
    is_winding_down: AtomicBool,
}

#[derive(Default)]
struct Staff {
    work: VecDeque<Box<dyn FnOnce() + Send>>,
    /// Threads that will look for work before they end.
    free: usize,
    hired: Vec<JoinHandle<()>>,
}

impl Threads {
    /// If the system gives no thread, the work waits for the next one that is free.
    pub fn run(self: &Arc<Self>, work: impl FnOnce() + Send + 'static) {
        locked(&self.staff).work.push_back(Box::new(work));
        self.has_work.notify_one();
        self.hire();
    }

    /// Returns whether all the work that waits has a thread.
    pub(super) fn hire(self: &Arc<Self>) -> bool {
        let mut staff = locked(&self.staff);
        while staff.free < staff.work.len() {
            let threads = self.clone();
            let Ok(thread) = thread::Builder::new().name("redis-lock".into()).spawn(move || threads.serve()) else {
                return false;
            };
            staff.hired.retain(|thread| !thread.is_finished());
            staff.hired.push(thread);
            staff.free += 1;
        }
        true
    }

    pub(super) fn wind_down(&self) {
        let _staff = locked(&self.staff);
        self.is_winding_down.store(true, SeqCst);
        self.has_work.notify_all();
    }

    pub fn is_winding_down(&self) -> bool {
        self.is_winding_down.load(SeqCst)
    }

    pub fn have_ended(&self) -> bool {
        let mut staff = locked(&self.staff);
        staff.hired.extract_if(.., |thread| thread.is_finished()).for_each(|thread| drop(thread.join()));
        staff.hired.is_empty()
    }

    fn serve(&self) {
        let mut staff = locked(&self.staff);
        loop {
            let is_idle = |staff: &mut Staff| staff.work.is_empty() && !self.is_winding_down();
            staff = self.has_work.wait_timeout_while(staff, LINGER, is_idle).unwrap_or_else(PoisonError::into_inner).0;
            staff.free -= 1;
            let Some(work) = staff.work.pop_front() else { return };
            drop(staff);
            // A user's own source may panic. The hook has reported it, and the calls that it had time out.
            let _ = catch_unwind(AssertUnwindSafe(work));
            staff = locked(&self.staff);
            staff.free += 1;
        }
    }
}
