//! Lists what the gateway has, with each thing's owner. The audits and the sweep all start here.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use crate::cleanup::abandoned;
use crate::cleanup::backends::Backends;
use crate::cleanup::runs::{Runs, owners};
use crate::clients::cli::records::list_everywhere;
use crate::clients::cli::{Cli, items};
use crate::clients::kubernetes::{Cluster, Select};
use crate::clients::settings::Settings;
use crate::model::error::Complaint;
use crate::model::item::{Item, Noun};
use crate::model::look::Unchecked;
use crate::model::names::RunId;
use crate::model::object::Object;
use crate::model::upstream::is_spare;
use crate::policy::owners::{Owner, OwnerStatus};
use crate::store::run_folder::recording_cli::RecordingCli;
use crate::util::deadline::Deadline;
use crate::util::threads::parallel;
use crate::{Error, Phase, Record, Result};

/// How long a gateway that does not answer is tried, before its records count as unchecked.
const GATEWAY_RETRY: Duration = Duration::from_secs(2);

/// A cluster and a gateway whose sandboxes can be listed.
#[derive(Clone)]
pub struct Inventory {
    pub backends: Backends,
    pub cluster: Cluster,
    /// An error if there is no CLI. Much can be listed without one.
    pub cli: Result<RecordingCli>,
}

/// One sandbox, provider or workspace.
pub struct Found {
    pub item: Item,
    /// For anything but a sandbox that has a resource, this is a stand-in with no UID.
    pub resource: Object,
    pub owner: Owner,
}

pub struct Listing {
    pub sandboxes: Vec<Found>,
    /// The providers and profiles, and then the workspaces.
    pub others: Vec<Found>,
    pub unchecked: Unchecked,
    /// What this user may not list. That can be on purpose, so it only warns.
    pub not_permitted: Unchecked,
}

impl Inventory {
    /// The `settings` must name a cluster. Nothing is contacted yet.
    pub fn new(settings: Settings) -> Result<Self> {
        let backends = Backends::new(settings)?;
        let cluster = backends.cluster.clone().ok_or_else(|| {
            Error::setting("OPENSHELL_E2E_KUBE_CONTEXT", "not set; the current context is never used unasked")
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

    /// The private folder of the ledgers that are in use.
    pub fn private_folder(&self) -> std::path::PathBuf {
        self.backends.ledgers.open_dir()
    }

    /// The runs that have a Lease. Those that are alive on this machine need no watching, and are
    /// alive even if they have stopped renewing, as after Ctrl-Z.
    pub fn runs(&self) -> Result<Runs> {
        let mut runs = Runs::read(&self.cluster, &self.settings().namespace)?;
        let running = self.backends.ledgers.running(&self.backends.ledgers.read_open(None)?)?;
        for (run, (_, status)) in &mut runs.leases {
            if running.contains(run)
                || self.settings().leased_run.as_ref() == Some(run) && *status == OwnerStatus::Undecided
            {
                *status = OwnerStatus::Live;
            }
        }
        Ok(runs)
    }

    /// Whether an earlier run on this machine has left something that a sweep would finish.
    pub fn has_abandoned_ledgers(&self) -> Result<bool> {
        Ok(!abandoned::find(&self.backends, self.settings().leased_run.as_ref())?.is_empty())
    }

    /// Those of the undecided `runs` that own something.
    pub fn undecided_owners(&self, runs: &mut Runs) -> Result<BTreeSet<RunId>> {
        if runs.with_status(OwnerStatus::Undecided).next().is_none() {
            return Ok(BTreeSet::new());
        }
        let Listing { sandboxes, others, .. } = self.list(runs)?;
        let owners = sandboxes.into_iter().chain(others).map(|found| found.owner);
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
                Err(Error::setting("OPENSHELL_E2E_SANDBOX_NAMESPACE", problem))
            }
            _ => Ok(()),
        }
    }

    /// The Sandboxes of every namespace, or those of the configured one and the refusal of the rest.
    pub fn resources(&self) -> Result<(Vec<Object>, Option<Error>)> {
        let (mut resources, refusal) = match self.cluster.sandboxes(&Select::everywhere()) {
            Err(error) if error.is_forbidden() => {
                (self.cluster.sandboxes(&Select::within(&self.settings().namespace))?, Some(error))
            }
            everywhere => (everywhere?, None),
        };
        resources.retain(|resource| !is_spare(resource));
        Ok((resources, refusal))
    }

    /// Every sandbox of this gateway, whether it has a record, a resource or both. If the Leases are
    /// forbidden, `runs` says so.
    pub fn list(&self, runs: &mut Runs) -> Result<Listing> {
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

        let mut not_permitted = Unchecked::default();
        let others =
            if unchecked.is_empty() { self.others(&workspaces, true, &mut not_permitted) } else { Ok(Vec::new()) };
        let others = others.inspect_err(|error| unchecked.add("providers and workspaces", error)).unwrap_or_default();

        // A claim is written before its sandbox exists, so the claims are read after the sandboxes.
        runs.refresh()?;
        let (folder, own_run) = (&self.backends.ledgers, self.settings().leased_run.as_ref());
        let ledgers = folder.read_open(None)?;
        let owners_of = |noun| owners(noun, folder, &ledgers, Some(runs), own_run);
        let (owners, of_providers, of_profiles, of_workspaces) = (
            owners_of(Noun::Sandbox)?,
            owners_of(Noun::Provider)?,
            owners_of(Noun::Profile)?,
            owners_of(Noun::Workspace)?,
        );
        let others = others.into_iter().map(|item| {
            let resource = Object::from(&item);
            let owner = match item.noun {
                Noun::Provider => of_providers.of(&resource),
                Noun::Workspace => of_workspaces.of(&resource),
                _ => of_profiles.of(&resource),
            };
            Found { item, resource, owner }
        });

        let all = resources.into_iter().chain(bare.iter().map(|record| Object::from(&Item::from(record))));
        let found = |resource| Found { item: Item::from(&resource), owner: owners.of(&resource), resource };
        let sandboxes = all.map(found).filter(|found| {
            // In another namespace, only a claim or a record tells this gateway's sandbox from another's.
            is_here(&found.resource)
                || !matches!(found.owner.status, OwnerStatus::Nobodys | OwnerStatus::NoLease | OwnerStatus::Unknown)
                || found.resource.sandbox_id().is_some_and(|id| ids.contains(id))
        });
        Ok(Listing { sandboxes: sandboxes.collect(), others: others.collect(), unchecked, not_permitted })
    }

    /// The providers, the generated profiles if wanted, and then the workspaces. A user who may not list
    /// all providers gets those in `known` and in the workspaces that they may list.
    pub fn others(
        &self,
        known: &BTreeSet<String>,
        with_profiles: bool,
        not_permitted: &mut Unchecked,
    ) -> Result<Vec<Item>> {
        let cli = self.cli.clone()?.by(Deadline::after(self.settings().delete_timeout));
        let lists: [(_, &[&str]); 2] = [(Noun::Provider, &["--all-workspaces"]), (Noun::Workspace, &[])];
        let mut lists = parallel(lists, |(noun, flags)| items::list(noun, flags, |arguments| cli.call(arguments)));
        let (workspaces, everywhere) = (lists.remove(1)?, lists.remove(0)?);
        let mut permitted = |what, listed: Option<Vec<Item>>| {
            listed.unwrap_or_else(|| {
                not_permitted.add(what, "the gateway does not let this user list them all");
                Vec::new()
            })
        };
        let workspaces = permitted("workspaces", workspaces);
        let names = BTreeSet::from_iter(known.iter().chain(workspaces.iter().map(|found| &found.name)));
        let in_each = parallel(names, |name| {
            let call = |arguments| cli.in_workspace(name).call(arguments);
            let is_tested_in = known.contains(name) || RunId::of(name).is_some();
            [
                ("some providers", everywhere.is_none().then(|| items::list(Noun::Provider, &[], call))),
                (
                    "some provider profiles",
                    (with_profiles && is_tested_in).then(|| items::generated_profiles(name, call)),
                ),
            ]
        });
        let mut found = everywhere.unwrap_or_default();
        for (what, listed) in in_each.into_iter().flatten().filter_map(|(what, listed)| Some((what, listed?))) {
            match listed {
                Err(error) if error.is(Complaint::NoWorkspace) => {}
                listed => found.extend(permitted(what, listed?)),
            }
        }
        Ok([found, workspaces].concat())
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
    pub fn records(&self, workspaces: &BTreeSet<String>) -> Result<Vec<Record>> {
        let cli = self.cli.clone()?.by(Deadline::after(self.settings().delete_timeout));
        let in_one = |workspace: &String| match cli.in_workspace(workspace).list(&[]) {
            Err(error) if error.is(Complaint::NoWorkspace) => Ok(Vec::new()),
            listed => listed,
        };
        Deadline::after(GATEWAY_RETRY).retry("the gateway", || {
            match list_everywhere(|arguments| cli.call(arguments))? {
                Some(all) => Ok(Some(all)),
                None => Ok(Some(parallel(workspaces, in_one).into_iter().collect::<Result<Vec<_>>>()?.concat())),
            }
        })
    }
}
