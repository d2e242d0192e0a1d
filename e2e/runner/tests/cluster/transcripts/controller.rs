//! What only the simulator is tested for here: its controller and node, and its several gateways.

use super::{cli, fails_with, job, prints};
use crate::support::{World, eventually_equals, until};

fn field(world: &World, object: &str, path: &str) -> String {
    world.kubectl(["get", object, "--ignore-not-found", &format!("--output=jsonpath={{{path}}}")])
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_quota_shows_in_the_ready_condition_until_it_is_lifted() {
    let world = &World::new();
    world.kubectl(["create", "quota", "none", "--hard=pods=0"]);
    eventually_equals(|| field(world, "quota/none", ".status.used.pods"), "0");
    let create = job(world, "sandbox create --name held").env("OPENSHELL_PROVISION_TIMEOUT", "1");
    fails_with(create.run(), "sandbox provisioning timed out after 1s");

    let ready =
        |part: &str| field(world, "sandbox/default--held", &format!(".status.conditions[?(@.type=='Ready')].{part}"));
    eventually_equals(|| ready("reason"), "ReconcilerError");
    assert!(ready("message").starts_with("Error seen: pods \"default--held\" is forbidden: exceeded quota: none"));
    assert_eq!(cli(world, "sandbox get held -o json").json()["phase"], "Provisioning");

    world.kubectl(["delete", "quota", "none"]);
    eventually_equals(|| cli(world, "sandbox get held -o json").json()["phase"].clone(), "Ready");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_bad_image_leaves_the_container_waiting() {
    let world = &World::new();
    for (name, image, reason) in [("a", "x/does-not-exist:1", "ImagePullBackOff"), ("b", "X/y:1", "InvalidImageName")] {
        let _create = job(world, &format!("sandbox create --name {name} --from {image}")).spawn();
        let waiting = ".status.containerStatuses[0].state.waiting.reason";
        eventually_equals(|| field(world, &format!("pod/default--{name}"), waiting), reason);
    }
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_deleted_pod_is_replaced_and_keeps_its_files() {
    let world = &World::new();
    world.by_hand("moved");
    cli(world, "sandbox exec --name moved -- sh -c echo·kept·>mark").passes();
    let before = field(world, "pod/default--moved", ".metadata.uid");
    world.kubectl(["delete", "pod", "default--moved", "--wait=false"]);
    until("the old Pod to go", || (field(world, "pod/default--moved", ".metadata.uid") != before).then_some(()));
    let read = || Some(cli(world, "sandbox exec --name moved -- cat mark")).filter(|done| done.status == 0);
    assert_eq!(until("the new Pod", read).stdout, "kept\n");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn the_path_of_an_endpoint_names_another_gateway() {
    let (here, there) = (&World::new(), &World::new());
    there.by_hand("theirs");
    let endpoint = format!("{}/{}", here.get("OPENSHELL_GATEWAY_ENDPOINT"), there.namespace);
    prints(here, "sandbox list --names", "");
    prints(here, &format!("--gateway-endpoint {endpoint} sandbox list --names"), "theirs\n");
}
