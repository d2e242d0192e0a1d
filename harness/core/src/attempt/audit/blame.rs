//! Which tests are blamed for a stray sandbox.
//!
//! No clocks are compared. A test was running when the sandbox appeared if the sandbox is not in its
//! baseline, and the test either still runs or saw the sandbox as it ended. Such a test is a suspect.

use crate::model::names::RunId;
use crate::model::object::Object;
use crate::store::ledger::{AttemptRecord, LedgerContents};

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Blame {
    /// Some test claimed it after all.
    Claimed,
    /// A suspect is still running. It may yet remove the sandbox, and otherwise it will report it.
    Later,
    /// The last suspect has ended. These are all of them.
    Tests(Vec<String>),
}

pub(crate) fn blame(stray: &Object, ledgers: &[LedgerContents]) -> Blame {
    if ledgers.iter().any(|ledger| ledger.sandboxes().any(|claim| claim.accounts_for(stray, ledger.locked))) {
        return Blame::Claimed;
    }
    let began_before_it = |attempt: &&AttemptRecord| {
        let baseline = stray.namespace.as_ref().and_then(|namespace| attempt.baselines.get(namespace));
        baseline.is_some_and(|uids| !uids.contains(&stray.uid))
    };
    let mut tests = Vec::new();
    // The audits of other runs pass over a name that this run generated.
    let generated_by = RunId::of(stray.sandbox_name());
    for ledger in ledgers.iter().filter(|ledger| generated_by.as_ref().is_none_or(|run| *run == ledger.run)) {
        for attempt in ledger.attempts.values().filter(began_before_it) {
            // A watchdog keeps the ledger locked, but does not audit.
            if ledger.locked && !ledger.is_orphaned && !attempt.ended {
                return Blame::Later;
            }
            tests.extend(attempt.saw.contains(&stray.uid).then(|| attempt.test.clone()));
        }
    }
    tests.sort();
    tests.dedup();
    Blame::Tests(tests)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::claim::{Claim, Proof};

    fn stray() -> Object {
        Object { name: "raw".into(), namespace: Some("ns".into()), uid: "u".into(), ..Object::default() }
    }

    fn attempt(test: &str, there_before: bool) -> AttemptRecord {
        let baseline = there_before.then(|| "u".to_owned()).into_iter().collect();
        AttemptRecord { test: test.into(), baselines: [("ns".into(), baseline)].into(), ..AttemptRecord::default() }
    }

    fn ended(attempt: AttemptRecord) -> AttemptRecord {
        AttemptRecord { ended: true, saw: ["u".into()].into(), ..attempt }
    }

    fn ledger(attempts: Vec<AttemptRecord>) -> LedgerContents {
        LedgerContents {
            path: "ledger".into(),
            run: RunId::random(),
            locked: true,
            is_orphaned: false,
            retried_by: None,
            process: None,
            claims: Vec::new(),
            gateway: None,
            share: None,
            attempts: attempts.into_iter().map(|attempt| (attempt.test.clone(), attempt)).collect(),
        }
    }

    #[test]
    fn only_a_running_test_that_could_have_made_it_is_waited_for() {
        let me = || ledger(vec![ended(attempt("me", false))]);
        let alone = || Blame::Tests(vec!["me".into()]);
        let cases = [
            ("running since before it", ledger(vec![attempt("other", false)]), Blame::Later),
            ("began after it", ledger(vec![attempt("other", true)]), alone()),
            ("ended before it", ledger(vec![AttemptRecord { ended: true, ..attempt("other", false) }]), alone()),
            ("died", LedgerContents { locked: false, ..ledger(vec![attempt("other", false)]) }, alone()),
            (
                "left it to its watchdog",
                LedgerContents { is_orphaned: true, ..ledger(vec![attempt("other", false)]) },
                alone(),
            ),
            ("audits elsewhere", ledger(vec![AttemptRecord::default()]), alone()),
            (
                "ended since",
                ledger(vec![ended(attempt("other", false))]),
                Blame::Tests(vec!["me".into(), "other".into()]),
            ),
            (
                "claims it",
                LedgerContents { claims: vec![Claim::new("raw", "default", Proof::Labelled)], ..ledger(vec![]) },
                Blame::Claimed,
            ),
        ];
        for (case, other, expected) in cases {
            assert_eq!(blame(&stray(), &[me(), other]), expected, "the other test {case}");
        }
    }

    #[test]
    fn a_generated_name_is_not_left_to_a_test_of_another_run() {
        let mine = ledger(vec![ended(attempt("me", false))]);
        let stray = Object { name: mine.run.new_name(), ..stray() };
        assert_eq!(blame(&stray, &[mine, ledger(vec![attempt("other", false)])]), Blame::Tests(vec!["me".into()]));
    }

    #[derive(Clone, Copy)]
    enum Step {
        MarkEnded,
        NoteStray,
        Judge,
    }

    /// The verdicts of `count` suspects that each take `steps`, interleaved at random.
    fn interleave(steps: [Step; 3], count: usize, seed: u64) -> Vec<Blame> {
        let mut ledgers = [ledger((0..count).map(|test| attempt(&test.to_string(), false)).collect())];
        let mut turns: Vec<_> = (0..count).flat_map(|test| [test; 3]).collect();
        fastrand::Rng::with_seed(seed).shuffle(&mut turns);
        let (mut next, mut verdicts) = (vec![steps.iter(); count], Vec::new());
        for test in turns {
            let record = ledgers[0].attempts.get_mut(&test.to_string()).unwrap();
            match next[test].next().unwrap() {
                Step::MarkEnded => record.ended = true,
                Step::NoteStray => drop(record.saw.insert("u".into())),
                Step::Judge => {
                    let all_ended = ledgers[0].attempts.values().all(|attempt| attempt.ended);
                    verdicts.push(blame(&stray(), &ledgers));
                    assert_eq!(verdicts.last() != Some(&Blame::Later), all_ended, "seed {seed}");
                }
            }
        }
        verdicts
    }

    #[test]
    fn however_endings_interleave_the_last_verdict_names_every_suspect() {
        for seed in 0..500 {
            let count = 2 + seed as usize % 4;
            let last = interleave([Step::MarkEnded, Step::NoteStray, Step::Judge], count, seed).pop();
            assert_eq!(last, Some(Blame::Tests((0..count).map(|test| test.to_string()).collect())), "seed {seed}");
        }
    }

    /// The control: this is why a test marks itself as ended before it judges.
    #[test]
    fn judging_before_ending_would_let_every_suspect_pass() {
        let verdicts = interleave([Step::NoteStray, Step::Judge, Step::MarkEnded], 3, 1);
        assert_eq!(verdicts, [Blame::Later, Blame::Later, Blame::Later]);
    }
}
