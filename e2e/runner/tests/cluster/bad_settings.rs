//! Each bad setting gives one clear error, and never a pass.

use insta::assert_snapshot;

use crate::support::{Job, NOTHING, World};

/// What a test says. `run` must refuse too.
fn refusal(world: &World, spoil: impl Fn(Job) -> Job) -> String {
    spoil(world.attach("ends::with_explicit_cleanup")).run().exits(2);
    spoil(world.subject("ends::with_explicit_cleanup")).run().fails().complaints()
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn variables() {
    let world = World::new();
    let bad = [
        ("OPENSHELL_BIN", "/no/openshell"),
        ("OPENSHELL_E2E_KUBE_CONTEXT", "prod"),
        ("KUBECONFIG", "/no/config"),
        ("SANDBOX_E2E_DELETE_TIMEOUT", "soon"),
    ];
    assert_snapshot!(bad.map(|(name, value)| refusal(&world, |job| job.env(name, value))).join("\n"), @r"
    Error: OPENSHELL_BIN: `/no/openshell` is not a program that can be run
    Error: OPENSHELL_E2E_KUBE_CONTEXT: the kubeconfig has no context `prod`; it has sandbox-e2e-local
    Error: KUBECONFIG: there is no kubeconfig at /no/config
    Error: SANDBOX_E2E_DELETE_TIMEOUT: `soon` is not a duration; write a number and a unit, such as 90s or 2m
    ");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_403() {
    let world = World::new();
    let kubeconfig = world.account("nobody");
    assert_snapshot!(refusal(&world, |job| job.env("KUBECONFIG", &kubeconfig)), @r#"Error: could not list sandboxes in namespace NS (context sandbox-e2e-local): sandboxes.agents.x-k8s.io is forbidden: User "system:serviceaccount:NS:nobody" cannot list resource "sandboxes" in API group "agents.x-k8s.io" in the namespace "NS""#);
    world.e2e(["audit"]).env("KUBECONFIG", &kubeconfig).run().exits(2);
    world
        .e2e(["doctor", "--lane", "attach"])
        .env("KUBECONFIG", &kubeconfig)
        .run()
        .exits(2)
        .says("remedy: apply deploy/role.yaml");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_gateway_that_is_down() {
    let world = World::new();
    assert_snapshot!(refusal(&world, |job| job.faults("gateway-down")), @"Error: `openshell sandbox create --detach --name NAME` exited with status 1: transport error: tcp connect error: Connection refused (os error 111)");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn audit_needs_a_context_and_a_namespace_that_exist() {
    let world = World::new();
    world
        .e2e(["audit"])
        .env("OPENSHELL_E2E_KUBE_CONTEXT", "")
        .run()
        .exits(2)
        .says("the current context is never used unasked");
    let typo = world.e2e(["audit"]).env("OPENSHELL_E2E_SANDBOX_NAMESPACE", "typo").run();
    typo.exits(2).says("context sandbox-e2e-local has no namespace typo");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn another_cluster_and_then_no_crd() {
    let world = World::new();
    let other = world.apart();
    let elsewhere = |job: Job| job.env("KUBECONFIG", other.get("KUBECONFIG"));
    assert_snapshot!(elsewhere(world.subject("ends::by_returning")).run().fails().complaints(), @r"
    the gateway created sandbox NAME, but context sandbox-e2e-local has no Sandbox resource for it in namespace NS, or in any other that it may list
      gateway and context do not match, so every audit would be falsely clean
      set OPENSHELL_E2E_KUBE_CONTEXT and OPENSHELL_E2E_SANDBOX_NAMESPACE to where the gateway runs its sandboxes
    ");
    elsewhere(world.subject("uses::a_create_that_fails_and_goes_on")).run().fails().says("do not match");
    elsewhere(world.subject("uses::reserve")).run().fails().says("do not match");
    assert_eq!(world.records(), NOTHING);

    other.kubectl(["delete", "crd", "sandboxes.agents.x-k8s.io"]);
    crate::support::until("discovery", || other.cluster.get("/apis/agents.x-k8s.io").err());
    assert_snapshot!(refusal(&world, elsewhere), @"Error: could not find the Sandbox API (context sandbox-e2e-local): agents.x-k8s.io is not served; install Agent Sandbox, or name the gateway's cluster");
    elsewhere(world.e2e(["audit"])).run().exits(2);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_setting_that_a_lane_would_pass_over_is_refused() {
    let world = World::new();
    let bare = |job: crate::support::Job| {
        ["OPENSHELL_E2E_KUBE_CONTEXT", "OPENSHELL_GATEWAY_ENDPOINT", "OPENSHELL_BIN"]
            .into_iter()
            .fold(job, crate::support::Job::without)
    };
    for (lane, name, value) in [
        ("", "OPENSHELL_E2E_KUBE_CONTEXT", "staging"),
        ("local", "OPENSHELL_E2E_KUBE_CONTEXT", "staging"),
        ("kind", "OPENSHELL_E2E_KUBE_CONTEXT", "staging"),
        ("", "OPENSHELL_GATEWAY", "staging"),
        ("", "OPENSHELL_BIN", "/bin/true"),
        ("local", "SANDBOX_E2E_CHART", "./chart"),
        ("kind", "OPENSHELL_WORKSPACE", "team"),
        ("kind", "SANDBOX_SIM_FAULTS", "delete-fails"),
    ] {
        for command in ["run", "up", "doctor"] {
            let done = bare(world.e2e([command])).env("SANDBOX_E2E_LANE", lane).env(name, value).run().exits(2);
            done.says("would pass over these settings").says(&format!("{name} is `{value}`"));
        }
    }
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn settings_that_disagree_are_refused() {
    let world = World::new();
    let test = || world.subject("readme::workspace_survives_a_restart");
    test().env("OPENSHELL_E2E_KUBE_CONTEXT_ACTIVE", "other").run().fails().says("_ACTIVE names other");

    std::fs::create_dir_all(world.path("openshell/gateways/staging")).unwrap();
    world.write("openshell/gateways/staging/metadata.json", r#"{"gateway_endpoint": "https://staging.invalid"}"#);
    let named = test().env("XDG_CONFIG_HOME", world.path("")).env("OPENSHELL_GATEWAY", "staging");
    named.run().fails().says("gateway staging is at https://staging.invalid, but OPENSHELL_GATEWAY_ENDPOINT is");
}
