//! The one executor. It carries out the steps that [`plan`] decides, whoever has asked, and records each outcome in the
//! ledger, the Lease and the timeline.

use std::time::{Duration, SystemTime};

use super::other_things;
use crate::cleanup::backends::Backends;
use crate::cleanup::removal::{Removal, Removed};
use crate::cleanup::snapshot;
use crate::model::claim::{Claim, Proof, State, Subject};
use crate::model::item::Noun;
use crate::model::names::RunId;
use crate::model::timeline::What;
use crate::policy::ownership::{Ownership, Provenance};
use crate::policy::plan::{self, Entry, Step};
use crate::store::lease::Lease;
use crate::store::ledger::{Ledger, Line};
use crate::store::run_folder::recording_cli::RecordingCli;
use crate::util::deadline::Deadline;
use crate::util::threads::parallel;
use crate::util::warn;
use crate::{Error, Result};

/// The time for a removal that has already had the full timeout once.
const SECOND_TRY: Duration = Duration::from_secs(10);

/// Carries out steps on the claims of one run.
pub struct Cleaner<'a> {
    pub backends: &'a Backends,
    pub cli: RecordingCli,
    /// `None` for a thing that is in no ledger on this machine.
    pub ledger: Option<&'a Ledger>,
    /// The run whose claims these are, and where they were read.
    pub run: RunId,
    pub source: Provenance,
}

/// Works through `entries`, which are oldest first, and returns each one's step with its result. `act` carries one step
/// out. One failure never stops the next removal.
pub fn execute(entries: &mut [Entry], act: impl Fn(&mut Entry, &Step) -> Result<()> + Sync) -> Vec<(Step, Result<()>)> {
    let mut outcomes = vec![(Step::Leave, Ok(())); entries.len()];
    for stage in plan::stages(entries) {
        let done = parallel(stage, |position| {
            let mut entry = entries[position].clone();
            let step = plan::step(&entry, entries, SystemTime::now());
            let result = if matches!(step, Step::Leave | Step::LeaveFor(_)) { Ok(()) } else { act(&mut entry, &step) };
            (position, entry, (step, result))
        });
        for (position, entry, outcome) in done {
            (entries[position], outcomes[position]) = (entry, outcome);
        }
    }
    outcomes
}

impl Cleaner<'_> {
    /// Carries out `step`. After a failure the claim stays open.
    pub fn carry_out(&self, claim: &mut Claim, step: &Step) -> Result<()> {
        let timeout = self.backends.settings.delete_timeout;
        match step {
            Step::Remove => return self.remove(claim, Deadline::after(timeout)),
            Step::TryAgain => return self.remove(claim, Deadline::after(timeout.min(SECOND_TRY))),
            Step::Keep(expires) => self.keep(claim, *expires),
            Step::Forget => {
                claim.state = State::gone();
                self.save(claim).unwrap_or_else(warn);
            }
            Step::LeaveFor(_) | Step::Leave => {}
        }
        Ok(())
    }

    /// Writes `claim` to the ledger, and to the Lease if other machines need to know of it.
    pub fn save(&self, claim: &Claim) -> Result<()> {
        self.save_by(claim, self.step_deadline())
    }

    fn save_by(&self, claim: &Claim, deadline: Deadline) -> Result<()> {
        let Some(ledger) = self.ledger else { return Ok(()) };
        let written = ledger.append(&Line::Claim(claim.clone()));
        let settings = &self.backends.settings;
        let name_tells_all = claim.proof == Proof::Generated && claim.state != State::Kept;
        if let Some(cluster) = self.backends.cluster.as_ref().filter(|_| claim.noun().is_some() && !name_tells_all)
            && settings.leased_run.as_ref() == Some(&self.run)
            && let Err(error) = Lease::publish(&cluster.by(deadline), &settings.namespace, &self.run, claim)
            && matches!(claim.state, State::Open | State::Kept)
        {
            warn(format_args!("other runs cannot tell that {} is this run's: {error}", claim.name));
        }
        written
    }

    pub fn ownership(&self, claim: &Claim) -> Ownership {
        Ownership::new(&self.run, &self.source, claim)
    }

    /// Saves a snapshot of the sandbox, if the run collects evidence. What that finds out stays out
    /// of `claim`, so that no verdict depends on whether evidence is on.
    pub(crate) fn preserve(&self, claim: &Claim) {
        snapshot::take(self.backends, &self.cli, &mut claim.clone(), self.step_deadline());
    }

    fn step_deadline(&self) -> Deadline {
        Deadline::after(self.backends.settings.step_timeout())
    }

    fn keep(&self, claim: &mut Claim, expires: Option<SystemTime>) {
        if claim.kind.is_sandbox() {
            // A kept claim outlives its process, and then only the id shows which sandbox it means.
            if claim.id.is_none() {
                self.cli.by(self.step_deadline()).record(claim).map(drop).unwrap_or_else(warn);
            }
            self.cli.recorder.note(Some(&claim.name), What::Kept);
        }
        (claim.state, claim.expires) = (State::Kept, expires);
        self.save(claim).unwrap_or_else(warn);
    }

    fn remove(&self, claim: &mut Claim, deadline: Deadline) -> Result<()> {
        let (cli, ownership) = (self.cli.by(deadline), self.ownership(claim));
        let result = match claim.kind.clone() {
            Subject::Thing(Noun::Sandbox) => return self.remove_sandbox(claim, deadline),
            Subject::Thing(noun) => other_things::delete(&cli, &ownership, noun, claim, self.step_deadline()),
            Subject::Command(command) => other_things::run(&cli.in_workspace(&claim.workspace), command),
        };
        let result = result.map_err(|cause| claim.failure(cause));
        claim.state = result.clone().map_or_else(|why| State::Stuck { why }, |()| State::gone());
        self.save(claim).unwrap_or_else(warn);
        result.map_err(Error::Failed)
    }

    fn remove_sandbox(&self, claim: &mut Claim, deadline: Deadline) -> Result<()> {
        let result = Removal::new(self.backends, &self.cli, self.ownership(claim), claim, deadline).run();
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
