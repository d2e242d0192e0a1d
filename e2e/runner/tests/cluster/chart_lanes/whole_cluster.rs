//! What a chart lane does beyond its namespace. Each test has a control plane of its own.

use std::fs;

use rustix::process::Signal;
use sandbox_harness_core::clients::kubernetes::Select;
use sandbox_harness_core::model::object::Kind;
use serde_json::{Value, json};

use super::{MANAGED, PRINT_VALUES, WAIT};
use crate::support::{ChartLane, World, eventually_equals, until};

const CRD: Kind = Kind::new("CustomResourceDefinition", "apiextensions.k8s.io/v1", "customresourcedefinitions");

/// Makes the cluster serve a kind of OpenShift's, with these `fields` in the schema of its spec.
fn serve_kind(lane: &ChartLane, group: &str, kind: &str, plural: &str, fields: Value) {
    let open = |fields| json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": fields });
    let schema = json!({ "openAPIV3Schema": open(json!({ "spec": open(fields) })) });
    let spec = json!({
        "group": group,
        "scope": "Namespaced",
        "names": { "kind": kind, "plural": plural },
        "versions": [{ "name": "v1", "served": true, "storage": true, "schema": schema }],
    });
    lane.cluster.create(CRD, json!({ "metadata": { "name": format!("{plural}.{group}") }, "spec": spec })).unwrap();
    until("discovery", || lane.cluster.get(&format!("/apis/{group}/v1")).ok());
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn openshift_is_reached_through_a_route_if_one_answers_and_never_in_plaintext() {
    let shared = World::new();
    let lane = ChartLane::new(shared.apart());
    // No router runs here, so each Route gets the simulator's own address for its host.
    let host = lane.get("OPENSHELL_GATEWAY_ENDPOINT").replace("http://", "");
    serve_kind(&lane, "security.openshift.io", "SecurityContextConstraints", "securitycontextconstraints", json!({}));
    serve_kind(
        &lane,
        "route.openshift.io",
        "Route",
        "routes",
        json!({ "host": { "type": "string", "default": host } }),
    );
    let script = format!(
        r#"{PRINT_VALUES} && openshell sandbox list >&2 && cat "$XDG_CONFIG_HOME"/openshell/gateways/*/metadata.json >&2 &&
        kubectl get routes -l "sandbox-e2e-run=$SANDBOX_E2E_RUN" -o 'jsonpath=<{{..termination}} {{..ownerReferences[*].kind}}>' >&2"#
    );
    let run = || lane.run("openshift", &script).env("SANDBOX_E2E_CHART", lane.newest_chart());

    let routed = run().run().passes().says(&format!("https://{host}")).says("<passthrough Service>");
    assert_eq!(routed.json()["pkiInitJob"]["serverDnsNames"], json!([host]));

    let cli = format!("#!/bin/sh\n[ \"$OPENSHELL_GATEWAY_ENDPOINT\" != https://{host} ] && exec openshell \"$@\"");
    let cli = lane.program("cli", cli);
    let cut_off = run().env("OPENSHELL_BIN", cli).env("SANDBOX_E2E_STUCK_TIMEOUT", "2s").run().passes();
    cut_off.says("warning: the lane uses a port-forward").says("< >");

    let plaintext = lane.write("values.yaml", "server: { disableTls: true }");
    run().env("OPENSHELL_E2E_KUBE_EXTRA_VALUES", plaintext).run().passes().says("< >");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn openshift_gets_its_overlay_and_only_this_runs_grant_is_revoked() {
    let shared = World::new();
    let lane = ChartLane::new(shared.apart());
    lane.run("openshift", "true").run().exits(2).says("so it is not OpenShift");

    serve_kind(&lane, "security.openshift.io", "SecurityContextConstraints", "securitycontextconstraints", json!({}));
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
    let (old, new) = (lane.get("SANDBOX_E2E_CHART"), lane.newest_chart().display().to_string());
    let run = |name: &str, chart: &str| {
        let done =
            lane.run(name, &format!("{PRINT_VALUES} && {bindings}")).env("SANDBOX_E2E_CHART", chart).run().passes();
        let values: Value = done.json();
        assert_eq!(
            [&values["podSecurityContext"], &values["securityContext"], &values["supervisor"]["podSecurityContext"]],
            [&json!({ "kept": true }); 3]
        );
        fs::read_to_string(done.folder.join("bound")).unwrap()
    };
    assert_eq!(run("kubernetes", &old), "openshell-sandbox", "it is detected");
    assert_eq!(lane.inventory(), "");
    assert_eq!(run("openshift", &new), "", "0.1 needs no grant");

    // The grant follows the sandboxes, into another namespace and into managed ones.
    let may_use = |namespace: &str| {
        let account = format!("--as=system:serviceaccount:{namespace}:boxes");
        let question = ["auth", "can-i", "use", "securitycontextconstraints/privileged", "-n", namespace, &account];
        lane.command("kubectl").args(question).run().stdout == "yes\n"
    };
    for (values, namespace) in
        [("server: { sandboxNamespace: default }", "default"), (MANAGED, "openshell-openshell-a")]
    {
        let values = lane.write("values.yaml", format!("{values}\nsandboxServiceAccount: {{ name: boxes }}"));
        let mut run = lane.run("openshift", WAIT).env("OPENSHELL_E2E_KUBE_EXTRA_VALUES", values).spawn();
        run.reaches("up");
        if namespace != "default" {
            lane.managed_namespace("openshell-openshell-theirs", "openshell", Some("production"));
            lane.managed_namespace(namespace, "openshell", Some(&lane.namespace));
        }
        eventually_equals(|| may_use(namespace), true);
        assert!(!may_use(&lane.namespace) && !may_use("openshell-openshell-theirs"));
        run.signal(Signal::TERM);
        run.wait().exits(130);
        eventually_equals(|| may_use(namespace), false);
    }

    let account = format!("--serviceaccount={}:openshell-sandbox", lane.namespace);
    lane.kubectl(["create", "rolebinding", "theirs", "--clusterrole=system:openshift:scc:privileged", &account]);
    assert_eq!(run("openshift", &old), "openshell-sandbox", "one grant is enough");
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

    // Another gateway needs it even while that has no Sandbox.
    let theirs = "kubectl -n default create role theirs --verb=create --resource=sandboxes";
    let beside = lane.run("kubernetes", theirs).env("SANDBOX_E2E_AGENT_SANDBOX_MANIFEST", &manifest).run().passes();
    beside.says("Agent Sandbox stays, because others depend on it:\n  Role theirs in namespace default\n");
    lane.kubectl(["delete", "crd", "sandboxes.agents.x-k8s.io"]);
    until("discovery", || lane.cluster.get("/apis/agents.x-k8s.io").err());

    // A later Agent Sandbox may serve another version as well, or instead.
    let serve = |versions: &[&str]| {
        let mut crd = sandbox_sim::sandbox_crd("v1");
        let template = crd["spec"]["versions"][0].clone();
        let version = |name: &&str| {
            let mut version = template.clone();
            (version["name"], version["storage"], version["served"]) =
                (json!(name), json!(*name == "v1"), json!(versions.contains(name)));
            version
        };
        crd["spec"]["versions"] = ["v1", "v1beta1"].iter().map(version).collect();
        if lane.cluster.create(CRD, crd.clone()).is_err() {
            lane.cluster.patch(CRD, None, "sandboxes.agents.x-k8s.io", crd).unwrap();
        }
        let served = || lane.cluster.get("/apis/agents.x-k8s.io").ok()?["versions"].as_array().map(Vec::len);
        eventually_equals(served, Some(versions.len()));
    };
    serve(&["v1"]);
    assert!(!run().exits(2).says("but only agents.x-k8s.io/v1 is served").stderr.contains("install Agent Sandbox"));
    serve(&["v1", "v1beta1"]);
    assert_eq!(run().passes().summary()["versions"]["sandbox-api"], "agents.x-k8s.io/v1beta1");

    lane.kubectl(["delete", Kind::STORAGE_CLASS.plural, "standard"]);
    let default = json!({ "storageclass.kubernetes.io/is-default-class": "true" });
    let retaining = json!({ "metadata": { "name": "safe", "annotations": default }, "provisioner": "none", "reclaimPolicy": "Retain" });
    lane.cluster.create(Kind::STORAGE_CLASS, retaining).unwrap();
    lane.e2e(["doctor", "--lane", "kubernetes"]).run().passes().says("StorageClass safe has the reclaim policy Retain");

    lane.kubectl(["delete", Kind::STORAGE_CLASS.plural, "safe"]);
    run().exits(2).says("no default StorageClass").says("is-default-class=true");
    let volume = json!({
        "metadata": { "name": "by-hand" },
        "spec": { "capacity": { "storage": "1Gi" }, "accessModes": ["ReadWriteOnce"], "hostPath": { "path": "/none" } },
    });
    let kind = Kind::PERSISTENT_VOLUME;
    lane.cluster.create(kind, volume).unwrap();
    lane.cluster.patch(kind, None, "by-hand/status", json!({ "status": { "phase": "Available" } })).unwrap();
    lane.e2e(["doctor", "--lane", "kubernetes"]).run().passes().says("each claim needs a free volume");
}
