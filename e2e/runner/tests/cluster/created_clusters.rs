//! The Kind and k3d lanes, with recording stand-ins for those programs and for Docker.

use insta::assert_snapshot;
use regex_lite::Regex;
use rustix::process::Signal;

use crate::support::{ChartLane, Job, World, eventually_equals};

fn with_images(job: Job) -> Job {
    job.env("OPENSHELL_REGISTRY", "local").env("IMAGE_TAG", "dev").env("SANDBOX_E2E_NODE_IMAGE", "node:1")
}

/// The calls that make, fill and delete the cluster.
fn steps(lane: &ChartLane) -> Vec<String> {
    let variable = [("sandbox-e2e-[a-z0-9]{6}", "CLUSTER"), (r"/\S+/image.tar", "ARCHIVE"), (r"0\.1:\d+", "0.1:PORT")];
    let fixed = |call: String| {
        variable.iter().fold(call, |call, (pattern, word)| Regex::new(pattern).unwrap().replace(&call, *word).into())
    };
    let step = |call: String| match call.split(' ').take(3).collect::<Vec<_>>()[..] {
        ["kind" | "k3d", ..] | ["docker", "image", "save"] => Some(fixed(call)),
        ["helm", verb @ ("install" | "uninstall"), "openshell"] => Some(format!("helm {verb}")),
        _ => None,
    };
    lane.calls().into_iter().filter_map(step).collect()
}

fn each_failure_is_named_and_undone(name: &str, failures: [(&str, &str); 5]) {
    for (call, step) in failures {
        let lane = ChartLane::new(World::new());
        let done = with_images(lane.run(name, "true")).env("STAND_IN_FAILS", call).run().exits(2);
        let done = done.says(&format!("error: could not {step}")).says("failed on purpose");
        assert!(steps(&lane).last().unwrap().contains("delete"), "{:?}", steps(&lane));
        assert_eq!(done.stderr.contains("To remove what is left"), step.starts_with("delete"));
        lane.assert_users_files_are_untouched();
    }
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn kind_takes_its_steps_in_order_with_flags_that_the_real_one_has() {
    let lane = ChartLane::new(World::new());
    let done = with_images(lane.run("kind", "echo $OPENSHELL_E2E_HOST_GATEWAY_IP")).run().passes();
    assert_eq!(done.stdout, "198.51.100.1\n");
    assert_snapshot!(steps(&lane).join("\n"), @r"
    kind create cluster --name CLUSTER --retain --image=node:1
    kind get kubeconfig --name CLUSTER
    docker image save --platform=linux/amd64 --output ARCHIVE -- local/gateway:dev
    kind load image-archive --name CLUSTER ARCHIVE
    helm install
    kind delete cluster --name CLUSTER
    ");
    lane.assert_users_files_are_untouched();

    for call in steps(&lane).iter().filter(|call| call.starts_with("kind")) {
        let words: Vec<_> = call.split([' ', '=']).collect();
        let help =
            lane.command(which::which("kind").unwrap()).args(&words[1..3]).args(["--help"]).run().passes().stdout;
        assert!(help.contains(&words[..3].join(" ")), "{help}");
        words
            .iter()
            .filter(|word| word.starts_with("--"))
            .for_each(|flag| assert!(help.contains(&format!("{flag} ")), "{flag}: {help}"));
    }
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn kubernetes_without_a_context_does_as_k3s() {
    let lane = ChartLane::new(World::new());
    with_images(lane.run("kubernetes", "true"))
        .env("OPENSHELL_E2E_KUBE_CONTEXT", "")
        .env("HTTPS_PROXY", "http://127.0.0.1:1")
        .env("STAND_IN_BROKEN_IMPORTS", "1")
        .env("SANDBOX_E2E_IMAGE", "local/gateway@sha256:0123")
        .run()
        .passes()
        .says("the cluster will pull local/gateway@sha256:0123")
        .says("creates a k3d cluster");
    assert_snapshot!(steps(&lane).join("\n"), @r"
    k3d cluster create CLUSTER --wait --timeout 10m --api-port 127.0.0.1:PORT --kubeconfig-update-default=false --kubeconfig-switch-context=false --image=node:1
    k3d kubeconfig get CLUSTER
    docker image save --platform=linux/amd64 --output ARCHIVE -- local/gateway:dev
    k3d image import --mode direct --cluster CLUSTER ARCHIVE
    k3d image import --mode direct --cluster CLUSTER ARCHIVE
    helm install
    k3d cluster delete CLUSTER
    ");
    lane.assert_users_files_are_untouched();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn kind_failing_at_each_step() {
    each_failure_is_named_and_undone(
        "kind",
        [
            ("^kind create", "create cluster"),
            ("^kind get", "create cluster"),
            ("^kind load", "load image local/gateway:dev"),
            ("^helm install", "install the chart"),
            ("^kind delete", "delete cluster"),
        ],
    );
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn k3d_failing_at_each_step() {
    each_failure_is_named_and_undone(
        "k3s",
        [
            ("^k3d cluster create", "create cluster"),
            ("^k3d kubeconfig", "create cluster"),
            ("^k3d image", "load image local/gateway:dev"),
            ("^helm install", "install the chart"),
            ("^k3d cluster delete", "delete cluster"),
        ],
    );
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn without_docker_nothing_is_begun() {
    let lane = ChartLane::new(World::new());
    for name in ["kind", "k3s"] {
        lane.run(name, "true")
            .env("STAND_IN_FAILS", "^docker")
            .run()
            .exits(2)
            .says("error: this lane needs Docker, and no engine answers");
    }
    assert!(steps(&lane).is_empty());
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_node_that_does_not_come_up_is_explained_and_removed() {
    let lane = ChartLane::new(World::new());
    let unready = "to be ready: KubeletNotReady: no network plugin";
    let log = "-control-plane:\n  Failed to create inotify object";
    for (name, node, cause) in [("kind", "unready", unready), ("k3s", "unready", unready), ("kind", "dies", log)] {
        let run = lane.run(name, "true").env("STAND_IN_NODE", node).env("SANDBOX_E2E_INSTALL_TIMEOUT", "2s");
        run.run().exits(2).says("error: could not create cluster").says(cause);
        assert_eq!(lane.kind_clusters(), "");
    }
    assert!(!steps(&lane).contains(&"helm install".into()));
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn the_hosts_address_is_the_one_that_a_pod_has_reached() {
    let run = |host: &str| {
        let lane = ChartLane::new(World::new());
        let script = "echo ${OPENSHELL_E2E_HOST_GATEWAY_IP:-none}; \
                      kubectl get pods -n kube-system -o name --field-selector metadata.name=$KIND_CLUSTER_NAME";
        lane.run("kind", script).env("OPENSHELL_E2E_HOST_GATEWAY_IP", "").env("STAND_IN_HOST", host).run().passes()
    };
    // As under Docker Desktop, where the network's gateway is a virtual machine.
    assert_eq!(run("203.0.113.254").stdout, "203.0.113.254\n");
    let firewalled = run("nowhere").says("warning: without OPENSHELL_E2E_HOST_GATEWAY_IP");
    assert_eq!(firewalled.says("no request arrived\n  198.51.100.1: Error: i/o timeout").stdout, "none\n");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_node_that_docker_is_still_creating_goes_too() {
    for signal in [Signal::INT, Signal::KILL] {
        let lane = ChartLane::new(World::new());
        let is_creating = || lane.path("stand-ins/creating").exists();
        let run = lane.run("kind", "true").env("STAND_IN_NODE", "slow").spawn();
        eventually_equals(is_creating, true);
        run.signal(signal);
        eventually_equals(|| (is_creating(), lane.kind_clusters()), (false, String::new()));
    }
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_cluster_is_deleted_on_the_engine_that_has_it() {
    let lane = ChartLane::new(World::new());
    lane.e2e(["up", "--lane", "kind"]).run().passes();
    assert_ne!(lane.kind_clusters(), "");
    lane.write("stand-ins/docker-context", "another");
    lane.e2e(["down"]).env("DOCKER_HOST", "unix:///another.sock").run().passes();
    assert_eq!(lane.kind_clusters(), "");
}
