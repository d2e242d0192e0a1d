//! The newest OpenShell, as the simulator reads its sources.

use rustix::process::Signal;
use sandbox_harness_core::model::upstream::is_spare;
use serde_json::json;

use crate::local_lane::scenarios_on_local;
use crate::support::{NOTHING, World};

fn newest() -> World {
    let mut world = World::new();
    world.set("SANDBOX_SIM_VERSION", "0.1");
    world
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn every_scenario_holds() {
    let world = newest();
    let done = world.e2e(["run", "--lane", "local"]).run().passes();
    assert_eq!(done.summary()["versions"]["openshell"], "0.1.7");
    assert_eq!(done.summary()["tests"]["passed"], scenarios_on_local(), "{}", done.text);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn scenarios_that_need_a_session_are_ignored_with_the_reason() {
    let world = World::new();
    let only = ["run", "--lane", "attach", "--", env!("CARGO_BIN_EXE_sandbox-e2e"), "scenarios", "commands::"];
    let done = world.e2e(only).env("SANDBOX_E2E_TOPOLOGY", " Proxy-Pod").run().passes();
    done.says("0 passed; 0 failed; 5 ignored").says("which this gateway's topology does not have");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_refused_connection_and_a_missing_profile_explain_themselves() {
    let world = newest();
    let done = world.subject("newest::connect_with_no_proxy").run().fails();
    done.says("Permission denied").says("its policy denied a request").says("-> 192.0.2.1:443");
    world.subject("newest::a_built_in_provider").run().fails().says("make one with `Fixture::profile`");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_warm_pools_spare_is_no_stray_until_somebody_claims_it() {
    let mut world = newest();
    world.set("SANDBOX_SIM_WARM_POOL", "1");
    world.attach("newest::claim_a_spare").run().passes();
    world.e2e(["audit"]).run().passes();
    world.e2e(["sweep"]).run().passes();
    assert_eq!(Vec::from_iter(world.resources().iter().map(is_spare)), [true]);

    world.subject("newest::leave_a_claimed_spare").run().fails().says("sandbox unguarded");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn an_operation_that_outlives_the_gateway_is_a_finding_and_no_leak_for_the_explorer() {
    let world = newest();
    let at = json!(sandbox_harness::faults::Point::request("create", "sandboxes"));
    let case = json!([{ "call": "create", "faults": [{ "fault": "kill-after", "at": at }] }]);
    let replay = world.write("replay.json", json!({ "format": 1, "id": "create.kill-after.settles", "case": case }));
    let explore = world.e2e(["explore", "--settle=2s", "--replay"]).args([replay]).delete_timeout("8s");
    let done = explore.run().exits(1).says("create.kill-after.settles").says("an operation stays pending");
    assert_eq!((&done.summary()["leaks"], &done.summary()["errors"]), (&json!([]), &json!([])));

    // To a test, it is a record that could not be removed.
    let test = world.subject("newest::kill_the_gateway_in_a_stop");
    let done = world.e2e(["run", "--faults"]).running(&test).delete_timeout("4s").run().fails();
    done.says("it goes only with the gateway's database").says("its Sandbox resource was deleted by UID");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_sandbox_that_another_client_makes_under_a_reserved_name_goes_after_a_kill() {
    let world = World::new();
    let mut test = world.subject("newest::create_by_another_client").spawn();
    let name = test.reaches("created");
    assert!(world.records().contains(&name));
    test.signal_group(Signal::KILL);
    test.wait();
    world.await_watchdogs();
    assert_eq!(world.records(), NOTHING);
    world.assert_ends_empty();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_leak_has_the_reason_for_which_its_delete_was_refused() {
    let world = newest();
    let done = world.subject("ends::by_returning").faults("delete-fails").delete_timeout("2s").run().fails();
    done.says("is not confirmed gone").says("Failed to delete sandbox NAME: code: ");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_denial_is_found_on_the_one_replica_that_has_the_sandboxs_log() {
    let mut world = World::new();
    // Each further slash makes another endpoint of the same gateway. Only the second replica prints a log.
    let (cli, endpoint) = (world.get("OPENSHELL_BIN"), world.get("OPENSHELL_GATEWAY_ENDPOINT"));
    let script = "#!/bin/sh\ncase $1:$OPENSHELL_GATEWAY_ENDPOINT in logs:*[!/]//) ;; logs:*) exit ;; esac";
    let replicated = world.program("replicated", format!("{script}\nexec '{cli}' \"$@\""));
    world.set("OPENSHELL_BIN", replicated);
    world.set("SANDBOX_E2E_REPLICA_ENDPOINTS", format!("{endpoint}/ {endpoint}// {endpoint}///"));
    world.set("SANDBOX_E2E_OPERATION_TIMEOUT", "20s");
    let scenario = world.e2e(["scenarios", "network::a_denial_is_logged"]);
    world.e2e(["run", "--lane", "attach"]).running(&scenario).run().passes().says("1 passed");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn the_workloads_pod_comes_before_the_supervisors() {
    let world = newest();
    world.openshell(["workspace", "create", "--name", "team"]).run().passes();
    world.subject("newest::list_both_pods").run().passes().says("1 passed");
}
