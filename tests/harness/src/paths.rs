use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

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

fn output(command: &mut Command) -> PathBuf {
    let output =
        command.current_dir(project_root()).stderr(Stdio::inherit()).output().expect("a set-up command starts");
    assert!(output.status.success(), "{command:?} failed");
    String::from_utf8_lossy(&output.stdout).trim_end().into()
}
