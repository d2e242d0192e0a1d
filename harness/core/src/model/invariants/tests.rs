use std::time::{Duration, SystemTime};

use super::*;
use crate::model::timeline::{Life, Verb};

/// A timeline from words, one second apart. `stop` is a call and `stop=1` its return; `+a` and
/// `-a` are a Pod with UID `a` coming and going; a capitalised word is a phase.
fn timeline(script: &str) -> Timeline {
    let event = |(second, word): (usize, &str)| {
        let at = SystemTime::UNIX_EPOCH + Duration::from_secs(second as u64);
        let verb = |word: &str| serde_json::from_value::<Verb>(word.into()).unwrap();
        let pod = |life, finished| What::Pod {
            name: "pod".into(),
            uid: word[1..].into(),
            life,
            finished,
            detail: "Running".into(),
        };
        let resource = |suspended| What::Resource {
            uid: "r".into(),
            life: Life::Present,
            suspended,
            ready: false,
            detail: "".into(),
        };
        let what = match (word, word.split_once('=')) {
            ("running", _) => resource(false),
            ("suspended", _) => resource(true),
            ("409", _) => What::SuspendAttempt { user: "gateway".into(), status: 409 },
            ("lost", _) => {
                What::Request { verb: "patch".into(), resource: "sandboxes".into(), status: None, suspends: true }
            }
            ("evict", _) => What::Fault { fault: word.into(), detail: String::new() },
            ("rescued", _) => What::Removed { rescued: true },
            ("gap", _) => return Event::new(at, None, What::Gap { why: "the watch failed".into() }),
            ("stale", _) => What::Phase { phase: crate::Phase::Stopped, asked: SystemTime::UNIX_EPOCH },
            _ if word.starts_with('+') => pod(Life::Present, false),
            _ if word.starts_with('-') => pod(Life::Gone, false),
            _ if word.starts_with('!') => pod(Life::Present, true),
            _ if word.starts_with(char::is_uppercase) => {
                What::Phase { phase: serde_json::from_value(word.into()).unwrap(), asked: at }
            }
            (_, Some((name, status))) => {
                What::Returned { call: verb(name) as u64, verb: verb(name), status: status.parse().ok() }
            }
            (name, None) => {
                What::Called { call: verb(name) as u64, verb: verb(name), command: format!("openshell sandbox {name}") }
            }
        };
        Event::new(at, Some("db"), what)
    };
    script.split_whitespace().enumerate().map(event).collect()
}

fn violated(timeline: &Timeline) -> Vec<String> {
    match timeline.check(ALL) {
        Verdict::Violated(breaches) => breaches.iter().map(|breach| breach.invariant.clone()).collect(),
        _ => Vec::new(),
    }
}

const RESTARTING: &str = "create running +a create=0 Ready stop suspended -a stop=0 Stopped start";

#[test]
fn each_race_violates_its_own_invariant_alone() {
    for (script, invariant) in [
        (format!("{RESTARTING} +b -b +c start=0"), STARTED_POD_SURVIVES),
        (format!("{RESTARTING} +b start=0 Ready start start=0 -b"), STARTED_POD_SURVIVES),
        ("create running suspended".into(), NO_EARLY_SUSPEND),
        ("create suspended running suspended".into(), NO_EARLY_SUSPEND),
        ("create running 409 create=0".into(), NO_EARLY_SUSPEND),
        ("create running lost create=0".into(), NO_EARLY_SUSPEND),
        (format!("{RESTARTING} Error start=1 delete !b"), NO_ERROR_DURING_START),
        (format!("{RESTARTING} +b start=0 Ready Stopped"), NO_FALL_BACK),
        ("create create=0 delete delete=0 rescued".into(), DELETE_REMOVES_RESOURCE),
    ] {
        assert_eq!(violated(&timeline(&script)), [invariant.name()], "{script}");
    }
}

#[test]
fn innocent_histories_hold() {
    for script in [
        format!("{RESTARTING} +b start=0 Ready stop -b stop=0 Stopped delete delete=0"),
        format!("{RESTARTING} +b start=0 stale Ready"),
        format!("{RESTARTING} +b !b Error start=1"),
        format!("{RESTARTING} +b Error start=1 !b"),
        format!("{RESTARTING} +b start=0 Error"),
        format!("{RESTARTING} stop start=0 Stopped"),
        format!("{RESTARTING} +b start=0 delete delete=0 create -b +c"),
        "create suspended running create=0".into(),
        "create running stop 409 suspended".into(),
        "create running Error create=1 stop stop=1 start Error start=1".into(),
    ] {
        assert_eq!(timeline(&script).check(ALL), Verdict::Holds, "{script}");
    }
}

#[test]
fn a_late_watch_never_makes_up_a_violation() {
    for seed in 0..500 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let rounds = (1..rng.usize(2..6))
            .map(|n| format!(" stop suspended -{} stop=0 Stopped start running +{n} start=0 Ready", n - 1));
        let script = format!("create running +0 create=0 Ready{} delete delete=0", rounds.collect::<String>());

        // Each stream keeps its own order, and falls behind by a growing, random amount.
        let mut lag = [Duration::ZERO; 2];
        let late = timeline(&script).events().to_vec().into_iter().map(|mut event| {
            let stream = match event.what {
                What::Pod { .. } => 0,
                What::Resource { .. } => 1,
                _ => return event,
            };
            lag[stream] += Duration::from_millis(rng.u64(0..9000));
            event.at += lag[stream];
            event
        });
        assert_eq!(late.collect::<Timeline>().check(ALL), Verdict::Holds, "seed {seed}");
    }
}

#[test]
fn a_gap_spoils_a_clean_verdict_but_not_a_finding() {
    assert_eq!(timeline("create gap create=0").check(ALL).to_string(), "inconclusive: the watch failed");
    assert_eq!(violated(&timeline("create running gap suspended")), ["no-early-suspend"]);
}

#[test]
fn a_finding_shows_what_led_to_it() {
    insta::assert_snapshot!(timeline("stop stop=0 start +b start=0 Ready get get=0 Ready Stopped delete").check(ALL), @r"
    sandbox db violates no-fall-back: it fell back to Stopped after a successful start, and nobody had asked
    what led to it in sandbox db:
       0.000s  $ openshell sandbox stop
       1.000s  stop exited with status 0
       2.000s  $ openshell sandbox start
       3.000s  Pod pod [b]: Running
       4.000s  start exited with status 0
       5.000s  the gateway says Ready
       9.000s  the gateway says Stopped
    ");
}

#[test]
fn a_pod_that_the_test_evicted_is_not_the_gateways_doing() {
    assert_eq!(violated(&timeline(&format!("{RESTARTING} +b start=0 Ready evict -b +c"))), [""; 0]);
}

#[test]
fn a_closure_can_be_an_invariant() {
    let at_most = |most: usize| {
        Invariant::from_fn(format!("at-most-{most}"), move |history| Some(Violation::at(history.get(most)?, "more")))
    };
    let Verdict::Violated(breaches) = timeline("create create=0").check(&[at_most(1), at_most(2)]) else { panic!() };
    assert_eq!(breaches.iter().map(|breach| breach.invariant.clone()).collect::<Vec<_>>(), ["at-most-1"]);
}

#[test]
fn a_stop_that_overlaps_a_start_may_come_last() {
    assert_eq!(
        violated(&timeline("create +a create=0 stop -a stop=0 stop start +b start=0 -b stop=0 Stopped")),
        [""; 0]
    );
}
