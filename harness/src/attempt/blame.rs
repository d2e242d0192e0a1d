//! Who answers for a sandbox that appeared during a test.
//!
//! No clocks are compared. A test ran when the sandbox appeared if the sandbox is not in its
//! baseline, and it either still runs or saw the sandbox as it ended.

use crate::model::object::Object;
use crate::store::ledger::{AttemptRecord, LedgerContents};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Blame {
    /// Some test claimed it after all.
    Claimed,
    /// A test that may have made it still runs. It may clean up yet, and otherwise it reports.
    Later,
    /// The last suspect has ended. These are all of them.
    Tests(Vec<String>),
}

pub(super) fn blame(stray: &Object, books: &[LedgerContents]) -> Blame {
    if books.iter().flat_map(|book| &book.claims).any(|claim| claim.explains(stray)) {
        return Blame::Claimed;
    }
    let began_before_it = |span: &AttemptRecord| {
        let baseline = stray.namespace.as_ref().and_then(|namespace| span.baselines.get(namespace));
        baseline.is_some_and(|uids| !uids.contains(&stray.uid))
    };
    let mut tests = Vec::new();
    for book in books {
        for span in book.attempts.values().filter(|span| began_before_it(span)) {
            if book.locked && !span.ended {
                return Blame::Later;
            }
            tests.extend(span.saw.contains(&stray.uid).then(|| span.test.clone()));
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
    use crate::model::names::RunId;

    fn stray() -> Object {
        Object { name: "raw".into(), namespace: Some("ns".into()), uid: "u".into(), ..Object::default() }
    }

    fn span(test: &str, there_before: bool) -> AttemptRecord {
        let baseline = there_before.then(|| "u".to_owned()).into_iter().collect();
        AttemptRecord { test: test.into(), baselines: [("ns".into(), baseline)].into(), ..AttemptRecord::default() }
    }

    fn ended(span: AttemptRecord) -> AttemptRecord {
        AttemptRecord { ended: true, saw: ["u".into()].into(), ..span }
    }

    fn book(attempts: Vec<AttemptRecord>) -> LedgerContents {
        let attempts = attempts.into_iter().map(|span| (span.test.clone(), span)).collect();
        LedgerContents {
            path: "ledger".into(),
            run: RunId::random(),
            locked: true,
            claims: Vec::new(),
            attempts,
            pid: 1,
        }
    }

    #[test]
    fn only_a_running_test_that_could_have_made_it_is_waited_for() {
        let me = || book(vec![ended(span("me", false))]);
        let alone = || Blame::Tests(vec!["me".into()]);
        let cases = [
            ("running since before it", book(vec![span("other", false)]), Blame::Later),
            ("began after it", book(vec![span("other", true)]), alone()),
            ("ended before it", book(vec![AttemptRecord { ended: true, ..span("other", false) }]), alone()),
            ("died", LedgerContents { locked: false, ..book(vec![span("other", false)]) }, alone()),
            ("audits elsewhere", book(vec![AttemptRecord::default()]), alone()),
            ("ended since", book(vec![ended(span("other", false))]), Blame::Tests(vec!["me".into(), "other".into()])),
            (
                "claims it",
                LedgerContents { claims: vec![Claim::new("raw", "default", Proof::Labelled)], ..book(vec![]) },
                Blame::Claimed,
            ),
        ];
        for (case, other, expected) in cases {
            assert_eq!(blame(&stray(), &[me(), other]), expected, "the other test {case}");
        }
    }

    /// Each test marks itself ended, then notes what it saw and judges. The steps interleave.
    #[test]
    fn however_endings_interleave_the_last_verdict_names_every_suspect() {
        for seed in 0..500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let names: Vec<_> = (0..rng.usize(1..6)).map(|test| format!("t{test}")).collect();
            let mut books = [book(names.iter().map(|name| span(name, false)).collect())];
            let mut steps: Vec<_> = names.iter().chain(&names).collect();
            rng.shuffle(&mut steps);

            let mut last = None;
            for name in steps {
                let span = books[0].attempts.get_mut(name).unwrap();
                if std::mem::replace(&mut span.ended, true) {
                    span.saw.insert("u".into());
                    last = Some(blame(&stray(), &books));
                }
            }
            assert_eq!(last, Some(Blame::Tests(names)), "seed {seed}");
        }
    }
}
