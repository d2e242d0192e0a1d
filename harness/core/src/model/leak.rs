//! What a test is told when something outlives it: which, why and whose.

use std::fmt;
use std::time::Duration;

use crate::model::object::Object;
use crate::util::deadline::brief;

/// A sandbox, or a part of one, that is still there or cannot be shown to be gone.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Leak {
    /// The sandbox's name.
    pub sandbox: String,
    /// The test that owns it, or else the tests that ran when it appeared.
    pub tests: Vec<String>,
    /// The sandbox's age.
    pub age: Duration,
    /// What holds it, or what could not be confirmed.
    pub reasons: Vec<String>,
    /// A command that shows more.
    pub inspect: String,
    pub(super) trouble: Trouble,
}

/// What went wrong, with how long the harness waited.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Trouble {
    /// It was deleted, and is still there.
    Survived(Duration),
    /// The gateway or the API server did not confirm that it is gone.
    Unconfirmed(Duration),
    /// It is gone, but something that it owned is not.
    Dependents(Duration),
    /// It appeared during a test, and nobody claims it.
    Stray,
    /// The test's process has created it, and no guard holds it.
    Unguarded,
}

impl Leak {
    pub(crate) fn unguarded(resource: &Object, tests: Vec<String>, inspect: String) -> Self {
        let mut reasons = vec!["it is removed once the test's process has ended".to_owned()];
        reasons.extend((tests.len() > 1).then(|| "any of those tests may have made it; the last to end fails".into()));
        reasons.push("delete it, create it through the fixture, or hand it over with `reserve` or `adopt`".into());
        let sandbox = resource.sandbox_name().into();
        Self { sandbox, tests, age: resource.age(), reasons, inspect, trouble: Trouble::Unguarded }
    }

    pub(crate) fn stray(resource: &Object, tests: Vec<String>, inspect: String) -> Self {
        let mut reasons = vec!["it was not removed, because nothing shows that it is this run's".to_owned()];
        reasons.extend((tests.len() > 1).then(|| "any of those tests may have made it; the last to end fails".into()));
        reasons.extend(resource.is_terminating().then(|| resource.why_it_remains()));
        reasons.push(
            "create it through the fixture, or hand it over with `reserve` or `adopt`; \
             in a shared namespace, set SANDBOX_E2E_AUDIT=owned"
                .into(),
        );
        let sandbox = resource.sandbox_name().into();
        Self { sandbox, tests, age: resource.age(), reasons, inspect, trouble: Trouble::Stray }
    }
}

impl fmt::Display for Leak {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.trouble {
            Trouble::Survived(wait) => format!("is still there {} after delete", brief(wait)),
            Trouble::Unconfirmed(wait) => format!("is not confirmed gone {} after delete", brief(wait)),
            Trouble::Dependents(wait) => format!("still has dependents {} after its removal", brief(wait)),
            Trouble::Stray => "appeared during the test and is nobody's".into(),
            Trouble::Unguarded => "was created without a guard, and is still there".into(),
        };
        let whose = if self.tests.len() == 1 { "test" } else { "tests" };
        writeln!(f, "sandbox {} {what} ({whose} {}, age {})", self.sandbox, self.tests.join(", "), brief(self.age))?;
        self.reasons.iter().try_for_each(|reason| writeln!(f, "  {}", reason.replace('\n', "\n  ")))?;
        write!(f, "  inspect: {}", self.inspect)
    }
}
