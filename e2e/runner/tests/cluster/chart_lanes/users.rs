//! A lane is not taken from under somebody who is using it, whichever way they came.

use std::net::TcpStream;
use std::time::Duration;

use super::killed::assert_lanes_end;
use super::standing::{down_at_the_end, second_shell};
use crate::support::{ChartLane, SUBJECTS, World, eventually_equals, until};

/// Elapsed time is what is tested: the lane outlasts its idle time, and `down`, for as long as `user` is there.
#[track_caller]
fn assert_stays_for(user: &str, world: &World, lane: &str) {
    world.e2e(["up", "--lane", lane, "--idle", "1s"]).run().passes().says("is already up");
    std::thread::sleep(Duration::from_secs(3));
    world.e2e(["down"]).run().exits(2).says("is in use by:").says(user).says("down --force");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_test_in_a_shell_keeps_the_lane_until_down_is_forced() {
    let lane = ChartLane::new(World::new());
    let _down = down_at_the_end(&lane);
    lane.e2e(["up", "--lane", "kubernetes"]).run().passes();
    let test = second_shell(&lane, r#"exec "$SUBJECTS" --exact waits::with_a_sandbox"#).env("SUBJECTS", &*SUBJECTS);
    let mut test = test.delete_timeout("2s").spawn();
    test.reaches("ready");
    assert_stays_for("test waits::with_a_sandbox", &lane, "kubernetes");

    lane.e2e(["down", "--force"]).run().passes().says("is down");
    assert_lanes_end(&lane);
    test.resume();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_silent_connection_keeps_a_chart_lane() {
    let lane = ChartLane::new(World::new());
    let _down = down_at_the_end(&lane);
    lane.e2e(["up", "--lane", "kubernetes"]).run().passes();
    let gateway = second_shell(&lane, r#"cat "$XDG_CONFIG_HOME"/openshell/gateways/*/metadata.json"#).run().json();
    let session = TcpStream::connect(format!("127.0.0.1:{}", gateway["gateway_port"])).unwrap();
    assert_stays_for(
        &format!("a connection to the gateway from {}", session.local_addr().unwrap()),
        &lane,
        "kubernetes",
    );
    drop(session);
    assert_lanes_end(&lane);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_silent_session_keeps_the_local_lane() {
    let world = World::new();
    let _down = down_at_the_end(&world);
    world.e2e(["up"]).run().passes();
    let script = r#"openshell sandbox create --detach --name mine -- sh -c 'echo begun; sleep 600' &&
        exec openshell sandbox connect mine > "$SUBJECT_DIR/said""#;
    let session = second_shell(&world, script).spawn();
    until("the session", || std::fs::read_to_string(session.folder.join("said")).ok().filter(|said| !said.is_empty()));
    assert_stays_for("a connection to the gateway from 127.0.0.1:", &world, "local");
    drop(session);
    assert_lanes_end(&world);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_run_on_another_machine_keeps_the_lane_for_as_long_as_it_lives() {
    let lane = ChartLane::new(World::new());
    let _down = down_at_the_end(&lane);
    lane.e2e(["up", "--lane", "kubernetes"]).run().passes();
    let run = lane.run("attach", super::WAIT).env("SANDBOX_E2E_STATE_DIR", lane.path("elsewhere"));
    let mut run = run.env("SANDBOX_E2E_LEASE_DURATION", "12s").spawn();
    run.reaches("up");
    assert_stays_for("run ID, which renews its Lease in namespace NS", &lane, "kubernetes");
    run.signal(rustix::process::Signal::TERM);
    run.wait().exits(130);
    assert_lanes_end(&lane);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_run_that_has_attached_keeps_the_gateway_of_a_run_that_ends_or_vanishes() {
    for vanishes in [false, true] {
        let lane = ChartLane::new(World::new());
        let _down = down_at_the_end(&lane);
        let script = r#"touch "$SUBJECT_DIR/up"; until [ -e "$SUBJECT_DIR/ready.go" ]; do sleep 0.1; done"#;
        let [owner, guest] = [("kubernetes", "ledgers"), ("attach", "elsewhere")].map(|(name, state)| {
            let run = lane.run(name, script).env("SANDBOX_E2E_STATE_DIR", lane.path(state));
            let mut run = run.env("SANDBOX_E2E_LEASE_DURATION", "12s").spawn();
            run.reaches("up");
            run
        });
        let said = if vanishes {
            owner.vanish();
            lane.e2e(["sweep"]).run()
        } else {
            owner.resume()
        };
        said.passes().says("run ID, which renews its Lease");
        assert!(lane.inventory().contains("pod/openshell-0"));

        guest.resume().passes();
        if vanishes {
            lane.e2e(["sweep"]).run().passes();
        }
        assert_lanes_end(&lane);
        eventually_equals(|| lane.inventory(), "");
    }
}
