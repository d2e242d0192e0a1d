use std::time::{Duration, SystemTime};

use sandbox_harness_core::Phase;
use sandbox_harness_core::model::names::RunId;
use sandbox_harness_core::model::timeline::{Event, Life, Verb, What};
use sandbox_harness_core::store::run_folder::Header;

use super::*;

const NOTHING: &str = "nothing in the timelines separates these from the passing attempts";

/// Each step is a word and the millisecond at which it happens, such as `stop@40`. `ok` and `error` end the last
/// call, and `pod` begins a new Pod.
fn attempt(number: usize, steps: &str, failure: Option<&str>) -> Attempt {
    let (mut call, mut verb, mut pods, mut suspended, mut ready) = (0, Verb::Other, 0, false, false);
    let event = |step: &str| {
        let (word, millis) = step.split_once('@').unwrap();
        let at = SystemTime::UNIX_EPOCH + Duration::from_millis(100_000 + millis.parse::<u64>().unwrap());
        let what = match word {
            "ok" | "error" => What::Returned { call, verb, status: Some((word == "error").into()) },
            "pod" | "running" | "gone" => {
                pods += usize::from(word == "pod");
                let life = if word == "gone" { Life::Gone } else { Life::Present };
                What::Pod { name: "db".into(), uid: pods.to_string(), life, finished: false, detail: word.into() }
            }
            "ready" | "suspended" | "resumed" => {
                (ready, suspended) = (word == "ready", word == "suspended");
                What::Resource { uid: "u".into(), life: Life::Present, suspended, ready, detail: String::new() }
            }
            "phase" => What::Phase { phase: Phase::Ready, asked: at },
            "leak" => What::Leaked { why: String::new() },
            _ => {
                (call, verb) = (call + 1, serde_json::from_value(word.into()).unwrap());
                What::Called { call, verb, command: format!("openshell sandbox {word} db") }
            }
        };
        Event::new(at, Some("db"), what)
    };
    let mut header = Header::of_test("a".into(), &[]);
    header.began = SystemTime::UNIX_EPOCH;
    Attempt {
        folder: number.to_string().into(),
        last_part: number.to_string().into(),
        header,
        rerun: String::new(),
        timeline: steps.split_whitespace().map(event).collect(),
        title: "a".into(),
        duration: Duration::ZERO,
        waited_for_room: Duration::ZERO,
        verdict: if failure.is_some() { Verdict::Failed } else { Verdict::Passed },
        counts: true,
        message: failure.map(String::from),
        cause: failure.unwrap_or_default().into(),
        violations: Vec::new(),
    }
}

/// What is said of each cause, given how many attempts have which steps and failure.
fn told(kinds: &[(usize, &str, Option<&str>)]) -> Vec<String> {
    let each = kinds.iter().flat_map(|(count, steps, failure)| std::iter::repeat_n((*steps, *failure), *count));
    let attempts = Vec::from_iter(each.enumerate().map(|(number, (steps, failure))| attempt(number, steps, failure)));
    let tell = |Cause { comparison, .. }: Cause| {
        let differences = comparison.differences.iter().map(|found| format!("{} ({})", found.fact, found.counts));
        Vec::from_iter(differences.chain(comparison.otherwise.map(String::from))).join("; ")
    };
    Test::all(&attempts).remove(0).causes.into_iter().map(tell).collect()
}

fn three_of_32(failing: &str, passing: &str) -> String {
    told(&[(3, failing, Some("it broke")), (29, passing, None)]).remove(0)
}

#[test]
fn a_step_an_order_or_a_missing_step_is_named() {
    let sound = "create@0 pod@10 ready@20 ok@30 exec@40 ok@50 delete@300 gone@310 ok@320";
    for (failing, expected) in [
        (
            "create@0 pod@10 ready@20 ok@30 exec@40 ok@50 gone@90 delete@300 ok@320",
            "after `create` is called, the new Pod is deleted before any `stop` or `delete`",
        ),
        (
            "create@0 pod@10 ok@15 exec@17 ready@20 error@50 delete@60",
            "`create` returns before the Sandbox becomes ready",
        ),
        ("create@0 pod@10 delete@9000", "after `create` is called, this is overdue: the Sandbox becomes ready"),
        (
            "create@0 pod@10 ready@20 ok@30 exec@40 ok@50 delete@300 error@305 leak@900",
            "`delete` returns before the earlier Pod is deleted",
        ),
    ] {
        assert_eq!(three_of_32(failing, sound), format!("{expected} (3 of 3 failing, 0 of 29 passing)"));
    }
}

#[test]
fn what_only_follows_from_failing_is_not() {
    let sound = "create@0 pod@10 ok@30 exec@31 ready@35 ok@50 stop@60 suspended@70 gone@80 ok@90 delete@99";
    for failing in [
        // It ends early, and its removal differs.
        "create@0 pod@10 ok@30 delete@32 gone@34 ok@36",
        // The cluster goes on without it, for longer than any passing attempt was watched.
        "create@0 pod@10 ok@30 ready@35 running@400 delete@900",
        // It gathers evidence.
        "create@0 pod@10 ok@30 exec@31 ready@35 ok@50 logs@52 ok@54 phase@55 delete@58",
        "create@0 pod@10 ok@30 ready@35 running@400 logs@500 ok@510 delete@900",
        // It tries again and again.
        "create@0 pod@10 ok@30 exec@31 ready@35 ok@50 running@400 exec@500 ok@510 delete@900",
        // Its last call fails, which its message says already.
        "create@0 pod@10 ok@30 exec@31 ready@35 error@50 delete@58",
    ] {
        assert_eq!(three_of_32(failing, sound), NOTHING, "{failing}");
    }
    // It is slow to end, and lacks a step that many passing attempts lack too.
    let [with, without, slow] =
        ["create@0 ready@5 ok@9 delete@20", "create@0 ok@9 delete@20", "create@0 ok@9 delete@9000"];
    assert_eq!(told(&[(3, slow, Some("luck")), (16, with, None), (13, without, None)]), [NOTHING]);
}

#[test]
fn a_race_is_the_same_in_any_round_and_under_any_symptom() {
    let round = |at: usize, end: &str| format!("stop@{at} gone@{at} ok@{at} start@{at} pod@{at} {end}@{at} ok@{at} ");
    let [sound, first, second] =
        [["running"; 2], ["gone", "running"], ["running", "gone"]].map(|ends| round(10, ends[0]) + &round(20, ends[1]));
    let told = told(&[(1, &first, Some("a")), (1, &second, Some("b")), (1, &first, Some("c")), (29, &sound, None)]);
    assert!(told[..3].iter().all(|each| each.starts_with("too few attempts")), "{told:?}");
    assert!(
        told[3].contains("the new Pod is deleted before any `stop` or `delete` (3 of 3 failing, 0 of 29"),
        "{told:?}"
    );
}

#[test]
fn an_early_condition_is_shown_with_what_then_decides() {
    let hasty = "create@0 ok@10 stop@11 suspended@15 ok@20";
    let (patient, failing) =
        ("create@0 ready@5 ok@10 stop@11 suspended@15 ok@20", "create@0 ok@10 stop@11 ready@12 error@20");
    assert_eq!(
        told(&[(6, failing, Some("409")), (6, hasty, None), (28, patient, None)]),
        [
            "`create` returns before the Sandbox becomes ready (6 of 6 failing, 6 of 34 passing); after `stop` is called, \
          the Sandbox becomes ready before any `start` or `delete` (6 of 6 failing, 0 of 34 passing)"
        ]
    );
}

/// What is said of 4 failing and 28 passing attempts. `output` gives the lines of an attempt's two commands, of which
/// only the failing ones run the second.
fn told_of_output(output: impl Fn(usize, bool) -> Option<[String; 2]>) -> String {
    let root = std::env::temp_dir().join(format!("flaky-output-{}", RunId::random()));
    let attempt = |number: usize| {
        let fails = number < 4;
        let steps = format!("create@0 ok@10 exec@20 ok@30 {} delete@60", if fails { "logs@40 ok@50" } else { "" });
        let folder = root.join(number.to_string());
        std::fs::create_dir_all(&folder).unwrap();
        if let Some([first, second]) = output(number, fails) {
            let excerpt = printed::Printed::from([(2, vec![first]), (3, vec![second])]);
            std::fs::write(folder.join("output.json"), serde_json::to_string(&excerpt).unwrap()).unwrap();
        }
        Attempt { folder, ..attempt(number, &steps, fails.then_some("wrong")) }
    };
    let comparison = Test::all(&Vec::from_iter((0..32).map(attempt))).remove(0).causes.remove(0).comparison;
    std::fs::remove_dir_all(root).unwrap();
    comparison.otherwise.map_or_else(|| comparison.differences[0].fact.clone(), String::from)
}

#[test]
fn output_that_only_failing_attempts_have_is_named() {
    let told = |failing: fn(usize) -> String| {
        told_of_output(|number, fails| Some([if fails { failing(number) } else { "ok".into() }, String::new()]))
    };
    assert_eq!(told(|_| "rate limited".into()), "`exec NAME` prints `rate limited`");
    assert_eq!(told(|number| format!("try {number}: 429")), "`exec NAME` prints `try N: N`");
    assert_eq!(told(|number| format!("{} throttled", "x".repeat(number))), "`exec NAME` prints the word `throttled`");
    assert_eq!(told(|_| String::new()), "`exec NAME` prints nothing");
}

#[test]
fn output_that_cannot_be_compared_is_not() {
    // Only the command that gathers evidence differs.
    assert_eq!(told_of_output(|_, fails| Some(["ok".into(), format!("failed: {fails}")])), NOTHING);
    // The passing attempts are those of an earlier release.
    assert_eq!(told_of_output(|_, fails| fails.then(|| ["ok".into(), String::new()])), NOTHING);
}

/// Every attempt has the same twelve steps in an order of its own, so luck has over a hundred candidates to pick from.
#[test]
fn luck_is_named_in_at_most_one_test_of_a_hundred() {
    let mut rng = fastrand::Rng::with_seed(23);
    let mut is_named = |failures: usize| {
        let mut shuffled = || {
            let steps = (0..12).map(|step| format!("call{step}@{}", 1 + 4 * step + rng.usize(..40)));
            format!("create@0 {} stop@100", Vec::from_iter(steps).join(" "))
        };
        let steps = Vec::from_iter((0..32).map(|_| shuffled()));
        let kinds = steps.iter().enumerate().map(|(index, steps)| (1, &**steps, (index < failures).then_some("luck")));
        told(&Vec::from_iter(kinds))[0].contains("failing")
    };
    let named = (0..100).filter(|test| is_named(3 + test % 4)).count();
    assert!(named <= 1, "{named} of 100");
}
