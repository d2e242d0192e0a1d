//! What a lane learns from its chart, and what OpenShell's newest tests expect of it.

use std::fs;

use crate::support::{ChartLane, World};

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn the_lane_follows_what_the_chart_renders_whichever_key_asked_for_it() {
    let (lane, boxes) = (ChartLane::new(World::new()), World::new());
    let values = format!("sandbox: {{ namespace: {} }}\nsupervisor: {{ topology: proxy-pod }}", boxes.namespace);
    let script = r#"echo "$OPENSHELL_E2E_SANDBOX_NAMESPACE $OPENSHELL_E2E_KUBE_NAMESPACE $SANDBOX_E2E_TOPOLOGY""#;
    let run = lane.run("kubernetes", script).env("OPENSHELL_E2E_KUBE_EXTRA_VALUES", lane.write("values.yaml", values));
    assert_eq!(run.run().passes().stdout, format!("{} {} proxy-pod\n", boxes.namespace, lane.namespace));
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_spare_goes_with_a_namespace_that_the_lane_made() {
    let lane = ChartLane::new(World::new());
    let namespace = format!("{}-new", lane.namespace);
    let script =
        "openshell sandbox create --detach --name mine && openshell sandbox delete mine && kubectl get sandboxes";
    let run = lane.run("kubernetes", script).env("SANDBOX_SIM_WARM_POOL", "1");
    let run = run.env("OPENSHELL_E2E_SANDBOX_NAMESPACE", &namespace).env("SANDBOX_SIM_NAMESPACE", &namespace);
    assert!(!run.run().passes().says("warm-").text.contains("stays"));
    assert_eq!(lane.kubectl(["get", "namespace", &namespace, "--ignore-not-found"]), "");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn upstreams_tests_get_their_release_pull_secret_and_profiles_and_only_an_unproven_spare_stays() {
    let lane = ChartLane::new(World::new());
    let chart = lane.newest_chart();
    fs::create_dir(lane.path("checkout/providers")).unwrap();
    lane.write("checkout/providers/github.yaml", "id: github");
    let script = r#"set -e; test -f "$OPENSHELL_E2E_KUBE_CHART/Chart.yaml"
        KUBECONFIG=$OPENSHELL_E2E_KUBECONFIG helm status -n "$OPENSHELL_E2E_KUBE_NAMESPACE" "$OPENSHELL_E2E_KUBE_RELEASE" >&2
        openshell provider create --name key --type github --credential A=b >&2 && openshell provider delete key >&2
        kubectl get secret -l openshell.ai/sandbox-attachable=true -o 'jsonpath={..name} {..type}'
        SANDBOX_SIM_WARM_POOL=1 openshell sandbox create --detach --name mine >&2 && openshell sandbox delete mine >&2
        kubectl get sandboxes -l openshell.ai/warm-pool -o name >&2"#;
    let run = lane.run("kubernetes", script).env("SANDBOX_E2E_CHART", chart).env("SANDBOX_SIM_VERSION", "0.1");
    let done = run.env("OPENSHELL_E2E_KUBE_IMAGE_PULL_SECRET", "regcred").run().passes().says("/warm-");
    assert_eq!(done.stdout, "regcred kubernetes.io/dockerconfigjson");
    done.says("stays, because");
    let left = lane.inventory();
    assert!(left.lines().count() == 1 && left.starts_with("sandbox.agents.x-k8s.io/warm-"), "{left}");
}
