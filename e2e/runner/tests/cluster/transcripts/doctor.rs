//! `sandbox-e2e doctor --live`.

use crate::support::{ChartLane, Job, World};

fn doctor(world: &World, lane: &str) -> Job {
    world.e2e(["doctor", "--live", "--lane", lane])
}

/// The assumptions that the `report` lists as differing.
fn differences(report: &str) -> Vec<&str> {
    let section = report.split("#### ").find(|section| section.starts_with("Assumptions that did not hold"));
    let lines = section.unwrap_or_default().lines().take_while(|line| !line.starts_with("<details>"));
    lines.filter_map(|line| line.strip_prefix("- ")).collect()
}

pub(super) fn finds_no_difference(world: &World) {
    let report = doctor(world, "attach").run().passes().stdout;
    assert!(report.starts_with("### `sandbox-e2e doctor --live` on lane attach\n\nAll "), "{report}");
    assert!(report.contains("- CLI: a second `sandbox delete` succeeds"), "{report}");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn it_names_each_difference_and_goes_on_to_the_end() {
    let lane = ChartLane::new(World::new());
    // This CLI has other words for two errors. The stand-in chart lacks some of the real one's values.
    let script = r#"#!/bin/sh
        case "$1 $2" in
        "provider get") echo "Error:   × no such provider, token=ghp_0123456789abcdefghijklmnopqrstuvwxyz" >&2; exit 1 ;;
        "--gateway-endpoint "*) echo "Error:   × nobody is at home" >&2; exit 1 ;;
        esac
        exec openshell "$@""#;
    let cli = lane.program("cli", script);

    let done = doctor(&lane, "kubernetes").env("OPENSHELL_BIN", cli).run().exits(1);
    insta::assert_snapshot!(differences(&done.stdout).join("\n"), @r"
    Chart: it has a value for each setting that a lane gives it
    CLI: `provider get` says that an unknown provider is not found
    CLI: a gateway that is down has an error of its own
    ");
    assert!(!done.text.contains("ghp_0123"), "{}", done.text);
    done.says("  server.dbUrl\n").says("nobody is at home").says("- Objects: nothing that a sandbox owned outlives it");
    assert_eq!(lane.inventory(), "");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn it_says_what_it_could_not_check() {
    let lane = ChartLane::new(World::new());
    let no_sandbox = doctor(&lane, "attach").faults("create-fails").run().exits(1);
    assert_eq!(differences(&no_sandbox.stdout), ["CLI: `sandbox create` returns a sandbox that is ready"]);
    no_sandbox.says("- CLI: all that needs a sandbox").says("has no Helm release");

    let no_lane = doctor(&lane, "kubernetes").env("STAND_IN_FAILS", "^helm install openshell").run().exits(2).stdout;
    assert!(no_lane.contains("It checked 0 assumptions") && no_lane.contains("failed on purpose"), "{no_lane}");
}
