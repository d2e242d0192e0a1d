//! Whole tests and runs, while the API server is busy or away.

use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use sandbox_harness_core::model::object::Kind;

use super::front::{Reply, Seen};
use super::user::User;
use crate::support::{NOTHING, Proxy, World, until, variable};

/// From its next request on, the front gives `reply` for so many seconds.
fn refuse_for(user: &User, seconds: u64, reply: Reply) {
    let mut began = None;
    user.front.rule(move |_| {
        let is_over = began.get_or_insert_with(Instant::now).elapsed() > Duration::from_secs(seconds);
        if is_over { Reply::Pass } else { reply.clone() }
    });
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_test_starts_through_throttling_and_ends_through_an_outage() {
    let world = World::new();
    let user = User::new(Some(&world));
    refuse_for(&user, 4, Reply::Later(429));
    let mut test = world.subject("waits::with_a_sandbox").env("KUBECONFIG", user.kubeconfig()).spawn();
    test.reaches("ready");
    refuse_for(&user, 4, Reply::LoseRequest);
    test.resume().passes();
    assert_eq!(world.remains(), NOTHING);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_run_outlasts_an_outage_that_is_longer_than_its_lease() {
    let world = World::new();
    let proxy = Proxy::new(&world);
    let run = world.attach("waits::with_a_sandbox").env("KUBECONFIG", &proxy.kubeconfig);
    let mut run = run.env("SANDBOX_E2E_LEASE_DURATION", "3s").spawn();
    run.reaches("ready");
    // Elapsed time is what is tested: the outage has to outlast the Lease.
    proxy.interrupt(|| thread::sleep(Duration::from_secs(5)));
    run.resume().passes();
    assert_eq!(world.remains(), NOTHING);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_run_goes_on_when_the_answer_to_its_lease_is_lost() {
    let world = World::new();
    let user = User::new(Some(&world));
    let creates_lease = |seen: &Seen| seen.method == "POST" && seen.url.contains("/leases");
    user.front.rule(move |seen| if creates_lease(seen) { Reply::LoseAnswer } else { Reply::Pass });
    let done = world.attach("ends::with_explicit_cleanup").env("KUBECONFIG", user.kubeconfig()).run().passes();
    assert_eq!(done.complaints(), "");
    assert_eq!(user.front.take().iter().filter(|seen| creates_lease(seen)).count(), 1);
    assert_eq!(world.list(Kind::LEASE).len(), 0);
}

/// Stops the API server of a lane of its own, at a moment that the seed chooses, until a request has
/// timed out. `OUTAGE_SEEDS=1-20` makes that many runs.
#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn the_scenarios_ride_out_a_stopped_api_server() {
    // Every scenario may be waiting for the gateway at that moment, so one more test begins in the outage.
    let script = r#"shift; "$0" scenarios & until [ -e "$SUBJECT_DIR/ready.go" ]; do sleep 0.1; done; "$@" && wait $!"#;
    let seeds = variable("OUTAGE_SEEDS").unwrap_or("1".into());
    let (first, last) = seeds.split_once('-').unwrap_or((&seeds, &seeds));
    let world = World::new();
    for seed in first.parse::<u64>().unwrap()..=last.parse().unwrap() {
        let run = world.e2e(["run", "--", "sh", "-c", script, env!("CARGO_BIN_EXE_sandbox-e2e")]);
        let mut run = run.running(&world.subject("ends::with_explicit_cleanup")).spawn();
        until("the first test", || run.folder.join("artifacts/tests").exists().then_some(()));
        // This waits for nothing. It is how the seed chooses the moment.
        thread::sleep(Duration::from_millis(fastrand::Rng::with_seed(seed).u64(..3000)));
        let server = api_server_below(run.pid());
        kill_process(server, Signal::STOP).unwrap();
        let stopped = scopeguard::guard((), |()| kill_process(server, Signal::CONT).unwrap());
        run.release();
        let said = || std::fs::read_to_string(run.folder.join("stderr")).unwrap();
        until("the warning", || said().contains("still trying to reach Kubernetes").then_some(()));
        drop(stopped);
        run.may_reach("the end");
        let done = run.wait().passes().says("0 leaked");
        println!("seed {seed}:\n{}", done.text);
    }
}

fn api_server_below(runner: Pid) -> Pid {
    let listing = Command::new("ps").args(["-axww", "-o", "pid=,ppid=,comm="]).output().unwrap().stdout;
    let listing = String::from_utf8(listing).unwrap();
    let rows: Vec<Vec<_>> = listing.lines().map(|line| line.split_whitespace().collect()).collect();
    let parent = |pid: &&str| rows.iter().find(|row| row[0] == *pid).map(|row| row[1]);
    let is_ours =
        |pid| std::iter::successors(Some(pid), parent).take(10).any(|pid| pid == runner.as_raw_pid().to_string());
    let server = rows.iter().find(|row| row[2].ends_with("kube-apiserver") && is_ours(row[0])).unwrap();
    Pid::from_raw(server[0].parse().unwrap()).unwrap()
}
