//! A lane's record in the cluster only says where to look.

use sandbox_harness_core::model::object::Kind;
use serde_json::{Value, json};

use super::WAIT;
use crate::support::{ChartLane, World};

/// Stores the record of a lane of `run` whose Lease has gone, under the ConfigMap's `name`.
fn forge(lane: &ChartLane, name: &str, run: &str, steps: &[Value]) {
    let plan = json!({ "lane": "kubernetes", "cluster": { "context": "any" }, "gateway": "chart", "api": null });
    let undo = [&[json!({ "step": "cluster_record", "lease": "zzzzzz" })], steps].concat();
    let record =
        json!({ "format": 1, "run": run, "plan": plan, "namespace": "any", "undo": undo, "ports": null, "idle": null });
    let metadata = json!({ "name": name, "namespace": lane.namespace, "labels": { "sandbox-e2e-lane": run } });
    let config_map = json!({ "metadata": metadata, "data": { "lane.json": record.to_string() } });
    lane.cluster.create(Kind::new("ConfigMap", "v1", "configmaps"), config_map).unwrap();
}

fn release(namespace: &str) -> Value {
    let layout = json!({
        "namespace": namespace, "sandbox_namespace": namespace, "sandbox_account": "a", "workspace_mode": "shared",
        "gateway_id": "openshell", "generated_secrets": ["theirs"],
    });
    json!({ "step": "release", "layout": layout, "there_before": [], "uninstalling": true })
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_forged_record_removes_neither_a_live_lane_nor_anything_without_its_label() {
    let (victim, forger) = (ChartLane::new(World::new()), ChartLane::new(World::new()));
    let mut live = victim.run("kubernetes", WAIT).spawn();
    live.reaches("up");
    let record = victim.kubectl(["get", "configmaps", "--selector=sandbox-e2e-lane", "--output=name"]);
    let run = record.trim().rsplit('-').next().unwrap();
    victim.kubectl(["label", "namespace", &victim.namespace, &format!("sandbox-e2e-run={run}")]);
    for lane in [&victim, &forger] {
        lane.kubectl(["create", "secret", "generic", "theirs"]);
    }

    let namespace = json!({ "step": "namespace", "name": victim.namespace });
    forge(
        &forger,
        &format!("sandbox-e2e-lane-{run}"),
        run,
        &[namespace, release(&victim.namespace), release(&forger.namespace)],
    );
    forge(&victim, "a-second-one", run, &[release(&victim.namespace)]);
    let before = victim.inventory();

    let sweep = |lane: &ChartLane| lane.e2e(["sweep"]).env("SANDBOX_E2E_STATE_DIR", lane.path("elsewhere")).run();
    sweep(&forger).says("Namespace NS was left alone, because it is in another namespace").says("Secret theirs stays");
    sweep(&victim).passes().says("its lane is alive");
    assert_eq!((victim.inventory(), forger.inventory().as_str()), (before, "secret/theirs\n"));
}
