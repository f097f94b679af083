use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::{env, fs, thread};

use lock_harness::{Conn, PATIENCE, Process, need, project_root, wait_until};

/// A program at the project's root, which finds the programs that scripts/need has chosen.
fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    let path = format!("{}:{}", project_root().join("target/bin").display(), env::var("PATH").unwrap());
    command.current_dir(project_root()).env("PATH", path);
    command
}

/// A Python program of `drivers`, which finds the Python library and the server at `port`.
pub fn driver(file: &str, port: u16) -> Command {
    need("python");
    let mut command = command(project_root().join("target/python/bin/python"));
    command.arg(format!("tests/adoption/drivers/{file}")).env("REDIS_PORT", port.to_string());
    command.env("PYTHONPATH", "clients/python/src").env("PYTHONDONTWRITEBYTECODE", "1");
    command
}

/// Runs lines from the docs, against `port` in place of the one that they name.
pub fn shell(script: &str, port: u16) -> Command {
    need("cli");
    let mut command = command("bash");
    command.arg("-c").arg(script.replace("-p 6400", &format!("-p {port}")));
    command
}

/// The code blocks in one language under a heading of a page in docs/.
pub fn blocks(page: &str, heading: &str, language: &str) -> Vec<String> {
    let text = fs::read_to_string(project_root().join("docs").join(page)).unwrap();
    let (_, rest) = text.split_once(&format!("# {heading}\n")).unwrap_or_else(|| panic!("{page} lacks {heading}"));
    let section = rest.split("\n## ").next().unwrap();
    let opening = format!("```{language}\n");
    let found: Vec<String> =
        section.split(&opening).skip(1).map(|block| block.split("```").next().unwrap().into()).collect();
    assert!(!found.is_empty(), "{heading} in {page} has no {language} block");
    found
}

/// A running program that is talked to in lines.
pub struct Caller {
    process: Process,
    lines: Receiver<String>,
}

impl Caller {
    pub fn start(command: &mut Command) -> Self {
        let mut process = Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        let (output, (sender, lines)) = (BufReader::new(process.0.stdout.take().unwrap()), channel());
        thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Self { process, lines }
    }

    #[track_caller]
    pub fn send(&mut self, line: &str) {
        writeln!(self.process.0.stdin.as_ref().unwrap(), "{line}").expect("the program takes input");
    }

    #[track_caller]
    pub fn read(&mut self) -> String {
        self.lines.recv_timeout(PATIENCE).expect("the program prints a line")
    }

    #[track_caller]
    pub fn ask(&mut self, line: &str) -> String {
        self.send(line);
        self.read()
    }

    #[track_caller]
    pub fn expect(&mut self, line: &str, answer: &str) {
        assert_eq!(self.ask(line), answer, "the answer to {line}");
    }

    #[track_caller]
    pub fn fails(&mut self, line: &str, words: &str) {
        let answer = self.ask(line);
        assert!(answer.starts_with("failed") && answer.contains(words), "{line} gave {answer}");
    }

    /// To it alone, not to its children.
    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.process.0.id());
        assert!(Command::new("bash").args(["-c", &kill]).status().unwrap().success());
    }

    /// Ends its input. Returns its exit code and the lines that were not read.
    pub fn finish(mut self) -> (i32, Vec<String>) {
        drop(self.process.0.stdin.take());
        wait_until("the program exits", || self.process.has_exited());
        (self.process.0.wait().unwrap().code().expect("no signal ended it"), self.lines.iter().collect())
    }
}

pub const FREE: &str = "[mode, free, waiters, 0, holders, [], holder_count, 0, permits_in_use, 0, queue, []]";

#[track_caller]
pub fn wait_for_waiters(conn: &mut Conn, key: &str, count: usize) {
    let (info, waiters) = (format!("LOCK.INFO {key}"), format!("waiters, {count},"));
    wait_until(&format!("{key} has {count} waiters"), || conn.run(&info).contains(&waiters));
}

/// How often the server has run a command.
pub fn calls(conn: &mut Conn, command: &str) -> u64 {
    let stats = conn.run("INFO commandstats").to_lowercase();
    let Some((_, rest)) = stats.split_once(&format!("cmdstat_{command}:calls=")) else { return 0 };
    rest.split(',').next().unwrap().parse().unwrap()
}

#[track_caller]
pub fn wait_for_more_calls(conn: &mut Conn, command: &str, count: u64) {
    let goal = calls(conn, command) + count;
    wait_until(&format!("{command} has run {count} more times"), || calls(conn, command) >= goal);
}
