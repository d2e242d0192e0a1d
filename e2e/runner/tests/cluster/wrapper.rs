//! A command behaves under `sandbox-e2e run` as it does without.

use std::fs;

use rustix::process::Signal;

use crate::support::{Job, World};

const WAIT: &str = r#"touch "$SUBJECT_DIR/ready"; until [ -e "$SUBJECT_DIR/ready.go" ]; do sleep 0.05; done"#;

fn attached(world: &World, script: &str) -> Job {
    world.e2e(["run", "--lane", "attach", "--", "sh", "-c", script])
}

/// Runs `inner` as the `"$@"` of a shell's `script`.
fn from_a_shell(world: &World, script: &str, inner: &Job) -> Job {
    world.command("bash").args(["-c", script, "bash"]).followed_by(inner).with_evidence()
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn all_output_reaches_a_slow_reader_of_a_non_blocking_pipe() {
    let world = World::new();
    // The reader begins only once the command has printed more than the pipe holds.
    let script = r#"perl -MFcntl -e 'fcntl(STDOUT, F_SETFL, O_NONBLOCK); exec @ARGV' "$@" 2>&1 |
        { until [ -e printed ]; do sleep 0.05; done; cat; }"#;
    let done = from_a_shell(&world, script, &attached(&world, "seq 14000; touch printed; seq 50000")).run();
    assert_eq!(done.stdout.lines().filter(|line| line.parse::<u32>().is_ok()).count(), 64_000);
    done.says("report.html");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_command_finds_out_that_its_reader_has_gone() {
    let world = World::new();
    from_a_shell(&world, r#""$@" | head -n 1"#, &attached(&world, "yes")).run().says("exit status 141");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn an_ignored_hang_up_stays_ignored_and_other_signals_reach_the_command() {
    let world = World::new();
    let command = attached(&world, &format!(r#"trap 'touch "$SUBJECT_DIR/signalled"' USR1; {WAIT}"#));
    let mut run = world.command("nohup").followed_by(&command).with_evidence().spawn();
    run.reaches("ready");
    run.signal(Signal::HUP);
    run.signal(Signal::USR1);
    run.reaches("signalled");
    run.resume().passes();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn the_command_keeps_its_limit_on_open_files_and_a_test_raises_its_own() {
    let world = World::new();
    let limited = r#"ulimit -Sn 40 && exec "$@""#;
    assert_eq!(from_a_shell(&world, limited, &attached(&world, "ulimit -Sn")).run().passes().stdout, "40\n");
    from_a_shell(&world, limited, &world.subject("resources::many_at_once")).run().passes();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn what_has_ended_holds_no_file_and_no_process() {
    World::new().subjects("resources::ended::").args(["--test-threads=1"]).run().passes().says("2 passed");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_lane_shares_the_users_settings_with_the_command_and_takes_none_for_its_servers() {
    let world = World::new();
    for (file, text) in [("config/cloud/login", "me"), ("config/openshell/active_gateway", "production")] {
        fs::create_dir_all(world.path(file).parent().unwrap()).unwrap();
        world.write(file, text);
    }
    let script = r#"cd "$XDG_CONFIG_HOME" && cat cloud/login && grep -q ^sandbox-e2e- openshell/active_gateway &&
        echo -n " again" >>cloud/login && mkdir tool && echo new >tool/login &&
        test "$XDG_DATA_HOME $ETCD_DATA_DIR" = "/data /mine" &&
        openshell sandbox create --name a --detach >&2 && openshell sandbox delete a >&2"#;
    let run = world.e2e(["run", "--", "bash", "-c", script]).env("XDG_CONFIG_HOME", world.path("config"));
    let run = run.env("XDG_DATA_HOME", "/data").env("ETCD_DATA_DIR", "/mine").env("https_proxy", "http://127.0.0.1:1");
    assert_eq!(run.run().passes().stdout, "me");
    let kept = ["cloud/login", "tool/login", "openshell/active_gateway"];
    assert_eq!(
        kept.map(|file| fs::read_to_string(world.path("config").join(file)).unwrap()),
        ["me again", "new\n", "production"]
    );
}
