//! Only the owner re-enters, and its token says who it is.

use nix::unistd::{Pid, gethostname, getpgid};

use super::prelude::*;

pub const ALL: &[Scenario] = &[
    scenario!(owners_exclude_each_other),
    scenario!(only_the_owner_reenters).needs(&[Feature::Reentry]),
    scenario!(a_loss_that_an_inner_release_finds_ends_the_outer_level).on_one_server().needs(&[Feature::Reentry]),
    scenario!(a_task_started_under_a_lock_is_a_new_owner).on_one_server().needs(&[Feature::Client]),
    scenario!(a_token_names_its_host_and_process).on_one_server(),
    scenario!(a_token_starts_with_the_label).on_one_server().needs(&[Feature::Label]),
];

fn owners_exclude_each_other(stage: &mut Stage) {
    stage.open();
    let (a, b, mut lock) = (stage.owner("a"), stage.owner("b"), stage.lock("k"));
    a.lock("k");
    assert!(a.is_valid());
    b.try_lock("k").fails(Busy);
    let waiting = b.wait_for("k");
    lock.wait_for_waiters(1);
    a.release().ok();
    stage.driver.reply(waiting).ok();
    a.try_lock("k").fails(Busy);
    b.release().ok();
    lock.assert_free();
}

fn only_the_owner_reenters(stage: &mut Stage) {
    stage.open();
    let (a, b, mut lock) = (stage.owner("a"), stage.owner("b"), stage.lock("k"));
    let fence = a.try_lock("k").granted_fence();
    assert_eq!(a.try_lock("k").granted_fence(), fence);
    b.try_lock("k").fails(Busy);
    a.release().ok();
    assert_eq!(lock.holder().fence, fence);
    assert!(a.is_valid());
    b.try_lock("k").fails(Busy);
    a.release().ok();
    lock.assert_free();
}

fn a_loss_that_an_inner_release_finds_ends_the_outer_level(stage: &mut Stage) {
    stage.open();
    let a = stage.owner("a");
    a.lock("k");
    a.lock("k");
    stage.lock("k").delete();
    a.release().fails(Lost);
    assert!(!a.is_valid());
    a.release().fails(Lost);
}

fn a_task_started_under_a_lock_is_a_new_owner(stage: &mut Stage) {
    stage.open();
    let (parent, child) = (stage.owner("parent"), stage.owner("child"));
    parent.lock("k");
    parent.ask("spawn", json!({"child": "child"})).ok();
    child.try_lock("k").fails(Busy);
    parent.release().ok();
    child.try_lock("k").ok();
    child.release().ok();
}

fn a_token_names_its_host_and_process(stage: &mut Stage) {
    stage.open();
    assert_ne!(token_after(stage, "", "a"), token_after(stage, "", "b"));
}

fn a_token_starts_with_the_label(stage: &mut Stage) {
    stage.open_with(json!({"label": "billing"}));
    token_after(stage, "billing:", "a");
}

fn token_after(stage: &Stage, prefix: &str, owner: &str) -> String {
    stage.owner(owner).lock("k");
    let token = stage.lock("k").holder().token;
    let start = format!("{prefix}{}:", gethostname().expect("a host name").display());
    let (pid, uuid) = token.strip_prefix(&start).and_then(|rest| rest.split_once(':')).unwrap_or_default();
    let group = pid.parse().ok().and_then(|pid| getpgid(Some(Pid::from_raw(pid))).ok());
    assert!(
        group == Some(stage.driver.group()) && uuid::Uuid::parse_str(uuid).is_ok(),
        "{token} is not {start}pid:uuid"
    );
    stage.owner(owner).release().ok();
    token
}
