//! Whether a test behind the gateway proxy has passed. The proxy sees only its calls, so the word is its runner's.

use std::collections::{HashMap, VecDeque};

use serde::{Deserialize, Serialize};

use crate::model::timeline::Outcome;

/// What the run's command has said about its tests.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Verdicts {
    pub command_passed: bool,
    /// The cases of its JUnit file that were not skipped.
    pub cases: Vec<Case>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Case {
    pub class: String,
    pub name: String,
    /// The message, if it has failed.
    pub failure: Option<String>,
}

/// One run of a test, or of anything else that has made calls.
pub struct Execution<'a> {
    pub name: &'a str,
    pub program: &'a str,
    pub is_a_test: bool,
    pub is_retry: bool,
    /// What its runner has told the proxy.
    pub told: Option<(Outcome, Option<String>)>,
}

impl Verdicts {
    /// The outcome of each of `executions`, which are oldest first, with any message.
    pub fn of(&self, executions: &[Execution<'_>]) -> Vec<(Outcome, Option<String>)> {
        let mut cases = HashMap::<&str, VecDeque<_>>::new();
        self.cases.iter().for_each(|case| cases.entry(case.name.as_str()).or_default().push_back(case));
        let mut next_is_retry = HashMap::new();
        let mut judge = |execution: &Execution<'_>| {
            let Execution { name, program, is_a_test, is_retry, told } = execution;
            if next_is_retry.insert((name.to_string(), program.to_string()), *is_retry) == Some(true) {
                return (Outcome::Failed, Some("Its runner tried it again.".into()));
            }
            let case = cases.get_mut(*name).filter(|_| *is_a_test).and_then(|namesakes| {
                let is_of_its_program = |case: &&Case| case.class.split('@').next() == Some(program);
                namesakes.remove(namesakes.iter().rposition(is_of_its_program).or(namesakes.len().checked_sub(1))?)
            });
            match (told, case) {
                (Some(told), _) => told.clone(),
                (None, Some(Case { failure: Some(message), .. })) => (Outcome::Failed, Some(message.clone())),
                (None, Some(_)) => (Outcome::Passed, None),
                (None, None) if self.command_passed => (Outcome::Passed, None),
                (None, None) => (if *is_a_test { Outcome::Unfinished } else { Outcome::Failed }, None),
            }
        };
        let mut outcomes = Vec::from_iter(executions.iter().rev().map(&mut judge));
        outcomes.reverse();
        outcomes
    }
}

#[cfg(test)]
mod tests {
    use Outcome::{Failed, Killed, Passed, Unfinished};

    use super::*;

    fn test<'a>(name: &'a str, program: &'a str) -> Execution<'a> {
        Execution { name, program, is_a_test: true, is_retry: false, told: None }
    }

    #[test]
    fn each_execution_gets_the_nearest_word() {
        let case = |class: &str, name: &str, has_failed: bool| Case {
            class: class.into(),
            name: name.into(),
            failure: has_failed.then(String::new),
        };
        let cases = vec![case("a", "same", true), case("b", "same", false), case("a", "flaky", false)];
        let executions = [
            test("same", "b"),
            test("same", "a"),
            test("flaky", "a"),
            Execution { is_retry: true, ..test("flaky", "a") },
            Execution { told: Some((Killed, None)), ..test("told", "a") },
            test("unlisted", "a"),
            Execution { is_a_test: false, ..test("the command", "") },
        ];
        let outcomes = |command_passed| {
            Vec::from_iter(
                Verdicts { command_passed, cases: cases.clone() }
                    .of(&executions)
                    .into_iter()
                    .map(|(outcome, _)| outcome),
            )
        };
        assert_eq!(outcomes(false), [Passed, Failed, Failed, Passed, Killed, Unfinished, Failed]);
        assert_eq!(outcomes(true), [Passed, Failed, Failed, Passed, Killed, Passed, Passed]);
    }
}
