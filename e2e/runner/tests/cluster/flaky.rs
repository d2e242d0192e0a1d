//! The report explains the simulator's races from ordinary timelines, and does not explain bad luck.

use serde_json::json;

use crate::support::World;

/// Each line of its input is the environment of one attempt.
const REPEAT: &str = r#"xargs -P 2 -I SETTING env SETTING "$@" < plan"#;

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn each_race_is_told_by_its_order_and_bad_luck_by_nothing() {
    let races = ["stale-cleanup", "early-fence", "poll-during-start"].map(|race| format!("SANDBOX_SIM_FAULTS={race}"));
    let round = |step| {
        let planted = races.iter().cloned().chain([format!("SUBJECT_FAILS_AT={step}")]);
        planted.map(|setting| format!("{setting}\nSOUND=1\nSOUND=1\n")).collect::<String>()
    };
    let world = World::new();
    world.write("plan", ["created", "stopped", "started", "started"].map(round).concat());
    let repeat = world.command("sh").args(["-c", REPEAT, "sh"]).followed_by(&world.subject("flaky::restarts"));
    let done = world.e2e(["run", "--lane", "attach"]).running(&repeat).run();

    let (_, entry) = done.stderr.split_once("flaky: flaky::restarts failed").unwrap();
    let cause = |message: &str| {
        let (_, rest) = entry.split_once(message).unwrap_or_else(|| panic!("no {message}:\n{entry}"));
        rest.split_once("evidence:").unwrap().0
    };
    for (message, order) in [
        ("NAME violates started-pod-survives", "after `start` is called, the new Pod is deleted before"),
        ("NAME violates no-early-suspend", "after `create` is called, a request to suspend the Sandbox"),
        ("NAME violates no-error-during-start", "`start` returns before the "),
        ("bad luck", "nothing in the timelines separates these"),
    ] {
        assert!(cause(message).contains(order), "no {order}:\n{entry}");
    }
    assert_eq!(done.summary()["flaky"], json!([{ "name": "flaky::restarts", "attempts": 48, "failed": 16 }]));
    world.assert_ends_empty();
}
