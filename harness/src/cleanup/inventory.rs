//! Lists the gateway's sandboxes with their owners. The audits and the sweep all start here.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use super::backends::{Backends, is_missing_workspace};
use super::cleaner::Cleaner;
use super::policy::ownership::{Owner, OwnerStatus};
use super::runs::{Runs, owners};
use crate::clients::cli::Cli;
use crate::clients::cli::records::list_everywhere;
use crate::clients::environment::Environment;
use crate::clients::kubernetes::{Cluster, Select};
use crate::clients::settings::Settings;
use crate::model::claim::Claim;
use crate::model::look::Unchecked;
use crate::model::names::RunId;
use crate::model::object::Object;
use crate::store::run_folder::recording_cli::RecordingCli;
use crate::util::deadline::Deadline;
use crate::util::threads::parallel;
use crate::{Error, Phase, Record, Result};

/// How long a gateway that does not answer is tried, before its records count as unchecked.
const GATEWAY_RETRY: Duration = Duration::from_secs(2);

/// A cluster and a gateway whose sandboxes can be listed.
#[derive(Clone)]
pub struct Inventory {
    pub(super) backends: Backends,
    pub(super) cluster: Cluster,
    /// An error if there is no CLI. Much can be listed without one.
    pub(super) cli: Result<RecordingCli>,
}

/// One sandbox. For a record without a resource, `resource` is a stand-in with no UID.
pub(super) struct Sandbox {
    pub(super) resource: Object,
    pub(super) owner: Owner,
}

pub(super) struct Listing {
    pub(super) sandboxes: Vec<Sandbox>,
    pub(super) unchecked: Unchecked,
}

impl Inventory {
    /// Reads the settings, which must name a cluster. Nothing is contacted yet.
    pub fn new(environment: Environment) -> Result<Self> {
        let backends = Backends::new(Settings::read(environment)?)?;
        let cluster = backends.cluster.clone().ok_or_else(|| Error::Setting {
            name: "OPENSHELL_E2E_KUBE_CONTEXT",
            problem: "not set; the current context is never used unasked".into(),
        })?;
        Ok(Self { cli: Cli::new(&backends.settings).map(RecordingCli::outside_any_test), backends, cluster })
    }

    /// The settings.
    pub fn settings(&self) -> &Settings {
        &self.backends.settings
    }

    /// The cluster.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// The runs that have a Lease. The run that is asking needs no watching: it is alive.
    pub fn runs(&self) -> Result<Runs> {
        let mut runs = Runs::read(&self.cluster, &self.settings().namespace)?;
        if let Some((_, status)) = self.settings().leased_run.as_ref().and_then(|own| runs.leases.get_mut(own))
            && *status == OwnerStatus::Undecided
        {
            *status = OwnerStatus::Live;
        }
        Ok(runs)
    }

    /// Those of the undecided `runs` that have a sandbox.
    pub fn undecided_owners(&self, runs: &mut Runs) -> Result<BTreeSet<RunId>> {
        if runs.with_status(OwnerStatus::Undecided).next().is_none() {
            return Ok(BTreeSet::new());
        }
        let owners = self.list(runs)?.sandboxes.into_iter().map(|found| found.owner);
        Ok(owners.filter(|owner| owner.status == OwnerStatus::Undecided).flat_map(|owner| owner.run).collect())
    }

    /// Waits until no test process or watchdog of `run` is alive on this machine, and says whether
    /// that happened.
    pub fn await_watchdogs(&self, run: &RunId, deadline: Deadline) -> Result<bool> {
        self.backends.ledgers.await_run(run, deadline)
    }

    /// Fails if the namespace does not exist. Lists in it would be empty, which reads as clean.
    pub fn check_namespace(&self) -> Result<()> {
        let namespace = &self.settings().namespace;
        // A user may be allowed to work in a namespace without being allowed to read it.
        match self.cluster.get(&format!("/api/v1/namespaces/{namespace}")) {
            Err(error) if error.http_status() == Some(404) => {
                let problem = format!("context {} has no namespace {namespace}", self.cluster.context());
                Err(Error::Setting { name: "OPENSHELL_E2E_SANDBOX_NAMESPACE", problem })
            }
            _ => Ok(()),
        }
    }

    /// The Sandboxes of every namespace, or those of the configured one and the refusal of the rest.
    pub(super) fn resources(&self) -> Result<(Vec<Object>, Option<Error>)> {
        match self.cluster.sandboxes(&Select::everywhere()) {
            Err(error) if error.is_forbidden() => {
                Ok((self.cluster.sandboxes(&Select::within(&self.settings().namespace))?, Some(error)))
            }
            everywhere => Ok((everywhere?, None)),
        }
    }

    /// Every sandbox of this gateway, whether it has a record, a resource or both. If the Leases are
    /// forbidden, `runs` says so.
    pub(super) fn list(&self, runs: &mut Runs) -> Result<Listing> {
        let (namespace, mut unchecked) = (&self.settings().namespace, Unchecked::default());
        let (resources, other_namespaces) = self.resources()?;
        let is_here = |resource: &Object| resource.namespace.as_ref().is_none_or(|found| found == namespace);

        let claimed = runs.leases.values().flat_map(|(lease, _)| &lease.claims).map(|claim| claim.workspace.clone());
        let elsewhere = resources.iter().filter(|found| !is_here(found)).map(|found| found.workspace().to_owned());
        let workspaces = claimed.chain(elsewhere).chain([self.settings().workspace.clone()]).collect();
        let records = self.records(&workspaces).and_then(|records| {
            let bare = self.bare_records(&records, &resources, &workspaces)?;
            Ok((records.into_iter().map(|record| record.id).collect::<HashSet<_>>(), bare))
        });
        let (ids, bare) =
            records.inspect_err(|error| unchecked.add("the gateway's records", error)).unwrap_or_default();
        // A settled sandbox has a resource somewhere, so it is in a namespace that could not be read.
        let is_settled = |record: &Record| matches!(record.phase, Phase::Ready | Phase::Stopped);
        if let Some(error) = other_namespaces.filter(|_| bare.iter().any(is_settled)) {
            unchecked.add(format_args!("sandboxes outside namespace {namespace}"), error);
        }

        // A claim is written before its sandbox exists, so the claims are read after the sandboxes.
        runs.refresh()?;
        let ledgers = self.backends.ledgers.read_open(None)?;
        let owners = owners(&ledgers, Some(runs), self.settings().leased_run.as_ref());
        let all = resources.into_iter().chain(bare.iter().map(Object::standing_for));
        let sandboxes = all.map(|resource| Sandbox { owner: owners.of(&resource), resource }).filter(|found| {
            // In another namespace, only a claim or a record tells this gateway's sandbox from another's.
            is_here(&found.resource)
                || !matches!(found.owner.status, OwnerStatus::Nobodys | OwnerStatus::NoLease | OwnerStatus::Unknown)
                || found.resource.sandbox_id().is_some_and(|id| ids.contains(id))
        });
        Ok(Listing { sandboxes: sandboxes.collect(), unchecked })
    }

    /// Those of `records` that have no resource, as after a create that was cut short. Both lists are
    /// read a second time, which rules out a sandbox that was only being created or deleted.
    fn bare_records(
        &self,
        records: &[Record],
        resources: &[Object],
        workspaces: &BTreeSet<String>,
    ) -> Result<Vec<Record>> {
        let ids = |resources: &[Object]| -> HashSet<String> {
            resources.iter().filter_map(Object::sandbox_id).map(String::from).collect()
        };
        let with_resource = ids(resources);
        let mut bare: Vec<_> = records.iter().filter(|record| !with_resource.contains(&record.id)).cloned().collect();
        if !bare.is_empty() {
            let with_resource = ids(&self.resources()?.0);
            let still_recorded: HashSet<_> = self.records(workspaces)?.into_iter().map(|record| record.id).collect();
            bare.retain(|record| !with_resource.contains(&record.id) && still_recorded.contains(&record.id));
        }
        Ok(bare)
    }

    /// The gateway's records: all of them, or for a user who may not list all, those in `workspaces`.
    pub(super) fn records(&self, workspaces: &BTreeSet<String>) -> Result<Vec<Record>> {
        let cli = self.cli.clone()?.by(Deadline::after(self.settings().delete_timeout));
        let in_one = |workspace: &String| match cli.in_workspace(workspace).list(&[]) {
            Err(error) if is_missing_workspace(&error, workspace) => Ok(Vec::new()),
            listed => listed,
        };
        Deadline::after(GATEWAY_RETRY).retry("the gateway", || {
            match list_everywhere(|arguments| cli.call(arguments))? {
                Some(all) => Ok(Some(all)),
                None => Ok(Some(parallel(workspaces, in_one).into_iter().collect::<Result<Vec<_>>>()?.concat())),
            }
        })
    }

    /// Removes a sandbox that is in no ledger of this process.
    pub(super) fn remove(&self, claim: &mut Claim) -> Result<()> {
        let cleaner = Cleaner { backends: &self.backends, cli: &self.cli.clone()?, ledger: None };
        cleaner.remove(claim, Deadline::after(self.settings().delete_timeout))
    }

    /// Whether the gateway's record shows the sandbox to be that of `claim`, which may lack its id.
    pub(super) fn is_proven(&self, claim: &mut Claim) -> Result<bool> {
        let deadline = Deadline::after(self.settings().delete_timeout);
        Ok(claim.id.is_some() || self.cli.clone()?.by(deadline).record(claim)?.is_some())
    }
}
