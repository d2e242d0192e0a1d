//! A lane that is up is used only by settings that describe it.

use std::fs;

use super::standing::{down_at_the_end, second_shell};
use crate::support::{ChartLane, Job, World};

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn every_change_since_up_is_refused_and_named() {
    let lane = ChartLane::new(World::new());
    let _down = down_at_the_end(&lane);
    lane.command("cp").args(["-R", &lane.get("SANDBOX_E2E_CHART"), "chart"]).run().passes();
    let files =
        [lane.write("values.yaml", "a: 1"), lane.write("stand-ins/image-id", "1"), lane.path("chart/values.yaml")];
    let described = |job: Job| {
        job.env("SANDBOX_E2E_CHART", "./chart")
            .env("OPENSHELL_E2E_KUBE_EXTRA_VALUES", "values.yaml")
            .env("IMAGE_TAG", "dev")
    };
    let run = || described(lane.run("kind", "true"));
    described(lane.e2e(["up", "--lane", "kind"])).run().passes();

    let differences = [
        "the files of OPENSHELL_E2E_KUBE_EXTRA_VALUES have changed",
        "Docker's image ghcr.io/nvidia/openshell/gateway:dev has changed",
        "the files of SANDBOX_E2E_CHART have changed",
    ];
    for (file, difference) in files.iter().zip(differences) {
        let before = fs::read_to_string(file).unwrap();
        fs::write(file, format!("{before}\nb: 2")).unwrap();
        for job in [run(), described(lane.e2e(["up", "--lane", "kind"])), described(lane.e2e(["env"]))] {
            job.run().exits(2).says(difference);
        }
        fs::write(file, before).unwrap();
    }
    run().without("IMAGE_TAG").run().exits(2).says("IMAGE_TAG was `dev`, and is not set now");
    run().env("OPENSHELL_REGISTRY", "mine").run().exits(2).says("OPENSHELL_REGISTRY was not set, and is `mine` now");
    run().env("SANDBOX_SIM_VERSION", "0.1").run().exits(2).says("the CLI's version has changed");

    // The same contents may lie elsewhere, and a shell gets the settings that it lacks from `env`.
    run().env("OPENSHELL_E2E_KUBE_EXTRA_VALUES", lane.write("copy.yaml", "a: 1")).run().passes().says("uses it");
    let shell = |script: &str| second_shell(&lane, script).without("SANDBOX_E2E_CHART");
    shell(r#"cd chart && SANDBOX_E2E_ARTIFACTS=$SUBJECT_DIR "$E2E" run -- true"#).run().passes().says("uses it");
    shell(r#"IMAGE_TAG=new "$E2E" run -- true"#).run().exits(2).says("IMAGE_TAG was `dev`, and is `new` now");
    shell("true").env("IMAGE_TAG", "new").run().exits(2).says("IMAGE_TAG was `dev`, and is `new` now");
    let by_id = r#"eval "$("$E2E" env --run "${OPENSHELL_GATEWAY##*-}")" && "$E2E" run -- true"#;
    shell(&format!("export IMAGE_TAG=new OPENSHELL_REGISTRY=mine && {by_id}")).run().passes().says("uses it");
    lane.e2e(["down"]).run().passes().says("is down");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_manifest_is_read_as_helm_reads_it_and_what_holds_an_install_is_named() {
    let lane = ChartLane::new(World::new());
    let chart = lane.newest_chart();
    let install = |object: &str| {
        std::fs::write(chart.join("templates/more.yaml"), object).unwrap();
        lane.run("kubernetes", "true").env("SANDBOX_E2E_CHART", &chart)
    };
    install("{ apiVersion: v1, kind: ConfigMap, metadata: { name: twice, labels: { a: b, a: c } } }").run().passes();

    let spec = "{ accessModes: [ReadWriteOnce], resources: { requests: { storage: 1Gi } } }";
    let claim = install(&format!(
        "{{ apiVersion: v1, kind: PersistentVolumeClaim, metadata: {{ name: data }}, spec: {spec} }}"
    ));
    let stuck = claim.env("SANDBOX_E2E_INSTALL_TIMEOUT", "6s").env("SANDBOX_E2E_STUCK_TIMEOUT", "1s").run().exits(2);
    stuck
        .says("still waiting: PersistentVolumeClaim data is Pending")
        .says("NS:\n  PersistentVolumeClaim data is Pending");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_search_that_cannot_fault_requests_does_not_pass() {
    let lane = ChartLane::new(World::new());
    let search = lane.e2e(["explore", "--lane", "kubernetes", "--only", "delete.conflict"]).run();
    search.exits(2).says("error: only evictions, restarts and cut sessions were tried");
}
