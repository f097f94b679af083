use std::io::{BufRead, BufReader, Write};
use std::process::{Command, ExitStatus, Output, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::{fs, thread};

use lock_harness::{PATIENCE, Process, wait_until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

pub const BINARY: &str = env!("CARGO_BIN_EXE_redis-lock");

/// With these flags and key, split at spaces.
pub fn redis_lock(url: &str, words: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.env("REDIS_URL", url).args(words.split_whitespace()).stdin(Stdio::null());
    command
}

#[track_caller]
pub fn expect(command: &mut Command, status: i32, words: &str) -> Output {
    let output = command.output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(status), "{command:?} said: {message}");
    assert!(if words.is_empty() { message.is_empty() } else { message.contains(words) }, "{command:?} said: {message}");
    output
}

/// redis-lock, running a bash script whose input and output the test has.
pub struct Run {
    pub process: Process,
    lines: Receiver<String>,
}

impl Run {
    pub fn start(url: &str, words: &str, script: &str) -> Self {
        Self::of(redis_lock(url, words).args(["bash", "-c", script]))
    }

    pub fn of(command: &mut Command) -> Self {
        let mut process = Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        let (output, (sender, lines)) = (BufReader::new(process.0.stdout.take().unwrap()), mpsc::channel());
        thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Self { process, lines }
    }

    #[track_caller]
    pub fn line(&self) -> String {
        self.lines.recv_timeout(PATIENCE).expect("the job writes a line")
    }

    #[track_caller]
    pub fn pids(&self) -> Vec<Pid> {
        self.line().split(' ').map(|pid| Pid::from_raw(pid.parse().unwrap())).collect()
    }

    pub fn say(&mut self, line: &str) {
        writeln!(self.process.0.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.process.0.id() as i32)
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    #[track_caller]
    pub fn end(&mut self) -> ExitStatus {
        wait_until("redis-lock ends", || self.process.has_exited());
        self.process.0.try_wait().unwrap().unwrap()
    }
}

/// As ps shows it, or `None` if the process is gone or only waits to be reaped.
pub fn state(pid: Pid) -> Option<char> {
    stat_field(pid, 0)?.chars().next().filter(|state| !"ZX".contains(*state))
}

/// Whether the group that this process leads is in its terminal's foreground.
pub fn has_terminal(pid: Pid) -> bool {
    stat_field(pid, 5) == Some(pid.to_string())
}

/// Counted from the one after the program's name.
fn stat_field(pid: Pid, index: usize) -> Option<String> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.split(' ').nth(index).map(String::from)
}
