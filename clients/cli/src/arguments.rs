//! The command line.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;

const STATUSES: &str = "\
The command gets LOCK_KEY, LOCK_TOKEN and LOCK_FENCE. Seconds may have a fraction.

The exit status is the command's, or:
  1    the lock is busy (see -E)    75   the lock was lost
  64   bad usage                    126  the command cannot be run
  69   the server is unavailable    127  the command was not found";

/// Runs a command while holding a lock in Redis: flock(1) across machines.
#[derive(Parser)]
#[command(name = "redis-lock", version, after_help = STATUSES, args_override_self = true)]
pub struct Arguments {
    /// redis://, rediss:// or unix:// URL; for Sentinel or Cluster, several with commas between
    #[arg(short, long, env = "REDIS_URL", hide_env_values = true)]
    pub url: String,
    /// Give up at once if the lock is busy, whatever --wait says
    #[arg(short, long, visible_aliases = ["nb", "nonblocking"])]
    nonblock: bool,
    /// Give up after this long [default: never]
    #[arg(short, long, visible_alias = "timeout", value_name = "SECONDS", value_parser = seconds, allow_negative_numbers = true)]
    wait: Option<Duration>,
    /// Share the lock with other readers
    #[arg(short, long, conflicts_with = "permits")]
    pub shared: bool,
    /// Be the only holder, which is the default. Of this and --shared, the last counts
    #[arg(short = 'x', visible_short_alias = 'e', long, overrides_with = "shared", conflicts_with = "permits")]
    exclusive: bool,
    /// Take W of N permits
    #[arg(long, value_name = "W/N", value_parser = permits)]
    pub permits: Option<(u32, u32)>,
    /// The exit status if the lock is busy
    #[arg(short = 'E', long, value_name = "STATUS", default_value_t = 1)]
    pub conflict_exit_code: u8,
    /// Release the lock when the command ends, and leave its background children running
    #[arg(short = 'o', long)]
    pub close: bool,
    /// Say how long the wait took, or that it failed
    #[arg(long)]
    pub verbose: bool,
    /// How long the lock outlives a host that crashes
    #[arg(long, value_name = "SECONDS", value_parser = span, allow_negative_numbers = true, default_value = "30")]
    lease: Duration,
    /// Keep the lock closed until this long after it was granted
    #[arg(long, value_name = "SECONDS", value_parser = span, allow_negative_numbers = true)]
    pub min_hold: Option<Duration>,
    /// Stop the command in time to give the lock up this long after it was granted
    #[arg(long, value_name = "SECONDS", value_parser = span, allow_negative_numbers = true)]
    pub max_hold: Option<Duration>,
    /// Count on the lock only once this many replicas have it
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub replicas: u32,
    /// The URLs are nodes of a cluster
    #[arg(long, conflicts_with = "sentinel")]
    pub cluster: bool,
    /// The URLs are Sentinels, which know the primary by this name
    #[arg(long, value_name = "NAME")]
    pub sentinel: Option<String>,
    /// Trust the certificates in this PEM file, instead of the system's
    #[arg(long, value_name = "FILE")]
    pub cacert: Option<PathBuf>,
    /// Present the client certificate in this PEM file
    #[arg(long, value_name = "FILE")]
    pub cert: Option<PathBuf>,
    /// The PEM file with that certificate's private key [default: the certificate's file]
    #[arg(long = "key", value_name = "FILE", requires = "cert")]
    pub cert_key: Option<PathBuf>,
    /// Run this line with $SHELL, in place of COMMAND
    #[arg(short = 'c', long = "command", value_name = "LINE", conflicts_with = "command")]
    line: Option<OsString>,
    /// The lock's name
    pub key: OsString,
    /// The command and its arguments, run without a shell
    #[arg(required_unless_present = "line", trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Arguments {
    pub fn wait(&self) -> Option<Duration> {
        self.nonblock.then_some(Duration::ZERO).or(self.wait)
    }

    /// The program and its arguments.
    pub fn command(&self) -> Vec<OsString> {
        let Some(line) = &self.line else { return self.command.clone() };
        let shell = env::var_os("SHELL").filter(|shell| !shell.is_empty());
        vec![shell.unwrap_or("/bin/sh".into()), "-c".into(), line.clone()]
    }

    pub fn lease(&self) -> Duration {
        self.lease.min(self.max_hold.unwrap_or(self.lease))
    }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.ok_or("expected a number of seconds, such as 30 or 0.5")
}

fn span(text: &str) -> Result<Duration, &'static str> {
    Some(seconds(text)?).filter(|span| !span.is_zero()).ok_or("it must be more than 0")
}

fn permits(text: &str) -> Result<(u32, u32), &'static str> {
    let pair = text.split_once('/').and_then(|(weight, total)| weight.parse().ok().zip(total.parse().ok()));
    pair.filter(|(weight, total)| (1..=*total).contains(weight)).ok_or("expected W/N with W from 1 to N, such as 1/4")
}
