//! A simulated sandbox runs on this machine, and cannot change the user's files.

#![cfg(target_os = "linux")]

use std::fs;

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::support::World;

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_sandbox_writes_only_to_its_own_folders() {
    let world = World::new();
    world.write("mine", "as it was");
    let done = world.subject("confinement::changes_only_its_own_files").run();
    let is_untouched =
        fs::read_to_string(world.path("mine")).is_ok_and(|text| text == "as it was") && !world.path("new").exists();
    // Without Landlock, the same test shows what it would have prevented.
    let is_confined = sandbox_sim::confinement::is_available();
    assert_eq!((done.status == 0, is_untouched), (is_confined, is_confined), "{}", done.text);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn without_landlock_only_the_built_in_tests_run_unasked() {
    let world = World::new();
    // From here on, this thread and its children see a kernel without Landlock.
    let (calls, missing) =
        ([(libc::SYS_landlock_create_ruleset, Vec::new())], SeccompAction::Errno(libc::ENOSYS as u32));
    let filter =
        SeccompFilter::new(calls.into(), SeccompAction::Allow, missing, std::env::consts::ARCH.try_into().unwrap());
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();

    let unasked = |job: crate::support::Job| job.without("SANDBOX_SIM_UNCONFINED").run();
    for own in [world.e2e(["run", "--", "true"]), world.e2e(["up"]), world.e2e(["explore", "--", "true"])] {
        unasked(own).exits(2).says("this kernel has no Landlock").says("SANDBOX_SIM_UNCONFINED=1");
    }
    unasked(world.e2e(["doctor"])).passes().says("could change your files");
    unasked(world.e2e(["races", "--rounds=1", "--sandboxes=1"])).passes();
    let own = world.e2e(["run"]).running(&world.subject("readme::workspace_survives_a_restart"));
    own.env("SANDBOX_SIM_UNCONFINED", " Yes ").run().passes();
}
