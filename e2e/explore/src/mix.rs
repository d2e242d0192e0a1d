//! Seeded mixes of calls, with overlaps and faults or with pauses, and shrinking one that fails.

use std::time::Duration;

use fastrand::Rng;
use sandbox_harness_core::model::timeline::Verb::{Create, Delete, Start, Stop};

use crate::case::{Case, Placement, Step};
use crate::plan::{Points, faults_at};

const LONGEST_OVERLAP_MS: u64 = 1000;
const LONGEST_PAUSE_MS: u64 = 400;

/// A create and two to four more calls, with two or three faults.
///
/// It has no kill and no cut, as those would strike the mixes that run beside it. Nor has it a
/// fault that is `excluded` from a call, because it breaks that call alone.
pub fn generate(rng: &mut Rng, points: &Points, hold: Duration, excluded: impl Fn(&Step) -> bool) -> Case {
    let (mut case, more) = (Case::of(&[Create]), rng.usize(2..=4));
    for index in 1..=more {
        let expected = if case.operation() == Stop { Start } else { Stop };
        let call = match rng.u8(..6) {
            0..3 if index == more => Delete,
            5 => [Stop, Start][rng.usize(..2)],
            _ => expected,
        };
        let overlap = (rng.u8(..5) < 2).then(|| Duration::from_millis(rng.u64(..LONGEST_OVERLAP_MS)));
        case.steps.push(Step { overlap, ..Step::new(call) });
    }

    let mut choices = Vec::new();
    for (index, step) in case.steps.iter().enumerate() {
        for point in points.of(step.call) {
            for fault in faults_at(point, hold).into_iter().filter(|fault| !fault.affects_others()) {
                let placed = Placement { fault, at: Some(point.clone()), timing: None };
                if !excluded(&Step { faults: vec![placed.clone()], ..Step::new(step.call) }) {
                    choices.push((index, placed));
                }
            }
        }
    }
    let count = rng.usize(2..=3);
    for (index, placed) in rng.choose_multiple(choices, count) {
        case.steps[index].faults.push(placed);
    }
    case
}

/// A create, so many stops and starts, and a delete, with no fault. The pauses make each call meet
/// the gateway's background work at a different moment.
pub fn restarts(rng: &mut Rng, rounds: usize) -> Case {
    let mut case = Case::of(&[Create]);
    for call in [Stop, Start].repeat(rounds).into_iter().chain([Delete]) {
        case.steps.push(Step { pause: Some(Duration::from_millis(rng.u64(..LONGEST_PAUSE_MS))), ..Step::new(call) });
    }
    case
}

/// Takes away one call, fault or overlap at a time, for as long as the case still fails.
///
/// `first_failing` runs some cases, and returns the first of them that fails.
pub fn shrink<T>(mut case: Case, mut result: T, first_failing: impl Fn(Vec<Case>) -> Option<(Case, T)>) -> (Case, T) {
    while let Some(smaller) = first_failing(one_step_smaller(&case)) {
        (case, result) = smaller;
    }
    (case, result)
}

fn one_step_smaller(case: &Case) -> Vec<Case> {
    let changed = |change: &dyn Fn(&mut Vec<Step>)| {
        let mut smaller = case.clone();
        change(&mut smaller.steps);
        smaller
    };
    let mut cases: Vec<_> = (1..case.steps.len()).rev().map(|at| changed(&|steps| drop(steps.remove(at)))).collect();
    for (at, step) in case.steps.iter().enumerate() {
        cases.extend((0..step.faults.len()).map(|fault| changed(&|steps| drop(steps[at].faults.remove(fault)))));
        cases.extend(step.overlap.map(|_| changed(&|steps| steps[at].overlap = None)));
    }
    cases
}

#[cfg(test)]
mod tests {
    use sandbox_harness_core::model::faults::{Fault, Point};

    use super::*;

    fn mix(seed: u64) -> Case {
        let points = Points(std::array::from_fn(|_| vec![Point::request("patch", "a"), Point::event("a")]));
        generate(&mut Rng::with_seed(seed), &points, Duration::from_secs(1), |step| {
            step.faults[0].fault == Fault::Evict
        })
    }

    #[test]
    fn a_seed_fixes_a_mix_that_can_run_beside_others() {
        for seed in 0..200 {
            let case = mix(seed);
            case.check().unwrap();
            assert_eq!((&case, case.disruption()), (&mix(seed), None));
            assert!((2..=3).contains(&case.placements().count()) && !case.fault().contains("evict"), "{case:?}");
        }
    }

    #[test]
    fn no_restart_waits_for_the_controller_as_a_set_up_does() {
        let case = restarts(&mut Rng::with_seed(1), 2);
        case.check().unwrap();
        assert_eq!(case, restarts(&mut Rng::with_seed(1), 2));
        assert_eq!((case.steps.len(), case.set_up_steps(), case.id_prefix().as_str()), (6, 0, "delete.none."));
    }

    #[test]
    fn shrinking_leaves_only_what_the_failure_needs() {
        let has_conflict = |step: &Step| step.faults.iter().any(|placed| placed.fault == Fault::Conflict);
        let fails = |case: &Case| case.steps.iter().any(|step| step.call == Stop && has_conflict(step));
        let failing: Vec<_> = (0..200).map(mix).filter(fails).collect();
        assert!(!failing.is_empty());
        for case in failing {
            let (shrunk, ()) = shrink(case, (), |cases| cases.into_iter().find(fails).map(|case| (case, ())));
            assert_eq!(shrunk, Case::of(&[Create, Stop]).with(1, Fault::Conflict, Some(&Point::request("patch", "a"))));
        }
    }
}
