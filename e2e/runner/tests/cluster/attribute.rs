//! The test attribute, and how a red test explains itself.

use std::fs;

use insta::assert_snapshot;

use crate::support::{NOTHING, World};

/// What each red subject must be diagnosable by.
const CAUSES: [&str; 9] = [
    "its policy denied a request",
    "DENIED",
    "two and two",
    "subjects/attribute.rs:",
    "the main process exited with status 7",
    "no 42",
    "plain",
    "but it panicked: another",
    "the test did not panic as expected",
];

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_red_test_explains_itself_in_the_summary_and_the_reports() {
    let world = World::new();
    let done = world.e2e(["run", "--lane", "attach"]).running(&world.subjects("attribute::red::")).run().fails();
    let tests = &done.summary()["tests"];
    assert_eq!((&tests["total"], &tests["failed"]), (&6.into(), &6.into()), "{}", done.text);
    assert_eq!(world.remains(), NOTHING);

    let summary = &done.stderr[done.stderr.find("\nfailed: ").unwrap()..];
    let read = |name| fs::read_to_string(done.artifacts().join(name)).unwrap().replace("&#x2f;", "/");
    for text in [summary.to_owned(), read("junit.xml"), read("report.html")] {
        CAUSES.iter().for_each(|cause| assert!(text.contains(cause), "{cause:?} is not in:\n{text}"));
    }

    let denial = summary.split("\nfailed: ").find(|test| test.starts_with("attribute::red::a_denial")).unwrap();
    assert!(denial.lines().nth(1).unwrap().contains("exited with status 22"), "its own message leads:\n{denial}");
    assert!(denial.lines().nth(2).unwrap().ends_with("its policy denied a request:"), "{denial}");
    let field = |label| denial.lines().find_map(|line| line.trim().strip_prefix(label)).unwrap().trim();
    assert!(field("rerun:").ends_with("--exact attribute::red::a_denial"), "{denial}");
    let sandbox = fs::read_dir(field("evidence:")).unwrap().flatten().find(|entry| entry.path().is_dir()).unwrap();
    for file in ["denials.txt", "openshell.log"] {
        assert!(fs::read_to_string(sandbox.path().join(file)).unwrap().contains("denied.invalid"), "{file}");
    }
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_denial_is_shown_without_a_run_folder_too() {
    World::new().subject("attribute::red::a_denial").run().fails().says("its policy denied a request").says("DENIED");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn an_expected_panic_passes_unless_cleanup_fails() {
    let world = World::new();
    let done = world.attach("attribute::an_expected_panic").run().passes();
    assert_eq!(done.summary()["tests"]["passed"], 1);

    let leaking = world.subject("attribute::an_expected_panic").faults("delete-fails").delete_timeout("1s");
    leaking.run().fails().says("is not confirmed gone");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn an_ignored_test_runs_only_when_asked() {
    let world = World::new();
    world.subject("attribute::ignored").run().passes().says("1 ignored");
    world.subject("attribute::ignored").args(["--ignored"]).run().fails().says("Error: it was run");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn settings_can_be_given_in_code() {
    let world = World::new();
    world.subject("attribute::settings_in_code").run().passes();
    assert_eq!(world.remains(), NOTHING);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_cli_call_takes_every_option_and_ends_with_the_test() {
    let world = World::new();
    let done = world.subject("attribute::options_of_the_cli").env("OPENSHELL_BIN", "sh").with_evidence().run().passes();
    assert_snapshot!(done.complaints(), @r#"
    Error: `openshell -c 'echo bye; exit 3'` ended with status 3 before a line with "hello"; it printed:
      bye
    Error: gave up after 100ms waiting for `openshell -c 'exec sleep 60'`, and killed it
    "#);
    let timeline = done.timeline();
    let (_, after_the_forgotten_call) = timeline.split_once("exec sleep 61").unwrap();
    assert!(after_the_forgotten_call.contains("the call was killed"), "{timeline}");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn only_the_panic_that_ends_a_test_is_printed() {
    let done = World::new().subject("uses::an_assertion_that_is_retried").run().fails().says("for real");
    assert_eq!(
        (done.text.matches("panicked at").count(), done.text.contains("too early")),
        (1, false),
        "{}",
        done.text
    );
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn each_case_of_a_table_has_its_own_name_and_evidence() {
    let world = World::new();
    let done = world.e2e(["run", "--lane", "attach"]).running(&world.subjects("tables::")).run().fails();
    let tests = &done.summary()["tests"];
    assert_eq!((&tests["total"], &tests["failed"]), (&12.into(), &2.into()), "{}", done.text);
    for name in ["tables::rstest_first::case_2_red", "tables::test_case_first::test_case_2_red"] {
        let (_, failure) = done.stderr.split_once(&format!("\nfailed: {name}\n")).unwrap();
        let folder = failure.lines().find_map(|line| line.trim().strip_prefix("evidence: ")).unwrap();
        let calls = fs::read_to_string(format!("{folder}/calls.log")).unwrap();
        assert!(calls.contains("echo red") && !calls.contains("echo green"), "{calls}");
    }
    assert_eq!(world.remains(), NOTHING);
}
