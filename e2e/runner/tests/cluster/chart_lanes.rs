//! The lanes that install the chart into a cluster that is already there.

use std::fs;

use rustix::process::Signal;
use sandbox_harness::tooling::kubernetes::{Kind, Select};
use serde_json::{Value, json};

use crate::support::{ChartLane, STORAGE_CLASS, World, until};

const CRD: Kind = Kind::new("CustomResourceDefinition", "apiextensions.k8s.io/v1", "customresourcedefinitions");
const PRINT_VALUES: &str =
    r#"kubectl -n "$OPENSHELL_E2E_SANDBOX_NAMESPACE" get configmap values -o 'jsonpath={.data.json}'"#;
const WAIT: &str = r#"touch "$SUBJECT_DIR/up"; sleep 600"#;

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
        "XDG_DATA_HOME",
    ] {
        assert!(exported.lines().any(|line| line.starts_with(&format!("{name}="))), "{name}");
    }
    assert!(!exported.contains("\nOPENSHELL_GATEWAY_ENDPOINT="), "an inherited endpoint would beat the lane's gateway");
    assert_eq!(
        fs::read_to_string(done.artifacts().join("logs/gateway/openshell-0.gateway.log")).unwrap(),
        "the gateway is up\n"
    );
    assert_eq!(done.summary()["images"], json!(["stand-in/gateway:1"]));
    assert_eq!(lane.inventory(), before);
    lane.assert_users_files_are_untouched();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_namespace_that_it_made_goes_after_a_signal() {
    let lane = ChartLane::new(World::new());
    let namespace = format!("{}-new", lane.namespace);
    let mut run = lane.run("kubernetes", WAIT).env("OPENSHELL_E2E_SANDBOX_NAMESPACE", &namespace).spawn();
    run.reaches("up");
    run.signal(Signal::TERM);
    run.wait().exits(130);
    assert!(lane.cluster.list(Kind::NAMESPACE, &Select::everywhere().named(&namespace)).unwrap().is_empty());
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_namespace_that_it_made_stays_for_somebody_elses_sandbox() {
    let lane = ChartLane::new(World::new());
    let namespace = format!("{}-new", lane.namespace);
    let run = lane.run("kubernetes", "openshell sandbox create --name theirs").env("SANDBOX_E2E_AUDIT", "owned");
    let done =
        run.env("OPENSHELL_E2E_SANDBOX_NAMESPACE", &namespace).env("SANDBOX_SIM_NAMESPACE", &namespace).run().exits(2);
    done.says("holds sandboxes that are not this run's to delete: theirs").says("delete namespace NS-new");
    assert!(!lane.cluster.sandboxes(&Select::within(&namespace)).unwrap()[0].is_terminating());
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
    let run = lane.run("kubernetes", "true").env("STAND_IN_HANGS", "^helm install").spawn();
    await_call(&lane, "helm install");
    install();
    let theirs = lane.inventory();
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
fn the_port_forward_comes_back_on_the_same_port() {
    let lane = ChartLane::new(World::new());
    let script = r#"kill "$(cat "$STAND_INS/port-forward.pid")" && openshell sandbox list"#;
    let script = format!("{script} || openshell sandbox list");
    lane.run("kubernetes", &script).run().passes();
    assert_eq!(lane.calls().iter().filter(|call| call.contains(" port-forward ")).count(), 2);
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

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn the_lane_stays_up_for_a_kept_sandbox() {
    let lane = ChartLane::new(World::new());
    let run = lane.e2e(["run", "--lane", "kubernetes"]).running(&lane.subject("ends::with_an_error"));
    let done = run.env("SANDBOX_E2E_KEEP", "failed").run().fails();
    done.says("port-forward svc/openshell 8080").says("helm uninstall openshell");
    assert!(lane.inventory().contains("pod/openshell-0") && lane.records().len() == 1);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn openshift_gets_its_overlay_and_only_this_runs_grant_is_revoked() {
    let shared = World::new();
    let lane = ChartLane::new(shared.apart());
    lane.run("openshift", "true").run().exits(2).says("so it is not OpenShift");

    let mut crd = sandbox_sim::sandbox_crd("v1");
    crd["metadata"]["name"] = "securitycontextconstraints.security.openshift.io".into();
    crd["spec"]["group"] = "security.openshift.io".into();
    crd["spec"]["names"] = json!({ "kind": "SecurityContextConstraints", "plural": "securitycontextconstraints" });
    lane.cluster.create(CRD, crd).unwrap();
    until("discovery", || lane.cluster.get("/apis/security.openshift.io").ok());
    let rule = json!({
        "apiGroups": ["security.openshift.io"],
        "resources": ["securitycontextconstraints"],
        "resourceNames": ["privileged"],
        "verbs": ["use"],
    });
    let cluster_role = Kind::new("ClusterRole", "rbac.authorization.k8s.io/v1", "clusterroles");
    lane.cluster
        .create(cluster_role, json!({ "metadata": { "name": "system:openshift:scc:privileged" }, "rules": [rule] }))
        .unwrap();

    let bindings = r#"kubectl -n "$OPENSHELL_E2E_SANDBOX_NAMESPACE" get rolebindings -o 'jsonpath={..subjects[*].name}' > "$SUBJECT_DIR/bound""#;
    let run = |name: &str, version: &str| {
        let done =
            lane.run(name, &format!("{PRINT_VALUES} && {bindings}")).env("SANDBOX_SIM_VERSION", version).run().passes();
        let values: Value = done.json();
        assert_eq!([&values["podSecurityContext"], &values["securityContext"]], [&json!({ "kept": true }); 2]);
        fs::read_to_string(done.folder.join("bound")).unwrap()
    };
    assert_eq!(run("kubernetes", "0.0.111"), "openshell-sandbox", "it is detected");
    assert_eq!(lane.inventory(), "");
    assert_eq!(run("openshift", "0.1"), "", "0.1 needs no grant");

    let account = format!("--serviceaccount={}:openshell-sandbox", lane.namespace);
    lane.kubectl(["create", "rolebinding", "theirs", "--clusterrole=system:openshift:scc:privileged", &account]);
    assert_eq!(run("openshift", "0.0.111"), "openshell-sandbox", "one grant is enough");
    assert_eq!(lane.inventory(), "rolebinding.rbac.authorization.k8s.io/theirs\n");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn agent_sandbox_is_installed_only_where_it_is_missing_and_goes_again() {
    let shared = World::new();
    let lane = ChartLane::new(shared.apart());
    let mut crd = sandbox_sim::sandbox_crd("v1beta1");
    (crd["apiVersion"], crd["kind"]) = (CRD.api_version.into(), CRD.name.into());
    let manifest = lane.write("agent-sandbox.json", crd);
    let run =
        || lane.run("kubernetes", "kubectl get sandboxes").env("SANDBOX_E2E_AGENT_SANDBOX_MANIFEST", &manifest).run();
    assert!(!run().passes().stderr.contains("Agent Sandbox"));

    lane.kubectl(["delete", "crd", "sandboxes.agents.x-k8s.io"]);
    until("discovery", || lane.cluster.get("/apis/agents.x-k8s.io").err());
    run().passes().says("sandbox-e2e: install Agent Sandbox");
    assert!(lane.cluster.list(CRD, &Select::everywhere()).unwrap().is_empty());

    lane.cluster.delete(&lane.cluster.list(STORAGE_CLASS, &Select::everywhere()).unwrap()[0]).unwrap();
    run().exits(2).says("no default StorageClass").says("is-default-class=true");
}
