//! A lane leaves nothing when its runner is killed, or when its supervisor and its reaper are killed too.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};

use super::await_call;
use crate::support::{ChartLane, NOTHING, Running, World, eventually_equals, processes_with};

/// The start of the command line of this world's `sandbox-e2e reap` or `sandbox-e2e supervise`.
pub fn background(world: &World, subcommand: &str) -> String {
    format!("sandbox-e2e {subcommand} {}", world.get("SANDBOX_E2E_STATE_DIR"))
}

pub fn kill_background(world: &World, subcommand: &str) {
    signal_background(world, subcommand, Signal::KILL);
}

fn signal_background(world: &World, subcommand: &str, signal: Signal) {
    let found = world.command("pgrep").args(["-f", &background(world, subcommand)]).run().passes();
    kill_process(Pid::from_raw(found.stdout.trim().parse().unwrap()).unwrap(), signal).unwrap();
}

/// Waits until no process of the world's lanes is left, and checks that no record is either.
pub fn assert_lanes_end(world: &World) {
    for subcommand in ["supervise", "reap"] {
        eventually_equals(|| processes_with(&background(world, subcommand)), NOTHING);
    }
    let records = fs::read_dir(world.path("ledgers/lanes")).unwrap();
    assert_eq!(records.map(|entry| entry.unwrap().path().display().to_string()).collect::<Vec<_>>(), NOTHING);
}

/// A run whose test has a sandbox, and waits.
fn busy_run(lane: &ChartLane, name: &str) -> Running {
    let run = lane.e2e(["run", "--lane", name]).running(&lane.subject("waits::with_a_sandbox"));
    let mut run = run.env("SANDBOX_E2E_LEASE_DURATION", "6s").spawn();
    run.reaches("ready");
    run
}

fn kill_with_reaper(lane: &ChartLane, run: Running) {
    // Each would otherwise stand in for the one that has died.
    run.signal(Signal::STOP);
    signal_background(lane, "supervise", Signal::STOP);
    kill_background(lane, "reap");
    kill_background(lane, "supervise");
    run.signal(Signal::KILL);
    run.wait();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn the_reaper_undoes_a_set_up_that_was_killed() {
    for call in ["helm install --dry-run", "helm install openshell", "openshell sandbox list"] {
        let lane = ChartLane::new(World::new());
        let run = lane.run("kubernetes", "true").env("STAND_IN_HANGS", format!("^{call}")).spawn();
        await_call(&lane, call);
        assert_ne!(lane.inventory(), "");
        run.signal_group(Signal::KILL);
        assert_lanes_end(&lane);
        assert_eq!(lane.inventory(), "", "killed in `{call}`");
    }
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn the_reaper_removes_a_killed_runs_lane_and_no_other_sandbox_even_without_the_state_folder() {
    let lane = ChartLane::new(World::new());
    lane.by_hand("theirs");
    let before = lane.inventory();
    let run = busy_run(&lane, "kubernetes");
    fs::remove_dir_all(lane.path("ledgers/lanes")).unwrap();
    run.signal(Signal::KILL);
    eventually_equals(|| processes_with(&background(&lane, "reap")), NOTHING);
    eventually_equals(|| lane.inventory(), before);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn with_the_reaper_killed_too_the_next_run_cleans_up_and_passes() {
    let lane = ChartLane::new(World::new());
    kill_with_reaper(&lane, busy_run(&lane, "kubernetes"));
    lane.run("kubernetes", "true").run().passes().says("run ID is over, and has left its lane");
    assert_lanes_end(&lane);
    eventually_equals(|| lane.inventory(), "");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn another_machine_spares_a_live_lane_and_removes_a_dead_one() {
    let lane = ChartLane::new(World::new());
    let elsewhere = |job: crate::support::Job| job.env("SANDBOX_E2E_STATE_DIR", lane.path("elsewhere")).run();
    let run = busy_run(&lane, "kubernetes");
    let live = lane.inventory();
    elsewhere(lane.run("kubernetes", "true")).exits(2).says("and its lane is alive").says("already has a Helm release");
    elsewhere(lane.e2e(["sweep"])).passes().says("its lane is alive");
    assert_eq!(lane.inventory(), live);

    kill_with_reaper(&lane, run);
    let swept = elsewhere(lane.e2e(["sweep", "--json"])).passes().json();
    assert_eq!([&swept["lanes"][0]["verdict"], &swept["lanes"][0]["namespace"]], ["removed", &lane.namespace]);
    eventually_equals(|| lane.inventory(), "");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_killed_runs_cluster_goes() {
    let lane = ChartLane::new(World::new());
    let run = lane.run("kind", "true").env("STAND_IN_HANGS", "^kind get kubeconfig").spawn();
    await_call(&lane, "kind get kubeconfig");
    assert_ne!(lane.kind_clusters(), "");
    run.signal(Signal::KILL);
    assert_lanes_end(&lane);
    assert_eq!(lane.kind_clusters(), "");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn sweep_lists_a_cluster_only_once_its_run_is_over() {
    let lane = ChartLane::new(World::new());
    let sweep = || lane.e2e(["sweep"]).env("OPENSHELL_E2E_KUBE_CONTEXT", "").run();
    lane.write("stand-ins/k3d.production", "");
    let run = lane.run("k3s", "true").env("STAND_IN_HANGS", "^k3d kubeconfig get").spawn();
    await_call(&lane, "k3d kubeconfig get");
    assert_eq!(sweep().stdout, "");

    kill_with_reaper(&lane, run);
    assert!(
        !sweep()
            .passes()
            .says("its run is over; remove it with `k3d cluster delete sandbox-e2e-ID`")
            .text
            .contains("production")
    );
    lane.e2e(["down"]).run().passes();
    assert_eq!(lane.command("k3d").args(["cluster", "list", "--no-headers"]).run().stdout.lines().count(), 1);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn sandboxes_that_outlast_a_dead_lane_are_still_swept() {
    let lane = ChartLane::new(World::new());
    lane.by_hand("theirs");
    kill_with_reaper(&lane, busy_run(&lane, "kubernetes"));
    let swept = lane.e2e(["sweep", "--json"]).run().passes().json();
    assert_eq!([&swept["lanes"][0]["verdict"], &swept["sandboxes"][0]["name"]], ["removed", "theirs"]);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_run_whose_supervisor_is_killed_stops_and_leaves_nothing() {
    let lane = ChartLane::new(World::new());
    let run = busy_run(&lane, "kubernetes");
    kill_background(&lane, "supervise");
    run.wait().exits(2).says("the run was stopped");
    assert_lanes_end(&lane);
    eventually_equals(|| lane.inventory(), "");
}
