//! Each hold is a run of the redis-lock that the argument names, and its work is a shell that takes orders.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{LazyLock, Mutex};
use std::{env, iter, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

/// It only reports SIGTERM, so it is running, and says so, until it gets SIGKILL or an exit status.
const WORK: &str = r#"
trap '' HUP
trap 'echo lost; trapped=1' TERM
echo "$LOCK_FENCE"
while :; do
    if read -r order; then
        [ "$order" = check ] && echo running || exit "$order"
    else
        [ "$trapped" ] && trapped= || exit
    fi
done"#;
const WORK_FAILED: i32 = 3;

/// The requests that can still be cancelled: each one's process, once it has started, and whether it was cancelled.
static WAITS: LazyLock<Mutex<HashMap<u64, Wait>>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct Wait {
    process: Option<Pid>,
    is_cancelled: bool,
}

struct Hold {
    process: Child,
    lines: Receiver<String>,
    has_minimum: bool,
}

fn main() {
    let one_lock = "a run holds one lock";
    let no_calls = "the command talks to Redis by itself";
    let lacks = json!({
        "client": "each hold is a process", "nesting": one_lock, "keys": one_lock,
        "reentry": "a run inside a run is a new owner", "call": no_calls, "downgrade": no_calls,
        "limit": "there is no such flag", "fixed_ms": "there is no such flag", "label": "there is no such flag",
        "timeout_ms": "there is no such flag", "redlock": "there is no such flag", "wrong_client": "it takes a URL",
        "shutdown": "each hold is a process", "burst": "each hold is a process", "abandon": "a run ends with its command",
        "throw_on_loss": "a loss is a signal", "password_file": "it takes a URL", "discovery": "it takes a URL",
        "log": "its messages are in its replies",
    });
    println!("{}", json!({"lacks": lacks}));
    let (mut flags, mut owners) = (Vec::new(), HashMap::<String, Sender<Value>>::new());
    for line in io::stdin().lines() {
        let request: Value = serde_json::from_str(&line.expect("a line")).expect("a request");
        match request["op"].as_str().expect("an op") {
            "open" => flags = client_flags(&request),
            "cancel" => cancel(request["request"].as_u64().expect("an id")),
            "close" | "disconnect" => owners.clear(),
            op => {
                if op == "acquire" {
                    waits().insert(request["id"].as_u64().expect("an id"), Wait::default());
                }
                let owner = owners.entry(request["owner"].to_string()).or_insert_with(|| start_owner(flags.clone()));
                owner.send(request).expect("the owner is running");
                continue;
            }
        }
        reply(&request, json!({}));
    }
}

fn waits() -> std::sync::MutexGuard<'static, HashMap<u64, Wait>> {
    WAITS.lock().expect("no owner panics")
}

fn reply(request: &Value, mut fields: Value) {
    fields["id"] = request["id"].clone();
    println!("{fields}");
}

fn in_seconds(request: &Value, field: &str, flag: &str) -> Option<String> {
    request[field].as_f64().map(|millis| format!("{flag}={}", millis / 1000.0))
}

fn client_flags(open: &Value) -> Vec<String> {
    let login = open["username"].as_str().zip(open["password"].as_str());
    let login = login.map(|(user, password)| format!("{user}:{password}@")).unwrap_or_default();
    let ports = open["ports"].as_array().expect("ports");
    let urls: Vec<String> = ports.iter().map(|port| format!("redis://{login}127.0.0.1:{port}")).collect();
    let flags = [
        Some(format!("--url={}", urls.join(","))),
        (open["topology"] == "sentinel").then(|| "--sentinel=locks".into()),
        (open["topology"] == "cluster").then(|| "--cluster".into()),
        open["replicas"].as_u64().map(|replicas| format!("--replicas={replicas}")),
        in_seconds(open, "lease_ms", "--lease"),
    ];
    flags.into_iter().flatten().collect()
}

fn cancel(id: u64) {
    if let Some(wait) = waits().get_mut(&id) {
        wait.is_cancelled = true;
        wait.process.inspect(|process| kill(*process, Signal::SIGHUP).expect("it has not been reaped"));
    }
}

fn start_owner(flags: Vec<String>) -> Sender<Value> {
    let (sender, requests) = mpsc::channel::<Value>();
    thread::spawn(move || {
        let mut hold = None;
        for request in requests {
            let fields = match request["op"].as_str().expect("an op") {
                "acquire" => acquire(&flags, &request).map_or_else(
                    |failure| failure,
                    |(granted, fence)| {
                        hold = Some(granted);
                        json!({"fence": fence})
                    },
                ),
                "check" => json!({"valid": hold.as_mut().expect("a hold").is_running()}),
                "release" => hold.take().expect("a hold").end(if request["fail"] == true { WORK_FAILED } else { 0 }),
                op => panic!("{op} is declared as lacking"),
            };
            reply(&request, fields);
        }
    });
    sender
}

fn acquire(flags: &[String], request: &Value) -> Result<(Hold, u64), Value> {
    let terms = [
        in_seconds(request, "wait_ms", "--wait"),
        in_seconds(request, "min_hold_ms", "--min-hold"),
        in_seconds(request, "max_hold_ms", "--max-hold"),
        (request["shared"] == true).then(|| "--shared".into()),
        request["permits"].as_array().map(|pair| format!("--permits={}/{}", pair[0], pair[1])),
    ];
    let mut command = Command::new(env::args_os().nth(1).expect("the path of redis-lock"));
    command.args(flags).args(terms.into_iter().flatten()).args([
        request["key"].as_str().expect("a key"),
        "sh",
        "-c",
        WORK,
    ]);
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let (id, mut process) = (request["id"].as_u64().expect("an id"), piped.spawn().expect("redis-lock starts"));
    waits().entry(id).and_modify(|wait| wait.process = Some(Pid::from_raw(process.id() as i32)));
    if waits()[&id].is_cancelled {
        cancel(id);
    }

    let (output, (sender, lines)) = (BufReader::new(process.stdout.take().expect("it is piped")), mpsc::channel());
    thread::spawn(move || {
        let mut was_told = false;
        // A job that is killed before it can report SIGTERM has been told as well.
        for line in output.lines().map_while(Result::ok).chain(iter::once("lost".into())) {
            if line != "lost" {
                let _ = sender.send(line);
            } else if !std::mem::replace(&mut was_told, true) {
                println!("{}", json!({"lost": id}));
            }
        }
    });
    let (fence, hold) = (lines.recv(), Hold { process, lines, has_minimum: !request["min_hold_ms"].is_null() });
    waits().remove(&id);
    match fence {
        Ok(fence) => Ok((hold, fence.parse().expect("a fence"))),
        Err(_) => Err(hold.end(0)),
    }
}

impl Hold {
    fn order(&mut self, line: &str) {
        // The job may be dead.
        let _ = self.process.stdin.as_mut().expect("it is piped").write_all(format!("{line}\n").as_bytes());
    }

    fn is_running(&mut self) -> bool {
        self.order("check");
        self.lines.recv().is_ok()
    }

    fn end(mut self, status: i32) -> Value {
        self.order(&status.to_string());
        let mut message = String::new();
        self.process.stderr.take().expect("it is piped").read_to_string(&mut message).expect("text");
        let status = self.process.wait().expect("it is a child");
        let hang_up = Signal::SIGHUP as i32;
        let error = match status.code().or(status.signal().map(|signal| 128 + signal)) {
            // After a command that succeeded, a warning is its only way to say that a minimum hold was not set.
            Some(0) if message.is_empty() || !self.has_minimum => return json!({}),
            Some(1) => "busy",
            Some(75) => "lost",
            Some(WORK_FAILED) => "work",
            Some(status) if status == 128 + hang_up => "cancelled",
            _ => "failed",
        };
        json!({"error": error, "message": message})
    }
}
