//! Secrets stay out of everything that is stored, and users' text cannot break a report.

use std::fs;

use rustix::process::Signal;

use super::paused;
use crate::support::{NOTHING, SUBJECTS, World};

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_killed_tests_secrets_are_in_neither_its_evidence_nor_its_ledger() {
    let world = World::new();
    let (test, _) = paused(world.subject("escapes::secrets_then_wait").with_evidence());
    test.signal_group(Signal::KILL);
    let done = test.wait();
    world.assert_ends_empty();

    let files = [done.artifacts(), world.path("ledgers")].into_iter().flat_map(walkdir::WalkDir::new);
    let stored: String = files.filter_map(|file| fs::read_to_string(file.unwrap().path()).ok()).collect();
    assert!(
        stored.contains("booting with [redacted SIGNING]")
            && stored.contains("out| [redacted SIGNING] [redacted LATE_TOKEN]"),
        "{stored}"
    );
    assert!(!stored.contains("abcDEFgh") && !stored.contains("given-to-"), "{stored}");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_secret_that_comes_in_by_any_way_leaves_by_none() {
    let mut world = World::new();
    world.stand_in_for(&["openshell"]);
    world.set("INHERITED_TOKEN", "planted-inherited-Zq81k");
    let attached = world.attach("secrets::by_every_way").run().fails().says("printed: [redacted KEY]");
    let calls = world.calls().join("\n");
    // The CLI takes `--env` and a command's own words only as arguments.
    assert!(
        calls.contains("--credential KEY") && !calls.contains("credential-Zq81k") && !calls.contains("planted-cli"),
        "{calls}"
    );

    // On a lane of its own, the test can write to a log that the run saves.
    let script = r#"SUBJECT_LOG=$(dirname "$KUBECONFIG")/gateway.log exec "$@""#;
    let own_lane = world.e2e(["run", "--", "sh", "-c", script, "sh"]).args([&*SUBJECTS]);
    let own_lane = own_lane.args(["--exact", "secrets::by_every_way"]).run().fails();
    assert!(fs::read_to_string(own_lane.artifacts().join("logs/gateway.log")).unwrap().contains("[redacted]"));

    let alone = world.subjects("secrets::by_every_way").run().fails().says("left: \"[redacted KEY] [redacted KEY]");
    assert!(!alone.stderr.contains("Zq81k"), "{}", alone.stderr);
    for done in [attached, own_lane] {
        assert!(!done.text.contains("Zq81k"), "{}", done.text);
        let files = [done.artifacts(), world.path("ledgers")].into_iter().flat_map(walkdir::WalkDir::new);
        for file in files.map(|file| file.unwrap().into_path()).filter(|file| file.is_file()) {
            assert!(!String::from_utf8_lossy(&fs::read(&file).unwrap()).contains("Zq81k"), "{}", file.display());
        }
    }
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn masking_changes_no_verdict() {
    let world = World::new();
    world.subject("secrets::names_given_to_variables").run().passes();
    assert_eq!([world.remains(), world.extras()].concat(), NOTHING);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn junit_holds_only_characters_that_xml_allows() {
    let world = World::new();
    let done = world.attach("escapes::fail_with_odd_characters").run().fails();
    let junit = fs::read_to_string(done.artifacts().join("junit.xml")).unwrap();
    let is_allowed = |c| matches!(c, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..);
    assert!(junit.contains("message=\"odd ") && junit.chars().all(is_allowed), "{junit:?}");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_failure_shows_plain_settings_and_names_the_variables_of_secrets_at_every_exit() {
    let world = World::new();
    let done = world.attach("secrets::beside_plain_settings").run().fails().says("/v1?key=[redacted DB_PASS]");
    for text in [done.text.clone(), fs::read_to_string(done.artifacts().join("report.html")).unwrap()] {
        assert!(text.contains(r"large-model\n[redacted DB_PASS]") && !text.contains("planted"), "{text}");
    }
}
