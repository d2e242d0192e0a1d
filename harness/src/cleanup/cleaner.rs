//! Carrying a claim to its end, and recording each step in the ledger, the Lease and the timeline.

use std::time::{Duration, SystemTime};

use crate::cleanup::backends::Backends;
use crate::cleanup::removal::{Removal, Removed};
use crate::cleanup::snapshot;
use crate::model::claim::{Claim, Proof, State};
use crate::model::timeline::What;
use crate::store::lease::Lease;
use crate::store::ledger::{Entry, Ledger};
use crate::store::run_folder::recording_cli::RecordingCli;
use crate::util::deadline::Deadline;
use crate::util::warn;
use crate::{Error, Result};

/// Whoever is responsible for claims just now: a test, its watchdog, the lane or a sweep.
pub struct Cleaner<'a> {
    pub(crate) backends: &'a Backends,
    pub(crate) cli: &'a RecordingCli,
    pub(crate) ledger: Option<&'a Ledger>,
}

impl<'a> Cleaner<'a> {
    /// The cleaner of claims that are in no ledger here.
    pub fn without_ledger(backends: &'a Backends, cli: &'a RecordingCli) -> Self {
        Self { backends, cli, ledger: None }
    }

    /// Records the state of `claim` wherever someone else may have to act on it.
    pub(crate) fn save(&self, claim: &Claim) -> Result<()> {
        self.save_by(claim, Deadline::after(self.backends.settings.step_timeout()))
    }

    fn save_by(&self, claim: &Claim, deadline: Deadline) -> Result<()> {
        let Some(ledger) = self.ledger else { return Ok(()) };
        ledger.append(&Entry::Claim(claim.clone()))?;
        let settings = &self.backends.settings;
        if let (Some(cluster), Some(run)) = (&self.backends.cluster, &settings.leased_run)
            && (claim.proof != Proof::Generated || claim.state == State::Kept)
            && let Err(error) = Lease::publish(&cluster.by(deadline), &settings.namespace, run, claim)
            // A run without a Lease has said so already.
            && !matches!(error.http_status(), Some(403 | 404))
            && !claim.is_gone()
            && !matches!(claim.state, State::Stuck { .. })
        {
            warn(format_args!("other runs cannot tell that sandbox {} is this run's: {error}", claim.name));
        }
        Ok(())
    }

    /// Leaves the sandbox in place.
    pub(crate) fn keep(&self, claim: &mut Claim) {
        claim.state = State::Kept;
        self.cli.recorder.note(Some(&claim.name), What::Kept);
        self.save(claim).unwrap_or_else(warn);
    }

    /// Saves the sandbox's present state, if the run collects evidence.
    pub(crate) fn preserve(&self, claim: &mut Claim) {
        snapshot::take(self.backends, self.cli, claim, Deadline::after(self.backends.settings.step_timeout()));
    }

    /// Removes the sandbox. On failure the claim stays open.
    pub fn remove(&self, claim: &mut Claim, deadline: Deadline) -> Result<()> {
        let result = Removal::new(self.backends, self.cli, claim, deadline).run();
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
            warn(lost);
        }
        Ok(())
    }
}
