//! Where ledgers and lanes' records are kept by default, and what becomes of old ones.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::support::{ChartLane, Job, NOTHING, World};

/// `job` with no state folder named, for a user whose home and temporary folder are in the world's.
fn by_default(world: &World, job: Job) -> Job {
    fs::create_dir_all(world.path("tmp")).unwrap();
    job.without("SANDBOX_E2E_STATE_DIR").env("HOME", world.path("home")).env("TMPDIR", world.path("tmp"))
}

fn earlier_place(world: &World) -> PathBuf {
    world.path(&format!("tmp/sandbox-harness-{}", rustix::process::geteuid().as_raw()))
}

fn paths_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    walkdir::WalkDir::new(folder).into_iter().flatten().map(walkdir::DirEntry::into_path)
}

fn ledgers_in(folder: &Path) -> usize {
    paths_in(folder).filter(|path| path.extension().is_some_and(|ending| ending == "jsonl")).count()
}

fn vanish(job: Job, name: &str) {
    let mut test = job.env("SUBJECT_NAME", name).spawn();
    test.reaches("ready");
    test.vanish();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn ledgers_outlast_the_temporary_folder_and_those_in_the_earlier_place_are_finished_too() {
    let world = World::new();
    let holds = || by_default(&world, world.subject("waits::with_a_sandbox"));
    vanish(holds(), "new-place");
    fs::remove_dir_all(world.path("tmp")).unwrap();
    vanish(holds().env("SANDBOX_E2E_STATE_DIR", earlier_place(&world)), "earlier-place");

    // Another machine that shares the home folder reads none of this one's ledgers.
    let machines = world.path("home/.local/state/sandbox-harness");
    let (own, other) = (fs::read_dir(&machines).unwrap().next().unwrap().unwrap().path(), machines.join("another"));
    let next = || by_default(&world, world.subject("readme::workspace_survives_a_restart")).run().passes();
    fs::rename(&own, &other).unwrap();
    next().says("removed earlier-place");
    assert_eq!(world.records(), ["new-place"]);

    fs::remove_dir_all(&own).and_then(|()| fs::rename(&other, &own)).unwrap();
    next().says("removed new-place");
    assert_eq!(world.records(), NOTHING);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_user_with_no_home_gets_the_temporary_folder() {
    let world = World::new();
    by_default(&world, world.subject("readme::workspace_survives_a_restart")).env("HOME", "/dev/null").run().passes();
    assert_eq!(ledgers_in(&earlier_place(&world)), 1);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_lane_in_the_earlier_place_is_taken_down() {
    let lane = ChartLane::new(World::new());
    let up = by_default(&lane, lane.e2e(["up", "--lane", "kubernetes"]));
    up.env("SANDBOX_E2E_STATE_DIR", earlier_place(&lane)).run().passes();
    by_default(&lane, lane.e2e(["down"])).run().passes().says("is down");
    assert_eq!(lane.inventory(), "");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn old_ledgers_go_unless_they_list_what_is_still_there() {
    let world = World::new();
    let state = world.path("ledgers");
    for subject in ["readme::workspace_survives_a_restart", "uses::keep"] {
        world.subject(subject).run().passes();
    }
    world.await_watchdogs();
    let gone_cluster = state.join("https---127-0-0-1-1");
    ["open", "closed", "creating"].iter().for_each(|part| fs::create_dir_all(gone_cluster.join(part)).unwrap());
    let long_ago = SystemTime::now() - Duration::from_secs(8 * 24 * 60 * 60);
    paths_in(&state).for_each(|path| File::open(path).unwrap().set_modified(long_ago).unwrap());

    world.subject("readme::workspace_survives_a_restart").run().passes();
    assert_eq!((ledgers_in(&state), gone_cluster.exists()), (2, false), "the kept sandbox's and the latest stay");
}
