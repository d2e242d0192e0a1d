//! The Lease, and the sweep of runs whose machine has vanished.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use rustix::process::Signal;
use sandbox_harness_core::model::names::RunId;
use sandbox_harness_core::model::object::Kind;
use serde_json::json;

use crate::support::{Job, NOTHING, Running, World, unique, until};

/// A run on a machine of its own, whose ledgers nobody else can read.
fn remote_run(world: &World, subject: &str, name: &str) -> (Running, String) {
    let ledgers = world.path(&format!("machine-{}", unique()));
    let mut run = world
        .attach(subject)
        .env("SUBJECT_NAME", name)
        .env("SUBJECT_WAITS", "1")
        .env("SANDBOX_E2E_STATE_DIR", ledgers)
        .spawn();
    let name = run.reaches("ready");
    (run, name)
}

fn verdicts(sweep: Job) -> BTreeMap<String, String> {
    let rows = sweep.args(["--json"]).run().passes().json()["sandboxes"].take();
    let text = |row: &serde_json::Value, key: &str| row[key].as_str().unwrap().to_owned();
    rows.as_array()
        .unwrap()
        .iter()
        .map(|row| (text(row, "name"), format!("{}: {}", text(row, "verdict"), text(row, "why"))))
        .collect()
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn only_a_dead_runs_sandboxes_are_removed() {
    let mut world = World::new();
    world.set("SANDBOX_E2E_AUDIT", "owned");
    let (dead, generated) = remote_run(&world, "waits::with_a_sandbox", "");
    let others = ["chosen", "reused"].map(|name| remote_run(&world, "waits::with_a_sandbox", name).0);
    let (keeper, _) = remote_run(&world, "uses::keep", "kept");
    [dead, keeper].into_iter().chain(others).for_each(Running::vanish);

    world.openshell(["sandbox", "delete", "reused"]).run().passes();
    until("the name to be free", || {
        world.list(Kind::POD).iter().all(|pod| pod.name != "default--reused").then_some(())
    });
    ["reused", "by-hand", "e2e-nolees-aaaaaaaa"].into_iter().for_each(|name| drop(world.by_hand(name)));
    let before = world.records();

    let dry = verdicts(world.e2e(["sweep", "--dry-run"]));
    assert_eq!(
        (&*dry[&generated], &*dry["chosen"]),
        ("would remove: its run is over", "would remove: its run is over")
    );
    assert_eq!(world.records(), before);

    let real = verdicts(world.e2e(["sweep"]));
    assert_eq!((&*real[&generated], &*real["chosen"]), ("removed: its run is over", "removed: its run is over"));
    assert_eq!(real["kept"], "spared: its test kept it");
    assert_eq!((&*real["reused"], &*real["by-hand"]), ("spared: no run claims it", "spared: no run claims it"));
    assert_eq!(real["e2e-nolees-aaaaaaaa"], "spared: its run has no Lease; if that is over, use `sweep --run nolees`");
    assert_eq!(world.records(), ["by-hand", "e2e-nolees-aaaaaaaa", "kept", "reused"]);
    assert_eq!(world.list(Kind::LEASE).len(), 1, "only the Lease that lists a kept sandbox stays");

    assert_eq!(
        verdicts(world.e2e(["sweep", "--run", "nolees"]))["e2e-nolees-aaaaaaaa"],
        "removed: --run names its run"
    );
    assert_eq!(world.records(), ["by-hand", "kept", "reused"]);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_live_run_is_spared_even_when_named() {
    let world = World::new();
    let (run, name) = remote_run(&world, "waits::with_a_sandbox", "");
    assert_eq!(verdicts(world.e2e(["sweep"]))[&name], "spared: its run is alive");
    assert_eq!(verdicts(world.e2e(["sweep", "--run", &name[4..10]]))[&name], "spared: its run is alive");
    world.e2e(["audit"]).run().passes();
    run.resume().passes();
    assert!(world.list(Kind::LEASE).is_empty());
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn no_clock_is_trusted() {
    let world = World::new();
    let stamp = |at| humantime::format_rfc3339_micros(at).to_string();
    let hour = Duration::from_secs(3600);
    let [behind, ahead] = ["behind", "ahead0"].map(|run| run.parse::<RunId>().unwrap().new_name());
    for (name, at) in [(&behind, SystemTime::now() - hour), (&ahead, SystemTime::now() + hour)] {
        let run = &name[4..10];
        world.by_hand(name);
        let metadata = json!({
            "name": format!("sandbox-e2e-{run}"), "namespace": world.namespace,
            "labels": { "sandbox-harness/run": run }, "annotations": { "sandbox-harness/format": "1" },
        });
        let spec = json!({ "holderIdentity": run, "leaseDurationSeconds": 5, "renewTime": stamp(at) });
        world.cluster.create(Kind::LEASE, json!({ "metadata": metadata, "spec": spec })).unwrap();
    }

    // The run that is an hour behind renews, and the one that is an hour ahead does not.
    let swept = std::thread::scope(|scope| {
        let sweep = scope.spawn(|| verdicts(world.e2e(["sweep"])));
        until("the sweep", || {
            let renewal = json!({ "spec": { "renewTime": stamp(SystemTime::now() - hour) } });
            world.cluster.patch(Kind::LEASE, Some(&world.namespace), "sandbox-e2e-behind", renewal).unwrap();
            sweep.is_finished().then_some(())
        });
        sweep.join().unwrap()
    });
    assert_eq!(swept[&behind], "spared: its run is alive");
    assert_eq!(world.records(), [behind]);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn the_next_run_sweeps_without_delaying_its_command() {
    let world = World::new();
    let (run, name) = remote_run(&world, "waits::with_a_sandbox", "");
    run.vanish();
    world.e2e(["audit"]).run().exits(1).says("its run is over");

    let done = world.e2e(["run", "--lane", "attach", "--", "openshell", "sandbox", "get", &name]).run().passes();
    done.says("swept      NAME");
    world.assert_ends_empty();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_run_that_slept_through_a_sweep_stops_and_says_why() {
    let world = World::new();
    let (run, _) = remote_run(&world, "waits::with_a_sandbox", "");
    run.signal(Signal::STOP);
    world.e2e(["sweep"]).run().passes().says("1 removed");
    run.signal(Signal::CONT);
    run.wait()
        .exits(2)
        .says("error: the run was stopped: it lost its Lease sandbox-e2e-ID, so other runs may remove its sandboxes");
    assert_eq!(world.records(), NOTHING);
}
