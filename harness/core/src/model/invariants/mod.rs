//! Rules of the sandbox lifecycle, as pure functions over a [`Timeline`].

mod rules;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

pub use self::rules::*;
use crate::model::timeline::{Event, Timeline, What};

/// How many events a breach shows from before the violation.
const LEAD_UP: usize = 24;

/// Every built-in invariant.
pub const ALL: &[Invariant] =
    &[STARTED_POD_SURVIVES, NO_EARLY_SUSPEND, NO_ERROR_DURING_START, NO_FALL_BACK, DELETE_REMOVES_RESOURCE];

/// A named rule about the history of one sandbox.
#[derive(Clone)]
pub struct Invariant {
    name: Cow<'static, str>,
    check: Check,
}

type Closure = dyn Fn(&[&Event]) -> Option<Violation> + Send + Sync;

#[derive(Clone)]
enum Check {
    Function(fn(&[&Event]) -> Option<Violation>),
    Closure(Arc<Closure>),
}

impl Invariant {
    /// `check` gets the events of one sandbox, oldest first, and returns the first violation.
    pub const fn new(name: &'static str, check: fn(&[&Event]) -> Option<Violation>) -> Self {
        Self { name: Cow::Borrowed(name), check: Check::Function(check) }
    }

    /// Like [`new`](Self::new), for a name or a closure that is made at run time, as from a table.
    pub fn from_fn(
        name: impl Into<String>,
        check: impl Fn(&[&Event]) -> Option<Violation> + Send + Sync + 'static,
    ) -> Self {
        Self { name: Cow::Owned(name.into()), check: Check::Closure(Arc::new(check)) }
    }

    fn apply(&self, history: &[&Event]) -> Option<Violation> {
        match &self.check {
            Check::Function(check) => check(history),
            Check::Closure(check) => check(history),
        }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl fmt::Debug for Invariant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Invariant").field("name", &self.name).finish_non_exhaustive()
    }
}

/// The event that breaks a rule, and how.
#[derive(Clone, Debug, PartialEq)]
pub struct Violation {
    at: SystemTime,
    message: String,
}

impl Violation {
    /// A violation by `event`.
    pub fn at(event: &Event, message: impl Into<String>) -> Self {
        Self { at: event.at, message: message.into() }
    }
}

/// A violation, with what led to it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Breach {
    /// The invariant's name.
    pub invariant: String,
    /// The sandbox's name.
    pub sandbox: String,
    /// When it happened.
    pub at: SystemTime,
    /// What was wrong.
    pub message: String,
    /// The sandbox's last notable events, up to the violation.
    pub lead_up: Timeline,
}

/// What a timeline says about some invariants.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Verdict {
    /// No violation was observed.
    Holds,
    /// The violations, earliest first. They count even if the timeline has a gap.
    Violated(Vec<Breach>),
    /// No violation was observed, but one could be hidden in this gap.
    Inconclusive(String),
}

impl Timeline {
    /// Checks each of `invariants` against each sandbox.
    pub fn check(&self, invariants: &[Invariant]) -> Verdict {
        let mut breaches = Vec::new();
        for (sandbox, history) in self.by_sandbox() {
            for invariant in invariants {
                let Some(Violation { at, message }) = invariant.apply(&history) else { continue };
                let until: Timeline = history.iter().copied().filter(|event| event.at <= at).cloned().collect();
                let notable: Vec<_> = until.notable().cloned().collect();
                let lead_up = notable[notable.len().saturating_sub(LEAD_UP)..].iter().cloned().collect();
                breaches.push(Breach {
                    invariant: invariant.name().into(),
                    sandbox: sandbox.into(),
                    at,
                    message,
                    lead_up,
                });
            }
        }
        breaches.sort_by_key(|breach| breach.at);
        let gap =
            self.events().iter().find_map(|event| if let What::Gap { why } = &event.what { Some(why) } else { None });
        match gap {
            _ if !breaches.is_empty() => Verdict::Violated(breaches),
            Some(why) => Verdict::Inconclusive(why.clone()),
            None => Verdict::Holds,
        }
    }
}

impl From<&Breach> for What {
    fn from(breach: &Breach) -> Self {
        Self::Violation { invariant: breach.invariant.clone(), message: breach.message.clone(), when: breach.at }
    }
}

impl fmt::Display for Breach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sandbox {} violates {}: {}", self.sandbox, self.invariant, self.message)
    }
}

/// Each breach on a line, then the lead-up to the earliest.
impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Holds => f.write_str("no violation was observed"),
            Self::Inconclusive(why) => write!(f, "inconclusive: {why}"),
            Self::Violated(breaches) => {
                breaches.iter().try_for_each(|breach| writeln!(f, "{breach}"))?;
                breaches.first().map_or(Ok(()), |first| {
                    write!(f, "what led to it in sandbox {}:\n{}", first.sandbox, first.lead_up.to_string().trim_end())
                })
            }
        }
    }
}
