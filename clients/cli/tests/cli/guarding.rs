//! The job does not outlast the lock.

use std::fs;
use std::os::unix::process::CommandExt;

use lock_harness::{Proxy, Server, wait_until};
use nix::sys::signal::Signal::*;
use nix::sys::signal::{kill, killpg};
use nix::unistd::Pid;

use crate::support::{BINARY, Run, expect, redis_lock, state};

/// A command and its child, which both outlive SIGTERM.
const STUBBORN: &str = "(trap '' TERM; exec sleep 100) & trap 'echo TERM' TERM; echo $$ $!; until wait; do :; done";
const LEASE: &str = "--lease 5 k";

/// `trouble` keeps the lease from being renewed.
fn assert_job_ends_first(server: &Server, run: &Run, trouble: impl FnOnce()) {
    let job = run.pids();
    trouble();
    assert_eq!(run.line(), "TERM");
    server.conn().int("LOCK.ACQUIRE k rival 600000 BLOCK 0");
    assert!(job.iter().all(|pid| state(*pid).is_none()), "the job runs beside the next holder");
}

#[test]
fn when_the_server_is_cut_off() {
    let server = Server::start();
    let proxy = Proxy::to(server.port);
    let mut run = Run::start(&proxy.url(), LEASE, STUBBORN);
    assert_job_ends_first(&server, &run, || proxy.black_hole(true));
    assert_eq!(run.end().code(), Some(75));
}

#[test]
fn when_redis_lock_is_killed_with_its_whole_group() {
    let server = Server::start();
    let run = Run::of(redis_lock(&server.url(), LEASE).args(["bash", "-c", STUBBORN]).process_group(0));
    assert_job_ends_first(&server, &run, || killpg(run.pid(), SIGKILL).unwrap());
}

#[test]
fn when_redis_lock_is_stopped() {
    let server = Server::start();
    let mut run = Run::start(&server.url(), LEASE, STUBBORN);
    assert_job_ends_first(&server, &run, || run.signal(SIGSTOP));
    run.signal(SIGCONT);
    assert_eq!(run.end().code(), Some(75));
}

#[test]
fn when_the_maximum_hold_is_reached() {
    let server = Server::start();
    let mut run = Run::start(&server.url(), "--max-hold 5 k", STUBBORN);
    assert_job_ends_first(&server, &run, || ());
    assert_eq!(run.end().code(), Some(75));
}

#[test]
fn when_the_command_makes_its_own_group_as_timeout_does() {
    let server = Server::start();
    let run = Run::of(redis_lock(&server.url(), LEASE).args(["timeout", "100", "bash", "-c", STUBBORN]));
    assert_job_ends_first(&server, &run, || run.signal(SIGKILL));
}

#[test]
fn when_the_job_is_another_redis_lock_with_a_longer_lease() {
    let server = Server::start();
    let run = Run::of(redis_lock(&server.url(), LEASE).args([BINARY, "--lease=3600", "j", "bash", "-c", STUBBORN]));
    assert_job_ends_first(&server, &run, || run.signal(SIGSTOP));
}

#[test]
fn a_killed_redis_lock_ends_its_job_at_once() {
    let server = Server::start();
    let run = Run::start(&server.url(), "--lease 3600 k", "echo $$; exec sleep 100");
    let job = run.pids()[0];
    run.signal(SIGKILL);
    wait_until("the job has ended", || state(job).is_none());
}

#[test]
fn the_guardian_is_missed_by_name_and_its_death_ends_the_job() {
    let server = Server::start();
    let mut run = Run::start(&server.url(), "--lease 3600 k", STUBBORN);
    let job = run.pids();
    let processes = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    let is_guardian =
        |stat: &String| stat.contains("(lock-guardian)") && stat.split(' ').nth(3) == Some(&run.pid().to_string());
    let processes: Vec<_> = processes.collect();
    let mut guardian = None;
    wait_until("the guardian has its name", || {
        guardian = processes.iter().flat_map(|path| fs::read_to_string(path.join("stat"))).find(is_guardian);
        guardian.is_some()
    });
    let guardian = Pid::from_raw(guardian.unwrap().split(' ').next().unwrap().parse().unwrap());
    assert_eq!(fs::read_to_string(format!("/proc/{guardian}/cmdline")).unwrap(), "lock-guardian\0");
    kill(guardian, SIGKILL).unwrap();
    assert_eq!(run.end().code(), Some(75));
    assert!(job.iter().all(|pid| state(*pid).is_none()));
}

#[test]
fn a_job_that_ends_well_on_sigterm_has_still_lost_the_lock() {
    let server = Server::start();
    let mut run = Run::start(&server.url(), LEASE, "trap 'exit 0' TERM; echo ready; sleep 100 & wait");
    run.line();
    server.conn().expect("DEL k", "1");
    assert_eq!(run.end().code(), Some(75));
}

#[test]
fn a_loss_found_by_the_release_is_reported_and_hides_no_failure() {
    let server = Server::start();
    for (own_status, status) in [(0, 75), (3, 3)] {
        let script =
            format!("exec 3<>/dev/tcp/127.0.0.1/{}; echo DEL k >&3; read -r <&3; exit {own_status}", server.port);
        expect(redis_lock(&server.url(), "k bash -c").arg(script), status, "was lost");
    }
}
