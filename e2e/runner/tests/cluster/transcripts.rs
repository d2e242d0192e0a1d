//! The simulator's CLI answers as the real 0.0.111 was observed to, and as 0.1 is said to.
//!
//! `doctor --live` has the part of the transcript that the harness relies on, and each version's test runs it. The rest
//! pins the exact words.
//!
//! `version_0_0_111` and the tests in `catalog` and `sessions` also pass against a real gateway that has no
//! sandboxes, if they run one at a time.

mod catalog;
mod controller;
mod doctor;
mod sessions;

use serde_json::json;
use tokio::net::TcpSocket;

use crate::support::{Done, Job, World, until};

const TICK: &str = "\x1b[1m\x1b[32m✓\x1b[39m\x1b[0m";

/// The CLI with the arguments in `line`, where `·` stands for a space within an argument.
fn job(world: &World, line: &str) -> Job {
    world.openshell([]).args(line.split(' ').map(|word| word.replace('·', " ")))
}

fn cli(world: &World, line: &str) -> Done {
    job(world, line).run()
}

/// Runs a shell script in the world's folder, in which `$OPENSHELL_BIN` is the CLI.
fn shell(world: &World, script: &str) -> Job {
    world.command("sh").args(["-c", script])
}

#[track_caller]
fn prints(world: &World, line: &str, stdout: &str) {
    assert_eq!(cli(world, line).passes().stdout, stdout, "{line}");
}

/// Checks that the call fails with `error`, wrapped and framed as the real CLI does it.
#[track_caller]
fn refuses(world: &World, line: &str, error: &str) {
    fails_with(cli(world, line), error);
}

#[track_caller]
fn fails_with(done: Done, error: &str) {
    let stderr = done.exits(1).stderr;
    let report = stderr.strip_prefix("Error:   × ").and_then(|report| report.strip_suffix("\n\n")).unwrap();
    assert!(
        report.lines().all(|line| line.chars().count() <= 80) && report.replace("\n  │ ", " ").contains(error),
        "{stderr}"
    );
}

/// A port that refuses connections for as long as the socket is kept.
fn closed_port() -> (TcpSocket, u16) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let port = socket.local_addr().unwrap().port();
    (socket, port)
}

fn await_gone(world: &World, name: &str) {
    until("the record to go", || (cli(world, &format!("sandbox get {name}")).status == 1).then_some(()));
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn version_0_0_111() {
    let world = &World::new();
    let invalid = "code: 'Client specified an invalid argument', message: ";
    let missing = "code: 'Some requested entity was not found', message: \"sandbox not found\"";
    prints(world, "--version", "openshell 0.0.111\n");
    prints(world, "sandbox list", "No sandboxes found.\n");
    prints(world, "sandbox list -o json", "[]\n");
    prints(world, "sandbox list --names", "");

    let created =
        cli(world, "sandbox create --detach --name alpha --label env=dev --label team=backend").passes().stdout;
    assert!(
        created.starts_with("\n\x1b[1m\x1b[36mCreated sandbox:\x1b[39m\x1b[0m \x1b[1malpha\x1b[0m\n\n"),
        "{created:?}"
    );
    let beta = cli(world, "sandbox create --detach --name beta --label env=prod -o json").passes().json();
    let keys = [
        "annotations",
        "created_at",
        "current_policy_version",
        "id",
        "labels",
        "name",
        "phase",
        "resource_version",
        "workspace",
    ];
    assert_eq!(Vec::from_iter(beta.as_object().unwrap().keys()), keys);
    assert_eq!(
        json!([beta["labels"], beta["phase"], beta["workspace"]]),
        json!([{ "env": "prod" }, "Ready", "default"])
    );

    let create = |flags: &str, error: &str| refuses(world, &format!("sandbox create --detach --name {flags}"), error);
    create("alpha", "sandbox 'alpha' already exists");
    create("aaaaaaaaaaaaaaaaaaaa", &format!("{invalid}\"name exceeds maximum length (20 > 19)\""));
    create("a--b", &format!("{invalid}\"name must not contain consecutive hyphens\""));
    create("Alpha", &format!("{invalid}\"name must contain only lowercase alphanumeric characters or hyphens\""));
    create(
        "gamma --label test=a::b",
        "label value contains invalid characters (must be alphanumeric, '-', '_', or '.'): 'a::b'",
    );
    create("gamma --label novalue", "invalid label format 'novalue', expected key=value");
    cli(world, "sandbox create --detach --name gamma -o json -- sleep 9")
        .exits(2)
        .says("cannot be used with '[COMMAND]...'");

    refuses(world, "sandbox get nope -o json", missing);
    assert_eq!(cli(world, "sandbox list --limit 1 --offset 1 -o json").json()[0]["id"], beta["id"]);
    prints(world, "sandbox list --names --selector env=dev,team=backend", "alpha\n");
    prints(world, "sandbox list --names --selector env=qa", "");
    refuses(world, "sandbox list --names --selector env", "invalid label selector: expected 'key=value', got 'env'");
    refuses(world, "--workspace nope sandbox list -o json", "workspace 'nope' not found");

    let exec = "sandbox exec --name alpha --no-tty";
    cli(world, &format!("{exec} --timeout 1 -- sleep 30")).exits(124);
    prints(world, &format!("{exec} -- printf %s a\nb"), "a\nb");

    world.write("note.txt", "note");
    let uploaded = cli(world, "sandbox upload alpha note.txt /sandbox/in --no-git-ignore").passes().stderr;
    assert_eq!(uploaded, format!("Uploading note.txt -> sandbox:/sandbox/in\n{TICK} Upload complete\n"));
    prints(world, &format!("{exec} -- find /sandbox/in"), "/sandbox/in\n");

    prints(world, "sandbox start alpha", &format!("{TICK} Started sandbox alpha\n"));
    prints(world, "sandbox stop alpha", &format!("{TICK} Stopped sandbox alpha\n"));
    prints(world, "sandbox stop alpha", &format!("{TICK} Stopped sandbox alpha\n"));
    assert_eq!(cli(world, "sandbox get alpha -o json").json()["phase"], "Stopped");
    refuses(
        world,
        &format!("{exec} -- true"),
        "sandbox 'alpha' is not ready (phase: Stopped); wait for it to reach Ready state",
    );
    prints(world, "sandbox start alpha", &format!("{TICK} Started sandbox alpha\n"));

    create(
        "quick -- echo OK",
        "sandbox entered error phase while provisioning: MainProcessExited: Canonical main process exited",
    );
    refuses(world, "sandbox stop quick", "sandbox must be Ready to stop (current phase: Error)");
    refuses(world, "sandbox start quick", "sandbox must be Stopped to start (current phase: Error)");
    prints(world, "sandbox delete quick", &format!("{TICK} Deleted sandbox quick\n"));
    await_gone(world, "quick");
    refuses(world, "sandbox delete quick", missing);
    refuses(world, "sandbox delete nope beta", missing);
    prints(world, "sandbox list --names", "alpha\nbeta\n");
    prints(world, "sandbox delete alpha beta", &format!("{TICK} Deleted sandbox alpha\n{TICK} Deleted sandbox beta\n"));
    ["alpha", "beta"].into_iter().for_each(|name| await_gone(world, name));

    let (_socket, port) = closed_port();
    let down = cli(world, &format!("--gateway-endpoint http://127.0.0.1:{port} sandbox list")).exits(1);
    assert!(down.stderr.starts_with("Error:   × transport error\n  ├─▶ tcp connect error\n"));
    doctor::finds_no_difference(world);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn version_0_1() {
    let mut world = World::new();
    world.set("SANDBOX_SIM_VERSION", "0.1");
    let world = &world;
    ["alpha", "beta"].into_iter().for_each(|name| drop(world.by_hand(name)));
    assert_eq!(world.kubectl(["get", "pods,services,secrets", "--output=name"]).lines().count(), 8);

    let first = cli(world, "sandbox list --page-size 1 -o json").json();
    let last =
        cli(world, &format!("sandbox list --page-token {} -o json", first["next_page_token"].as_str().unwrap())).json();
    assert_eq!(
        [&first["sandboxes"][0]["name"], &last["sandboxes"][0]["name"], &last["next_page_token"]],
        ["alpha", "beta", ""]
    );

    cli(world, "sandbox create --detach --name quick -- true").passes();
    until("its end", || (cli(world, "sandbox get quick -o json").json()["phase"] == "Completed").then_some(()));
    prints(world, "sandbox stop quick", "✓ Stopped sandbox quick\n");
    prints(
        world,
        "sandbox delete nope beta",
        "✓ Sandbox nope already deleted\n✓ Sandbox beta deletion accepted; cleanup is pending\n",
    );
    doctor::finds_no_difference(world);
}
