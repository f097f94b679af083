//! At an interactive shell, on a real pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::FromRawFd;
use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::thread;

use lock_harness::{PATIENCE, Process, Server, wait_until};
use nix::pty::openpty;
use nix::unistd::Pid;

use crate::support::{BINARY, has_terminal, state};

const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";

struct Shell {
    keyboard: File,
    output: Receiver<Vec<u8>>,
    screen: String,
    server: Server,
    _bash: Process,
}

impl Shell {
    fn start() -> Self {
        let (server, pty) = (Server::start(), openpty(None, None).unwrap());
        // SAFETY: both descriptors are new, and nothing else owns them.
        let [keyboard, tty] = [pty.master, pty.slave].map(|fd| unsafe { File::from_raw_fd(fd) }.try_clone().unwrap());
        let mut bash = Command::new("setsid");
        bash.args(["--ctty", "bash", "--norc", "--noediting", "+o", "history", "-i"]);
        bash.envs([("PS1", "prompt> "), ("REDIS_URL", &server.url()), ("RL", BINARY)]);
        let bash = Process::spawn(bash.stdin(tty.try_clone().unwrap()).stdout(tty.try_clone().unwrap()).stderr(tty));
        let (mut reader, (sender, output)) = (keyboard.try_clone().unwrap(), mpsc::channel());
        thread::spawn(move || {
            let mut buffer = [0; 1024];
            while reader.read(&mut buffer).is_ok_and(|len| len > 0 && sender.send(buffer[..len].to_vec()).is_ok()) {}
        });
        let mut shell = Self { keyboard, output, screen: String::new(), server, _bash: bash };
        shell.enter("stty -echo; echo $((6 * 7))");
        shell.expect("42\r\nprompt> ");
        shell
    }

    fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    fn enter(&mut self, line: &str) {
        self.press(&format!("{line}\n"));
    }

    /// Returns what came before it.
    #[track_caller]
    fn expect(&mut self, text: &str) -> String {
        while !self.screen.contains(text) {
            let Ok(bytes) = self.output.recv_timeout(PATIENCE) else { panic!("no {text:?} in {:?}", self.screen) };
            self.screen += &String::from_utf8_lossy(&bytes);
        }
        let (before, after) =
            self.screen.split_once(text).map(|(before, after)| (before.into(), after.into())).unwrap();
        self.screen = after;
        before
    }

    #[track_caller]
    fn expect_pid(&mut self) -> Pid {
        self.expect("pid ");
        Pid::from_raw(self.expect("\r\n").parse().unwrap())
    }

    /// Returns what came before the prompt.
    #[track_caller]
    fn expect_status(&mut self, status: u8) -> String {
        let before = self.expect("prompt> ");
        self.enter("echo $?");
        assert_eq!(self.expect("\r\nprompt> "), status.to_string(), "after {before:?}");
        before
    }
}

#[test]
fn the_command_is_in_the_foreground_and_a_script_gets_the_terminal_back() {
    let mut shell = Shell::start();
    let job = r#"read -r _ _ _ _ group _ _ foreground _ </proc/$$/stat; [ $group = $foreground ] && read -r x && echo got $x"#;
    shell.enter(&format!("job='{job}' sh -c '$RL k sh -c \"$job\"; $RL k /no/such/file; read -r y; echo then $y'"));
    shell.enter("one");
    shell.expect("got one");
    shell.enter("two");
    shell.expect("then two");
    shell.expect_status(0);
}

#[test]
fn ctrl_c_ends_the_command_and_the_script_that_ran_it() {
    let mut shell = Shell::start();
    for redirection in ["", "</dev/null"] {
        shell.enter(&format!("bash -c '$RL k sh -c \"echo ready; exec sleep 100\" {redirection}; echo went on'"));
        shell.expect("ready");
        shell.press(CTRL_C);
        assert!(!shell.expect_status(130).contains("went on"));
        shell.server.conn().expect("EXISTS k", "0");
    }
}

#[test]
fn a_command_that_handles_ctrl_c_gets_it_once_and_keeps_the_lock() {
    let mut shell = Shell::start();
    shell.enter("$RL k bash -c 'trap \"echo caught\" INT; echo ready; until read -r -t 0.05; do :; done'");
    shell.expect("ready");
    shell.press(CTRL_C);
    shell.expect("caught");
    shell.server.conn().expect("EXISTS k", "1");
    shell.enter("");
    assert!(!shell.expect_status(0).contains("caught"));
}

#[test]
fn ctrl_z_suspends_the_job_and_fg_continues_it() {
    let mut shell = Shell::start();
    for pipe in ["", "| cat"] {
        shell.enter(&format!("$RL k sh -c 'echo pid $$; read -r x; echo got $x' {pipe}"));
        let job = shell.expect_pid();
        // As under a shell's fg, a Ctrl-Z is lost between a job's getting the terminal and its being continued.
        wait_until("the job reads the terminal", || has_terminal(job) && state(job) == Some('S'));
        shell.press(CTRL_Z);
        shell.expect("Stopped");
        shell.expect("prompt> ");
        assert_eq!(state(job), Some('T'));
        shell.enter("fg");
        wait_until("the job runs again", || state(job) != Some('T'));
        shell.enter("input");
        shell.expect("got input");
        shell.expect_status(0);
    }
}

#[test]
fn ctrl_z_suspends_a_pipeline_whose_job_asks_for_the_terminal_just_then() {
    let mut shell = Shell::start();
    let job = "trap go=1 TSTP; echo ready; until [ $go ]; do :; done; read -r x; echo got $x";
    shell.enter(&format!("$RL k sh -c '{job}' | cat"));
    shell.expect("ready");
    shell.press(CTRL_Z);
    shell.expect("Stopped");
    shell.expect("prompt> ");
    shell.enter("fg");
    shell.expect("| cat\r\n");
    shell.enter("input");
    shell.expect("got input");
}

#[test]
fn a_job_that_is_suspended_past_its_lease_does_not_run_again() {
    let mut shell = Shell::start();
    shell.enter("$RL --lease 5 k sh -c 'trap \"\" TERM; echo pid $$; exec sleep 100'");
    let job = shell.expect_pid();
    shell.press(CTRL_Z);
    shell.expect("prompt> ");
    shell.server.conn().int("LOCK.ACQUIRE k rival 600000 BLOCK 0");
    assert_eq!(state(job), None);
    shell.enter("fg");
    assert!(shell.expect_status(75).contains("was lost"));
}

#[test]
fn a_background_job_that_reads_is_stopped_until_fg() {
    let mut shell = Shell::start();
    shell.enter("set -b; $RL k sh -c 'read -r x; echo got $x' &");
    shell.expect("Stopped");
    shell.enter("fg");
    shell.expect("echo got $x'\r\n");
    shell.enter("input");
    shell.expect("got input");
}

#[test]
fn a_pager_keeps_the_terminal() {
    let mut shell = Shell::start();
    shell.enter("$RL k sh -c 'while echo line; do sleep 0.05; done' | sh -c 'read -r _; echo more; read -r x </dev/tty; echo got $x'");
    shell.expect("more");
    shell.enter("key");
    shell.expect("got key");
    assert!(!shell.expect_status(0).contains("Stopped"));
}

#[test]
fn a_command_substitution_can_prompt() {
    let mut shell = Shell::start();
    shell.enter("echo got $($RL k sh -c 'echo ask >&2; read -r x; echo $x')");
    shell.expect("ask");
    shell.enter("secret");
    assert!(shell.expect_status(0).contains("got secret"));
}

#[test]
fn a_long_wait_says_who_holds_the_lock() {
    let mut shell = Shell::start();
    let mut c = shell.server.conn();
    c.int("LOCK.ACQUIRE k web-3:17:\x1b[2J 600000");
    shell.enter("$RL k true");
    shell.expect(r#"waiting for "k", held by web-3:17:\u{1b}[2J"#);
    shell.press(CTRL_C);
    shell.expect_status(130);
    assert_eq!(c.info("lock_waiters"), "0");
    shell.enter("$RL -w 1.5 k true 2>&1 | cat");
    assert_eq!(shell.expect_status(0), "", "only a terminal is told");
}
