//! Whose a sandbox is, and whether that owner is still alive.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::time::SystemTime;

use serde::Serialize;

use crate::model::claim::Claim;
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
pub struct Owner {
    pub run: Option<RunId>,
    /// The claim, if a ledger or a Lease has one.
    pub claim: Option<Claim>,
    /// Whether that is from a ledger, which nobody else can have written.
    pub(crate) is_from_ledger: bool,
    pub status: OwnerStatus,
    /// The status that it would have if it were not kept.
    pub(crate) run_status: OwnerStatus,
}

impl Owner {
    /// Whether nothing shows that the sandbox is any run's.
    pub fn is_unproven(&self, resource: &Object) -> bool {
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

/// Everything that the ledgers and the Leases say about who owns the things of one kind.
pub struct Owners {
    /// The run that is asking. It judges its own sandboxes by its ledgers, not by its Lease.
    pub(crate) own_run: Option<RunId>,
    pub(crate) leases_are_unreadable: bool,
    /// The runs whose runner or one of whose tests is alive on this machine, if only paused.
    pub(crate) running: HashSet<RunId>,
    now: SystemTime,
    leases: HashMap<RunId, OwnerStatus>,
    /// Each claim with its run, and whether it is from a ledger.
    claims_by_name: HashMap<String, Vec<(RunId, Claim, bool)>>,
    /// The runs, and the tokens of the claims, whose process or watchdog is alive on this machine.
    live_runs: HashSet<RunId>,
    live_tokens: HashSet<String>,
}

impl Owners {
    /// `now` decides whether what was kept has expired.
    pub(crate) fn at(now: SystemTime) -> Self {
        let (running, leases, claims_by_name, live_runs, live_tokens) = Default::default();
        Self {
            own_run: None,
            leases_are_unreadable: false,
            running,
            now,
            leases,
            claims_by_name,
            live_runs,
            live_tokens,
        }
    }

    pub(crate) fn add_ledger(&mut self, run: &RunId, claims: Vec<Claim>, is_alive: bool) {
        if is_alive {
            self.live_runs.insert(run.clone());
            self.live_tokens.extend(claims.iter().map(|claim| claim.token.clone()));
        }
        self.add_claims(run, claims, true);
    }

    pub(crate) fn add_lease(&mut self, run: &RunId, claims: Vec<Claim>, status: OwnerStatus) {
        self.add_claims(run, claims, false);
        self.leases.insert(run.clone(), status);
    }

    fn add_claims(&mut self, run: &RunId, claims: Vec<Claim>, is_from_ledger: bool) {
        for claim in claims {
            self.claims_by_name.entry(claim.name.clone()).or_default().push((run.clone(), claim, is_from_ledger));
        }
    }

    pub fn of(&self, resource: &Object) -> Owner {
        let name = resource.sandbox_name();
        let claims =
            self.claims_by_name.get(name).into_iter().flatten().filter(|(_, claim, _)| claim.matches(resource));
        let owners = claims.cloned().filter_map(|(run, claim, is_from_ledger)| {
            let run_status = self.status(&run, Some(&claim));
            // A dead run's claim to a name is still worth checking against the sandbox's label.
            let counts =
                claim.accounts_for(resource, run_status.seems_alive()) || claim.is_open() && !run_status.seems_alive();
            let status = if claim.is_kept_at(self.now) { OwnerStatus::Kept } else { run_status };
            counts.then_some(Owner { run: Some(run), claim: Some(claim), is_from_ledger, status, run_status })
        });
        // Where several claims match, one that protects the sandbox wins, and then one that knows its id.
        let rank = |owner: &Owner| {
            let knows_id = owner.claim.as_ref().is_some_and(|claim| claim.id.is_some());
            (owner.run_status.seems_alive(), owner.status == OwnerStatus::Kept, knows_id, owner.is_from_ledger)
        };
        owners.max_by_key(rank).unwrap_or_else(|| {
            let run = RunId::suggested_by(name);
            let nobodys = if self.leases_are_unreadable { OwnerStatus::Unknown } else { OwnerStatus::Nobodys };
            let status = run.as_ref().map_or(nobodys, |run| self.status(run, None));
            Owner { run, claim: None, is_from_ledger: false, status, run_status: status }
        })
    }

    fn status(&self, run: &RunId, claim: Option<&Claim>) -> OwnerStatus {
        let is_own = self.own_run.as_ref() == Some(run);
        let is_alive_here = match claim {
            Some(claim) => self.live_tokens.contains(claim.token.as_str()),
            None => self.live_runs.contains(run),
        };
        match self.leases.get(run) {
            _ if !is_own && self.running.contains(run) => OwnerStatus::Live,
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
