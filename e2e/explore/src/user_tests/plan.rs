//! From the traces of a suite to cases. Most tests do much the same, so a call is tried only where it differs.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::time::Duration;

use sandbox_harness_core::model::timeline::Verb;

use super::followed::Sandbox;
use crate::case::{Case, InTest};
use crate::plan::{faults_at, numbered};

/// Each point of each kind of call gets every fault once. Its writes get them again in each test that brings a
/// new trait to that call. Kills and cuts are left out: each would need the gateway to itself for minutes.
pub fn cases(mut sandboxes: Vec<(InTest, &Sandbox)>, hold: Duration) -> Vec<Case> {
    // One that does most covers most. Reruns of a test that chooses its names have to take turns.
    sandboxes.sort_by_cached_key(|(test, sandbox)| {
        let traits = sandbox.calls.last().map(|call| call.traits.len());
        (!sandbox.is_generated, Reverse(traits), test.name.clone(), test.sandbox)
    });
    let (mut tried_points, mut tried_traits, mut cases) = (HashSet::new(), HashSet::new(), Vec::new());
    for (test, sandbox) in sandboxes {
        for (step, call) in sandbox.calls.iter().enumerate() {
            // What a failed create leaves under a chosen name cannot be shown to be the test's, and would stay.
            if call.verb == Verb::Create && !sandbox.is_generated {
                continue;
            }
            let verb = call.verb.to_string();
            let new_traits = call.traits.iter().filter(|found| tried_traits.insert((verb.clone(), *found))).count();
            let workload = Case { test: Some(test.clone()), ..Case::of(&sandbox.verbs()[..=step]) };
            // One trace does not show which of the later events come every time.
            let mut points = numbered(&call.trace);
            points.retain(|point| !point.is_event() || point.position() == 1);
            points.retain(|point| {
                tried_points.insert((verb.clone(), point.clone())) || new_traits > 0 && point.is_write()
            });
            points.sort_by_key(|point| !point.is_write());
            for point in &points {
                let faults = faults_at(point, hold).into_iter().filter(|fault| !fault.affects_others());
                cases.extend(faults.map(|fault| workload.clone().with(step, fault, Some(point))));
            }
        }
    }
    cases
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use sandbox_harness_core::model::faults::Point;
    use sandbox_harness_core::model::faults::protocol::SandboxKey;

    use super::super::followed::Followed;
    use super::*;

    #[test]
    fn a_call_is_tried_again_only_where_a_test_brings_something_new_to_it() {
        let tests = [
            ("plain", true, "sandbox create a,sandbox delete a"),
            ("policy", true, "sandbox create a,policy set a,sandbox delete a"),
            ("provider", true, "sandbox create a --provider,sandbox delete a"),
            ("named", false, "sandbox create a --gpu,sandbox delete a"),
        ];
        let follow = |(name, is_generated, lines): (&str, bool, &str)| {
            let mut followed = Followed::default();
            followed.claim(SandboxKey { workspace: String::new(), name: "a".into() }, is_generated);
            for line in lines.split(',') {
                let (flags, words): (Vec<_>, Vec<_>) =
                    line.split(' ').map(String::from).partition(|w| w.starts_with('-'));
                if let Some((_, sandbox)) = followed.call(&words, flags) {
                    let trace = [Point::request("get", "b"), Point::request(&words[1], "b")];
                    sandbox.calls.last_mut().unwrap().trace.extend(trace);
                }
            }
            (InTest { name: name.into(), sandbox: 1, command: String::new() }, followed)
        };
        let followed = tests.map(follow);
        let cases = cases(followed.iter().map(|(test, all)| (test.clone(), &all.0[0])).collect(), Duration::ZERO);
        assert!(cases.iter().all(|case| case.check().is_ok() && case.disruption().is_none()));
        let tried = |case: &Case| {
            let point = case.placements().next().unwrap().at.as_ref().unwrap();
            format!("{} {} {}", case.test.as_ref().unwrap().name, case.operation(), point.verb())
        };
        insta::assert_snapshot!(Vec::from_iter(BTreeSet::from_iter(cases.iter().map(tried))).join("\n"), @r"
        named delete delete
        policy create create
        policy create get
        policy delete delete
        policy delete get
        provider create create
        provider delete delete
        ");
    }
}
