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
        (key, String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into())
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
fn a_passed_test_keeps_only_its_timeline_and_an_excerpt() {
    let world = World::new();
    for subject in ["ends::with_explicit_cleanup", "ends::by_returning"] {
        let done = world.attach(subject).run().passes().says("1 run, 1 passed");
        assert_eq!(Vec::from_iter(files(&done.attempt()).into_keys()), ["output.json", "timeline.jsonl"]);
    }
    let done = world.attach("programs::crashes").env("SUBJECT_STATUS", "0").run().passes();
    let kept = files(&done.attempt());
    assert!(kept.len() == 2 && kept["output.json"].contains("said-42"), "{:?}", kept.keys());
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

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_test_that_is_killed_for_hanging_shows_what_its_programs_printed_and_wrote() {
    let world = World::new();
    let run = world.attach("programs::hangs").spawn();
    until("the prompt", || files(&run.folder).values().any(|text| text.contains("out| go on at 42?")).then_some(()));
    run.signal(Signal::TERM);
    let done = run.wait().exits(130).says("at e2e/runner/tests/subjects/programs.rs:");
    let done = done.says("The last that it printed:\n    [redacted API_TOKEN]\n    go on at 42?");

    let run = files(&done.artifacts());
    for text in ["go on at 42?", "serving-42", "traced-42 [redacted API_TOKEN]"] {
        assert!(run["report.html"].contains(text), "{text}");
    }
    run.iter().for_each(|(name, text)| assert!(!text.contains("hunter2"), "{name} holds the secret"));
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_failed_test_has_its_collected_and_attached_files_masked_and_within_their_limits() {
    let world = World::new();
    let done = world.attach("programs::crashes").run().fails().says("/attachments/request.txt");
    let attempt = files(&done.attempt());
    let collected = |name: &str| &attempt[&format!("NAME/files/sandbox/my logs/{name}")];
    assert_eq!(attempt["attachments/request.txt"], "asked with [redacted API_TOKEN]");
    assert_eq!(collected("inner/$a.log"), "oom-42 [redacted API_TOKEN]\n");
    assert_eq!(collected("core"), "\0\u{fffd}");
    assert!(collected("long").len() == 2 << 20 && collected("long").ends_with("\n400000\n"));
    let notes = &attempt["NAME/files.notes.txt"];
    assert!(notes.contains("long has 2688895 bytes") && notes.contains("absent was not collected"), "{notes}");

    let page = files(&done.artifacts())["report.html"].replace("&#x2f;", "/");
    let bar = regex_lite::Regex::new(r##"<a class="label command" href="#([\w-]+)"[^>]*><span>sh -c"##).unwrap();
    let (_, call) = page.split_once(&format!("<li id=\"{}\"", &bar.captures(&page).unwrap()[1])).unwrap();
    let call = call.split_once("</li>").unwrap().0;
    assert!(call.contains("subjects/programs.rs:") && call.contains("<pre>said-42</pre>"), "{call}");
    assert!(page.contains("oom-42") && page.contains("asked with"));
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_failure_has_both_sides_of_its_assertion_and_no_denial_that_the_test_wanted() {
    let world = World::new();
    let done = world.attach("programs::is_wrong_after_a_denial_that_it_wanted").run().fails();
    let junit = &files(&done.artifacts())["junit.xml"];
    assert!(junit.contains(r#"message="panicked: assertion"#), "{junit}");
    assert!(
        junit.contains("left: &quot;4") && junit.contains("right: &quot;5") && !junit.contains("DENIED"),
        "{junit}"
    );
    assert!(files(&done.attempt())["NAME/denials.txt"].contains("denied.invalid"));
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn keeping_a_sandbox_takes_nothing_from_its_evidence() {
    let world = World::new();
    for (name, value) in [("SANDBOX_E2E_KEEP", "failed"), ("SUBJECT_KEEPS", "1")] {
        let done = world.subject("programs::is_denied_quietly").env(name, value).with_evidence().run().fails();
        let attempt = files(&done.attempt());
        assert_shows_a_running_sandbox(&attempt);
        assert!(attempt["NAME/denials.txt"].contains("DENIED") && attempt["timeline.jsonl"].contains("DENIED"));
    }
}
