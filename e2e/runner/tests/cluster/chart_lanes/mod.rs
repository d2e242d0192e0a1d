//! The lanes that install the chart into a cluster that is already there.

mod closed;
mod forged;
mod inputs;
mod killed;
mod named;
mod namespaces;
mod newest;
mod production;
mod standing;
mod users;
mod whole_cluster;

use std::fs;

use rustix::process::Signal;
use sandbox_harness_core::model::object::Kind;
use serde_json::json;

use crate::support::{ChartLane, Running, World, until};

const MANAGED: &str = "server: { drivers: { kubernetes: { workspaceMode: managed } } }";
const PRINT_VALUES: &str =
    r#"kubectl -n "$OPENSHELL_E2E_SANDBOX_NAMESPACE" get configmap values -o 'jsonpath={.data.json}'"#;
const WAIT: &str = r#"touch "$SUBJECT_DIR/up"; sleep 600"#;

fn await_stderr(run: &Running, text: &str) {
    until(text, || fs::read_to_string(run.folder.join("stderr")).unwrap().contains(text).then_some(()));
}

fn await_call(lane: &ChartLane, call: &str) {
    until(call, || lane.calls().into_iter().find(|line| line.starts_with(call)));
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_namespace_that_was_there_is_left_as_it_was_found() {
    let lane = ChartLane::new(World::new());
    lane.kubectl(["create", "secret", "generic", "theirs"]);
    lane.kubectl(["label", "secret", "theirs", "app.kubernetes.io/instance=openshell"]);
    let before = lane.inventory();
    let extra = lane.write("extra, values.yaml", "server:\r\n  telemetryEnabled: true\r\n  logLevel: debug\r\n");

    let script = format!(r#"{PRINT_VALUES}; env > "$SUBJECT_DIR/env"; exit 7"#);
    let done = lane
        .run("kubernetes", &script)
        .env("OPENSHELL_E2E_KUBE_EXTRA_VALUES", extra)
        .env("IMAGE_TAG", "007")
        .run()
        .exits(7);
    let values = done.json();
    assert_eq!([&values["server"]["logLevel"], &values["image"]["tag"]], ["debug", "007"]);
    assert_eq!(
        (&values["server"]["telemetryEnabled"], &values["securityContext"]["runAsUser"]),
        (&json!(false), &json!(1000))
    );

    let exported = fs::read_to_string(done.folder.join("env")).unwrap();
    for name in [
        "OPENSHELL_GATEWAY",
        "OPENSHELL_E2E_HEALTH_PORT",
        "OPENSHELL_E2E_DRIVER",
        "OPENSHELL_E2E_KUBE_CONTEXT_ACTIVE",
        "XDG_CONFIG_HOME",
    ] {
        assert!(exported.lines().any(|line| line.starts_with(&format!("{name}="))), "{name}");
    }
    assert!(!exported.contains("\nOPENSHELL_GATEWAY_ENDPOINT="), "an inherited endpoint would beat the lane's gateway");
    assert_eq!(
        fs::read_to_string(done.artifacts().join("logs/gateway/openshell-0.gateway.log")).unwrap(),
        "the gateway is up\n"
    );
    assert_eq!(done.summary()["images"], json!(["stand-in/gateway:007"]));
    assert_eq!(lane.inventory(), before);
    lane.assert_users_files_are_untouched();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn an_install_that_fails_or_is_interrupted_is_undone() {
    let lane = ChartLane::new(World::new());
    let never_ready =
        || lane.run("kubernetes", "true").env("OPENSHELL_E2E_KUBE_EXTRA_VALUES", lane.write("values.yaml", "node: ''"));
    let done = never_ready().env("SANDBOX_E2E_INSTALL_TIMEOUT", "4s").run().exits(2);
    done.says("error: could not install the chart ").says("Pods in namespace NS:").says("Pending");
    assert_eq!(lane.inventory(), "");

    // This cannot mend itself, so it does not take the five minutes of the deadline.
    let done = lane
        .run("kubernetes", "true")
        .env("OPENSHELL_E2E_KUBE_EXTRA_VALUES", lane.write("bad.yaml", "image: { name: X/y }"));
    done.run().exits(2).says("error: could not install the chart ").says("InvalidImageName");
    assert_eq!(lane.inventory(), "");

    let run = never_ready().spawn();
    until("the Pod", || lane.list(Kind::POD).pop());
    run.signal(Signal::INT);
    run.wait().exits(130);
    assert_eq!(lane.inventory(), "");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn an_existing_release_is_refused_and_left_alone() {
    let lane = ChartLane::new(World::new());
    let install = || {
        lane.command("helm")
            .args(["install", "openshell", &lane.get("SANDBOX_E2E_CHART"), "-n", &lane.namespace])
            .run()
            .passes()
    };

    // Here somebody else wins the name between the check and the install.
    let run = lane.run("kubernetes", "true").env("STAND_IN_HANGS", "^helm install openshell").spawn();
    await_call(&lane, "helm install openshell");
    install();
    let inventory = lane.inventory();
    let theirs: String = inventory.split_inclusive('\n').filter(|line| !line.contains("/sandbox-e2e-")).collect();
    run.signal(Signal::TERM);
    run.wait().exits(130);
    assert_eq!(lane.inventory(), theirs);

    let done = lane.run("kubernetes", "true").run().exits(2);
    insta::assert_snapshot!(done.complaints(), @r"
    error: namespace NS already has a Helm release named openshell
      it is never overwritten or uninstalled; to test against it, use --lane attach
    ");
    assert_eq!(lane.inventory(), theirs);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_gateway_is_found_however_it_is_stored_and_a_stuck_release_is_named() {
    let lane = ChartLane::new(World::new());
    let refusal = || lane.run("kubernetes", "true").run().exits(2).complaints();
    lane.kubectl(["create", "service", "clusterip", "openshell", "--clusterip=None"]);
    let without_release = refusal();

    let install = ["install", "openshell", &lane.get("SANDBOX_E2E_CHART"), "-n", &lane.namespace];
    lane.command("helm").args(install).env("HELM_DRIVER", "configmap").run().passes();
    let (theirs, in_a_config_map) = (lane.inventory(), refusal());
    lane.kubectl(["label", "configmaps", "--selector=owner=helm", "--overwrite", "status=pending-install"]);
    insta::assert_snapshot!([without_release, in_a_config_map, refusal()].join("\n"), @r"
    error: namespace NS already has a Service named openshell
      it is never overwritten or uninstalled; to test against it, use --lane attach
    error: namespace NS already has a Helm release named openshell
      it is never overwritten or uninstalled; to test against it, use --lane attach
    error: namespace NS already has a Helm release named openshell, in the state pending-install: Helm was interrupted, or is still at work
      it is never overwritten or uninstalled; if nobody needs it, run: HELM_DRIVER=configmap helm uninstall openshell --kube-context sandbox-e2e-local --namespace NS
    ");
    assert_eq!(lane.inventory(), theirs);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_chart_that_asks_for_images_tagged_0_0_0_is_refused_before_any_change() {
    let lane = ChartLane::new(World::new());
    let run = lane
        .run("kind", "true")
        .env("OPENSHELL_E2E_KUBE_EXTRA_VALUES", lane.write("values.yaml", "image: { tag: '' }"));
    run.run().exits(2).says("asks for stand-in/gateway:0.0.0, which is not published; set IMAGE_TAG");
    assert!(lane.calls().iter().all(|call| !call.starts_with("kind")));
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn the_command_sees_a_renewed_token_and_cannot_change_the_users_context() {
    let lane = ChartLane::new(World::new());
    let (users, renewed) = (lane.kubeconfig(|_| ()), lane.account("renewed"));
    let script = r#"kubectl config set-context --current --namespace=other >&2 && cmp "$USERS" "$BEFORE" &&
        cp "$RENEWED" "$USERS" && kubectl auth whoami; cp "$BEFORE" "$USERS""#;
    let run = lane.run("kubernetes", script).env("KUBECONFIG", &users).env("USERS", &users).env("RENEWED", renewed);
    run.env("BEFORE", lane.get("KUBECONFIG")).run().passes().says("system:serviceaccount:NS:renewed");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn the_gateways_port_leads_to_the_pod_that_replaces_the_first() {
    let lane = ChartLane::new(World::new());
    let script = r#"helm upgrade openshell "$SANDBOX_E2E_CHART" --reuse-values --set podAnnotations.a=b --wait &&
        openshell sandbox list"#;
    lane.run("kubernetes", script).run().passes();
    assert_eq!(lane.kubectl(["get", "event", "openshell-0-rolled", "-o", "jsonpath={.reason}"]), "Forwarded");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_second_ctrl_c_prints_what_is_left() {
    let lane = ChartLane::new(World::new());
    let mut run = lane.run("kubernetes", WAIT).env("STAND_IN_HANGS", "^helm uninstall").spawn();
    run.reaches("up");
    run.signal(Signal::INT);
    await_call(&lane, "helm uninstall");
    until("it to give up", || {
        run.signal(Signal::INT);
        fs::read_to_string(run.folder.join("stderr")).unwrap().contains("not waiting").then_some(())
    });
    run.wait()
        .exits(130)
        .says("To remove what is left:")
        .says("helm uninstall openshell --kube-context sandbox-e2e-local --namespace NS");
}
