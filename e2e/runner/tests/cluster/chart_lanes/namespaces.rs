//! Which namespaces a chart lane removes, and what it says of one that stays.

use rustix::process::Signal;
use sandbox_harness_core::clients::kubernetes::Select;
use sandbox_harness_core::model::object::Kind;
use serde_json::json;

use super::{MANAGED, WAIT};
use crate::support::{ChartLane, World};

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
    let run = run.env("OPENSHELL_E2E_SANDBOX_NAMESPACE", &namespace).env("SANDBOX_SIM_NAMESPACE", &namespace);
    let done = run
        .run()
        .passes()
        .says("Namespace NS-new stays, because it holds what is not this run's:\n  Sandbox default--theirs");
    assert!(!done.text.contains("kubectl"), "{}", done.text);
    assert!(!lane.cluster.sandboxes(&Select::within(&namespace)).unwrap()[0].is_terminating());
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_namespace_that_will_not_go_is_explained_and_the_next_run_waits_for_it() {
    let lane = ChartLane::new(World::new());
    let namespace = format!("{}-new", lane.namespace);
    let run = |script| lane.run("kubernetes", script).env("OPENSHELL_E2E_SANDBOX_NAMESPACE", &namespace);
    let hold = r#"echo '{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "held", "labels": {"app.kubernetes.io/managed-by": "openshell"}, "finalizers": ["example.com/hold"]}}' |
        kubectl -n "$OPENSHELL_E2E_SANDBOX_NAMESPACE" create -f -"#;
    // The namespace controller begins five seconds after the delete.
    run(hold).env("SANDBOX_E2E_INSTALL_TIMEOUT", "12s").run().exits(2).says("example.com/hold");

    // On another machine, nothing is known of the first run.
    let next = run("true").env("SANDBOX_E2E_STATE_DIR", lane.path("elsewhere")).spawn();
    super::await_stderr(&next, "wait for the old namespace");
    let config_map = Kind::new("ConfigMap", "v1", "configmaps");
    lane.cluster.patch(config_map, Some(&namespace), "held", json!({ "metadata": { "finalizers": [] } })).unwrap();
    next.wait().passes();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn only_the_managed_namespaces_of_its_own_gateway_go() {
    let lane = ChartLane::new(World::new());
    let values = format!("{}, sandboxJwt: {{ gatewayId: {} }} }}", MANAGED.trim_end_matches('}'), lane.namespace);
    let mut run =
        lane.run("kubernetes", WAIT).env("OPENSHELL_E2E_KUBE_EXTRA_VALUES", lane.write("values.yaml", values)).spawn();
    run.reaches("up");
    let names = ["ours", "theirs", "unknown"].map(|name| format!("{}-{name}", lane.namespace));
    for (name, gateway) in names.iter().zip([Some(lane.namespace.as_str()), Some("production"), None]) {
        lane.managed_namespace(name, &lane.namespace, gateway);
    }

    run.signal(Signal::TERM);
    run.wait().exits(130).says("Namespace NS-unknown stays, because nothing on it shows that it is that run");
    let find = |name: String| lane.cluster.list(Kind::NAMESPACE, &Select::everywhere().named(&name)).unwrap().pop();
    assert_eq!(names.map(|name| find(name).map(|found| found.is_terminating())), [None, Some(false), Some(false)]);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn namespaces_that_it_or_its_gateway_made_stay_for_somebody_elses_data() {
    let lane = ChartLane::new(World::new());
    let (made, managed) = (format!("{}-new", lane.namespace), format!("{}-managed", lane.namespace));
    let run = lane.run("kubernetes", WAIT).env("OPENSHELL_E2E_SANDBOX_NAMESPACE", &made);
    let mut run = run.env("OPENSHELL_E2E_KUBE_EXTRA_VALUES", lane.write("values.yaml", MANAGED)).spawn();
    run.reaches("up");
    lane.managed_namespace(&managed, "openshell", Some(&made));
    let spec = json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } });
    lane.cluster
        .create(Kind::PVC, json!({ "metadata": { "name": "their-data", "namespace": made }, "spec": spec }))
        .unwrap();
    lane.cluster.create(Kind::SECRET, json!({ "metadata": { "name": "their-key", "namespace": managed } })).unwrap();

    run.signal(Signal::TERM);
    let done = run
        .wait()
        .exits(130)
        .says("this run's:\n  PersistentVolumeClaim their-data\n")
        .says("this run's:\n  Secret their-key\n");
    assert!(!done.text.contains("kubectl"), "{}", done.text);
    for name in [made, managed] {
        assert!(!lane.cluster.list(Kind::NAMESPACE, &Select::everywhere().named(&name)).unwrap()[0].is_terminating());
    }
}
