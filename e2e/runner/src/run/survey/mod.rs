//! Which sandboxes there are, and whose. `audit`, `sweep` and the end of a run all start here.

mod row;
mod runs;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt;

use anyhow::{Context, Result};
use sandbox_harness::tooling::cleanup::{Backends, Claim, Proof, State};
use sandbox_harness::tooling::clients::{Cli, Environment, RecordingCli, Settings};
use sandbox_harness::tooling::kubernetes::{Cluster, Object, Select};
use sandbox_harness::tooling::store::{LedgerContents, RunId};
use sandbox_harness::tooling::util::{Deadline, parallel};
use sandbox_harness::{Error, Record};
use serde::Serialize;

pub use self::row::Row;
pub use self::runs::Runs;
use crate::sys::ui;

/// Whose a sandbox is, and whether that owner is still there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Nobodys,
    Kept,
    Live,
    /// Its run's Lease has not been watched for long enough.
    Undecided,
    UnreadableLease,
    NoLease,
    /// Its test ran on this machine and has ended.
    Abandoned,
    Dead,
}

impl fmt::Display for Standing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Nobodys => "no run claims it",
            Self::Kept => "its test kept it",
            Self::Live => "its run is alive",
            Self::Undecided => "its run holds a Lease",
            Self::UnreadableLease => "its run's Lease is not one that this version can read",
            Self::NoLease => "its run has no Lease, so it may be alive elsewhere",
            Self::Abandoned => "its test has ended",
            Self::Dead => "its run is over",
        })
    }
}

/// One sandbox.
pub struct Sighting {
    pub resource: Object,
    pub run: Option<RunId>,
    /// Its claim, if a Lease or a ledger has one.
    pub claim: Option<Claim>,
    pub standing: Standing,
}

impl Sighting {
    /// The claim under which its run's sandbox can be removed.
    pub fn removable(&self) -> Option<Claim> {
        let (resource, name) = (&self.resource, self.resource.sandbox_name());
        let generated = || RunId::of(name).map(|_| Claim::new(name, resource.workspace(), Proof::Generated));
        let mut claim = Claim { creating: false, ..self.claim.clone().or_else(generated)? };
        match (claim.proof, &claim.id) {
            // The gateway's record has yet to show that it is the claim's.
            (Proof::Labelled, None) => {}
            // The test vouched for the name at the time, which says nothing about now.
            (Proof::Vouched, None) => return None,
            _ if resource.uid.is_empty() => claim.id = resource.sandbox_id().map(String::from),
            _ => claim.place(resource),
        }
        Some(claim)
    }
}

/// A backends that has a cluster, with the CLI if there is one.
#[derive(Clone)]
pub struct Surveyor {
    pub backends: Backends,
    pub cluster: Cluster,
    pub cli: Result<RecordingCli, Error>,
}

impl Surveyor {
    pub fn new(environment: Environment) -> Result<Self> {
        let backends = Backends::new(Settings::read(environment)?)?;
        let cluster = backends.cluster.clone();
        let cluster =
            cluster.context("OPENSHELL_E2E_KUBE_CONTEXT: not set; the current context is never used unasked")?;
        Ok(Self { cli: Cli::new(&backends.settings).map(RecordingCli::outside_any_test), backends, cluster })
    }

    /// Every Sandbox that may be listed: in all namespaces, or else in the configured one.
    pub fn resources(&self) -> Result<Vec<Object>> {
        match self.cluster.sandboxes(&Select::everywhere()) {
            Err(error) if error.http_status() == Some(403) => {
                Ok(self.cluster.sandboxes(&Select::within(&self.backends.settings.namespace))?)
            }
            everywhere => Ok(everywhere?),
        }
    }

    /// Says whose each of `resources` is, leaving out those of other gateways.
    ///
    /// A claim is written before its sandbox exists, so `resources` must be older than `runs`.
    pub fn attribute(&self, resources: Vec<Object>, runs: &Runs) -> Result<Vec<Sighting>> {
        let settings = &self.backends.settings;
        let books = self.backends.ledgers.read_open(None)?;
        let claims = Claims::new(&books, runs);
        let sighting = |resource: Object| {
            let found = claims.find(&resource);
            let run = found.map(|(run, _)| run.clone()).or_else(|| RunId::of(resource.sandbox_name()));
            let lease =
                run.as_ref().filter(|run| Some(*run) != settings.leased_run.as_ref()).and_then(|run| runs.0.get(run));
            let standing = match (&run, found, lease) {
                (None, ..) => Standing::Nobodys,
                (_, Some((_, claim)), _) if claim.state == State::Kept => Standing::Kept,
                (_, _, Some((_, standing))) => *standing,
                (_, Some((_, claim)), None) if claims.live.contains(claim.token.as_str()) => Standing::Live,
                (run, found, None) if found.is_some() || *run == settings.leased_run => Standing::Abandoned,
                _ => Standing::NoLease,
            };
            Sighting { run, claim: found.map(|(_, claim)| claim.clone()), standing, resource }
        };
        let (mut here, elsewhere): (Vec<_>, Vec<_>) = resources.into_iter().map(sighting).partition(|found| {
            found.resource.namespace.as_ref().is_none_or(|namespace| *namespace == settings.namespace)
                || !matches!(found.standing, Standing::Nobodys | Standing::NoLease)
        });
        // Only its records tell this gateway's managed namespaces from those of others.
        let records =
            self.records(elsewhere.iter().map(|found| found.resource.workspace()).collect()).inspect_err(|error| {
                ui::warn(format_args!("sandboxes outside namespace {} were not audited: {error}", settings.namespace));
            });
        let ids: HashSet<_> = records.into_iter().flatten().map(|record| record.id).collect();
        here.extend(
            elsewhere.into_iter().filter(|found| found.resource.sandbox_id().is_some_and(|id| ids.contains(id))),
        );
        Ok(here)
    }

    /// The gateway's records in those of `workspaces` that it has.
    pub fn records(&self, workspaces: BTreeSet<&str>) -> sandbox_harness::Result<Vec<Record>> {
        let deadline = Deadline::after(self.backends.settings.delete_timeout);
        let lists =
            parallel(workspaces, |workspace| match self.cli.clone()?.by(deadline).in_workspace(workspace).list(&[]) {
                Err(Error::Command { message, .. })
                    if message.contains(&format!("workspace '{workspace}' not found")) =>
                {
                    Ok(Vec::new())
                }
                listed => listed,
            });
        Ok(lists.into_iter().collect::<Result<Vec<_>, _>>()?.concat())
    }
}

/// The claims of every Lease and open ledger, by the sandbox's name.
struct Claims<'a> {
    by_name: HashMap<&'a str, Vec<(&'a RunId, &'a Claim)>>,
    /// The tokens of claims whose process or watchdog is alive on this machine.
    live: HashSet<&'a str>,
}

impl<'a> Claims<'a> {
    fn new(books: &'a [LedgerContents], runs: &'a Runs) -> Self {
        let local = books.iter().map(|book| (&book.run, &book.claims));
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for (run, claims) in local.chain(runs.0.iter().map(|(run, (lease, _))| (run, &lease.claims))) {
            claims.iter().for_each(|claim| by_name.entry(claim.name.as_str()).or_default().push((run, claim)));
        }
        let live =
            books.iter().filter(|book| book.locked).flat_map(|book| &book.claims).map(|claim| claim.token.as_str());
        Self { by_name, live: live.collect() }
    }

    /// A claim that keeps the sandbox beats one that knows its id, which beats one by name alone.
    fn find(&self, resource: &Object) -> Option<(&'a RunId, &'a Claim)> {
        let matching = self.by_name.get(resource.sandbox_name())?.iter().filter(|(_, claim)| claim.explains(resource));
        matching.max_by_key(|(_, claim)| (claim.state == State::Kept, claim.id.is_some())).copied()
    }
}
