//! Removes or keeps claimed sandboxes, and records the outcome in the ledger, the Lease and the timeline.

use std::time::{Duration, SystemTime};

use crate::cleanup::backends::Backends;
use crate::cleanup::removal::{Removal, Removed};
use crate::cleanup::snapshot;
use crate::clients::kubernetes::Cluster;
use crate::model::claim::{Claim, Proof, State};
use crate::model::names::RunId;
use crate::model::timeline::What;
use crate::policy::ownership::{Ownership, Provenance};
use crate::store::lease::Lease;
use crate::store::ledger::{Entry, Ledger};
use crate::store::run_folder::recording_cli::RecordingCli;
use crate::util::deadline::Deadline;
use crate::util::warn;
use crate::{Error, Result};

/// Removes or keeps sandboxes, and records the outcome. Used by tests, the watchdog and the sweep.
pub struct Cleaner<'a> {
    pub backends: &'a Backends,
    pub cli: &'a RecordingCli,
    /// `None` for a sandbox that is in no ledger on this machine.
    pub ledger: Option<&'a Ledger>,
    /// The run whose claims these are, and where they were read.
    pub run: &'a RunId,
    pub source: Provenance,
}

impl Cleaner<'_> {
    /// Writes `claim` to the ledger, and to the Lease if other machines need to know of it.
    pub(crate) fn save(&self, claim: &Claim) -> Result<()> {
        self.save_by(claim, self.step_deadline())
    }

    fn save_by(&self, claim: &Claim, deadline: Deadline) -> Result<()> {
        let Some(ledger) = self.ledger else { return Ok(()) };
        let written = ledger.append(&Entry::Claim(claim.clone()));
        self.publish(claim, deadline, |cluster, namespace| Lease::publish(cluster, namespace, self.run, claim));
        written
    }

    /// Calls `publish` if the run has a Lease, and other machines cannot tell all about `claim` from its name.
    pub(super) fn publish(
        &self,
        claim: &Claim,
        deadline: Deadline,
        publish: impl FnOnce(&Cluster, &str) -> Result<()>,
    ) {
        let settings = &self.backends.settings;
        let name_tells_all = claim.proof == Proof::Generated && claim.state != State::Kept;
        if let Some(cluster) = self.backends.cluster.as_ref().filter(|_| !name_tells_all)
            && settings.leased_run.as_ref() == Some(self.run)
            && let Err(error) = publish(&cluster.by(deadline), &settings.namespace)
            && matches!(claim.state, State::Open | State::Kept)
        {
            warn(format_args!("other runs cannot tell that {} is this run's: {error}", claim.name));
        }
    }

    pub fn ownership(&self, claim: &Claim) -> Ownership {
        Ownership::new(self.run, &self.source, claim)
    }

    /// When what a failed test keeps now may be swept.
    pub(crate) fn expiry(&self) -> SystemTime {
        SystemTime::now() + self.backends.settings.keep_for
    }

    /// Leaves the sandbox in place, until it `expires` or for good.
    pub(crate) fn keep(&self, claim: &mut Claim, expires: Option<SystemTime>) {
        // A kept claim outlives its process, and then only the id shows which sandbox it means.
        if claim.id.is_none() {
            self.cli.by(self.step_deadline()).record(claim).map(drop).unwrap_or_else(warn);
        }
        (claim.state, claim.expires) = (State::Kept, expires);
        self.cli.recorder.note(Some(&claim.name), What::Kept);
        self.save(claim).unwrap_or_else(warn);
    }

    /// Saves a snapshot of the sandbox, if the run collects evidence. What that finds out stays out
    /// of `claim`, so that no verdict depends on whether evidence is on.
    pub(crate) fn preserve(&self, claim: &Claim) {
        snapshot::take(self.backends, self.cli, &mut claim.clone(), self.step_deadline());
    }

    pub(super) fn step_deadline(&self) -> Deadline {
        Deadline::after(self.backends.settings.step_timeout())
    }

    /// Removes the sandbox. On failure the claim stays open.
    pub fn remove(&self, claim: &mut Claim, deadline: Deadline) -> Result<()> {
        let result = Removal::new(self.backends, self.cli, self.ownership(claim), claim, deadline).run();
        let rescued = matches!(result, Ok(Removed::Rescued));
        let (state, what) = match &result {
            Ok(_) => (State::Gone { at: SystemTime::now(), rescued }, What::Removed { rescued }),
            Err(leak) => (State::Stuck { why: leak.to_string() }, What::Leaked { why: leak.to_string() }),
        };
        claim.state = state;
        self.cli.recorder.note(Some(&claim.name), what);
        self.save_by(claim, deadline.step(Duration::from_secs(2))).unwrap_or_else(warn);
        result.map_err(Error::Leak)?;
        self.backends.ledgers.discard_create_lock(claim);
        if rescued {
            let lost = Error::Rescued { sandbox: claim.name.clone(), test: claim.test.clone() };
            if self.backends.settings.strict {
                return Err(lost);
            }
            // After a fault that was placed on purpose, this is no news.
            let history = self.cli.recorder.history(&claim.name);
            if !history.events().iter().any(|event| matches!(event.what, What::Fault { .. })) {
                warn(lost);
            }
        }
        Ok(())
    }
}
