use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, OnceLock};

pub fn project_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("the harness is two levels down")
}

/// `LOCK_MODULE`, or else the release build, brought up to date.
pub fn module_path() -> &'static Path {
    static PATH: OnceLock<PathBuf> = OnceLock::new();
    PATH.get_or_init(|| {
        env::var_os("LOCK_MODULE")
            .map(PathBuf::from)
            .unwrap_or_else(|| output(Command::new("make").args(["--silent", "--no-print-directory", "module-path"])))
    })
}

/// `REDIS_SERVER`, or else the server that `make run` uses.
pub fn server_binary() -> &'static Path {
    static PATH: OnceLock<PathBuf> = OnceLock::new();
    PATH.get_or_init(|| output(&mut Command::new(project_root().join("scripts/server"))))
}

/// Has scripts/need check or install a prerequisite. `make test` has only `cli`, so a test that needs another must be
/// marked `#[ignore = "needs ..."]`, which leaves it to `make test-all`.
#[track_caller]
pub fn need(name: &'static str) {
    static PRESENT: Mutex<Vec<&str>> = Mutex::new(Vec::new());
    let runs_ignored = env::args().any(|argument| argument == "--ignored" || argument == "--include-ignored");
    assert!(name == "cli" || runs_ignored, "mark this test #[ignore = \"needs {name}\"]");
    let mut present = PRESENT.lock().expect("scripts/need has not failed");
    if !present.contains(&name) {
        output(Command::new(project_root().join("scripts/need")).arg(name));
        present.push(name);
    }
}

fn output(command: &mut Command) -> PathBuf {
    let output =
        command.current_dir(project_root()).stderr(Stdio::inherit()).output().expect("a set-up command starts");
    assert!(output.status.success(), "{command:?} failed");
    String::from_utf8_lossy(&output.stdout).trim_end().into()
}
