//! A command acts on the lane that was named, and on no other.

use serde_json::json;

use super::standing::{down_at_the_end, second_shell};
use crate::support::{ChartLane, World};

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn helms_variables_lead_neither_the_lane_nor_the_command_away() {
    let lane = ChartLane::new(World::new());
    let others = [
        ("HELM_KUBEAPISERVER", "https://127.0.0.1:1"),
        ("HELM_KUBEASUSER", "nobody"),
        ("HELM_KUBECONTEXT", "production"),
        ("HELM_KUBETOKEN", "another"),
        ("HELM_NAMESPACE", "default"),
        ("HELM_DRIVER", "memory"),
    ];
    let run =
        others.into_iter().fold(lane.run("kubernetes", "helm list --short"), |run, (name, value)| run.env(name, value));
    assert_eq!(run.run().passes().stdout, "openshell\n");
    assert_eq!(lane.inventory(), "");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn plain_kubectl_uses_the_sandboxes_namespace_on_every_lane() {
    for name in ["attach", "kubernetes", "kind"] {
        let lane = ChartLane::new(World::new());
        let users = lane.kubeconfig(|config| config["contexts"][0]["context"]["namespace"] = "default".into());
        let run = lane.run(name, "kubectl config view --minify -o 'jsonpath={..namespace}'").env("KUBECONFIG", users);
        assert_eq!(run.run().passes().stdout, lane.namespace, "{name}");
    }
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn env_and_down_leave_a_lane_that_the_settings_do_not_name() {
    let world = World::new();
    let _down = down_at_the_end(&world);
    world.e2e(["up", "--lane", "attach"]).run().passes();
    for (name, value) in [
        ("SANDBOX_E2E_LANE", " Kind"),
        ("OPENSHELL_E2E_KUBE_CONTEXT", "other"),
        ("OPENSHELL_E2E_SANDBOX_NAMESPACE", "other"),
    ] {
        assert_eq!(world.e2e(["env"]).env(name, value).run().exits(2).says("\n  lane attach (").stdout, "");
        world.e2e(["down"]).env(name, value).run().passes().says("no lane is up that fits");
    }
    world.e2e(["down"]).env("SANDBOX_E2E_LANE", "knd").run().exits(2).says("`knd` is not one of");

    let said = world.e2e(["down", "--lane", "kind"]).run().passes().stderr;
    let id = &said.split_once("lane attach (").unwrap().1[..6];
    world.e2e(["down", "--run", id]).env("SANDBOX_E2E_LANE", "kind").run().passes().says("is down");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_shell_whose_lane_is_down_does_not_fall_back_to_the_current_context() {
    let mut world = World::new();
    let users = world.kubeconfig(|config| {
        let production = json!({ "name": "production", "context": config["contexts"][0]["context"] });
        config["contexts"].as_array_mut().unwrap().push(production);
        config["current-context"] = "production".into();
    });
    world.set("KUBECONFIG", users);
    let _down = down_at_the_end(&world);
    world.e2e(["up", "--lane", "attach"]).run().passes();
    let script = r#"kubectl get pods && "$E2E" down && ! kubectl get pods && ! helm list &&
        "$E2E" run -- kubectl get pods"#;
    second_shell(&world, script).run().passes().says("sandbox-e2e-lane-is-down");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_context_of_the_same_name_on_another_cluster_is_not_the_lanes() {
    let lane = ChartLane::new(World::new());
    let _down = down_at_the_end(&lane);
    lane.e2e(["up", "--lane", "kubernetes"]).run().passes();
    let other = lane.kubeconfig(|config| config["clusters"][0]["cluster"]["server"] = "https://other.invalid".into());
    lane.e2e(["env"]).env("KUBECONFIG", &other).run().exits(2).says("no lane is up that fits");
    lane.e2e(["down"]).env("KUBECONFIG", &other).run().passes().says("no lane is up that fits");
    lane.e2e(["down"]).run().passes().says("is down");
}
