//! `sandbox-e2e explore` on the local lane. The suite has time for one whole search;
//! `scripts/mise run test:explore` runs more.

use std::fs;

use rustix::process::Signal;
use sandbox_harness_core::util::deadline::Deadline;
use serde_json::{Value, json};

use crate::support::{Done, Job, PATIENCE, World, until, variable};

fn ids(findings: &Value) -> Vec<&str> {
    findings["findings"].as_array().unwrap().iter().map(|finding| finding["id"].as_str().unwrap()).collect()
}

/// Runs a whole search, which on a busy machine takes longer than other jobs are given.
fn search(job: Job) -> Done {
    let running = job.spawn();
    let has_ended = || {
        let summary = fs::read(running.folder.join("artifacts/summary.json")).unwrap_or_default();
        serde_json::from_slice::<Value>(&summary)
            .is_ok_and(|summary| !summary["command_status"].is_null() || !summary["status"].is_null())
    };
    Deadline::after(PATIENCE * 4).ticks().find(|()| has_ended());
    running.wait()
}

fn read(done: &Done, name: &str) -> String {
    fs::read_to_string(done.artifacts().join(name)).unwrap()
}

/// The defect is in the start alone, so every other case shows that a sound gateway yields nothing.
#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_search_finds_the_planted_defect_and_nothing_else() {
    let world = World::new();
    // The whole search is left to `test:explore`.
    let part = variable("EXPLORE_RUNS").is_none().then_some("--only=start");
    let done =
        search(world.e2e(["explore", "--json"]).args(part).faults("poll-during-start")).exits(1).says(", 0 leaked");
    let findings = done.json();
    assert_eq!(findings, serde_json::from_str::<Value>(&read(&done, "findings.json")).unwrap());
    let has_fault_in_start = |found: &Value| {
        found["case"].as_array().unwrap().iter().any(|step| step["call"] == "start" && step["faults"].is_array())
    };
    assert!(findings["findings"].as_array().unwrap().iter().all(has_fault_in_start), "{}", done.stdout);
    assert!(!ids(&findings).iter().any(|id| id.contains(".none.")), "{}", done.stdout);
    assert!(
        part.is_some() || done.stdout.contains("is applied late in an earlier start, the stop "),
        "{}",
        done.stdout
    );
    let id = "start.refuse.no-error-during-start";
    assert!(ids(&findings).contains(&"start.delay+pass.no-error-during-start"), "{}", done.stdout);
    let found = findings["findings"].as_array().unwrap().iter().find(|finding| finding["id"] == id).unwrap();
    assert_eq!([&found["reproduced"], &found["tries"], &found["known"]], [&json!(3), &json!(3), &json!(false)]);
    assert!(!found["log"].as_array().unwrap().is_empty() && found["test"].as_str().unwrap().contains("Fault::Refuse("));
    assert!(
        read(&done, "junit.xml").contains(&format!("<failure message=\"{}", &found["title"].as_str().unwrap()[..9]))
    );
    assert!(read(&done, "report.html").contains("<span>refuse</span>"));
    assert!(read(&done, &format!("findings/{id}.md")).contains("## Expected\n\nThe phase is not Error between"));

    let replay = || world.e2e(["explore", "--settle=2s", "--replay", found["replay"].as_str().unwrap()]);
    let known = || ["--known".into(), done.artifacts().join("findings.json")];
    replay().args(known()).faults("poll-during-start").run().passes().says(&format!("{id} (known)"));
    replay().args(known()).run().passes().says(&format!("no longer occurs: {id}\nno finding in 1 case"));
    // What is known of other cases was not looked for, so it is not said to have gone.
    let part = world.e2e(["explore", "--json", "--only=stop.none"]).args(known()).faults("poll-during-start");
    let part = part.run().passes().json();
    assert_eq!([&part["cases"], &part["no_longer_occur"]], [&json!(1), &json!([])]);
    // A known id is seen once, and gets no rerun.
    let gate = world.e2e(["explore", "--json", "--only=start.refuse"]).args(known()).faults("poll-during-start");
    let gate = gate.run().passes().json();
    let tries = gate["findings"].as_array().unwrap().iter().map(|found| [&found["known"], &found["tries"]]);
    assert_eq!(Vec::from_iter(tries), vec![[&json!(true), &json!(1)]; ids(&gate).len().max(1)]);
    further_searches(&world);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_replay_whose_pass_does_not_come_in_time_says_so() {
    let world = World::new();
    let point = json!({ "verb": "delete", "resource": "pods", "nth": 1 });
    let start =
        json!({ "call": "start", "faults": [{ "fault": { "delay": "28s" }, "at": point, "timing": "in-pass" }] });
    let case = json!([{ "call": "create" }, { "call": "stop" }, start]);
    let replay = world.write("replay.json", json!({ "format": 1, "id": "x", "case": case }).to_string());
    // The wait for a pass, which follows from `--settle`, is over before the simulator's next one.
    let job = world.e2e(["explore", "--json", "--settle=1s", "--replay"]).args([replay]).faults("stale-cleanup");
    let findings = job.run().json();
    assert!(!ids(&findings).is_empty() || findings["not_reached"] != json!([]), "{findings:#}");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_pass_that_acts_on_a_late_list_is_found() {
    let world = World::new();
    let search = world.e2e(["explore", "--json", "--only=start.late-reply", "--settle=8s"]).faults("stale-cleanup");
    let findings = search.run().exits(1).json();
    assert_eq!(ids(&findings), ["start.late-reply.started-pod-survives"]);
    assert!(findings["findings"][0]["test"].as_str().unwrap().contains("Point::pass(\"list\", "), "{findings:#}");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_call_that_ends_with_its_caller_is_found_and_is_known_only_with_its_state() {
    let world = World::new();
    let search = |known: Value| {
        let known = world.write("known.json", json!({ "format": 1, "findings": [known] }).to_string());
        let search = world.e2e(["explore", "--json", "--only=stop.hang-up", "--settle=3s", "--known"]).args([known]);
        search.faults("ends-with-caller").run()
    };
    let id = "stop.hang-up.settles";
    let mut findings = search(json!({ "id": id, "state": { "phase": "Starting", "resource": true } })).exits(1).json();
    assert_eq!((ids(&findings), &findings["no_longer_occur"]), (vec![id], &json!([id])));
    assert_eq!(search(findings["findings"][0].take()).passes().json()["findings"][0]["known"], true);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_replay_passes_once_the_gateway_no_longer_makes_the_request() {
    let world = World::new();
    let fault = json!({ "fault": { "delay": "15s" }, "at": { "verb": "delete", "resource": "pods", "nth": 1 } });
    let case = json!([{ "call": "create" }, { "call": "stop", "faults": [fault] }, { "call": "start" }]);
    let replay = world.write("replay.json", json!({ "format": 1, "id": "x", "case": case }).to_string());
    world.e2e(["explore", "--settle=2s", "--replay"]).args([replay]).run().passes().says("never struck in 1 case");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_users_own_test_is_explored_and_replayed() {
    let (world, name) = (World::new(), "readme::workspace_survives_a_restart");
    let explore = |flag: &str| world.e2e(["explore", "--json", "--settle=2s", flag]).running(&world.subject(name));
    let done = explore("--only=start.refuse").faults("poll-during-start").run().exits(1).says(", 0 leaked");
    let findings = done.says("2 passed, 0 failed").json();
    assert!(ids(&findings).contains(&"start.refuse.no-error-during-start"), "{findings:#}");
    let found = &findings["findings"][0];
    assert_eq!([&found["test"], &found["operation"], &found["reproduced"]], [&json!(name), &json!("start"), &json!(3)]);

    let replay = format!("--replay={}", found["replay"].as_str().unwrap());
    assert!(
        ids(&explore(&replay).faults("poll-during-start").run().exits(1).json())
            .contains(&found["id"].as_str().unwrap())
    );
    assert_eq!(explore(&replay).run().passes().json()["cases"], 1);
    world
        .e2e(["explore", "--", "true"])
        .run()
        .exits(2)
        .says("`true` ended (exit status: 0), and no test in it made a sandbox");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_killed_explorer_leaves_no_sandbox_and_no_held_request() {
    let world = World::new();
    let point = json!({ "verb": "patch", "resource": "sandboxes", "nth": 1 });
    let case = json!([{ "call": "create", "faults": [{ "fault": { "delay": "1h" }, "at": point }] }]);
    let replay = world.write("replay.json", json!({ "format": 1, "id": "x", "case": case }).to_string());
    world.e2e(["up", "--faults", "--idle=2m"]).run().passes();
    let control = world.e2e(["env", "--json"]).run().passes().json()["variables"]["SANDBOX_E2E_CONTROL"].take();
    let log = || fs::read_to_string(format!("{}/requests.jsonl", control.as_str().unwrap())).unwrap();

    let explore = world.e2e(["explore", "--replay"]).args([replay]).spawn();
    until("three held requests", || (log().matches("is slow").count() == 3).then_some(()));
    let patches = || log().matches(r#""verb":"patch""#).count();
    let before = patches();
    explore.signal(Signal::KILL);
    until("the held requests to go on", || (patches() >= before + 3).then_some(()));
    let list = || world.e2e(["run", "--faults", "--", "kubectl", "get", "sandboxes", "--output=name"]).run().stdout;
    until("the sandboxes to go", || list().is_empty().then_some(()));
    world.e2e(["down", "--force"]).run().passes();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn an_interrupt_keeps_what_was_seen_and_cleans_up() {
    let world = World::new();
    let point = json!({ "verb": "delete", "resource": "sandboxes", "nth": 1 });
    let case = json!([{ "call": "create" }, { "call": "delete", "faults": [{ "fault": "conflict", "at": point }] }]);
    let replay = world.write("replay.json", json!({ "format": 1, "id": "x", "case": case }).to_string());
    let explore =
        world.e2e(["explore", "--settle=1h", "--replay"]).args([replay]).faults("delete-loses-resource").spawn();
    until("the deletes", || {
        let attempt = fs::read_dir(explore.folder.join("artifacts/tests")).ok()?.next()?.ok()?.path();
        let calls = fs::read_to_string(attempt.join("calls.log")).ok()?;
        (calls.matches("delete exited").count() >= 3).then_some(())
    });
    explore.signal(Signal::INT);
    let done = explore.wait().exits(130).says("before the search was cut short").says(", 0 leaked");
    assert_eq!(serde_json::from_str::<Value>(&read(&done, "findings.json")).unwrap()["complete"], false);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn bad_input_is_refused_before_the_lane_starts() {
    let world = World::new();
    let refuses = |flag: &str, text: &str, complaint: &str| {
        let done = world.e2e(["explore", flag]).args([world.write("input.json", text)]).run().exits(2).says(complaint);
        assert!(!done.artifacts().exists());
    };
    refuses("--known", "", "--known: could not read");
    refuses("--known", r#"{"format": 1, "run": "a summary"}"#, "missing field `findings`");
    refuses("--known", r#"{"format": 2, "findings": {}}"#, "format 2, which needs a later sandbox-e2e");
    refuses("--replay", r#"{"format": 1, "findings": []}"#, "give the file that one's `replay` names");
    refuses("--replay", r#"{"format": 1, "id": "x", "case": [{"call": "stop"}]}"#, "a case is a create, followed by");
    world.e2e(["explore", "--only", "stop.flood"]).run().exits(2).says("no id begins so; one begins with create");
    world.e2e(["explore", "--", "no-such-program"]).run().exits(2).says("is not a program that can be run");
    world.e2e(["explore", "--settle", "0s"]).run().exits(2).says("it must be above zero");
}

/// With `EXPLORE_RUNS` set, each race is found that many times, and a sound gateway yields nothing as often.
fn further_searches(world: &World) {
    if variable("EXPLORE_RUNS").is_some() {
        // A call that hangs with no fault is reported, and the cases that do not need it are still tried.
        let done = search(world.e2e(["explore", "--json", "--only=st"]).faults("start-hangs")).exits(1);
        let findings = done.says("start fails even with no fault, so the cases that need it are left out").json();
        assert_eq!(ids(&findings), ["start.none.returns"]);
        assert!(findings["cases"].as_u64().unwrap() > 20, "{findings:#}");
    }
    for seed in 0..variable("EXPLORE_RUNS").map_or(0, |runs| runs.parse().unwrap()) {
        search(world.e2e(["explore", "--duration=10s", &format!("--seed={seed}")])).passes().says("no finding in");
        for (fault, rule) in [
            ("stale-cleanup", "started-pod-survives"),
            ("early-fence", "no-early-suspend"),
            ("poll-during-start", "no-error-during-start"),
        ] {
            let findings = search(world.e2e(["explore", "--json"]).faults(fault)).exits(1).json();
            assert!(ids(&findings).iter().any(|id| id.ends_with(rule) && !id.contains(".none.")), "{findings:#}");
        }
    }
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_search_that_could_not_be_made_whole_does_not_pass_and_no_rerun_keeps_anything() {
    let world = World::new();
    let command = world.command("sh").args(["-c", r#""$@"; exit 3"#, "sh"]).followed_by(&world.subject("uses::keep"));
    let done = world.e2e(["explore", "--only", "create.refuse"]).running(&command).run().exits(2);
    assert_eq!(done.summary()["sandboxes"]["kept"], 0);
    done.says("error: with no fault, ").says(", 0 leaked");
}
