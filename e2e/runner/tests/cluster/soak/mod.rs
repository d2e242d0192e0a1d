//! Many tests with random steps, endings and faults, beside things that are none of theirs.

mod two_users;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use fastrand::Rng;
use rustix::process::Signal;
use sandbox_harness_core::model::object::Kind;
use sandbox_harness_core::util::threads::parallel;

use crate::support::{Job, NOTHING, World, eventually_equals, variable};

const AT_ONCE: usize = 8;
const BYSTANDERS: usize = 20;

/// The steps of the subject `script::run`. `N` stands for the test's number.
const CREATES: [&str; 6] = ["create", "create", "begin", "reserve", "chosen=chosen-N", "chosen=bystander-0"];
const STEPS: [&str; 12] = [
    "workspace",
    "provider",
    "defer=team-N",
    "defer=theirs",
    "adopt=held",
    "exec",
    "stop",
    "delete",
    "drop-in-task",
    "chdir",
    "fork",
    "empty-state",
];

/// After these the test's own process cleans up, so it may pass only if nothing is left.
const ORDERLY_ENDINGS: [&str; 5] = ["finish", "return", "error", "panic", "cancel-after=T"];
const ABRUPT_ENDINGS: [&str; 3] = ["exit", "abort", "forget"];
const SIGNALS: [Signal; 3] = [Signal::INT, Signal::TERM, Signal::KILL];

/// A signal or a cancellation comes at a random moment of this period, which covers most tests.
const LONGEST_DELAY_MS: u64 = 1500;

const FAULTS: [&str; 6] =
    ["", "create-fails", "create-slow=1s", "delete-refused=1s", "delete-loses-resource", "pod-lingers=1s"];

/// These use up the whole budget for a removal, so they are rarer.
const SLOW_FAULTS: [&str; 3] = ["delete-hangs", "delete-fails", "gateway-down"];

/// Half have names that a run could have generated.
fn bystander(index: usize) -> String {
    if index.is_multiple_of(2) { format!("bystander-{index}") } else { format!("e2e-others-{index:08}") }
}

fn number(name: &str, default: u64) -> u64 {
    variable(name).map_or(default, |text| text.parse().unwrap())
}

/// All that exists, so that any change shows.
fn state(world: &World) -> BTreeSet<String> {
    let objects = world.resources().into_iter().chain(world.list(Kind::POD));
    let versions = objects.map(|found| format!("{found} at {}", found.resource_version));
    versions.chain(world.remains()).chain(world.extras()).collect()
}

fn script(world: &World, steps: &str, rng: &mut Rng) -> Job {
    let version = rng.choice(["0.0.111", "0.1"]).unwrap();
    world.subject("script::run").env("SUBJECT_STEPS", steps).env("SANDBOX_SIM_VERSION", version)
}

/// A test that leaves a stray must fail. It has its own namespace, so that no other is blamed instead.
fn leaky_test(mut rng: Rng) {
    let (world, name) = (World::new(), rng.choice(["", "e2e-upload-symlinks", "raw"]).unwrap());
    let steps = format!(
        "{} stray={name} {}",
        rng.choice(["create", "chdir"]).unwrap(),
        rng.choice(["finish", "return"]).unwrap()
    );
    script(&world, &steps, &mut rng).run().fails().says("is nobody's");
}

fn one_test(world: &World, index: u64, mut rng: Rng) {
    let mut steps: Vec<_> = (0..rng.usize(..3)).map(|_| rng.choice(STEPS).unwrap()).collect();
    steps.insert(rng.usize(..=steps.len()), rng.choice(CREATES).unwrap());
    let is_orderly = rng.u8(..8) < 5;
    steps.push(rng.choice(if is_orderly { &ORDERLY_ENDINGS[..] } else { &ABRUPT_ENDINGS }).unwrap());
    let steps = steps.join(" ").replace('N', &index.to_string()).replace('T', &rng.u64(..LONGEST_DELAY_MS).to_string());
    let (fault, timeout) =
        if rng.u8(..20) == 0 { (rng.choice(SLOW_FAULTS), "20s") } else { (rng.choice(FAULTS), "90s") };
    let fault = fault.unwrap();

    let mut job = script(world, &steps, &mut rng).faults(fault).delete_timeout(timeout);
    if steps.contains("empty-state") {
        job = job.env("SANDBOX_E2E_STATE_DIR", world.path(&format!("state-{index}")));
    }
    let mut test = job.spawn();
    let signal = rng.choice(SIGNALS).filter(|_| rng.u8(..3) == 0);
    if let Some(signal) = signal.filter(|_| !test.ends_within(Duration::from_millis(rng.u64(..LONGEST_DELAY_MS)))) {
        test.signal(signal);
    }
    let done = test.wait();
    if done.status != 0 || !is_orderly {
        return;
    }

    let made = std::fs::read_to_string(done.folder.join("made")).unwrap_or_default();
    let case = format!("test {index} passed with steps `{steps}` and fault `{fault}`:\n{}", done.text);
    assert!(!made.contains("sandbox") || !SLOW_FAULTS.contains(&fault), "{case}");
    let objects = world.resources().into_iter().chain(world.list(Kind::POD)).map(|found| found.name);
    let left: Vec<_> = objects.chain(if made.contains("extra") { world.extras() } else { Vec::new() }).collect();
    for (_, name) in made.lines().filter_map(|line| line.split_once(' ')) {
        assert!(!left.iter().any(|found| found.ends_with(name)), "{name} is still there, but {case}");
    }
}

/// No lane tidies up afterwards: guards and watchdogs must do it all.
#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn nothing_leaks_and_no_bystander_is_touched() {
    let (tests, seed) = (number("SOAK_TESTS", 60), number("SOAK_SEED", 1));
    let world = World::new();
    parallel(0..BYSTANDERS, |index| world.by_hand(&bystander(index)));
    world.openshell(["workspace", "create", "--name", "theirs"]).run().passes();
    let other_run =
        world.subject("waits::with_a_sandbox").env("SUBJECT_NAME", "held").env("SANDBOX_E2E_AUDIT", "owned");
    let mut other_run = other_run.env("SANDBOX_E2E_STATE_DIR", world.path("elsewhere")).spawn();
    other_run.reaches("ready");
    let before = state(&world);

    let next = AtomicU64::new(0);
    parallel(0..AT_ONCE, |_| {
        for index in std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|index| *index < tests)
        {
            let mut rng = Rng::with_seed(seed << 32 | index);
            if rng.u8(..40) == 0 { leaky_test(rng) } else { one_test(&world, index, rng) }
        }
    });
    world.await_watchdogs();
    eventually_equals(|| state(&world).symmetric_difference(&before).cloned().collect::<Vec<_>>(), NOTHING);
    println!("soak with seed {seed}: {tests} tests, {AT_ONCE} at a time, left nothing and changed no bystander");
}
