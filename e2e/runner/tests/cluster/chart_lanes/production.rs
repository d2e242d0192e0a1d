//! `--replicas` and its database, and a test's rollouts and upgrades.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use sandbox_harness_core::model::object::Kind;
use serde_json::json;

use super::killed::assert_lanes_end;
use super::standing::down_at_the_end;
use super::{PRINT_VALUES, WAIT};
use crate::support::{ChartLane, Job, Running, World, until};

const VALUES: &str = "OPENSHELL_E2E_KUBE_EXTRA_VALUES";

fn with_replicas(lane: &ChartLane) -> Job {
    lane.e2e(["run", "--lane", "kubernetes", "--replicas", "2"])
}

/// Starts `job`, and gives its database a node, as a scheduler would.
fn start(lane: &ChartLane, job: Job) -> Running {
    let run = job.spawn();
    let pod =
        until("the database's Pod", || lane.list(Kind::POD).into_iter().find(|pod| pod.name.ends_with("postgres")));
    let binding = json!({ "metadata": { "name": pod.name, "namespace": lane.namespace }, "target": { "name": "simulated-node" } });
    lane.cluster.create(Kind::new("Binding", "v1", "bindings"), binding).unwrap();
    run
}

fn pods(lane: &ChartLane) -> Vec<String> {
    lane.list(Kind::POD).into_iter().map(|pod| pod.name).filter(|name| name.starts_with("openshell-")).collect()
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn replicas_share_a_database_that_goes_with_the_lane_and_calls_reach_each() {
    let lane = ChartLane::new(World::new());
    let script = format!(
        r#"for call in $(seq 30); do openshell sandbox list >&2; done; {PRINT_VALUES}
        kubectl get secret "sandbox-e2e-$SANDBOX_E2E_RUN-postgres" -o 'jsonpath={{.data.password}}' | base64 -d > "$SUBJECT_DIR/password""#
    );
    let done = start(&lane, with_replicas(&lane).args(["--", "sh", "-c", &script])).wait().passes();
    let (values, password) = (done.json(), fs::read_to_string(done.folder.join("password")).unwrap());
    assert_eq!([&values["replicaCount"], &values["workload"]["kind"]], [&json!(2), &json!("deployment")]);
    assert!(values["server"]["externalDbSecret"].as_str().unwrap().ends_with("-postgres"));
    assert!(password.len() == 32 && !lane.calls().concat().contains(&password) && !done.text.contains(&password));

    let logs = done.artifacts().join("logs/gateway");
    assert_eq!(
        fs::read_to_string(logs.join("replicas.txt")).unwrap(),
        "openshell-0 is replica 1\nopenshell-1 is replica 2\n"
    );
    for pod in ["openshell-0", "openshell-1"] {
        assert_eq!(lane.kubectl(["get", "event", pod, "-o", "jsonpath={.reason}"]), "Forwarded");
        assert!(logs.join(format!("{pod}.gateway.log")).exists(), "{pod}");
    }
    assert_eq!(lane.inventory(), "");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_call_can_be_sent_to_one_replica() {
    let lane = ChartLane::new(World::new());
    let run = with_replicas(&lane).running(&lane.subject("production::a_call_goes_to_its_replica"));
    start(&lane, run.env(VALUES, lane.write("closed.yaml", "closedPod: openshell-1"))).wait().passes().says("1 passed");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn the_database_goes_after_a_kill_and_after_it_fails_to_start() {
    let lane = ChartLane::new(World::new());
    let mut run = start(&lane, with_replicas(&lane).args(["--", "sh", "-c", WAIT]));
    run.reaches("up");
    run.signal(Signal::KILL);
    assert_lanes_end(&lane);
    assert_eq!(lane.inventory(), "");

    let run = with_replicas(&lane).env("SANDBOX_E2E_POSTGRES_IMAGE", "X/y").args(["--", "true"]);
    start(&lane, run).wait().exits(2).says("could not start PostgreSQL").says("InvalidImageName");
    assert_eq!(lane.inventory(), "");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_users_database_keeps_its_secret_and_its_records() {
    let mut world = World::new();
    world.set(VALUES, world.write("values.yaml", "server: { externalDbSecret: theirs }"));
    let lane = ChartLane::new(world);
    let _down = down_at_the_end(&lane);
    lane.kubectl(["create", "secret", "generic", "theirs", "--from-literal=uri=postgresql://db"]);
    lane.by_hand("in-their-database");
    let before = lane.inventory();

    lane.e2e(["up", "--lane", "kubernetes", "--replicas", "2"]).run().passes();
    assert!(!lane.inventory().contains("postgres"));
    lane.e2e(["up", "--lane", "kubernetes", "--replicas", "3"]).run().exits(2).says("is up without --replicas 3");
    lane.e2e(["down"]).run().passes();
    assert_eq!((lane.inventory(), lane.records()), (before, vec!["in-their-database".into()]));
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn replicas_are_refused_where_no_chart_is_installed() {
    let world = World::new();
    let refusal = |job: Job| job.args(["--", "true"]).run().exits(2).complaints();
    let refusals = [
        refusal(world.e2e(["run", "--replicas", "2"])),
        refusal(world.e2e(["run", "--lane", "attach"]).env("SANDBOX_E2E_REPLICAS", " 2 ")),
        refusal(world.e2e(["run", "--lane", "kind"]).env("SANDBOX_E2E_REPLICAS", "0")),
    ];
    insta::assert_snapshot!(refusals.join("\n"), @r"
    error: the local lane cannot run replicas (--replicas or SANDBOX_E2E_REPLICAS), because it does not install the chart. Use --lane kind, k3s, kubernetes or openshift
    error: the attach lane cannot run replicas (--replicas or SANDBOX_E2E_REPLICAS), because it does not install the chart. Use --lane kind, k3s, kubernetes or openshift
    error: SANDBOX_E2E_REPLICAS: `0` is not a number from 1 to 6
    ");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn the_release_is_rolled_back_whether_its_test_ends_or_is_killed() {
    let mut world = World::new();
    world.set("SANDBOX_E2E_UPGRADE_IMAGE_TAG", "next");
    let lane = ChartLane::new(world);
    let _down = down_at_the_end(&lane);
    lane.e2e(["up", "--lane", "kubernetes"]).run().passes();
    let run = || {
        lane.e2e(["run", "--lane", "kubernetes"]).running(&lane.subject("production::changes_the_gateway_and_waits"))
    };

    let mut upgrade = run().spawn();
    upgrade.reaches("ready");
    assert_eq!(pods(&lane), ["openshell-0-upgraded"]);
    let logs = upgrade.resume().passes().artifacts().join("logs/gateway");
    assert_eq!((pods(&lane), fs::read_dir(logs).unwrap().count()), (vec!["openshell-0".into()], 3));

    let mut rollout = run().env("SUBJECT_VALUES", "podAnnotations: { token: not-for-arguments }").spawn();
    let test = Pid::from_raw(rollout.reaches("ready").parse().unwrap()).unwrap();
    assert_eq!(pods(&lane), ["openshell-0-rolled"]);
    kill_process(test, Signal::KILL).unwrap();
    rollout.wait().exits(137).says("1 created, 1 removed");
    assert_eq!(pods(&lane), ["openshell-0"]);
    assert!(!lane.calls().concat().contains("not-for-arguments"));

    lane.run("kubernetes", "true").run().passes();
    lane.e2e(["down"]).run().passes();
    assert_eq!(lane.inventory(), "");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_rollout_or_an_upgrade_that_cannot_work_is_refused() {
    let lane = ChartLane::new(World::new());
    let subject = lane.subject("production::a_rollout_that_would_mislead_is_refused");
    lane.e2e(["run", "--lane", "kubernetes"]).running(&subject).run().passes().says("1 passed");
    let missing = lane.run("kubernetes", "true").env("SANDBOX_E2E_UPGRADE_CHART", "./none");
    missing.run().exits(2).says("SANDBOX_E2E_UPGRADE_CHART: there is no chart at ./none");
    assert_eq!(lane.inventory(), "");
}
