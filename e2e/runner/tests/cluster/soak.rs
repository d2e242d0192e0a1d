//! Many tests with random endings and faults, beside sandboxes that are none of theirs.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};

use fastrand::Rng;
use rustix::process::Signal;
use sandbox_harness::tooling::kubernetes::Kind;
use sandbox_harness::tooling::util::parallel;

use crate::support::{NOTHING, World, eventually_equals, variable};

const AT_ONCE: usize = 8;
const BYSTANDERS: usize = 20;

const ENDINGS: [(&str, Option<Signal>); 13] = [
    ("with_explicit_cleanup", None),
    ("by_returning", None),
    ("with_an_error", None),
    ("with_a_panic", None),
    ("with_a_failed_create", None),
    ("with_a_cancelled_create", None),
    ("with_exit", None),
    ("with_abort", None),
    ("with_forget", None),
    ("with_a_static", None),
    ("never", Some(Signal::INT)),
    ("never", Some(Signal::TERM)),
    ("never", Some(Signal::KILL)),
];

const FAULTS: [&str; 6] =
    ["", "create-fails", "create-slow=1s", "delete-refused=1s", "delete-loses-resource", "pod-lingers=1s"];

/// These use up the whole budget for a removal, so they are rarer.
const SLOW_FAULTS: [&str; 3] = ["delete-hangs", "delete-fails", "gateway-down"];

/// Half have names that a run could have generated.
fn bystander(index: usize) -> String {
    if index.is_multiple_of(2) { format!("bystander-{index}") } else { format!("e2e-others-{index:08}") }
}

fn one_test(world: &World, index: u64, mut rng: Rng) {
    let (ending, signal) = rng.choice(ENDINGS).unwrap();
    let (fault, timeout) =
        if rng.u8(..20) == 0 { (rng.choice(SLOW_FAULTS), "20s") } else { (rng.choice(FAULTS), "90s") };
    let name = match rng.u8(..10) {
        0 => bystander(rng.usize(..BYSTANDERS)),
        1..=3 => format!("chosen-{index}"),
        _ => String::new(),
    };
    let version = rng.choice(["0.0.111", "0.1"]).unwrap();
    let subject = world.subject(&format!("ends::{ending}")).faults(fault.unwrap()).delete_timeout(timeout);
    let mut test = subject.env("SUBJECT_NAME", name).env("SANDBOX_SIM_VERSION", version).spawn();
    if let Some(signal) = signal.filter(|_| test.may_reach("created").is_some()) {
        test.signal_group(signal);
    }
    test.wait().says("running 1 test");
}

/// No lane tidies up afterwards: guards and watchdogs must do it all.
#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn nothing_leaks_and_no_bystander_is_touched() {
    let number = |name, default| variable(name).map_or(default, |text| text.parse::<u64>().unwrap());
    let (tests, seed) = (number("SOAK_TESTS", 60), number("SOAK_SEED", 1));
    let world = World::new();
    parallel(0..BYSTANDERS, |index| world.by_hand(&bystander(index)));
    let state = || {
        let objects = world.resources().into_iter().chain(world.list(Kind::POD));
        objects
            .map(|found| format!("{found} at {}", found.resource_version))
            .chain(world.remains())
            .collect::<BTreeSet<_>>()
    };
    let before = state();

    let next = AtomicU64::new(0);
    parallel(0..AT_ONCE, |_| {
        for index in std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|index| *index < tests)
        {
            one_test(&world, index, Rng::with_seed(seed << 32 | index));
        }
    });
    world.await_watchdogs();
    eventually_equals(|| state().symmetric_difference(&before).cloned().collect::<Vec<_>>(), NOTHING);
    println!(
        "soak with seed {seed}: {tests} tests, {AT_ONCE} at a time, left nothing and changed none of {BYSTANDERS} bystanders"
    );
}
