//! Running `sandbox create` for a claimed sandbox, and noting in the claim what came of it.

use std::ffi::OsString;
use std::time::{Duration, SystemTime};

use super::sandbox::TrackedSandbox;
use crate::clients::cli::Reply;
use crate::model::claim::State;
use crate::store::run_folder::recording_cli::RecordedCall;
use crate::util::deadline::Deadline;
use crate::{Error, Output, Result};

/// Errors after which nothing was created, and nothing will be.
const OUTRIGHT_REFUSALS: &[&str] = &[
    "already exists",
    "invalid argument",
    "invalid label",
    "not found",
    "tcp connect error",
    "No active gateway",
    "Unknown gateway",
    "authentication credentials",
    "does not have permission",
];

impl TrackedSandbox {
    /// Starts the CLI. Only the sandbox's removal or `timeout` ends it early: killing it would not
    /// stop the create, only hide whether that is still in flight.
    pub(crate) fn start_create(&self, arguments: Vec<OsString>, timeout: Duration) -> Result<RecordedCall> {
        self.unless_removed(|claim| {
            let in_flight = self.context.process.backends.ledgers.create_lock(claim)?;
            self.cli().by(Deadline::after(timeout)).until(self.background.clone()).start(arguments, in_flight.into())
        })
    }

    /// Waits for the CLI to exit, and then finds the sandbox's record and resource.
    pub(crate) fn await_create(&self, call: RecordedCall) -> Result<Output> {
        let reply = call.finish()?;
        let refused = was_refused_outright(&reply);
        let record = self.cli().by(Deadline::after(self.context.settings().delete_timeout)).record(&mut self.claim());
        self.update(|claim| match &record {
            Ok(Some(record)) => (claim.id, claim.creating) = (Some(record.id.clone()), false),
            _ if refused => claim.state = State::Gone { at: SystemTime::now(), rescued: false },
            _ => claim.creating &= !reply.output.success(),
        })?;
        if !self.claim().creating || refused {
            self.context.process.backends.ledgers.discard_create_lock(&self.claim());
        }
        if reply.complains_of(&[&format!("sandbox '{}' already exists", self.name)]) {
            return Err(Error::NameTaken(self.name.clone()));
        }
        let output = reply.checked()?;
        self.locate(&record?.ok_or_else(|| Error::NotFound(self.name.clone()))?)?;
        Ok(output)
    }
}

fn was_refused_outright(reply: &Reply) -> bool {
    let usage_error = reply.output.status() == Some(2);
    !reply.output.stdout().contains("Created sandbox") && (usage_error || reply.complains_of(OUTRIGHT_REFUSALS))
}
