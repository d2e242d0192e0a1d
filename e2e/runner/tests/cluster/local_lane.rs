//! The local lane itself: its command, its signals, and that nothing outlives it.

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{NOTHING, Running, World, eventually_equals, processes_with, unique, until};

/// A lane with a sandbox whose main process runs, its scratch folder, and what its processes mention.
fn busy_lane(world: &World) -> (Running, std::path::PathBuf, [String; 4]) {
    let mark = format!("600.{}", unique());
    let script = format!(
        r#"openshell sandbox create --name e2e-$SANDBOX_E2E_RUN-aaaaaaaa -- sleep {mark}
           echo "$KUBECONFIG" > "$SUBJECT_DIR/next" && mv "$SUBJECT_DIR/next" "$SUBJECT_DIR/up"
           sleep {mark} & wait"#
    );
    let mut lane = world.e2e(["run", "--", "sh", "-c", &script]).spawn();
    let kubeconfig = std::path::PathBuf::from(lane.reaches("up").trim());
    let config: serde_json::Value = serde_json::from_slice(&std::fs::read(&kubeconfig).unwrap()).unwrap();
    let port = config["clusters"][0]["cluster"]["server"].as_str().unwrap().rsplit(':').next().unwrap();
    let scratch = kubeconfig.parent().unwrap().to_owned();
    let marks = [
        format!("--secure-port={port} "),
        format!("--data-dir=etcd-{port} "),
        format!("{}/sandboxes", scratch.display()),
        format!("sleep {mark}"),
    ];
    marks.iter().for_each(|mark| assert_ne!(processes_with(mark), NOTHING, "{mark}"));
    (lane, scratch, marks)
}

fn assert_nothing_outlives(scratch: &std::path::Path, marks: &[String]) {
    marks.iter().for_each(|mark| eventually_equals(|| processes_with(mark), NOTHING));
    until("the scratch folder to go", || (!scratch.exists()).then_some(()));
}

/// It also shows two lanes at once, as these tests run inside one.
/// The four about replicas, rollouts and upgrades need a chart.
pub fn scenarios_on_local() -> usize {
    sandbox_scenarios::all().len() - 4
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn the_scenarios_pass_on_v1alpha1() {
    let world = World::new();
    let done =
        world.e2e(["run", "--sandbox-api", "v1alpha1"]).run().passes().says("on lane local (simulated gateway) passed");
    assert_eq!(done.summary()["versions"]["sandbox-api"], "agents.x-k8s.io/v1alpha1");
    assert!(done.artifacts().join("logs/simulator.log").exists() && !done.stderr.contains('\x1b'));
    let (count, created) = (scenarios_on_local(), done.summary()["sandboxes"]["created"].clone());
    assert!(created.as_u64() >= Some(count as u64));
    done.says(&format!("{count} run, {count} passed, 0 failed"))
        .says(&format!("{created} created, {created} removed, 0 leaked; peak "));
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn kubectl_reaches_the_lane_despite_a_proxy_and_the_status_is_passed_on() {
    let world = World::new();
    let run = world.e2e(["run", "--", "sh", "-c", "kubectl get sandboxes && exit 7"]);
    run.env("HTTPS_PROXY", "http://127.0.0.1:1")
        .run()
        .exits(7)
        .says("failed: its command ended with an error (exit status 7)");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn nothing_outlives_sigkill() {
    let world = World::new();
    let (lane, scratch, marks) = busy_lane(&world);
    lane.signal(Signal::KILL);
    let done = lane.wait();
    assert_nothing_outlives(&scratch, &marks);
    world.e2e(["report"]).args([done.artifacts()]).run().passes();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn nothing_outlives_sighup() {
    let world = World::new();
    let (lane, scratch, marks) = busy_lane(&world);
    lane.signal(Signal::HUP);
    lane.wait().exits(130).says("1 created, 1 removed");
    assert_nothing_outlives(&scratch, &marks);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_server_that_dies_stops_the_run() {
    let world = World::new();
    let script = r#"touch "$SUBJECT_DIR/up"; sleep 600"#;
    let mut lane = world.e2e(["run", "--", "sh", "-c", script]).spawn();
    lane.reaches("up");
    let child = |parent: Pid, pattern| {
        let found =
            std::process::Command::new("pgrep").args(["-P", &parent.as_raw_pid().to_string(), "-f", pattern]).output();
        Pid::from_raw(String::from_utf8(found.unwrap().stdout).unwrap().trim().parse().unwrap()).unwrap()
    };
    kill_process(child(child(lane.pid(), " supervise "), "^kube-controller-manager"), Signal::KILL).unwrap();
    lane.wait().exits(2).says("error: the run was stopped: kube-controller-manager exited");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn it_refuses_before_it_starts_anything() {
    let world = World::new();
    world.e2e(["run"]).env("PATH", "/no/bin").run().exits(2).says("etcd is not on PATH").says("micromamba create");
    world.e2e(["run"]).faults("delete-hang").run().exits(2).says("SANDBOX_SIM_FAULTS: `delete-hang` is not one of");
    world
        .e2e(["run", "--", "no-such-program"])
        .run()
        .exits(2)
        .says("`no-such-program` is not a program that can be run");
    world.e2e(["doctor"]).run().passes().says("Kubernetes v1.").says("lane local can run");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn the_command_may_be_the_cli_that_only_the_lane_provides() {
    let world = World::new();
    let path = world.get("PATH");
    let others = std::env::split_paths(&path).filter(|folder| !folder.join("openshell").exists());
    let run = world.e2e(["run", "--", "openshell", "sandbox", "list"]);
    run.env("PATH", std::env::join_paths(others).unwrap()).run().passes().says("No sandboxes found");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_temporary_folder_that_is_too_long_for_a_sockets_path_changes_nothing() {
    let world = World::new();
    let long = world.path(&"long".repeat(30));
    std::fs::create_dir(&long).unwrap();
    let run = world.e2e(["run", "--faults", "--", env!("CARGO_BIN_EXE_sandbox-e2e"), "scenarios", "restart::"]);
    assert_ne!(run.env("TMPDIR", long).run().passes().summary()["sandboxes"]["created"], 0);
}
