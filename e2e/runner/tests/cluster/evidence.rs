//! What a failed test leaves for its reader.

use std::collections::BTreeMap;
use std::path::Path;

use rustix::process::Signal;

use crate::support::{Proxy, World, processes_with, until};

/// The text of each file under `folder`, by its path with the sandbox's name as `NAME`.
fn files(folder: &Path) -> BTreeMap<String, String> {
    let name = regex_lite::Regex::new("e2e-[a-z0-9]{6}-[a-z0-9]{8}").unwrap();
    let files = walkdir::WalkDir::new(folder).into_iter().flatten().filter(|entry| entry.file_type().is_file());
    let read = |path: &Path| {
        let key = name.replace_all(path.strip_prefix(folder).unwrap().to_str().unwrap(), "NAME").into();
        (key, std::fs::read_to_string(path).unwrap())
    };
    files.map(|entry| read(entry.path())).collect()
}

#[track_caller]
fn assert_shows_a_running_sandbox(files: &BTreeMap<String, String>) {
    assert!(
        files["NAME/sandbox.json"].contains("DependenciesReady")
            && !files["NAME/sandbox.json"].contains("deletionTimestamp")
    );
    assert!(files["NAME/dependents.json"].contains(r#""phase": "Running""#));
    assert!(files["NAME/events.txt"].contains("Started"));
    assert!(files.contains_key("NAME/default--NAME.agent.log"), "{:?}", files.keys());
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_test_that_fails_through_the_question_mark_keeps_all_but_secrets() {
    let world = World::new();
    let done = world.attach("uses::secrets").env("SANDBOX_SIM_VERSION", "0.1").run().fails();
    let attempt = files(&done.attempt());
    assert_shows_a_running_sandbox(&attempt);
    assert!(attempt["calls.log"].contains("exec exited with status 3 after "));
    assert!(attempt["NAME/dependents.json"].contains(r#""kind": "Secret""#));
    assert_eq!(
        attempt["NAME/default--NAME.agent.log"],
        "booting with [redacted DB_PASS]\nAuthorization: Bearer [redacted]\n"
    );
    assert!(attempt["timeline.jsonl"].lines().next().unwrap().contains("--exact uses::secrets"));

    let run = files(&done.artifacts());
    assert!(run["report.html"].contains("Its last call exited with status 3") && run["junit.xml"].contains("<failure"));
    let secret_data = "c2ltdWxhdGVkLWJvb3RzdHJhcC1kYXRh";
    for secret in ["correct-horse", "on-the-log", secret_data, &world.get("SANDBOX_SIM_TOKEN")] {
        run.iter().for_each(|(name, text)| assert!(!text.contains(secret), "{name} holds {secret}"));
        assert!(!done.text.contains(secret));
    }
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_killed_tests_evidence_comes_from_its_watchdog() {
    let world = World::new();
    let mut run = world.attach("ends::never").spawn();
    let name = run.reaches("created");
    until("its exec", || processes_with(&format!("exec --name {name}")).pop());
    run.signal(Signal::TERM);
    let done = run.wait().exits(130).says("1 run, 0 passed, 1 failed");
    assert_shows_a_running_sandbox(&files(&done.attempt()));
    assert!(files(&done.artifacts())["report.html"].contains("Its last call never returned: openshell sandbox exec"));
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_passed_test_keeps_only_its_timeline() {
    let world = World::new();
    for subject in ["ends::with_explicit_cleanup", "ends::by_returning"] {
        let done = world.attach(subject).run().passes().says("1 run, 1 passed");
        assert_eq!(Vec::from_iter(files(&done.attempt()).into_keys()), ["timeline.jsonl"]);
    }
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_timeline_survives_a_dropped_watch_and_marks_the_gap() {
    let world = World::new();
    let proxy = Proxy::new(&world);
    let mut test =
        world.subject("waits::and_then_restarts").env("KUBECONFIG", &proxy.kubeconfig).with_evidence().spawn();
    test.reaches("ready");
    proxy.interrupt(|| {
        until("the gap", || files(&test.folder).values().any(|text| text.contains(r#""gap""#)).then_some(()))
    });
    let timeline = test.resume().fails().says("Error: inconclusive: the watch of ").timeline();
    assert!(timeline.split_once("GAP").is_some_and(|(_, after)| after.contains("] is gone")), "{timeline}");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_restarted_container_leaves_its_previous_log_too() {
    let world = World::new();
    let mut test = world.subject("waits::with_a_bare_guard").env("SUBJECT_PANICS", "1").with_evidence().spawn();
    let pod = format!("default--{}", test.reaches("ready"));
    let restart = r#"--patch=[{"op": "replace", "path": "/status/containerStatuses/0/restartCount", "value": 1}]"#;
    world.kubectl(["patch", "pod", &pod, "--subresource=status", "--type=json", restart]);
    assert!(files(&test.resume().fails().attempt()).contains_key("NAME/default--NAME.agent.previous.log"));
}
