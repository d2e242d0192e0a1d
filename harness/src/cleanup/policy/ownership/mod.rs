//! Whose a sandbox is, and whether that owner is still alive.

use std::collections::{HashMap, HashSet};
use std::fmt;

use serde::Serialize;

use crate::model::claim::{Claim, State};
use crate::model::names::RunId;
use crate::model::object::Object;

/// What is known about a sandbox's owner. The JSON of `audit` and `sweep` calls it `standing`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum OwnerStatus {
    /// No run claims it.
    Nobodys,
    /// Its test kept it on purpose.
    Kept,
    /// Its run renews its Lease, or its test is running on this machine.
    Live,
    /// Its run holds a Lease, which has not been watched for long enough to tell more.
    Undecided,
    /// Its run's Lease is from a later release, or is malformed.
    UnreadableLease,
    /// Its run has no Lease, and may be alive on another machine.
    NoLease,
    /// Its test ran on this machine and has ended.
    Abandoned,
    /// Its run has released its Lease, or has stopped renewing it.
    Dead,
    /// The Leases could not be read.
    Unknown,
}

impl OwnerStatus {
    /// Whether there is a sign that the owner is alive.
    pub(crate) fn seems_alive(self) -> bool {
        matches!(self, Self::Live | Self::Undecided | Self::UnreadableLease)
    }
}

impl fmt::Display for OwnerStatus {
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
            Self::Unknown => "the Leases could not be read, so a live run may own it",
        })
    }
}

/// The owner of one sandbox.
#[derive(Clone, Debug)]
pub(crate) struct Owner {
    pub(crate) run: Option<RunId>,
    /// The claim, if a ledger or a Lease has one.
    pub(crate) claim: Option<Claim>,
    pub(crate) status: OwnerStatus,
    /// The status that it would have if it were not kept.
    pub(crate) run_status: OwnerStatus,
}

impl Owner {
    /// Whether nothing shows that the sandbox is any run's.
    pub(crate) fn is_unproven(&self, resource: &Object) -> bool {
        match &self.claim {
            Some(claim) => !claim.accounts_for(resource, self.run_status.seems_alive()),
            // A name of the generated shape is believed if it passes its check, or if that run exists.
            None => {
                RunId::of(resource.sandbox_name()).is_none()
                    && matches!(self.status, OwnerStatus::Nobodys | OwnerStatus::NoLease | OwnerStatus::Unknown)
            }
        }
    }
}

/// Everything that the ledgers and the Leases say about who owns what.
#[derive(Default)]
pub(crate) struct Owners<'a> {
    /// The run that is asking. It judges its own sandboxes by its ledgers, not by its Lease.
    pub(crate) own_run: Option<&'a RunId>,
    pub(crate) leases_are_unreadable: bool,
    leases: HashMap<&'a RunId, OwnerStatus>,
    claims_by_name: HashMap<&'a str, Vec<(&'a RunId, &'a Claim)>>,
    /// The runs, and the tokens of the claims, whose process or watchdog is alive on this machine.
    live_runs: HashSet<&'a RunId>,
    live_tokens: HashSet<&'a str>,
}

impl<'a> Owners<'a> {
    pub(crate) fn add_ledger(&mut self, run: &'a RunId, claims: &'a [Claim], is_alive: bool) {
        self.add_claims(run, claims);
        if is_alive {
            self.live_runs.insert(run);
            self.live_tokens.extend(claims.iter().map(|claim| claim.token.as_str()));
        }
    }

    pub(crate) fn add_lease(&mut self, run: &'a RunId, claims: &'a [Claim], status: OwnerStatus) {
        self.add_claims(run, claims);
        self.leases.insert(run, status);
    }

    fn add_claims(&mut self, run: &'a RunId, claims: &'a [Claim]) {
        claims.iter().for_each(|claim| self.claims_by_name.entry(&claim.name).or_default().push((run, claim)));
    }

    pub(crate) fn of(&self, resource: &Object) -> Owner {
        let name = resource.sandbox_name();
        let claims = self.claims_by_name.get(name).into_iter().flatten().filter(|(_, claim)| claim.matches(resource));
        let owners = claims.filter_map(|(run, claim)| {
            let run_status = self.status(run, Some(claim));
            // A dead run's claim to a name is still worth checking against the sandbox's label.
            let counts =
                claim.accounts_for(resource, run_status.seems_alive()) || claim.is_open() && !run_status.seems_alive();
            let status = if claim.state == State::Kept { OwnerStatus::Kept } else { run_status };
            counts.then(|| Owner { run: Some((*run).clone()), claim: Some((*claim).clone()), status, run_status })
        });
        // Where several claims match, one that protects the sandbox wins, and then one that knows its id.
        let rank = |owner: &Owner| {
            let knows_id = owner.claim.as_ref().is_some_and(|claim| claim.id.is_some());
            (owner.run_status.seems_alive(), owner.status == OwnerStatus::Kept, knows_id)
        };
        owners.max_by_key(rank).unwrap_or_else(|| {
            let run = RunId::suggested_by(name);
            let nobodys = if self.leases_are_unreadable { OwnerStatus::Unknown } else { OwnerStatus::Nobodys };
            let status = run.as_ref().map_or(nobodys, |run| self.status(run, None));
            Owner { run, claim: None, status, run_status: status }
        })
    }

    fn status(&self, run: &RunId, claim: Option<&Claim>) -> OwnerStatus {
        let is_own = self.own_run == Some(run);
        let is_alive_here = match claim {
            Some(claim) => self.live_tokens.contains(claim.token.as_str()),
            None => self.live_runs.contains(run),
        };
        match self.leases.get(run) {
            Some(status) if !is_own && !self.leases_are_unreadable => *status,
            _ if is_alive_here => OwnerStatus::Live,
            _ if is_own => OwnerStatus::Abandoned,
            _ if self.leases_are_unreadable => OwnerStatus::Unknown,
            _ if claim.is_some() => OwnerStatus::Abandoned,
            _ => OwnerStatus::NoLease,
        }
    }
}

#[cfg(test)]
pub(super) mod tests;
