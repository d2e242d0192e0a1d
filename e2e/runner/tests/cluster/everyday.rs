//! `status`, `shell` and `remove`, and tests in a shell that `env` has set up.

use crate::support::{Job, NOTHING, World};

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_kept_sandbox_is_listed_entered_and_removed_by_the_commands_that_its_failure_prints() {
    let mut world = World::new();
    world.set("SANDBOX_E2E_KEEP", "failed");
    let mut run = world.attach("programs::is_denied_quietly").spawn();
    let name = run.reaches("created");
    run.wait().fails().says("  enter:    sandbox-e2e shell NAME\n  remove:   sandbox-e2e remove NAME\n  rerun:");

    world.e2e(["status"]).run().passes().says("kept     sandbox NAME (test programs::is_denied_quietly) until 20");
    assert_eq!(world.e2e(["shell", &name, "--", "cat", "mark"]).run().passes().stdout, "mark\n");
    let piped = ["-c", r#"echo 'exit $((6*7))' | "$@""#, "sh"];
    world.command("sh").args(piped).followed_by(&world.e2e(["shell", &name])).run().exits(42);
    world.e2e(["shell", "other"]).run().exits(2).says("these are kept:\n  NAME (test programs::is_denied_quietly)");

    world.e2e(["remove", &name]).run().passes().says("removed sandbox NAME");
    assert_eq!(world.records(), NOTHING);
    assert_eq!(world.e2e(["status"]).run().passes().stdout, "no lane is up\n");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_namesake_of_a_kept_sandbox_is_neither_entered_nor_removed() {
    let world = World::new();
    world.subject("ends::with_an_error").env("SUBJECT_NAME", "db").env("SANDBOX_E2E_KEEP", "failed").run().fails();
    world.openshell(["sandbox", "delete", "db"]).run().passes();
    world.assert_ends_empty();
    world.openshell(["sandbox", "create", "--detach", "--name", "db"]).run().passes();

    world.e2e(["shell", "db", "--", "true"]).run().exits(2).says("could not enter sandbox db");
    world.e2e(["remove", "db"]).run().passes();
    assert_eq!(world.records(), ["db"]);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn status_shows_a_running_test_on_the_lane_of_its_run_from_another_shell() {
    let world = World::new();
    let mut run = world.e2e(["run", "--lane", "local"]).running(&world.subject("waits::with_a_sandbox")).spawn();
    run.reaches("ready");
    let done = world.e2e(["status"]).run().passes().says("is up until its run ends");
    done.says("running  waits::with_a_sandbox, with NAME");

    let status = world.e2e(["status", "--json"]).run().passes().json();
    let lane = &status["lanes"][0];
    assert!(status["format"] == 1 && lane["lane"] == "local" && lane["waiting"] == serde_json::json!([]), "{status}");
    let name = lane["running"][0]["sandboxes"][0].as_str().unwrap();
    world.e2e(["shell", name, "--", "true"]).run().passes();
    world.e2e(["remove", name]).run().exits(2).says("is not kept");
    run.resume().passes();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_plain_test_in_a_shell_that_env_has_set_up_says_where_its_evidence_is() {
    let world = World::new();
    let in_shell = |job: &Job| {
        let script =
            r#""$0" up --lane local >&2 && (eval "$("$0" env)" && "$@"); status=$?; "$0" down --all; exit $status"#;
        world.command("sh").args(["-c", script]).followed_by(&world.e2e([])).followed_by(job)
    };
    let done = in_shell(&world.subject("programs::is_denied_quietly")).run().fails();
    let (_, error) = done.stderr.split_once("Error: panicked: assertion").unwrap();
    let (noticed, rest) = error.split_once("\nevidence: ").unwrap();
    let folder = std::path::Path::new(rest.lines().next().unwrap());
    assert!(noticed.contains("DENIED"), "{error}");
    assert!(folder.starts_with(world.path("").canonicalize().unwrap().join("target/sandbox-e2e")), "{error}");
    assert!(folder.join("calls.log").exists());
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn an_uploaded_program_can_be_the_main_process() {
    World::new().subject("programs::is_uploaded_and_is_the_main_process").run().passes();
}
