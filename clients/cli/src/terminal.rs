//! The controlling terminal, which only one process group at a time can read.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};

#[derive(Clone)]
pub struct Terminal(Option<Arc<File>>);

impl Terminal {
    /// Cron and services have none, and then nobody ever has it.
    pub fn open() -> Self {
        Self(File::open("/dev/tty").ok().map(Arc::new))
    }

    pub fn is_with(&self, group: Pid) -> bool {
        self.0.as_ref().is_some_and(|file| tcgetpgrp(file.as_raw_fd()) == Ok(group))
    }

    pub fn is_ours(&self) -> bool {
        self.is_with(getpgrp())
    }

    /// The caller has SIGTTOU blocked or ignored, so this also works from the background.
    pub fn give_to(&self, group: Pid) {
        // It fails after a hang-up, when there is nothing left to give.
        self.0.as_ref().map(|file| tcsetpgrp(file.as_raw_fd(), group));
    }

    /// Says whether the group had it.
    pub fn take_from(&self, group: Pid) -> bool {
        let had_it = self.is_with(group);
        if had_it {
            self.give_to(getpgrp());
        }
        had_it
    }
}
