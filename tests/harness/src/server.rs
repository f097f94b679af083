use std::net::TcpListener;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{fs, thread};

use redis::InfoDict;
use tempfile::TempDir;

use crate::{Conn, Process, module_path, server_binary, text, wait_until};

/// Below the range that the kernel gives to outgoing connections, so that a port stays free across a restart.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    loop {
        let offset = std::process::id().wrapping_mul(997).wrapping_add(TAKEN.fetch_add(1, Ordering::Relaxed));
        let port = 12_000 + (offset % 20_000) as u16;
        if TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
}

/// One server in a directory of its own. Dropping it fails the test if it crashed.
pub struct Server {
    pub port: u16,
    pub process: Process,
    is_sentinel: bool,
    env: Vec<(String, String)>,
    wrapper: Vec<String>,
    dir: TempDir,
}

const BASE: &str = "bind 127.0.0.1\nlogfile server.log\ndir .\n";
const DATA_SERVER: &str = "save \"\"\nenable-debug-command yes\nrepl-diskless-sync-delay 0\n";

impl Server {
    pub fn start() -> Self {
        Self::with("")
    }

    /// With the module, and these lines of configuration.
    pub fn with(config: &str) -> Self {
        Self::with_files(config, |_| ())
    }

    /// `prepare` fills the server's directory first.
    pub fn with_files(config: &str, prepare: impl FnOnce(&Path)) -> Self {
        Self::with_env(config, &[], prepare)
    }

    /// `env` is added to the server's environment, also after a restart.
    pub fn with_env(config: &str, env: &[(&str, &str)], prepare: impl FnOnce(&Path)) -> Self {
        let config = format!("{DATA_SERVER}loadmodule \"{}\"\n{config}", module_path().display());
        Self::launch(&config, false, env, &[], prepare).unwrap_or_else(|log| panic!("the server did not start:\n{log}"))
    }

    /// Loads no module unless `config` does. The error is the server's output.
    pub fn try_start(config: &str, prepare: impl FnOnce(&Path)) -> Result<Self, String> {
        Self::launch(&format!("{DATA_SERVER}{config}"), false, &[], &[], prepare)
    }

    /// Inside `wrapper`, a program and its arguments, which must keep its process id as valgrind does. Loads no module
    /// unless `config` does.
    pub fn under(wrapper: &[&str], config: &str) -> Self {
        Self::launch(&format!("{DATA_SERVER}{config}"), false, &[], wrapper, |_| ())
            .unwrap_or_else(|log| panic!("the server did not start:\n{log}"))
    }

    pub(crate) fn sentinel(config: &str) -> Self {
        Self::launch(config, true, &[], &[], |_| ()).unwrap_or_else(|log| panic!("the Sentinel did not start:\n{log}"))
    }

    fn launch(
        config: &str,
        is_sentinel: bool,
        env: &[(&str, &str)],
        wrapper: &[&str],
        prepare: impl FnOnce(&Path),
    ) -> Result<Self, String> {
        let (dir, port) = (TempDir::new().expect("a temporary directory"), free_port());
        fs::write(dir.path().join("server.conf"), format!("port {port}\n{BASE}{config}\n"))
            .expect("a writable directory");
        prepare(dir.path());
        let env: Vec<_> = env.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        let wrapper: Vec<_> = wrapper.iter().map(|&word| word.into()).collect();
        let process = spawn(dir.path(), is_sentinel, &env, &wrapper);
        let mut server = Self { port, process, is_sentinel, env, wrapper, dir };
        if server.comes_up() { Ok(server) } else { Err(server.log()) }
    }

    /// A replica that has finished its first synchronisation, and is being sent changes.
    pub fn replica(&self, config: &str) -> Self {
        let replica = Self::with(&format!("replicaof 127.0.0.1 {}\n{config}", self.port));
        replica.catch_up_with(self);
        replica
    }

    pub fn catch_up_with(&self, primary: &Self) {
        let offset = |server: &Self, field| server.replication_info().get::<u64>(field);
        let follows = format!("port={},state=online", self.port);
        wait_until("the replica is online", || {
            let is_up =
                self.replication_info().get::<String>("master_link_status").is_some_and(|status| status == "up");
            is_up && primary.replication_info().values().any(|value| text(value).contains(&follows))
        });
        wait_until("the primary counts its replicas", || self.is_never_promoted() || primary.counts_its_replicas());
        let goal = offset(primary, "master_repl_offset");
        wait_until("the replica catches up", || offset(self, "slave_repl_offset") >= goal);
    }

    fn is_never_promoted(&self) -> bool {
        let ask = || {
            redis::cmd("CONFIG").arg("GET").arg("cluster-replica-no-failover").query(&mut Conn::open(&self.url())?.0)
        };
        ask().is_ok_and(|(_, value): (String, String)| value == "yes")
    }

    /// Also true of a server that would count none: one without the module, a replica, or one with confirmation off.
    fn counts_its_replicas(&self) -> bool {
        let Ok(mut conn) = Conn::open(&self.url()) else { return false };
        let Ok(info) = redis::cmd("INFO").arg("everything").query::<InfoDict>(&mut conn.0) else { return false };
        let Some(counted) = info.get::<usize>("lock_replicas_counted") else { return true };
        let timeout =
            redis::cmd("CONFIG").arg("GET").arg("lock.replica-timeout-ms").query::<(String, u64)>(&mut conn.0);
        let is_off =
            timeout.is_ok_and(|(_, ms)| ms == 0) || info.get::<String>("role").is_some_and(|role| role != "master");
        let is_online =
            |value: &&redis::Value| text(value).contains(",state=online") && !text(value).contains(",port=0,");
        is_off
            || counted - info.get::<usize>("lock_replicas_late").unwrap_or(0) >= info.values().filter(is_online).count()
    }

    /// On a new connection each time, because Sentinel cuts them all when it changes a server's role.
    fn replication_info(&self) -> InfoDict {
        let ask = || redis::cmd("INFO").arg("replication").query(&mut Conn::open(&self.url())?.0);
        ask().or_else(|_| ask()).expect("the server answers INFO")
    }

    /// `kill -9` if it runs, and a new start from the same files.
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = spawn(self.dir(), self.is_sentinel, &self.env, &self.wrapper);
        assert!(self.comes_up(), "the server did not restart:\n{}", self.log());
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn client(&self) -> redis::Client {
        redis::Client::open(self.url()).expect("a valid URL")
    }

    #[track_caller]
    pub fn conn(&self) -> Conn {
        Conn::open(&self.url()).expect("the server takes a connection")
    }

    /// A connection that is blocked in this call.
    #[track_caller]
    pub fn blocked(&self, line: &str) -> Conn {
        let (mut waiter, mut observer) = (self.conn(), self.conn());
        let listing = format!("CLIENT LIST ID {}", waiter.int("CLIENT ID"));
        waiter.send(line);
        // The call may be answered before anyone looks, so it is enough that the server has run it.
        wait_until("the call has reached the server", || observer.run(&listing).contains("cmd=lock."));
        waiter
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn log(&self) -> String {
        let read = |name| String::from_utf8_lossy(&fs::read(self.dir().join(name)).unwrap_or_default()).into_owned();
        read("stderr.log") + &read("server.log")
    }

    /// Empties the log, for a test that provokes what would otherwise fail it on drop.
    pub fn take_log(&mut self) -> String {
        let log = self.log();
        fs::write(self.dir().join("server.log"), "").expect("a writable directory");
        log
    }

    /// Major and minor. Valkey reports the Redis version that it forked from.
    pub fn version(&self) -> (u32, u32) {
        let version = self.conn().info("redis_version");
        let mut parts = version.split('.').map(|part| part.parse().expect("a version number"));
        parts.next().zip(parts.next()).expect("a version")
    }

    pub fn has_command(&self, name: &str) -> bool {
        self.conn().run(&format!("COMMAND INFO {name}")) != "[nil]"
    }

    fn comes_up(&mut self) -> bool {
        let (url, identity) = (self.url(), format!("process_id:{}\r", self.process.0.id()));
        let is_ready = || {
            let info = redis::cmd("INFO").query(&mut Conn::open(&url).ok()?.0).map(|info| text(&info)).ok()?;
            Some(info.contains(&identity) && !info.contains("\nloading:1"))
        };
        wait_until("the server is up", || self.process.has_exited() || is_ready() == Some(true));
        !self.process.has_exited()
    }
}

fn spawn(dir: &Path, is_sentinel: bool, env: &[(String, String)], wrapper: &[String]) -> Process {
    let errors = fs::File::create(dir.join("stderr.log")).expect("a writable directory");
    let mut words = wrapper.iter().map(Path::new).chain([server_binary()]);
    let mut command = Command::new(words.next().expect("a program"));
    command.args(words);
    command.arg(dir.join("server.conf")).args(is_sentinel.then_some("--sentinel")).envs(env.iter().cloned());
    Process::spawn(command.current_dir(dir).stdin(Stdio::null()).stdout(Stdio::null()).stderr(errors))
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill();
        let log = self.log();
        let signs = ["BUG REPORT", "bug in the lock module", "API misuse", "sending an error to its"];
        if let Some(at) = signs.iter().find_map(|sign| log.find(sign)) {
            eprintln!("{}", log[at..].lines().take(60).collect::<Vec<_>>().join("\n"));
            assert!(thread::panicking(), "the server on port {} crashed or diverged", self.port);
        }
    }
}
