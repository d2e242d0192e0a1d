//! Workspaces, providers and named gateways.

use serde_json::{Value, json};

use super::{TICK, await_gone, cli, closed_port, fails_with, prints, refuses, shell};
use crate::support::World;

const MISSING: &str = "code: 'Some requested entity was not found', message: ";
const EXISTS: &str = "code: 'Some entity that we attempted to create already exists', message: ";

fn keys(object: &Value) -> String {
    Vec::from_iter(object.as_object().unwrap().keys().cloned()).join(" ")
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn workspaces() {
    let world = &World::new();
    prints(
        world,
        "workspace create --name team --label a=b",
        &format!("{TICK} Created workspace \x1b[1mteam\x1b[0m\n"),
    );
    refuses(world, "workspace create --name team", &format!("{EXISTS}\"workspace already exists\""));
    refuses(world, "workspace create --name a--b", "workspace name must not contain consecutive hyphens");
    cli(world, "workspace get team").passes().says("  \x1b[2mName:\x1b[0m team\n").says("Labels:\x1b[0m a=b\n");
    refuses(world, "workspace get nope", &format!("{MISSING}\"workspace not found\""));

    let all = cli(world, "workspace list -o json").passes().json();
    assert_eq!(keys(&all[0]), "created_at id name resource_version status");
    assert_eq!(json!([all[0]["name"], all[1]["labels"], all[1]["status"]]), json!(["default", { "a": "b" }, "Active"]));
    assert_eq!(cli(world, "workspace list --label-selector a=b -o json").json(), json!([all[1]]));
    prints(world, "workspace list --label-selector a=c", "No workspaces found.\n");
    cli(world, "workspace list").says("\x1b[1mNAME   \x1b[0m  \x1b[1mSTATUS      \x1b[0m").says("\nteam     Active  ");

    // A refused delete leaves the workspace unusable.
    cli(world, "--workspace team provider create --name key --type generic --credential A=b").passes();
    refuses(world, "workspace delete team", "workspace 'team' still contains resources: provider");
    assert_eq!(cli(world, "workspace list -o json").json()[1]["status"], "Terminating");
    refuses(world, "--workspace team sandbox create --name late", "workspace 'team' is being deleted");
    cli(world, "--workspace team provider delete key").passes();
    prints(world, "workspace delete team", &format!("{TICK} Deleted workspace team\n"));

    refuses(world, "workspace delete team", &format!("{MISSING}\"workspace 'team' not found\""));
    refuses(world, "--workspace team provider delete key", &format!("{MISSING}\"workspace 'team' not found\""));
    refuses(world, "workspace delete default", "the default workspace cannot be deleted");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn providers() {
    let world = &World::new();
    let create = "provider create --name key --type generic --credential API_KEY=hunter2 --config region=north";
    prints(world, "provider list", "No providers found.\n");
    prints(world, create, &format!("{TICK} Created provider key\n"));
    refuses(world, create, &format!("{EXISTS}\"provider already exists\""));
    refuses(
        world,
        "provider create --name b --type nope --credential A=b",
        "unsupported provider type or profile: nope",
    );
    cli(world, "provider create --name b --type generic").exits(2);

    cli(world, "provider get key").passes().says("Type:\x1b[0m generic\n").says("Credential keys:\x1b[0m API_KEY\n");
    refuses(world, "provider get nope", &format!("{MISSING}\"provider not found\""));
    prints(world, "provider list --names", "key\n");
    let listed = &cli(world, "provider list -o json").passes().json()[0];
    assert_eq!(keys(listed), "config_keys credential_keys id name resource_version type workspace");
    assert_eq!(json!([listed["config_keys"], listed["credential_keys"]]), json!([["region"], ["API_KEY"]]));

    refuses(world, "sandbox create --name user --provider nope", "provider 'nope' not found and 'nope' is not a");
    cli(world, "sandbox create --detach --name user --provider key").passes();
    let seen = cli(world, "sandbox exec --name user -- printenv API_KEY").passes().stdout;
    assert!(seen.starts_with("openshell:resolve:env:") && seen.ends_with("API_KEY\n"), "{seen}");
    refuses(world, "provider delete key", "provider 'key' is attached to sandbox(es): user");
    cli(world, "sandbox delete user").passes();
    await_gone(world, "user");
    prints(
        world,
        "provider delete key key",
        &format!("{TICK} Deleted provider key\n\x1b[33m!\x1b[39m Provider key not found\n"),
    );
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn named_gateways() {
    let world = &World::new();
    let endpoint = world.get("OPENSHELL_GATEWAY_ENDPOINT");
    let by_name = |line: &str| {
        let script = format!("unset OPENSHELL_GATEWAY_ENDPOINT; exec \"$OPENSHELL_BIN\" {line}");
        shell(world, &script).env("XDG_CONFIG_HOME", world.path("config"))
    };
    fails_with(by_name("sandbox list").run(), "No active gateway. Set one with: openshell gateway select <name>");
    fails_with(by_name("-g nope sandbox list").run(), "Unknown gateway 'nope'.");
    fails_with(by_name("gateway select nope").run(), "No gateway metadata found for 'nope'.");

    by_name(&format!("gateway add {endpoint} --name up")).run().passes().says("Gateway 'up' added and set as active");
    by_name("sandbox list").run().passes();
    let (_socket, port) = closed_port();
    let add_down = format!("gateway add http://127.0.0.1:{port} --name down");
    by_name(&add_down).run().passes();
    fails_with(by_name(&add_down).run(), "Gateway 'down' already exists.");
    by_name("sandbox list").run().exits(1).says("transport error");

    // An endpoint beats --gateway, which beats the variable, which beats the stored selection.
    by_name("sandbox list").env("OPENSHELL_GATEWAY", "up").run().passes();
    by_name("--gateway down sandbox list").env("OPENSHELL_GATEWAY", "up").run().exits(1);
    by_name(&format!("--gateway down --gateway-endpoint {endpoint} sandbox list")).run().passes();

    by_name("gateway select up").run().passes().says("Active gateway set to 'up'");
    let listed = by_name("gateway list -o json").run().passes().json();
    assert_eq!(keys(&listed[1]), "active auth endpoint is_remote name remote_host resolved_host source type");
    assert_eq!(
        json!([listed[0]["active"], listed[1]["active"], listed[1]["endpoint"]]),
        json!([false, true, endpoint])
    );
    by_name("gateway remove up").run().passes();
    fails_with(by_name("sandbox list").run(), "No active gateway.");
}
