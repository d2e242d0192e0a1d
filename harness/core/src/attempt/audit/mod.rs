//! The audit that follows each test: have its sandboxes' dependents gone, and has a stray appeared?
//!
//! A stray is a sandbox that appeared during the test, and that nobody claims.

mod blame;

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex, OnceLock};

use self::blame::{Blame, blame};
use super::process_state::{self, ProcessState};
use crate::cleanup::dependents::{self, Lineage};
use crate::cleanup::runs::{Runs, owners};
use crate::cleanup::snapshot;
use crate::clients::kubernetes::{Cluster, Select};
use crate::model::claim::Claim;
use crate::model::item::Noun;
use crate::model::look::Unchecked;
use crate::model::names::RunId;
use crate::model::object::{Kind, Object};
use crate::model::timeline::What;
use crate::model::upstream::is_spare;
use crate::policy::owners::Owners;
use crate::policy::sweep::Scope;
use crate::store::ledger::LedgerContents;
use crate::store::ledger::Line;
use crate::store::run_folder::recording_cli::RecordingCli;
use crate::util::deadline::Deadline;
use crate::util::redact::remember_name;
use crate::util::threads::{lock, parallel};
use crate::util::warn;
use crate::{Error, Leak, Result};

pub(crate) struct Auditor {
    process: Arc<ProcessState>,
    attempt: String,
    /// `None` without a fixture or without a cluster, when there is no audit.
    cluster: Option<Cluster>,
    /// For each namespace that the test has used, the Sandboxes that were there first.
    baselines: Mutex<BTreeMap<String, Vec<Object>>>,
    /// Set when the audit cannot be trusted, for example because gateway and context do not match.
    distrust: OnceLock<Error>,
}

impl Auditor {
    pub(crate) fn new(process: Arc<ProcessState>, attempt: &str, wanted: bool) -> Self {
        let cluster = process.backends.cluster.clone().filter(|_| wanted);
        Self { process, attempt: attempt.into(), cluster, baselines: Mutex::default(), distrust: OnceLock::new() }
    }

    fn looks_for_strays(&self) -> bool {
        self.cluster.is_some() && self.process.backends.settings.scope == Scope::Namespace
    }

    /// Adds `namespace` to the audit, and fails if its Sandboxes or Pods cannot be read.
    pub(crate) fn enter(&self, namespace: &str) -> Result<()> {
        let mut baselines = lock(&self.baselines);
        let Some(cluster) = self.cluster.as_ref().filter(|_| !baselines.contains_key(namespace)) else { return Ok(()) };
        // A list by a name that nothing has only checks the permission.
        let (all, probe) = (Select::within(namespace), Select::within(namespace).named("access-probe"));
        let lists =
            [(cluster.sandbox_kind()?, if self.looks_for_strays() { &all } else { &probe }), (Kind::POD, &probe)];
        let listed: Result<Vec<_>> = parallel(lists, |(kind, select)| cluster.list(kind, select)).into_iter().collect();
        let baseline: Vec<_> =
            listed.map_err(|error| self.distrust(error))?.into_iter().flatten().filter(may_be_a_stray).collect();
        let uids = baseline.iter().map(|found| found.uid.clone()).collect();
        baselines.insert(namespace.into(), baseline);
        if !self.looks_for_strays() {
            return Ok(());
        }
        self.process.ledger.append(&Line::Baseline { attempt: self.attempt.clone(), namespace: namespace.into(), uids })
    }

    /// Whether `resource` has appeared since the test began, if the audit has a baseline that tells.
    pub(crate) fn is_new(&self, resource: &Object) -> Option<bool> {
        let (baselines, namespace) = (lock(&self.baselines), &self.process.backends.settings.namespace);
        let has_baseline = self.looks_for_strays() && resource.namespace.as_ref() == Some(namespace);
        Some(baselines.get(namespace).filter(|_| has_baseline)?.iter().all(|first| first.uid != resource.uid))
    }

    /// Remembers that `error` makes the audit worthless, so that a test that ignores it still fails.
    pub(crate) fn distrust(&self, error: Error) -> Error {
        self.distrust.get_or_init(|| error.clone());
        error
    }

    pub(crate) fn check_trusted(&self) -> Result<()> {
        self.distrust.get().cloned().map_or(Ok(()), Err)
    }

    /// Returns an error for each leak, and for each part of the audit that could not be done. Each
    /// leak goes on the timeline that `cli` records to, with a snapshot.
    pub(crate) fn audit(&self, removed: &[Lineage], cli: &RecordingCli) -> Vec<Error> {
        let Some(cluster) = &self.cluster else { return Vec::new() };
        let mut errors = Vec::new();
        for found in [self.dependents(cluster, removed, cli), self.strays(cluster, cli)] {
            for leak in found.map_err(|error| errors.push(error)).unwrap_or_default() {
                cli.recorder.note(Some(&leak.sandbox), What::Leaked { why: leak.to_string() });
                errors.push(leak.into());
            }
        }
        errors
    }

    fn dependents(&self, cluster: &Cluster, removed: &[Lineage], cli: &RecordingCli) -> Result<Vec<Leak>> {
        let (settings, mut unchecked) = (&self.process.backends.settings, Unchecked::default());
        let survivors = dependents::await_gone(cluster, removed, settings.audit_timeout, &mut unchecked)?;
        unchecked.lines().for_each(warn);
        let cluster = cluster.by(Deadline::after(settings.step_timeout()));
        parallel(&survivors, |survivors| snapshot::save_survivors(&cluster, cli, survivors));
        Ok(survivors.into_iter().map(|survivors| survivors.leak).collect())
    }

    fn strays(&self, cluster: &Cluster, cli: &RecordingCli) -> Result<Vec<Leak>> {
        if !self.looks_for_strays() {
            return Ok(Vec::new());
        }
        let ProcessState { backends, ledger, .. } = &*self.process;
        // This comes before looking, so that two tests that end together cannot each leave a stray to the other.
        ledger.append(&Line::Ended { attempt: self.attempt.clone() })?;

        // A claim is written before its sandbox exists, so the claims are read after the sandboxes.
        // Each source is slower than the one before, and is read only if suspects remain.
        let (mut suspects, mut unchecked) = (self.newcomers(cluster)?, Unchecked::default());
        suspects.retain(|found| !ledger.accounts_for(found));
        let is_proxied = backends.settings.gateway.is_proxied();
        if is_proxied && !suspects.is_empty() {
            retain_made_here(&mut suspects, &backends.ledgers.read_open(Some(&ledger.path))?);
        } else if !suspects.is_empty() {
            let others = backends.ledgers.read_open(Some(&ledger.path))?;
            let owners = |runs| owners(Noun::Sandbox, &backends.ledgers, &others, runs, None);
            retain_unowned(&mut suspects, &owners(None)?);
            if !suspects.is_empty() {
                let runs = Runs::read(cluster, &backends.settings.namespace)?;
                runs.note_if_forbidden(&mut unchecked);
                retain_unowned(&mut suspects, &owners(Some(&runs))?);
            }
        }
        if suspects.is_empty() {
            return Ok(Vec::new());
        }

        // Its owner may have removed it, and its claim, since the list was taken.
        let still_there: HashSet<_> = self.newcomers(cluster)?.into_iter().map(|found| found.uid).collect();
        suspects.retain(|found| still_there.contains(&found.uid));
        if suspects.is_empty() {
            return Ok(Vec::new());
        }
        let uids = suspects.iter().map(|found| found.uid.clone()).collect();
        ledger.append(&Line::Saw { attempt: self.attempt.clone(), uids })?;
        // The proxy has told which process made them, so no other's tests are suspects.
        let ledgers = if is_proxied { Vec::from_iter(ledger.contents()?) } else { backends.ledgers.read_all(None)? };
        let leak = |stray: &Object| {
            let Blame::Tests(tests) = blame(stray, &ledgers) else { return None };
            remember_name(stray.sandbox_name());
            snapshot::save_stray(backends, cli, stray);
            let inspect = cluster.kubectl("describe", stray);
            let mut leak =
                if is_proxied { Leak::unguarded(stray, tests, inspect) } else { Leak::stray(stray, tests, inspect) };
            leak.reasons.extend(unchecked.lines().cloned());
            Some(leak)
        };
        Ok(suspects.iter().filter_map(leak).collect())
    }

    /// The Sandboxes that have appeared since the test began, apart from those of other runs.
    fn newcomers(&self, cluster: &Cluster) -> Result<Vec<Object>> {
        let mut newcomers = Vec::new();
        for (namespace, baseline) in lock(&self.baselines).iter() {
            let before: HashSet<_> = baseline.iter().map(|found| &found.uid).collect();
            let listed = cluster.sandboxes(&Select::within(namespace))?;
            newcomers.extend(listed.into_iter().filter(|found| may_be_a_stray(found) && !before.contains(&found.uid)));
        }
        Ok(newcomers)
    }
}

/// A name that another run generated makes the sandbox that run's business.
fn may_be_a_stray(resource: &Object) -> bool {
    !is_spare(resource) && RunId::of(resource.sandbox_name()).is_none_or(|run| run == *process_state::run())
}

/// Keeps the suspects that the gateway proxy has seen this process create, and those that have one of the run's own names
/// and no claim.
fn retain_made_here(suspects: &mut Vec<Object>, others: &[LedgerContents]) {
    suspects.retain(|found| {
        let claims = others.iter().flat_map(|ledger| ledger.sandboxes().map(move |claim| (ledger, claim)));
        let claims = Vec::from_iter(claims.filter(|(ledger, claim)| claim.accounts_for(found, ledger.locked)));
        let is_made_here = |(ledger, claim): &(&LedgerContents, &Claim)| {
            ledger.attempts.get(&claim.attempt).is_some_and(|attempt| attempt.process == Some(std::process::id()))
        };
        if claims.is_empty() { RunId::of(found.sandbox_name()).is_some() } else { claims.iter().all(is_made_here) }
    });
}

/// Drops the suspects that have an owner. One of this run's own names needs a claim like any other.
fn retain_unowned(suspects: &mut Vec<Object>, owners: &Owners) {
    suspects.retain(|found| {
        let owner = owners.of(found);
        owner.is_unproven(found) || owner.claim.is_none() && owner.run.as_ref() == Some(process_state::run())
    });
}
