//! The report explains the simulator's races from ordinary timelines, and does not explain bad luck.

use regex_lite::Regex;

use crate::support::World;

/// Each line of its input is the environment of one attempt.
const REPEAT: &str = r#"xargs -P 2 -I SETTING env -S SETTING "$@" < plan"#;

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn each_race_is_told_by_its_order_and_bad_luck_by_nothing() {
    // The cleanup after a stop then lasts until the next start, however busy the machine is.
    let planted = |race| format!("SANDBOX_SIM_FAULTS={race} SANDBOX_SIM_SLOW_STEP=10m\nSOUND=1\nSOUND=1\n");
    let races = ["stale-cleanup", "early-fence", "poll-during-start"].map(planted).concat();
    let round = |step| format!("{races}SUBJECT_FAILS_AT={step}\n");
    let world = World::new();
    world.write("plan", ["created", "stopped", "started", "started"].map(round).concat());
    let repeat = world.command("sh").args(["-c", REPEAT, "sh"]).followed_by(&world.subject("flaky::restarts"));
    let done = world.e2e(["run", "--lane", "attach"]).running(&repeat).run();

    let (_, entry) = done.stderr.split_once("flaky: flaky::restarts failed").unwrap();
    let cause = |message: &str| {
        let (_, rest) = entry.split_once(message).unwrap_or_else(|| panic!("no {message}:\n{entry}"));
        rest.split_once("evidence:").unwrap().0
    };
    for (invariant, order) in [
        ("started-pod-survives", "differs: .*Pod is deleted before "),
        ("no-early-suspend", "differs: .*`create`.* suspend.* before "),
        ("no-error-during-start", "differs: .*`start`.* before "),
    ] {
        let cause = cause(&format!("NAME violates {invariant}"));
        assert!(Regex::new(order).unwrap().is_match(cause), "no {order}:\n{entry}");
    }
    assert!(cause("bad luck").contains("nothing in the timelines separates these"), "{entry}");
    let flaky = &done.summary()["flaky"];
    assert!(flaky[0]["attempts"] == 40 && flaky[0]["failed"] == done.summary()["tests"]["failed"], "{flaky}");
    world.assert_ends_empty();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_line_that_only_the_failing_attempts_print_is_named() {
    let world = World::new();
    world.write(
        "plan",
        "SUBJECT_REPLY='rate limited'\nSUBJECT_REPLY=done\nSUBJECT_REPLY=done\n".repeat(5).replace('\'', "\\'"),
    );
    let subject = world.subject("programs::is_rate_limited_now_and_then");
    let repeat = world.command("sh").args(["-c", REPEAT, "sh"]).followed_by(&subject);
    let expected = "differs:  `exec cat` prints `rate limited` (5 of 5 failing, 0 of 10 passing)";
    let done = world.e2e(["run", "--lane", "attach"]).running(&repeat).run().says(expected);
    // By now the passing attempts have only their excerpts.
    world.e2e(["report"]).args([done.artifacts()]).run().says(expected);
}
