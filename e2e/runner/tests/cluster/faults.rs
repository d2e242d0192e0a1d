//! Faults in ordinary tests, and the interposer that they need.

use crate::support::{World, variable};

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn tests_place_faults_side_by_side() {
    let world = World::new();
    let subjects = world.subjects("faults::").args(["--test-threads=8"]);
    let done = world.e2e(["run", "--faults"]).running(&subjects).run().passes().says("18 run, 18 passed, 0 failed");
    let page = std::fs::read_to_string(done.artifacts().join("report.html")).unwrap();
    for shown in ["<span>patch 503</span>", "<span>patch lost</span>", "<span>kill-before</span>", "<span>evict</span>"]
    {
        assert!(page.contains(shown), "{shown}");
    }
}

/// The test above runs these with the safeguards on. `EXPLORE_RUNS` repeats both sides.
#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn each_race_of_a_background_pass_fails_its_regression_test() {
    let world = World::new();
    let script = r#"
        run() { SANDBOX_SIM_FAULTS=$2 "$0" --exact "faults::$(echo "$1" | tr - _)" 2>&1 | grep -a "breaks\|result:"; }
        for race in stale-cleanup early-fence poll-during-start; do
            (echo "$race without: $(run $race $race | tr '\n' ' ')") &
            [ -z "$EXPLORE_RUNS" ] || (echo "$race with: $(run $race '')") &
        done
        wait"#;
    let runs = variable("EXPLORE_RUNS").unwrap_or_default();
    for _ in 0..runs.parse().unwrap_or(1) {
        let run = world.e2e(["run", "--faults", "--", "sh", "-c", script]).followed_by(&world.subjects("faults::"));
        let done = run.env("SANDBOX_SIM_SLOW_STEP", "0s").env("EXPLORE_RUNS", &runs).run().says(", 0 leaked");
        for (race, rule) in [
            ("stale-cleanup", "started-pod-survives"),
            ("early-fence", "keeps-its-word"),
            ("poll-during-start", "agrees"),
        ] {
            let line = |side| done.stdout.lines().find(|line| line.starts_with(&format!("{race} {side}: ")));
            assert!(line("without").unwrap().contains(&format!("breaks the rule {rule}")), "{}", done.stdout);
            assert!(runs.is_empty() || line("with").unwrap().contains("ok. 1 passed"), "{}", done.stdout);
        }
    }
}

/// The first test runs these without the defects. There, the gateway never comes to the point of `slow_cleanup`.
#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_regression_test_fails_for_as_long_as_its_defect_is_there() {
    let world = World::new();
    let script = r#"
        SANDBOX_SIM_FAULTS=ends-with-caller "$0" --exact faults::ends_with_caller &
        SANDBOX_SIM_FAULTS=stale-cleanup "$0" --exact faults::slow_cleanup &
        SANDBOX_SIM_FAULTS=start-hangs "$0" --exact faults::start_hangs &
        SANDBOX_SIM_FAULTS=lost-session-is-final "$0" --exact faults::lost_session_is_final &
        wait"#;
    let run = world.e2e(["run", "--faults", "--", "sh", "-c", script]).followed_by(&world.subjects("faults::"));
    let done = run.faults("ends-with-caller").env("SANDBOX_SIM_SLOW_STEP", "0s").run();
    done.says("4 run, 0 passed, 4 failed")
        .says("breaks the rule settles: the record stays Stopping")
        .says("breaks the rule started-pod-survives")
        .says("the call hangs")
        .says("breaks the rule agrees: the record says Error while the Pod is healthy");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn the_interposer_grants_nothing_and_logs_no_token() {
    let script = r#"
        set -e
        through="kubectl --kubeconfig $SANDBOX_E2E_CONTROL/kubeconfig"
        kubectl config view --raw -o 'jsonpath={.users[0].user.token}' > "$SUBJECT_DIR/token"
        $through get --raw /api/v1/namespaces > /dev/null
        $through --token wrong get --raw /api/v1/namespaces && exit 9
        $through --as nobody get --raw /api/v1/namespaces && exit 9
        $through config unset users.sandbox-e2e-local.token
        $through --username nobody --password none get --raw /api/v1/namespaces && exit 9
        SANDBOX_E2E_AUDIT_LOG= "$0" hunt --rounds 1"#;
    let world = World::new();
    let run = world.e2e(["run", "--", "sh", "-c", script, env!("CARGO_BIN_EXE_sandbox-e2e")]);
    let done = run.env("SANDBOX_E2E_FAULTS", "1").run().passes().says("You must be logged in");
    // The hunt has no audit log, and does not have to say that it could not see rejected writes.
    assert!(done.stdout.ends_with("not observed in 1 round\n"), "{}", done.stdout);
    assert!(done.timeline().contains("the gateway asks: patch sandboxes, to suspend: 200"), "{}", done.timeline());

    let token = std::fs::read_to_string(done.folder.join("token")).unwrap();
    assert!(token.len() > 16);
    for file in walkdir::WalkDir::new(done.artifacts()).into_iter().flatten().filter(|entry| entry.path().is_file()) {
        assert!(!String::from_utf8_lossy(&std::fs::read(file.path()).unwrap()).contains(&token), "{file:?}");
    }
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn the_interposer_closes_idle_connections() {
    let world = World::new();
    let subject = world.subject("interposer::an_idle_connection_is_closed_on_order");
    world.e2e(["run", "--faults"]).running(&subject).run().passes().says("1 passed");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_lane_that_cannot_says_why() {
    let world = World::new();
    let subject = || world.subject("faults::a_kill_restarts_the_gateway");
    for arguments in [["run", "--lane=attach", "--faults"], ["explore", "--lane=attach", "--json"]] {
        world.e2e(arguments).run().exits(2).says("the attach lane cannot place faults");
    }
    subject().run().fails().says("only a gateway that the lane itself started is ever disturbed");
    world.assert_ends_empty();
    world.e2e(["run"]).running(&subject()).run().fails().says("needs the interposer, but it is off; pass --faults");
}
