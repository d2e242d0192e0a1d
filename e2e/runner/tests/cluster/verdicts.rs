//! The status, the summary and the reports agree with the test runner, and hide nothing that the harness saw.

use std::fs;

use regex_lite::Regex;
use serde_json::json;

use crate::support::{Done, Job, SUBJECTS, World};

fn attached(world: &World, command: &Job) -> Job {
    // nextest runs in the workspace, which `World::nextest` has as its folder.
    let in_workspace = r#"cd "$0" && exec "$@""#;
    let script = world.command("sh").args(["-c", in_workspace, concat!(env!("CARGO_MANIFEST_DIR"), "/../..")]);
    world.e2e(["run", "--lane", "attach"]).running(&script.followed_by(command))
}

fn junit(done: &Done) -> String {
    fs::read_to_string(done.artifacts().join("junit.xml")).unwrap()
}

fn failed_in_junit(done: &Done) -> Vec<String> {
    let (failure, junit) = (Regex::new(r#"<testcase name="([^"]+)"[^>]*>\s*<failure"#).unwrap(), junit(done));
    let mut names: Vec<_> =
        failure.captures_iter(&junit).map(|found| found[1].replace("verdicts::mixed::", "")).collect();
    names.sort();
    names
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn each_test_gets_its_runners_verdict_even_beside_a_failure() {
    let world = World::new();
    let libtest = world.command(&*SUBJECTS).args(["verdicts::mixed::"]);
    let nextest = world.nextest_with("verdicts::mixed::", "fail-fast = false", &[]);
    for command in [libtest, nextest] {
        let done = attached(&world, &command).run().says("5 run, 2 passed, 3 failed");
        assert_eq!(failed_in_junit(&done), ["fails_after_finish", "fails_by_panicking", "fails_without_finish"]);
        assert!(!done.text.contains("failed: verdicts::mixed::passes"), "{}", done.text);
        let peak = format!("peak {}", done.summary()["sandboxes"]["peak"]);
        assert!(peak != "peak 0" && fs::read_to_string(done.artifacts().join("report.html")).unwrap().contains(&peak));
    }
    let expected = world.attach("verdicts::mixed::passes_by_panicking").run().passes();
    assert!(!junit(&expected).contains("<failure"));
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_failed_round_fails_the_run_and_a_clean_retry_is_only_flaky() {
    let world = World::new();
    let stress = world.nextest_with("verdicts::fails_once", "fail-fast = false", &["--stress-count", "3"]);
    let done = attached(&world, &stress).run().says("3 run, 2 passed, 1 failed").says("too few attempts to tell");
    assert_ne!(done.status, 0);
    assert_eq!(done.summary()["flaky"], json!([{ "name": "verdicts::fails_once", "attempts": 3, "failed": 1 }]));

    let done = attached(&world, &world.nextest("verdicts::fails_once", "retries = 1")).run().passes();
    assert_eq!(done.summary()["flaky"], json!([{ "name": "verdicts::fails_once", "attempts": 2, "failed": 1 }]));
    assert!(junit(&done).contains("<flakyFailure") && !junit(&done).contains("<failure"));
    done.says("1 run, 1 passed, 0 failed").says("flaky      verdicts::fails_once failed 1 of 2 attempts");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_leak_fails_the_process_however_the_test_was_declared_or_retried() {
    let retried = World::new();
    let nextest = retried.nextest("verdicts::fails_once", "retries = 1").env("SUBJECT_LEAKS", "1");
    nextest.run().exits(100).says("this retry cannot pass, because an earlier attempt leaked: sandbox left");
    for subject in ["verdicts::panics_as_expected_and_leaks", "verdicts::ignores_its_leak"] {
        World::new().subject(subject).run().fails().says("test result: ok").says(" left ");
    }
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_command_that_never_started_is_not_an_expected_failure() {
    World::new().subject("verdicts::expects_failures").run().passes();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
#[cfg(target_os = "linux")]
fn evidence_that_could_not_be_written_fails_the_run_and_no_test() {
    let world = World::new();
    for (job, status) in
        [(world.attach("waits::with_a_sandbox"), 2), (world.subject("waits::with_a_sandbox").with_evidence(), 101)]
    {
        let mut test = job.spawn();
        let name = test.reaches("ready");
        let attempt = fs::read_dir(test.folder.join("artifacts/tests")).unwrap().next().unwrap().unwrap().path();
        std::os::unix::fs::symlink("/dev/full/no-folder", attempt.join(name)).unwrap();
        let done = test.resume().exits(status).says("test result: ok").says("evidence could not be written");
        assert!(!done.text.contains("failed: waits"), "{}", done.text);
    }

    let mut run = world.attach("waits::with_nothing").spawn();
    run.reaches("ready");
    std::os::unix::fs::symlink("/dev/full", run.folder.join("artifacts/junit.xml")).unwrap();
    assert_eq!(run.resume().exits(2).says("No space left").summary()["status"], 2);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_huge_message_keeps_its_ends_and_the_rerun_line_works_in_a_new_shell() {
    let world = World::new();
    let done = world.attach("verdicts::fails_at_length").env("SANDBOX_E2E_STRICT", "1").run().fails();
    for report in ["report.html", "junit.xml"] {
        let text = fs::read_to_string(done.artifacts().join(report)).unwrap();
        assert!(text.len() < 1 << 20 && text.contains("the beginning") && text.contains("the end"), "{report}");
    }

    let rerun = done.stderr.lines().find_map(|line| line.trim().strip_prefix("rerun:")).unwrap();
    assert!(rerun.contains("SANDBOX_E2E_STRICT=1") && !rerun.contains("deps/") && !rerun.contains("TOKEN"), "{rerun}");
    // With the workspace's features, nothing is built again. The gateway's token is a secret, so it is in no line.
    let shell = world.command("sh").args(["-c", &rerun.replace("cargo test", "cargo test --workspace")]);
    let shell = ["KUBECONFIG", "OPENSHELL_BIN", "OPENSHELL_E2E_KUBE_CONTEXT", "OPENSHELL_GATEWAY_ENDPOINT"]
        .into_iter()
        .fold(shell, Job::without);
    assert!(shell.run().fails().stderr.contains("1 run, 0 passed, 1 failed"));
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_test_that_another_ones_exit_cuts_off_has_not_passed_in_any_report() {
    let world = World::new();
    let both = world.subjects("verdicts::cut_off::").args(["--test-threads=2"]);
    let done = attached(&world, &both).run().exits(1).says("1 run, 0 passed, 1 failed (1 cut off)");
    let name = "verdicts::cut_off::in_mid_call";
    assert_eq!(done.summary()["not_passed"], json!([{ "class": "subjects", "name": name, "verdict": "cut_off" }]));
    assert_eq!(failed_in_junit(&done), [name]);
    assert!(junit(&done).contains(r#"type="cut off""#));
    assert!(fs::read_to_string(done.artifacts().join("report.html")).unwrap().contains(">cut off</span>"));
    done.says(&format!("cut off: {name}"));
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn tests_of_one_name_in_two_binaries_each_get_their_own_verdict_and_time() {
    let world = World::new();
    ["network", "storage"].iter().for_each(|name| _ = fs::copy(&*SUBJECTS, world.path(name)).unwrap());
    // The second command's output comes only at its end.
    for script in ["./network twins::; ./storage twins::", "{ ./network twins::; ./storage twins::; } | tail -n 99"] {
        let run = world.e2e(["run", "--lane", "attach", "--", "sh", "-c", script]).env("CARGO_PKG_NAME", "suite");
        let done = run.run().says("4 run, 2 passed, 2 failed").says("failed: suite::storage verdicts::twins::storage");
        let failure = Regex::new(r#"name="verdicts::twins::(\w+)" classname="suite::(\w+)"[^>]*>\s*<failure"#).unwrap();
        let failed =
            Vec::from_iter(failure.captures_iter(&junit(&done)).map(|found| [1, 2].map(|at| found[at].to_owned())));
        assert_eq!(failed, [["network"; 2], ["storage"; 2]], "{script}");
    }
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_test_is_reported_as_running_until_it_ends_and_its_time_stops_there() {
    let world = World::new();
    let both = world.command(&*SUBJECTS).args(["--test-threads=1", "readme::", "waits::with_nothing"]);
    let mut run = attached(&world, &both).env("GITHUB_STEP_SUMMARY", world.path("not-mounted/summary")).spawn();
    run.reaches("ready");
    let (artifacts, time) =
        (run.folder.join("artifacts"), Regex::new(r#"name="readme::[^>]* time="([\d.]+)""#).unwrap());
    world.e2e(["report"]).args([&artifacts]).run().says("still running: waits::with_nothing");
    let meanwhile = fs::read_to_string(artifacts.join("junit.xml")).unwrap();
    assert!(meanwhile.contains("the run is still running"), "{meanwhile}");

    let done = run.resume().passes().says("warning: GITHUB_STEP_SUMMARY: cannot write").says("3 run, 3 passed");
    assert_eq!(time.captures(&junit(&done)).unwrap()[1], time.captures(&meanwhile).unwrap()[1]);
    assert!(!junit(&done).contains("<failure"));
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
#[cfg(target_os = "linux")]
fn a_step_of_the_wall_clock_moves_no_event() {
    let world = World::new();
    let source = r#"
        #define _GNU_SOURCE
        #include <dlfcn.h>
        #include <time.h>
        #include <unistd.h>
        int clock_gettime(clockid_t clock, struct timespec *time) {
            int (*real)(clockid_t, struct timespec *) = dlsym(RTLD_NEXT, "clock_gettime");
            int status = real(clock, time);
            if (clock == CLOCK_REALTIME && !access("stepped", F_OK)) time->tv_sec -= 600;
            return status;
        }"#;
    world
        .command("cc")
        .args(["-shared", "-fPIC", "-o", "step.so"])
        .args([world.write("step.c", source)])
        .run()
        .passes();
    let mut test = world.subject("verdicts::across_a_clock_step").env("LD_PRELOAD", world.path("step.so")).spawn();
    test.reaches("ready");
    world.write("stepped", "");
    test.resume().passes();
}
