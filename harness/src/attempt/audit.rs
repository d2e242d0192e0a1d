//! The audit that follows each test.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex, OnceLock};

use super::blame::{Blame, blame};
use crate::attempt::process_state::ProcessState;
use crate::cleanup::dependents::{Dependents, Lineage};
use crate::clients::kubernetes::{Cluster, Select};
use crate::clients::settings::Scope;
use crate::model::claim::Claim;
use crate::model::names::RunId;
use crate::model::object::{Kind, Object};
use crate::store::lease::Lease;
use crate::store::ledger::Entry;
use crate::util::threads::{lock, parallel};
use crate::util::warn;
use crate::{Error, Leak, Result};

pub(crate) struct Auditor {
    process: Arc<ProcessState>,
    attempt: String,
    /// `None` without a fixture or without a cluster, when there is no audit.
    cluster: Option<Cluster>,
    /// For each namespace that the test has used, the Sandboxes that were there first.
    baselines: Mutex<BTreeMap<String, HashSet<String>>>,
    /// Why a clean verdict would mean nothing.
    doubt: OnceLock<Error>,
}

impl Auditor {
    pub(crate) fn new(process: Arc<ProcessState>, attempt: &str, wanted: bool) -> Self {
        let cluster = process.backends.cluster.clone().filter(|_| wanted);
        Self { process, attempt: attempt.into(), cluster, baselines: Mutex::default(), doubt: OnceLock::new() }
    }

    /// Brings `namespace` under audit, and fails if its Sandboxes or Pods cannot be read.
    pub(crate) fn enter(&self, namespace: &str) -> Result<()> {
        let mut baselines = lock(&self.baselines);
        let Some(cluster) = self.cluster.as_ref().filter(|_| !baselines.contains_key(namespace)) else { return Ok(()) };
        let (all, probe) = (Select::within(namespace), Select::within(namespace).named("access-probe"));
        let blames = self.process.backends.settings.scope == Scope::Namespace;
        let lists = [(cluster.sandbox_kind()?, if blames { &all } else { &probe }), (Kind::POD, &probe)];
        let listed =
            parallel(lists, |(kind, select)| cluster.list(kind, select)).into_iter().collect::<Result<Vec<_>>>();
        let listed = listed.map_err(|error| self.doubt(error))?;
        let uids: Vec<_> = listed.into_iter().flatten().filter(has_chosen_name).map(|found| found.uid).collect();
        baselines.insert(namespace.into(), uids.iter().cloned().collect());
        if blames {
            self.process.ledger.append(&Entry::Baseline {
                attempt: self.attempt.clone(),
                namespace: namespace.into(),
                uids,
            })?;
        }
        Ok(())
    }

    /// Remembers `error`, so that a test that ignores it still cannot pass.
    pub(crate) fn doubt(&self, error: Error) -> Error {
        self.doubt.get_or_init(|| error.clone());
        error
    }

    pub(crate) fn undoubted(&self) -> Result<()> {
        self.doubt.get().cloned().map_or(Ok(()), Err)
    }

    /// Everything that outlived the test, or the reason why that cannot be told.
    pub(crate) fn audit(&self, removed: &[Lineage]) -> Vec<Error> {
        let Some(cluster) = &self.cluster else { return Vec::new() };
        let leaks = Dependents::await_gone(cluster, removed, self.process.backends.settings.audit_timeout).and_then(
            |dependents| {
                dependents.not_audited.iter().for_each(warn);
                Ok([dependents.leaks, self.strays(cluster)?].concat())
            },
        );
        leaks.map_or_else(|error| vec![error], |leaks| leaks.into_iter().map(Error::from).collect())
    }

    fn strays(&self, cluster: &Cluster) -> Result<Vec<Leak>> {
        let ProcessState { backends, ledger, .. } = &*self.process;
        if backends.settings.scope == Scope::Owned {
            return Ok(Vec::new());
        }
        // Before looking, so that two tests that end together cannot each leave it to the other.
        ledger.append(&Entry::Ended { attempt: self.attempt.clone() })?;

        // A claim is written before its sandbox exists, so the list comes before any ledger.
        let mut suspects = self.newcomers(cluster)?;
        suspects.retain(|found| !ledger.explains(found));
        if !suspects.is_empty() {
            let ledgers = backends.ledgers.read_open(Some(&ledger.path))?;
            acquit(&mut suspects, ledgers.iter().flat_map(|other| &other.claims));
        }
        if !suspects.is_empty() {
            let leases = Lease::visible(cluster, &backends.settings.namespace)?;
            acquit(&mut suspects, leases.iter().flat_map(|lease| &lease.claims));
        }
        if suspects.is_empty() {
            return Ok(Vec::new());
        }

        // Its owner may have removed it, and its claim, since the list was taken.
        let still_there: HashSet<_> = self.newcomers(cluster)?.into_iter().map(|found| found.uid).collect();
        suspects.retain(|found| still_there.contains(&found.uid));
        let uids = suspects.iter().map(|found| found.uid.clone()).collect();
        ledger.append(&Entry::Saw { attempt: self.attempt.clone(), uids })?;
        let ledgers = backends.ledgers.read_all(None)?;
        let leak = |stray: &Object| match blame(stray, &ledgers) {
            Blame::Tests(tests) => Some(Leak::stray(stray, tests, cluster.kubectl("describe", stray))),
            Blame::Claimed | Blame::Later => None,
        };
        Ok(suspects.iter().filter_map(leak).collect())
    }

    /// The Sandboxes that are new since the test began, and whose names say nothing of their owner.
    fn newcomers(&self, cluster: &Cluster) -> Result<Vec<Object>> {
        let mut newcomers = Vec::new();
        for (namespace, before) in lock(&self.baselines).iter() {
            let listed = cluster.sandboxes(&Select::within(namespace))?;
            newcomers.extend(listed.into_iter().filter(|found| has_chosen_name(found) && !before.contains(&found.uid)));
        }
        Ok(newcomers)
    }
}

fn has_chosen_name(resource: &Object) -> bool {
    RunId::of(resource.sandbox_name()).is_none()
}

fn acquit<'a>(suspects: &mut Vec<Object>, claims: impl Iterator<Item = &'a Claim>) {
    claims.for_each(|claim| suspects.retain(|found| !claim.explains(found)));
}
