//! `up`, `env` and `down`, and lanes that stay up for kept sandboxes.

use std::fs;
use std::path::Path;

use rustix::process::{Pid, Signal, kill_process};
use sandbox_harness_core::model::object::Kind;
use serde_json::json;

use super::WAIT;
use super::killed::{assert_lanes_end, background, kill_background};
use crate::support::{ChartLane, Done, Job, World, eventually_equals, processes_with, until, variable};

/// Runs `script` in a shell that `env` has pointed at the lane.
pub fn second_shell(world: &World, script: &str) -> Job {
    let script = format!(r#"variables=$("$E2E" env) && eval "$variables" && {script}"#);
    let e2e = variable("SANDBOX_E2E_BIN").unwrap_or(env!("CARGO_BIN_EXE_sandbox-e2e").into());
    world.command("bash").args(["-c", &script]).env("E2E", e2e)
}

fn in_a_second_shell(world: &World, script: &str) -> Done {
    second_shell(world, script).run()
}

/// Takes the world's lanes down when a test fails before it has.
pub fn down_at_the_end(world: &World) -> impl Drop {
    scopeguard::guard_on_unwind(world, |world| drop(world.e2e(["down", "--all", "--force"]).run()))
}

fn installs(lane: &ChartLane) -> usize {
    lane.calls().iter().filter(|call| call.starts_with("helm install openshell")).count()
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn runs_and_shells_share_a_lane_until_down_leaves_the_namespace_as_it_was() {
    let lane = ChartLane::new(World::new());
    let _down = down_at_the_end(&lane);
    lane.e2e(["env"]).run().exits(2).says("start one with `sandbox-e2e up`");
    lane.e2e(["up", "--lane", "kubernetes"]).run().passes().says("is up");
    lane.e2e(["up", "--lane", "kubernetes", "--idle", "1H"]).run().passes().says("is already up").says("after 1h");

    let run = lane.e2e(["run", "--lane", "kubernetes"]).running(&lane.subject("uses::keep"));
    run.run().passes().says("uses it and leaves it up").says("2 created, 1 removed, 1 kept");
    lane.run("kubernetes", "openshell sandbox create --name stray").run().exits(1).says("sandbox stray appeared");
    in_a_second_shell(&lane, r#"openshell sandbox list --names && "$E2E" run -- true"#)
        .passes()
        .says("stray")
        .says("on lane kubernetes");
    let exported = lane.e2e(["env", "--json"]).run().passes().json();
    let port =
        format!("OPENSHELL_E2E_HEALTH_PORT={}\n", exported["variables"]["OPENSHELL_E2E_HEALTH_PORT"].as_str().unwrap());
    assert!(fs::read_to_string(exported["file"].as_str().unwrap()).unwrap().contains(&port));

    let mut busy = lane.run("kubernetes", WAIT).spawn();
    busy.reaches("up");
    lane.e2e(["down"]).run().exits(2).says("is in use by:\n  run ID (process ");
    busy.signal(Signal::TERM);
    busy.wait().exits(130);

    lane.e2e(["down"]).run().passes().says("is down");
    assert_lanes_end(&lane);
    eventually_equals(|| lane.inventory(), "");
    assert_eq!(installs(&lane), 1);
    lane.e2e(["down"]).run().passes().says("no lane is up");
    lane.assert_users_files_are_untouched();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_kept_lane_serves_the_next_run_and_goes_when_its_supervisor_is_killed() {
    let lane = ChartLane::new(World::new());
    let _down = down_at_the_end(&lane);
    let run = lane.e2e(["run", "--lane", "kubernetes"]).running(&lane.subject("ends::with_an_error"));
    run.env("SANDBOX_E2E_KEEP", "failed").run().fails().says("The lane stays up for the kept sandboxes");
    lane.run("kubernetes", "true").run().passes();
    assert_eq!((installs(&lane), lane.records().len()), (1, 1));

    // A reaper that dies is replaced.
    let reaper = || lane.command("pgrep").args(["-f", &background(&lane, "reap")]).run().stdout;
    let first = reaper();
    kill_background(&lane, "reap");
    until("a new reaper", || Some(reaper()).filter(|found| !found.is_empty() && *found != first));
    kill_background(&lane, "supervise");
    assert_lanes_end(&lane);
    eventually_equals(|| lane.inventory(), "");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn the_local_lane_stays_up_while_it_is_used_and_then_goes_by_itself() {
    let world = World::new();
    let _down = down_at_the_end(&world);
    world.e2e(["up"]).run().passes();
    let kubeconfig =
        in_a_second_shell(&world, r#"openshell sandbox create --name mine >&2 && echo "$KUBECONFIG""#).passes().stdout;
    let scratch = Path::new(kubeconfig.trim()).parent().unwrap();

    // Elapsed time is what is tested: the run lasts for longer than the idle time that it sets.
    let script = r#"SANDBOX_E2E_STATE_DIR="$STATE" "$E2E" up --idle 1s && sleep 3 && openshell sandbox list --names"#;
    let run = world.e2e(["run", "--", "sh", "-c", script]).env("E2E", env!("CARGO_BIN_EXE_sandbox-e2e"));
    run.env("STATE", world.get("SANDBOX_E2E_STATE_DIR")).run().passes().says("mine");

    assert_lanes_end(&world);
    assert!(!scratch.exists());
    assert!(processes_with(&scratch.display().to_string()).is_empty());
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_gateway_is_taken_off_its_dead_interposer_before_it_has_to_delete_sandboxes() {
    let lane = ChartLane::new(World::new());
    let _down = down_at_the_end(&lane);
    lane.e2e(["up", "--lane", "kubernetes"]).run().passes();
    lane.by_hand("mine");

    // No controller runs Deployments here, so the test marks the Pod as `--faults` would, and replaces it.
    let mut pod: serde_json::Value = serde_json::from_str(&lane.kubectl(["get", "pod/openshell-0", "-ojson"])).unwrap();
    lane.kubectl(["create", "deployment", "openshell", "--image=none"]);
    lane.kubectl(["annotate", "pod/openshell-0", "sandbox-e2e/interposer-ca=any"]);
    let down = lane.e2e(["down"]).spawn();
    until("the Pod to go", || lane.list(Kind::POD).iter().all(|pod| pod.name != "openshell-0").then_some(()));
    assert_eq!(lane.records().len(), 1);

    pod["metadata"] =
        json!({ "name": "openshell-0", "namespace": lane.namespace, "labels": pod["metadata"]["labels"] });
    lane.cluster.create(Kind::POD, pod).unwrap();
    down.wait().passes().says("reconnect the gateway to the API server");
    assert_eq!(lane.records().len(), 0);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn ups_at_once_or_with_other_flags_make_one_lane() {
    let lane = ChartLane::new(World::new());
    let _down = down_at_the_end(&lane);
    let ups = [(); 3].map(|()| lane.e2e(["up", "--lane", "kind"]).spawn()).map(|up| up.wait().passes());
    assert_eq!(ups.iter().filter(|up| up.stderr.contains("is already up")).count(), 2);
    lane.e2e(["up", "--lane", "kind", "--faults"]).run().exits(2).says("is up without --faults");
    lane.e2e(["up", "--lane", "kind", "--sandbox-api", "v1alpha1"])
        .run()
        .exits(2)
        .says("without --sandbox-api v1alpha1");
    assert_eq!(installs(&lane), 1);
    lane.e2e(["down"]).run().passes().says("is down");
    assert_lanes_end(&lane);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_local_lane_that_has_lost_a_server_goes_and_up_starts_another() {
    let world = World::new();
    let _down = down_at_the_end(&world);
    world.e2e(["up"]).run().passes();
    let server = in_a_second_shell(&world, "kubectl config view -o 'jsonpath={..server}'").passes().stdout;
    let etcd = format!("^etcd --data-dir=etcd-{} ", server.rsplit(':').next().unwrap());
    let found = world.command("pgrep").args(["-f", &etcd]).run().passes();
    kill_process(Pid::from_raw(found.stdout.trim().parse().unwrap()).unwrap(), Signal::KILL).unwrap();
    assert_lanes_end(&world);

    assert!(!world.e2e(["up"]).run().passes().stderr.contains("already"));
    in_a_second_shell(&world, r#"kubectl get namespaces && "$E2E" down"#).passes();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_lane_whose_gateway_is_dead_changed_or_gone_is_not_reported_as_up() {
    let lane = ChartLane::new(World::new());
    let _down = down_at_the_end(&lane);
    let up = || lane.e2e(["up", "--lane", "kubernetes"]);
    up().run().passes();
    let dead = up().faults("gateway-down").env("SANDBOX_E2E_INSTALL_TIMEOUT", "2s");
    dead.run().exits(2).says("cannot be used: its gateway does not answer");

    in_a_second_shell(&lane, r#"helm upgrade openshell "$SANDBOX_E2E_CHART" --reuse-values --set other=1"#).passes();
    lane.run("kubernetes", "true").run().exits(2).says("its Helm release has been changed");
    lane.command("helm").args(["uninstall", "openshell", "-n", &lane.namespace]).run().passes();
    up().run().exits(2).says("its Helm release has been uninstalled");
    lane.e2e(["env"]).run().exits(2).says("sandbox-e2e down --run ID");
    lane.e2e(["down"]).run().passes();
}
