//! Looking at what a trial has left: for how long, and whether repeating its call mends that.

use std::collections::{HashMap, HashSet};
use std::sync::{Mutex, RwLock};
use std::time::Duration;

use anyhow::Result;
use sandbox_harness_core::model::faults::rules::Settled;
use sandbox_harness_core::util::threads::lock;

use crate::known::KnownFindings;
use crate::probe_set::ProbeSet;
use crate::trial::{Outcome, Trial};

/// How long a wrong state is watched if a known id explains it.
const GLANCE: Duration = Duration::from_secs(4);

/// How closely a trial is looked at.
#[derive(Clone, Copy)]
pub struct Judging {
    /// How long a wrong state has to last.
    pub patience: Duration,
    /// If set, the first trial of a case to break a rule is examined: its log lines are collected, and
    /// its last call is repeated. What that leaves is watched for this long.
    pub mend_within: Option<Duration>,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// It may take over a sandbox that another case has left sound.
    FirstLook,
    /// It has a new sandbox, does not queue behind first looks, and is kept from trials that could sway it.
    Rerun,
    Hunt,
}

pub struct Judge {
    /// The findings that need no proof.
    pub known: KnownFindings,
    /// The steps and the broken rules of each trial that has been examined.
    examined: Mutex<HashSet<(Vec<String>, Vec<String>)>>,
    /// Whether repeating the call mends it, by the beginning of the id and the state. `None` while that is being tried.
    mended: Mutex<HashMap<(String, String), Option<bool>>>,
}

impl Judge {
    pub fn new(known: KnownFindings) -> Self {
        Self { known, examined: Mutex::default(), mended: Mutex::default() }
    }

    /// `gateway` is the lock that whoever makes a call shares.
    pub fn judge(&self, trial: &Trial, judging: Judging, probes: &ProbeSet, gateway: &RwLock<()>) -> Result<Outcome> {
        let case = &trial.case;
        if self.known.knows_of(case) {
            let glance = trial.judge(judging.patience.min(GLANCE))?;
            let Settled { broken, state, .. } = &glance.settled;
            if broken.iter().all(|broken| self.known.explaining(case, &broken.rule, state).is_some()) {
                return Ok(glance);
            }
        }
        let mut outcome = trial.judge(judging.patience)?;
        let rules: Vec<_> = outcome.settled.broken.iter().map(|broken| broken.rule.clone()).collect();
        let is_first = |_: &_| !rules.is_empty() && lock(&self.examined).insert((case.describe(), rules));
        let Some(patience) = judging.mend_within.filter(is_first) else { return Ok(outcome) };
        outcome.log = probes.gateway_log(&outcome.sandbox, trial.probe.id());
        if !outcome.settled.is_sound {
            outcome.mended = self.mend(trial, &outcome.settled, patience, gateway)?;
        }
        Ok(outcome)
    }

    /// Repeats the last call of a first look that has `left` a new wrong state, so that this overlaps the reruns' wait.
    /// A case that kills or cuts could meet its reruns' kill meanwhile.
    pub fn mend_early(&self, trial: &Trial, left: &Settled, judging: Judging, gateway: &RwLock<()>) {
        let Some(broken) = left.broken.first().filter(|_| !left.is_sound) else { return };
        if judging.purpose == Purpose::FirstLook
            && trial.case.disruption().is_none()
            && self.known.explaining(&trial.case, &broken.rule, &left.state).is_none()
            && !lock(&self.mended).contains_key(&key(trial, left))
        {
            // A rerun makes up for a failure.
            let _ = self.mend(trial, left, judging.patience, gateway);
        }
    }

    /// Whether repeating the last call mends the state that a trial has `left`.
    fn mend(&self, trial: &Trial, left: &Settled, patience: Duration, gateway: &RwLock<()>) -> Result<Option<bool>> {
        if let Some(is_mended) = *lock(&self.mended).entry(key(trial, left)).or_default() {
            return Ok(Some(is_mended));
        }
        let shared = gateway.read();
        // Whether it succeeds does not matter; the state that it leaves does.
        drop(trial.probe.call(trial.case.operation(), (patience * 3).max(Duration::from_secs(10)))?);
        drop(shared);
        let is_mended = Some(trial.probe.settle(patience)?.is_sound);
        lock(&self.mended).insert(key(trial, left), is_mended);
        Ok(is_mended)
    }
}

fn key(trial: &Trial, left: &Settled) -> (String, String) {
    (trial.case.id_prefix(), left.state.to_string())
}
