//! Two users, each on a machine of their own, share a cluster with people who reuse their tests' names.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::sync::Mutex;
use std::time::Duration;

use fastrand::Rng;
use sandbox_harness_core::util::deadline::Deadline;
use sandbox_harness_core::util::threads::parallel;

use super::{ABRUPT_ENDINGS, ORDERLY_ENDINGS, SIGNALS, bystander, number, script, state};
use crate::support::{ChartLane, Done, Job, NOTHING, World, eventually_equals};

const USERS: [&str; 2] = ["first", "second"];

/// Tests and bystanders all want these names.
const NAMES: [&str; 3] = ["db", "cache", "web"];

/// After `delete` and `sleep`, the name may be a bystander's while the test still holds its guard.
const STEPS: [&str; 9] = ["delete", "delete", "sleep", "sleep", "intrude", "stop", "create", "workspace", "provider"];

struct Cluster {
    /// A gateway that everybody attaches to.
    shared: World,
    /// A namespace in which both users want to install the chart.
    contested: ChartLane,
    deadline: Deadline,
    tally: Mutex<BTreeMap<String, u32>>,
    /// The names that were reported because the answer to a create was lost with its machine.
    doubts: Mutex<BTreeSet<&'static str>>,
}

impl Cluster {
    fn count(&self, what: impl Into<String>) {
        *self.tally.lock().unwrap().entry(what.into()).or_default() += 1;
    }

    fn note_doubts(&self, output: &str) {
        let is_named = |name: &&str| output.contains(&format!("sandbox {name} was not removed (test the command)"));
        if output.contains("the answer to its create was lost") {
            self.doubts.lock().unwrap().extend(NAMES.into_iter().filter(is_named));
        }
    }

    /// Nothing proves whose those are, so the user deletes them. One with a label is never among them.
    fn delete_doubts_by_hand(&self) {
        for resource in self.shared.resources().iter().filter(|found| found.label("sandbox-harness/claim").is_none()) {
            if self.doubts.lock().unwrap().remove(resource.sandbox_name()) {
                self.shared.openshell(["sandbox", "delete", resource.sandbox_name()]).run().passes();
                self.count("reported, and deleted by hand");
            }
        }
    }

    /// Runs `job` for `user`, and one time in three kills it, or its whole machine.
    fn gamble(&self, what: &str, job: Job, user: &str, rng: &mut Rng) {
        let mut running = self.as_user(job, user).spawn();
        if rng.u8(..3) > 0 || running.ends_within(Duration::from_millis(rng.u64(..2500))) {
            let Done { status, text, .. } = running.wait();
            self.note_doubts(&text);
            let is_ours = |place: &str| {
                ["e2e/", "harness/"].iter().any(|root| place.starts_with(root))
                    && !place.starts_with("e2e/runner/tests")
            };
            assert!(!text.split("panicked at ").skip(1).any(is_ours), "{text}");
            return self.count(format!("{what}: {}", if status == 0 { "passed" } else { "failed or refused" }));
        }
        let printed = running.folder.join("stderr");
        match rng.choice(SIGNALS).filter(|_| rng.bool()) {
            Some(signal) => {
                running.signal(signal);
                running.wait();
            }
            None => running.vanish(),
        }
        self.note_doubts(&fs::read_to_string(printed).unwrap());
        self.count(format!("{what}: killed"));
    }

    fn as_user(&self, job: Job, user: &str) -> Job {
        job.env("SANDBOX_E2E_STATE_DIR", self.shared.path(user)).env("SANDBOX_E2E_LEASE_DURATION", "10s")
    }

    fn work(&self, user: &str, rng: &mut Rng) {
        let (shared, contested) = (&self.shared, &self.contested);
        let steps: Vec<_> = (0..rng.usize(1..5)).map(|_| rng.choice(STEPS).unwrap()).collect();
        let ending = rng.choice([&ORDERLY_ENDINGS[..4], &ABRUPT_ENDINGS].concat()).unwrap();
        let steps = format!("chosen={} {} {ending}", rng.choice(NAMES).unwrap(), steps.join(" "));
        let suite = |world: &World, lane| {
            world.e2e(["run", "--lane", lane]).running(&world.subject("script::run")).env("SUBJECT_STEPS", &steps)
        };
        // It knows nothing of the harness, and wants the names that the bystanders want.
        let by_cli = format!("openshell sandbox create --detach --name {}; sleep 1", rng.choice(NAMES).unwrap());
        let (what, job) = match rng.u8(..15) {
            12.. => {
                ("script", shared.e2e(["run", "--lane", "attach", "--leftovers", "remove", "--", "sh", "-c", &by_cli]))
            }
            0..4 => ("run", suite(shared, "attach")),
            4..7 => ("plain test", script(shared, &steps, rng)),
            7 => ("sweep", shared.e2e(["sweep"])),
            8 => ("run on the chart", suite(contested, "kubernetes")),
            9 => ("up", contested.e2e(["up", "--lane", "kubernetes"])),
            _ => ("down", contested.e2e(["down"])),
        };
        self.gamble(what, job, user, rng);
    }

    /// Takes `name` as soon as it is free, and expects to find its sandbox as it left it.
    fn stand_by(&self, name: &str, rng: &mut Rng) {
        let world = &self.shared;
        if world.openshell(["sandbox", "create", "--detach", "--name", name]).run().status == 0 {
            let before = world.resource(name);
            std::thread::sleep(Duration::from_millis(rng.u64(..2000)));
            world.openshell(["sandbox", "exec", "--name", name, "--", "test", "!", "-e", "intruder"]).run().passes();
            let after = world.resource(name);
            assert_eq!((&after.uid, after.is_terminating()), (&before.uid, false), "{name}");
            world.openshell(["sandbox", "delete", name]).run().passes();
            self.count("bystander took a name");
        }
        std::thread::sleep(Duration::from_millis(rng.u64(..1500)));
    }
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn no_bystander_changes_and_nothing_leaks() {
    let (seconds, seed) = (number("SOAK_SECONDS", 20), number("SOAK_SEED", 1));
    let (mut shared, contested) = (World::new(), ChartLane::new(World::new()));
    shared.set("SANDBOX_E2E_AUDIT", "owned");
    parallel(0..4, |index| shared.by_hand(&bystander(index)));
    contested.kubectl(["create", "secret", "generic", "theirs"]);
    contested.kubectl(["label", "secret", "theirs", "app.kubernetes.io/instance=openshell"]);
    let before = state(&shared);

    let deadline = Deadline::after(Duration::from_secs(seconds));
    let cluster = Cluster { shared, contested, deadline, tally: Mutex::default(), doubts: Mutex::default() };
    parallel([&USERS[..], &USERS, &NAMES].concat().into_iter().zip(0..), |(who, index)| {
        let mut rng = Rng::with_seed(seed << 32 | index);
        while !cluster.deadline.passed() {
            if USERS.contains(&who) { cluster.work(who, &mut rng) } else { cluster.stand_by(who, &mut rng) }
        }
    });

    let (shared, contested) = (&cluster.shared, &cluster.contested);
    let left = || {
        for user in USERS {
            for job in [contested.e2e(["down", "--all"]), contested.e2e(["sweep"]), shared.e2e(["sweep"])] {
                cluster.note_doubts(&cluster.as_user(job, user).run().text);
            }
        }
        cluster.delete_doubts_by_hand();
        let lanes = USERS.iter().flat_map(|user| fs::read_dir(shared.path(user).join("lanes"))).flatten().flatten();
        let lanes = lanes.filter(|lane| lane.path().join("lane.jsonl").exists()).map(|lane| format!("{lane:?}"));
        state(shared).symmetric_difference(&before).cloned().chain(lanes).collect::<Vec<_>>()
    };
    eventually_equals(left, NOTHING);
    eventually_equals(|| contested.inventory(), "secret/theirs\n");
    let tally = cluster.tally.lock().unwrap();
    assert!(tally.contains_key("bystander took a name"));
    println!("soak with seed {seed}: two users for {seconds} s left nothing and changed no bystander: {tally:#?}");
}
