//! The parts of the library's surface that no scenario uses.

use insta::assert_snapshot;
use sandbox_harness_core::util::threads::parallel;

use crate::support::{NOTHING, World};

/// This compiles only if guards, fixtures and their futures are `Send`.
const _: fn(sandbox_harness::Fixture) = |fixture| {
    tokio::spawn(async move {
        let sandbox = fixture.sandbox().create().await?;
        sandbox.exec(["true"]).await?;
        sandbox.wait_for(sandbox_harness::Phase::Ready).await?;
        sandbox_harness::compat::SandboxGuard::create_keep(&[], "").await.unwrap().cleanup().await;
        fixture.list(&[]).await?;
        sandbox.wait_until(sandbox_harness::Condition::settled()).await?;
        sandbox.exec(["true"]).spawn().await?.wait_for_line("").await?;
        sandbox.forward(80).await?;
        fixture.eventually(std::time::Duration::ZERO, || sandbox.exec(["true"])).await?;
        fixture.sandbox().run(["true"]).await?;
        fixture.finish().await
    });
};

/// This compiles only if a command becomes a future that is `Send`, and `finish_with` infers its error.
const _: fn(sandbox_harness::Fixture, sandbox_harness::SandboxGuard) = |fixture, sandbox| {
    tokio::spawn(async move {
        tokio::try_join!(sandbox.exec(["a"]), sandbox.exec(["b"]))?;
        tokio::spawn(fixture.openshell(["status"]).into_future());
        fixture.defer("a", fixture.openshell(["status"]));
        fixture.finish_with(Ok(())).await
    });
};

#[test]
fn the_readme_shows_the_example_that_is_tested() {
    let readme = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../README.md")).unwrap();
    assert!(readme.contains(&format!("```rust\n{}```", include_str!("../subjects/readme.rs"))));
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn the_readmes_example_passes() {
    World::new().attach("readme::workspace_survives_a_restart").run().passes().says("1 created, 1 removed");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn sandboxes_made_by_other_means_can_be_claimed() {
    let world = World::new();
    world.subject("uses::reserve_adopt_and_defer").run().passes();
    assert_eq!(world.remains(), NOTHING);
    world.openshell(["--workspace", "team", "sandbox", "list"]).run().exits(1).says("workspace 'team'");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn every_deferred_cleanup_runs_whatever_the_others_do() {
    let done = World::new().subject("uses::cleanups_that_fail").delete_timeout("2s").run().fails();
    assert_snapshot!(done.complaints(), @r"
    Error: the deferred cleanup `panic` failed: panicked: on purpose
    the deferred cleanup `hang` failed: gave up after 2s waiting for it
    the deferred cleanup `fail` failed: on purpose
    ");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn bad_requests_are_refused() {
    assert_snapshot!(World::new().subject("uses::bad_requests").run().passes().complaints(), @r#"
    Error: "--all" is not a sandbox name: use at most 19 lower-case letters, digits and single inner hyphens
    Error: "a=b" is not a label key: it holds `=`
    Error: --gateway cannot be a create flag: choose the gateway in the environment, so that removal reaches it too
    Error: the create flag --name needs a value
    Error: `openshell sandbox create --detach --name db --label sandbox-harness/claim=ID` exited with status 1: code: 'Some requested entity was not found', message: "workspace 'missing' not found"
    "#);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn operations_have_deadlines() {
    assert_snapshot!(World::new().subject("uses::deadlines").run().passes().complaints(), @r"
    Error: gave up after 5s waiting for `openshell sandbox exec --name NAME --no-tty -- sleep 300`, and killed it
    Error: gave up after 5s waiting for sandbox NAME to be Stopped; it is Ready
    ");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_list_has_every_page_in_both_generations() {
    let world = World::new();
    parallel(0..4, |worker| {
        (0..26).for_each(|n| {
            drop(world.openshell(["sandbox", "create", "--name", &format!("s{worker}-{n}")]).run().passes())
        })
    });
    for version in ["0.0.111", "0.1"] {
        world.subject("uses::every_page").env("SANDBOX_SIM_VERSION", version).run().passes().says("listed 104");
    }
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn the_drop_in_does_what_openshells_guard_does() {
    let mut world = World::new();
    world.by_hand("by-hand");
    world.stand_in_for(&["openshell"]);
    world.subject("uses::the_drop_in").env("SANDBOX_E2E_IMAGE", "python:3").run().passes();
    assert_eq!(world.records(), NOTHING);

    let calls = world.calls();
    assert!(calls[0].ends_with("--from python:3") && !calls[0].contains("--no-keep"), "{}", calls[0]);
    assert!(calls.iter().any(|call| call.starts_with("openshell forward start 8123 e2e-")));
    let uploads = calls.iter().filter(|call| call.starts_with("openshell sandbox upload"));
    assert_eq!(uploads.map(|call| call.ends_with("--no-git-ignore")).collect::<Vec<_>>(), [true, true, false]);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_command_in_a_sandbox_gets_what_was_sent_before_the_first_read() {
    World::new().subject("uses::send_to_a_sandbox").run().passes();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn uploads_land_where_the_manual_says() {
    World::new().subject("uploads::land_where_the_manual_says").run().passes().says("1 passed");
}
