//! `sandbox-e2e report --out`, on stored folders.

#![expect(clippy::unwrap_used, reason = "helpers fail their test as a test would")]

mod stored_run;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use stored_run::stress;
use tempfile::TempDir;

struct Job(TempDir);

impl Job {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap().replace("&#x2f;", "/")
    }

    fn summary(&self) -> Value {
        serde_json::from_str(&self.read("out/summary.json")).unwrap()
    }

    /// A run of two tests, which both pass or both fail, with these `fields` in its summary.
    fn run(&self, name: &str, passes: bool, fields: Value) {
        let id = name.replace('/', "-");
        stress::write_named(&self.path(name), &id, "kind", 2, if passes { 9 } else { 1 }, |test| format!("t{test}"))
            .unwrap();
        let mut summary =
            json!({ "format": 1, "run": id, "lane": "kind", "status": u8::from(!passes), "tests": { "total": 2 } });
        summary.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        fs::write(self.path(name).join("summary.json"), summary.to_string()).unwrap();
    }

    /// Returns what it said.
    #[track_caller]
    fn report(&self, arguments: &str, status: i32) -> String {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sandbox-e2e"));
        command.current_dir(&self.0).env("GITHUB_STEP_SUMMARY", "step.md").arg("report").args(arguments.split(' '));
        let output = command.output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(status), "{said}");
        said
    }
}

#[test]
fn passing_shards_make_one_passing_result_however_often_they_are_merged() {
    let job = Job::new();
    job.run("a", true, json!({}));
    job.run("a/b", true, json!({}));
    job.report("--out out a", 0);
    assert!(job.report("--out out a ./a out", 0).contains("2 runs: 2 passed\n  tests      4 run, 4 passed"));

    let junit = job.read("out/junit.xml");
    assert!(junit.matches("<testsuite ").count() == 2 && !junit.contains("<failure"), "{junit}");
    assert!(junit.contains(r#"name="t0 (2)""#), "no two cases have one name:\n{junit}");
    assert_eq!(job.summary()["status"], 0);
    assert!(job.report("--out a a/b", 2).contains("not a merged report's"));
}

#[test]
fn every_leak_finding_and_failed_run_is_named_and_linked() {
    let (job, earlier) = (Job::new(), stored_run::copy().unwrap());
    job.run("green", true, json!({}));
    stress::write(&job.path("markup"), "markup", "kind", 2, 2).unwrap();
    job.run("leaky", true, json!({ "status": 1, "leaks": ["sandbox left-behind is still there"] }));
    fs::write(earlier.path().join("findings.json"), include_str!("formats/findings-1.json")).unwrap();
    stored_run::report(earlier.path()).unwrap();
    fs::rename(earlier.path(), job.path("earlier#1")).unwrap();

    let said = job.report("--out out green markup leaky earlier#1", 1);
    let files = ["out/report.html", "out/junit.xml", "out/summary.json", "step.md"].map(|name| job.read(name));
    for text in files.iter().chain([&said]) {
        for expected in ["left-behind", "delete.kill-before.settles", "could not delete cluster", "4k2p9x"] {
            assert!(text.contains(expected), "{expected}:\n{text}");
        }
    }
    assert!(said.contains("4 runs: 3 failed, 1 passed; 2 leaks; 1 new finding"), "{said}");
    let [page, junit, _, step] = files;
    assert!(page.contains(r#"href="./../earlier%231/report.html""#) && page.contains(r#"href="./../green""#));
    assert!([page, junit, step].iter().all(|text| !text.contains("<b id=") && !text.contains("<img id=")));

    // A comparison has no result of its own, but it does not pass over a leak.
    assert!(job.report("green leaky", 1).contains("leak: sandbox left-behind"));
    assert!(job.read("sandbox-e2e-runs.html").contains("left-behind") && !job.path("junit.xml").exists());
}

#[test]
fn a_test_that_always_fails_on_one_version_is_not_flaky() {
    let job = Job::new();
    let versions = |openshell| json!({ "versions": { "openshell": openshell, "kubernetes": "v1.34" } });
    for round in 0..3 {
        job.run(&format!("all/old{round}"), true, versions("0.0.111"));
        job.run(&format!("all/new{round}"), false, versions("0.1.0"));
    }
    let said = job.report("--out out all", 1);
    let pattern = "t0 always fails on lane kind, openshell 0.1.0, and always passes on lane kind, openshell 0.0.111";
    assert!(said.contains(pattern) && !said.contains("flaky:") && !said.contains("differs:"), "{said}");
    assert!(job.read("out/report.html").contains("always fails on lane kind, openshell 0.1.0"));
    assert_eq!(job.summary()["flaky"], json!([]));
    assert_eq!(job.summary()["decided_by_setup"][0]["fails_on"], json!(["lane kind, openshell 0.1.0"]));
    job.report("all/old0 all/new0", 0);

    job.run("all/lucky", true, versions("0.1.0"));
    assert!(job.report("--out out all", 1).contains("flaky: t0 failed 3 of 4 attempts on lane kind, openshell 0.1.0"));
}

#[test]
fn a_cancelled_or_damaged_run_is_said_to_be_so_and_does_not_pass() {
    let job = Job::new();
    job.run("green", true, json!({}));
    job.run("stopped", true, json!({ "status": 130 }));
    job.run("killed", true, json!({ "status": null }));
    job.run("partial", true, json!({ "tests": { "total": 3 } }));
    job.run("later", true, json!({ "format": 2 }));
    job.run("torn", true, json!({}));
    fs::write(job.path("torn/summary.json"), r#"{"format": 1, "ru"#).unwrap();
    fs::create_dir(job.path("empty")).unwrap();

    for (run, result, expected) in [
        ("stopped", "cancelled", "was cancelled before it ended"),
        ("killed", "cancelled", "it was cancelled or killed"),
        ("partial", "damaged", "is damaged (it ran 3 tests, but its folder has only 2)"),
        ("later", "damaged", "needs a later sandbox-e2e"),
        ("torn", "damaged", "is damaged (its summary.json is incomplete)"),
        ("empty", "damaged", "it has neither summary.json nor tests/"),
    ] {
        let said = job.report(&format!("--out out green {run}"), 2);
        assert!(said.contains(expected) && job.read("out/report.html").contains(expected), "{said}");
        assert_eq!(job.summary()["runs"][0]["result"], result, "{run}");
        assert_eq!(job.read("out/junit.xml").matches("<failure").count(), 1, "{run}");
    }
}

#[test]
fn the_wait_for_room_is_no_part_of_a_tests_own_time() {
    let job = Job::new();
    let at = |second: u8| format!("2026-12-25T08:00:{second:02}Z");
    let lines = [
        json!({ "format": 1, "test": "t", "rerun": "t", "began": at(0) }),
        json!({ "at": at(7), "event": "waited_for_room", "waited": "7s", "why": "the quota" }),
        json!({ "at": at(9), "event": "ended", "outcome": "passed" }),
    ];
    fs::create_dir_all(job.path("a/tests/t")).unwrap();
    fs::write(job.path("a/tests/t/timeline.jsonl"), lines.map(|line| line.to_string()).join("\n")).unwrap();
    fs::write(job.path("a/summary.json"), r#"{"format": 1, "status": 0}"#).unwrap();

    job.report("a", 0);
    let page = job.read("a/report.html");
    assert!(page.contains("2s, and 7s waiting for room") && page.contains("waited 7s in all"), "{page}");
    job.report("--out out a", 0);
    assert!(job.read("out/junit.xml").contains(r#"time="2.000""#));
    assert_eq!(job.summary()["waited_for_room"], "7s");
}
