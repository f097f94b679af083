//! scripts/need, in a copy of the project whose PATH has stand-ins for every program that it judges or installs with.

use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use lock_harness::project_root;
use tempfile::TempDir;

const TOOLS: &str = "bash cat chmod cmp cp dirname basename env ln mkdir mktemp readlink rm sed sort tr";

struct Machine {
    dir: TempDir,
    env: Vec<(&'static str, String)>,
}

fn real(program: &str) -> PathBuf {
    let path = env::var_os("PATH").unwrap();
    env::split_paths(&path).map(|dir| dir.join(program)).find(|path| path.is_file()).expect(program)
}

impl Machine {
    /// Its PATH is `first` and then `bin`, after what a make within a make puts in front.
    fn new() -> Self {
        let machine = Self { dir: TempDir::new().unwrap(), env: vec![] };
        ["first", "bin"].iter().for_each(|dir| fs::create_dir(machine.path(dir)).unwrap());
        let files = ["scripts", "Cargo.toml"].map(|name| project_root().join(name));
        assert!(Command::new("cp").arg("-R").args(files).arg(machine.dir.path()).status().unwrap().success());
        TOOLS.split(' ').for_each(|tool| symlink(real(tool), machine.path("bin").join(tool)).unwrap());
        machine.script("bin/sudo", r#"exec "$@""#);
        machine
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Written by a child, since a file that a thread of this process has open for writing cannot be run.
    fn script(&self, name: &str, body: &str) {
        let write = r##"mkdir -p "$(dirname "$0")" && printf '#!/usr/bin/env bash\n%s\n' "$1" >"$0""##;
        assert!(Command::new("bash").args(["-c", write]).arg(self.path(name)).arg(body).status().unwrap().success());
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }

    fn program(&self, name: &str, version: &str) {
        self.script(name, &format!("echo '{version}'"));
    }

    /// An install notes its packages in `installed`, and brings whatever is in `archive`.
    fn with_apt(self) -> Self {
        self.script(
            "bin/apt-get",
            r#"[[ $1 == update ]] || { echo "${*:5}" >>installed; cp archive/* bin 2>/dev/null; true; }"#,
        );
        self
    }

    fn with_a_compiler(self) -> Self {
        self.script("bin/cc", &format!("PATH='{}' exec cc \"$@\"", env::var("PATH").unwrap()));
        self.program("bin/cargo", "cargo 1.100.0 (f2d3ce0bd 2026-03-21)");
        self.program("bin/rustc", "rustc 1.100.0");
        self
    }

    fn installed(&self) -> String {
        fs::read_to_string(self.path("installed")).unwrap_or_default()
    }

    fn run(&self, script: &str, arguments: &[&str]) -> Result<String, String> {
        let path = env::join_paths(["target/bin", "target/bin", "first", "bin"].map(|dir| self.path(dir))).unwrap();
        let mut command = Command::new(self.path("scripts").join(script));
        command.args(arguments).current_dir(self.dir.path()).env_clear().env("PATH", path).envs(self.env.clone());
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }

    #[track_caller]
    fn has(&self, need: &str) {
        assert_eq!(self.run("need", &[need]), Ok(String::new()));
    }

    /// It fails, and besides saying what it installs, prints one line.
    #[track_caller]
    fn is_told(&self, need: &str, cure: &str) {
        let errors = self.run("need", &[need]).expect_err("the check fails");
        let lines: Vec<&str> = errors.lines().filter(|line| !line.starts_with("Installing")).collect();
        assert!(matches!(lines[..], [line] if line.contains(cure)), "{errors}");
    }

    #[track_caller]
    fn assert_chose(&self, name: &str, path: &str) {
        assert_eq!(fs::read_link(self.path("target/bin").join(name)).unwrap(), self.path(path));
    }

    /// A library that has libclang's functions, and whose parser reports this many errors.
    fn libclang(&self, name: &str, is_recent: bool, errors: u32) {
        let recent = if is_recent { "void clang_Cursor_isAnonymousRecordDecl(void) {}" } else { "" };
        let source = format!(
            "{recent} void *clang_createIndex(void) {{ return 0; }} char *clang_parseTranslationUnit(void) {{ return \"\"; }}
            unsigned clang_getNumDiagnostics(void) {{ return {errors}; }}"
        );
        fs::write(self.path("library.c"), source).unwrap();
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        let mut build = Command::new("cc");
        build.args(["-shared", "-fPIC", "library.c", "-o", name]).current_dir(self.dir.path());
        assert!(build.status().unwrap().success());
    }
}

#[test]
fn a_missing_old_or_broken_rust_gets_its_cure() {
    let machine = Machine::new();
    machine.is_told("build", "https://rustup.rs");
    let machine = machine.with_a_compiler();
    // Debian 12's own, a version that sorts high as text, and rustup without a toolchain.
    for (program, body) in [("rustc", "echo rustc 1.63.0"), ("cargo", "echo cargo 1.9.0"), ("cargo", "exit 1")] {
        machine.script(&format!("first/{program}"), body);
        machine.is_told("build", "rustup update");
        fs::remove_file(machine.path("first").join(program)).unwrap();
    }
}

#[test]
fn the_oldest_rust_that_passes_is_enough_for_every_locked_dependency() {
    let mut tree = Command::new(env!("CARGO"));
    tree.args(["metadata", "--locked", "--format-version=1", "--filter-platform=x86_64-unknown-linux-gnu"]);
    let metadata = String::from_utf8(tree.current_dir(project_root()).output().unwrap().stdout).unwrap();
    let minor = |version: &str| version.split(['.', '"']).nth(1).unwrap().parse::<u32>().unwrap();
    let needed = metadata.split(r#""rust_version":""#).skip(1).map(minor).max();
    assert_eq!(needed, Some(minor(env!("CARGO_PKG_RUST_VERSION"))), "raise rust-version, and the README's");
}

#[test]
fn a_compiler_that_cannot_build_a_program_is_installed_or_named() {
    let machine = Machine::new();
    machine.script("bin/cc", "exit 1");
    machine.is_told("cc", "Debian packages: gcc libc6-dev");
    let machine = machine.with_apt();
    machine.script("archive/cc", "exit 0");
    machine.has("cc");
    assert_eq!(machine.installed(), "gcc libc6-dev\n");
}

#[test]
fn only_a_libclang_that_bindgen_can_use_passes() {
    let mut machine = Machine::new().with_a_compiler();
    machine.libclang("decoy/libclang-cpp.so.14", true, 0);
    machine.libclang("old/libclang.so.7", false, 0);
    machine.libclang("headless/libclang-14.so.1", true, 1);
    machine.libclang("shadowed/libclang-14.so.1", true, 0);
    machine.libclang("shadowed/libclang-16.so.1", true, 1);
    machine.script("damaged/libclang.so", "");
    for dir in ["decoy", "old", "headless", "shadowed", "damaged", "missing"] {
        machine.env = vec![("LIBCLANG_PATH", machine.path(dir).display().to_string())];
        machine.is_told("build", "LIBCLANG_PATH has no libclang");
    }
    machine.libclang("decoy/libclang-14.so.1", true, 0);
    for path in ["decoy", "shadowed/libclang-14.so.1"] {
        machine.env = vec![("LIBCLANG_PATH", machine.path(path).display().to_string())];
        machine.has("build");
    }
}

#[test]
fn the_libclang_that_bindgen_would_take_gets_its_own_headers() {
    let mut machine = Machine::new().with_a_compiler().with_apt();
    machine.libclang("lib/libclang-999.so.1", true, 1);
    machine.env = vec![("LIBRARY_PATH", machine.path("lib").display().to_string())];
    machine.is_told("build", "set LIBCLANG_PATH");
    assert_eq!(machine.installed(), "libclang-999-dev\n");
}

#[test]
fn an_old_server_is_passed_over_for_one_that_is_there_or_can_be_installed() {
    let machine = Machine::new().with_apt();
    machine.program("first/redis-server", "Redis server v=7.0.4 sha=00000000:0 malloc=jemalloc-5.3.0");
    machine.program("archive/redis-check-rdb", "redis-check-rdb 6.0.16");
    machine.is_told("server", "REDIS_SERVER=$(scripts/server redis-server=8.8)");

    machine.program("archive/redis-check-rdb", "redis-check-rdb 7.0.15");
    assert_eq!(machine.run("server", &[]), Ok(format!("{}\n", machine.path("target/bin/redis-server").display())));
    machine.assert_chose("redis-server", "bin/redis-check-rdb");

    machine.program("bin/valkey-server", "Valkey server v=9.1.0");
    machine.has("server");
    machine.assert_chose("redis-server", "bin/valkey-server");

    machine.program("first/redis-server", "Redis server v=10.0.0");
    assert_eq!(machine.run("server", &[]), Ok(format!("{}\n", machine.path("first/redis-server").display())));
    assert_eq!(machine.installed(), "redis-tools\nredis-tools\n");
}

#[test]
fn a_server_that_the_user_names_is_checked_and_never_replaced() {
    let mut machine = Machine::new().with_apt();
    machine.env = vec![("REDIS_SERVER", "mine".into())];
    machine.is_told("server", "REDIS_SERVER=mine is not a program");
    machine.program("bin/mine", "Redis server v=7.0.5");
    machine.is_told("server", "Redis 7.0.6 or later");
    machine.program("bin/mine", "Redis server v=7.0.6");
    machine.has("server");
    assert_eq!(machine.installed(), "");
}

#[test]
fn a_redis_cli_without_e_is_passed_over() {
    let machine = Machine::new().with_apt();
    machine.program("first/redis-cli", "redis-cli 6.0.16");
    machine.is_told("cli", "redis-cli 6.2 or later");
    machine.program("archive/redis-cli", "redis-cli 7.0.15");
    machine.has("cli");
    machine.assert_chose("redis-cli", "bin/redis-cli");
}

#[test]
fn a_port_that_is_taken_or_is_none_gets_its_cure() {
    let mut machine = Machine::new();
    let port = lock_harness::free_port();
    machine.env = vec![("PORT", port.to_string())];
    machine.has("port");
    let _listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
    machine.is_told("port", &format!("Port {port} is taken: stop what listens there, or add PORT="));
    for port in ["", "0", "65536", "080", "http"] {
        machine.env = vec![("PORT", port.into())];
        machine.is_told("port", "1 to 65535");
    }
}

/// A Python whose venvs are copies of it, and which notes what else it is asked to run.
fn python(version: &str, has_venv: bool) -> String {
    format!(
        r#"case "$*" in
        --version) echo Python {version} ;;
        -c*) {has_venv} ;;
        "-m venv"*) rm -rf "$4" && mkdir -p "$4/bin" && cp "$0" "$4/bin/python" ;;
        "-m pip"*) echo "pip {version}" >>installed ;;
        *conda_install.py*) echo "$3" >>installed && mkdir -p "$2/bin" && cp conda/* "$2/bin" ;;
        esac"#
    )
}

#[test]
fn an_old_python_or_one_without_venv_is_passed_over() {
    let machine = Machine::new().with_apt();
    machine.script("first/python3", &python("3.9.2", true));
    machine.script("bin/python3", &python("3.11.2", false));
    machine.is_told("python", "Python 3.11 or later");

    machine.script("archive/python3", &python("3.11.2", true));
    machine.has("python");
    machine.has("python");
    assert_eq!(machine.installed(), "python3-venv\npython3-venv\npip 3.11.2\n");

    // As after an upgrade of the system.
    fs::remove_file(machine.path("target/python/bin/python")).unwrap();
    machine.script("bin/python3", &python("3.13.5", true));
    machine.has("python");
    assert!(machine.installed().ends_with("pip 3.13.5\n"));
}

#[test]
fn an_old_node_gives_way_to_one_under_target() {
    let machine = Machine::new();
    machine.script("bin/python3", &python("3.11.2", true));
    for (dir, version) in [("bin", "v18.19.0"), ("conda", "v22.22.3")] {
        machine.program(&format!("{dir}/node"), version);
        machine.script(&format!("{dir}/npm"), r#"echo "npm on $(node --version)" >>installed"#);
    }
    fs::create_dir_all(machine.path("clients/node/node_modules")).unwrap();
    fs::write(machine.path("clients/node/package-lock.json"), "{}").unwrap();
    // `cp` copies the files, and then fails.
    fs::create_dir(machine.path("conda/directory")).unwrap();
    assert!(machine.run("need", &["node-client"]).unwrap_err().contains("Could not install nodejs=22"));
    fs::remove_dir(machine.path("conda/directory")).unwrap();
    machine.has("node-client");
    machine.has("node-client");
    machine.assert_chose("node", "target/tools/nodejs/bin/node");
    assert_eq!(machine.installed(), "pip 3.11.2\nnodejs=22\nnodejs=22\nnpm on v22.22.3\n");
}

#[test]
fn an_old_go_gives_way_to_one_under_target() {
    let machine = Machine::new();
    machine.script("bin/python3", &python("3.11.2", true));
    machine.program("bin/go", "go version go1.19.8 linux/amd64");
    machine.program("conda/go", "go version go1.26.3 linux/amd64");
    machine.has("go");
    machine.has("go");
    machine.assert_chose("go", "target/tools/go/bin/go");
    assert_eq!(machine.installed(), "pip 3.11.2\ngo-nocgo=1.26\n");
}

#[test]
fn the_monitoring_programs_are_unpacked_and_never_installed() {
    let machine = Machine::new();
    machine.is_told("monitoring", "on the PATH: prometheus-redis-exporter");
    // As on a new system, nothing can be downloaded before the first update.
    let root = machine.dir.path().display();
    machine.script(
        "bin/apt-get",
        &format!(r#"echo "$1" >>'{root}/installed'; [[ $1 == update ]] && : >'{root}/lists'; [[ -e '{root}/lists' ]]"#),
    );
    machine.script("bin/dpkg-deb", &format!(r#"mkdir -p "$3/usr/bin" && cp '{root}'/archive/* "$3/usr/bin""#));
    machine.program("archive/prometheus-redis-exporter", "1.45.0");
    machine.is_told("monitoring", "promtool does not run");
    assert_eq!(machine.installed(), "download\nupdate\ndownload\ndownload\n");

    machine.program("first/promtool", "3.0.0");
    machine.has("monitoring");
    machine.assert_chose("redis_exporter", "target/tools/monitoring/usr/bin/prometheus-redis-exporter");
    assert_eq!(machine.installed().lines().count(), 4);
}
