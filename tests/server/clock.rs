//! Steps of the server's wall clock. A timer that has stopped shows as a reply that never comes.

use crate::support::*;

const HOUR_MS: i64 = 3_600_000;

/// `DEBUG SLEEP` of an hour or more, forward or back, steps the wall clock instead, at that very point of a pipeline.
/// Valkey would hide this clock from modules with DEEPBIND.
const STEPPED_CLOCK: &str = r#"
#include <dlfcn.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

static _Atomic long offset_s;

int nanosleep(const struct timespec *span, struct timespec *left) {
    if (labs(span->tv_sec) < 3600) return syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, span, left);
    offset_s += span->tv_sec;
    return 0;
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    int failed = syscall(SYS_clock_gettime, clock, now);
    if (clock == CLOCK_REALTIME) now->tv_sec += offset_s;
    return failed;
}

int gettimeofday(struct timeval *restrict now, void *restrict zone) {
    struct timespec exact;
    clock_gettime(CLOCK_REALTIME, &exact);
    TIMESPEC_TO_TIMEVAL(now, &exact);
    return 0;
}

time_t time(time_t *now) {
    struct timespec exact;
    clock_gettime(CLOCK_REALTIME, &exact);
    return now ? (*now = exact.tv_sec) : exact.tv_sec;
}

void *dlopen(const char *path, int flags) {
    return ((void *(*)(const char *, int))dlsym(RTLD_NEXT, "dlopen"))(path, flags & ~RTLD_DEEPBIND);
}
"#;

fn start_stepped() -> (Server, Conn) {
    let server = Server::with_preload("", STEPPED_CLOCK, &[]);
    let conn = server.conn();
    (server, conn)
}

/// Steps the clock straight after `commands`, in the same turn of the event loop.
fn step_clock(c: &mut Conn, commands: &[&str], hours: i64) {
    let before = server_ms(c);
    c.pipeline(commands.iter().map(|line| line.to_string()).chain([format!("DEBUG SLEEP {}", hours * 3600)]));
    // Valkey 9.1 reads the wall clock only once a millisecond.
    wait_until("the clock has stepped", || (server_ms(c) - before + HOUR_MS / 2).div_euclid(HOUR_MS) == hours);
}

fn expect_a_working_timer(server: &Server, c: &mut Conn) {
    c.int("LOCK.ACQUIRE busy a 600000");
    c.expect("LOCK.ACQUIRE busy b 1000 BLOCK 30", "nil");
    c.int("LOCK.ACQUIRE lapsing a 30");
    c.int("LOCK.ACQUIRE lapsing b 30 BLOCK 0");

    let mut holder = server.conn();
    holder.int("LOCK.ACQUIRE renewed a 3000 AUTORENEW AUTORELEASE");
    let deadline = c.int("PEXPIRETIME renewed");
    wait_until("the hold is renewed", || c.int("PEXPIRETIME renewed") > deadline);
    drop(holder);
    c.eventually("EXISTS renewed", "0");
    c.int("DEL busy lapsing");
}

#[test]
fn a_step_forward_while_the_timer_is_set_does_not_stop_it() {
    let (server, mut c) = start_stepped();
    // The step passes the renewal, and not the lease's end.
    c.int(&format!("LOCK.ACQUIRE slow a {} AUTORENEW", 2 * HOUR_MS));
    step_clock(&mut c, &[], 1);
    expect_a_working_timer(&server, &mut c);
}

#[test]
fn a_step_back_just_before_the_timer_rings_does_not_stop_it() {
    let (server, mut c) = start_stepped();
    // Deleting a tied hold sets the timer for at once.
    step_clock(&mut c, &["LOCK.ACQUIRE tied a 600000 AUTORELEASE", "DEL tied"], -1);
    expect_a_working_timer(&server, &mut c);
}

#[test]
fn a_lease_that_a_step_has_ended_is_handed_over_with_no_command_on_its_lock() {
    let (server, mut c) = start_stepped();
    c.int(&format!("LOCK.ACQUIRE k a {HOUR_MS}"));
    let mut waiter = server.blocked("LOCK.ACQUIRE k b 1000 BLOCK 0");
    step_clock(&mut c, &[], 2);
    waiter.read_int();
}

#[test]
fn fences_rise_and_holds_last_through_a_step_back() {
    let (_server, mut c) = start_stepped();
    let fence = c.int("LOCK.ACQUIRE k a 600000");
    step_clock(&mut c, &[], -1);
    c.expect("LOCK.ACQUIRE k b 1000", "nil");
    c.expect("LOCK.RELEASE k a", "0");
    assert!(c.int("LOCK.ACQUIRE k b 1000") > fence);
}
