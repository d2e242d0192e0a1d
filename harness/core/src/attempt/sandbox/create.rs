//! Running `sandbox create` for a claimed sandbox, and noting in the claim what came of it.

use std::ffi::OsString;
use std::panic::Location;
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use super::TrackedSandbox;
use crate::clients::cli::{Reply, lossy, words};
use crate::clients::settings::Settings;
use crate::model::claim::{Proof, State};
use crate::model::room::RoomWish;
use crate::model::timeline::What;
use crate::model::upstream::{DRIVER_CONFIG, OUTRIGHT_REFUSALS, entrypoint};
use crate::store::run_folder::recording_cli::RecordedCall;
use crate::util::clock;
use crate::util::deadline::Deadline;
use crate::util::threads::Cancel;
use crate::{Error, Output, Phase, Result};

/// The last arguments of a create, which give the sandbox its main process. Without sessions that is a
/// setting of the driver, unless the create's other `flags` have those in hand.
pub fn main_process(settings: &Settings, flags: &[OsString], command: &[OsString]) -> Vec<OsString> {
    if !settings.has_sessions && !has_flag(flags, DRIVER_CONFIG) {
        return words([DRIVER_CONFIG, &entrypoint(&lossy(command))]);
    }
    if command.is_empty() { Vec::new() } else { [&["--".into()], command].concat() }
}

/// Whether `flags` include the one with this name.
pub fn has_flag(flags: &[OsString], name: &str) -> bool {
    flags.iter().any(|flag| flag.to_string_lossy().split('=').next() == Some(name))
}

/// Waits until the run has room for the sandbox. If it gets none, it will never be created.
pub fn await_room(sandbox: &TrackedSandbox, wish: fn(String) -> RoomWish, cancel: &Cancel) -> Result<()> {
    sandbox.has_asked_for_room.store(true, Ordering::Relaxed);
    let taken = sandbox.context.await_room(&sandbox.test, wish(sandbox.name.clone()), cancel);
    if taken.is_err() {
        sandbox.update(|claim| claim.state = State::gone())?;
        sandbox.give_room_back();
    }
    taken
}

/// Starts the CLI. Only the sandbox's removal or `timeout` ends it early: killing it would not
/// stop the create, only hide whether that is still in flight.
pub fn start(
    sandbox: &TrackedSandbox,
    arguments: Vec<OsString>,
    timeout: Duration,
    source: Option<&'static Location<'static>>,
) -> Result<RecordedCall> {
    sandbox.unless_removed(|claim| {
        let in_flight = sandbox.context.process.backends.ledgers.create_lock(claim)?;
        let cli = sandbox.cli().by(Deadline::after(timeout)).until(sandbox.background.clone());
        cli.called_from(source).start(arguments, in_flight.into())
    })
}

/// Waits for the CLI to exit, and then finds the sandbox's id and resource.
pub fn finish(sandbox: &TrackedSandbox, call: RecordedCall, has_command: bool) -> Result<Output> {
    let reply = call.finish()?;
    let refused = was_refused_outright(&reply);
    // A main process of the test's own may have ended already, and only the record says so.
    let id = match id_from_watch(sandbox, &reply).filter(|_| !has_command) {
        Some(id) => {
            let ready = What::Phase { phase: Phase::Ready, asked: clock::now() };
            sandbox.context.cli.recorder.note(Some(&sandbox.name), ready);
            Ok(Some(id))
        }
        None => {
            let cli = sandbox.cli().by(Deadline::after(sandbox.context.settings().delete_timeout));
            cli.record(&mut sandbox.claim()).map(|record| record.map(|record| record.id))
        }
    };
    sandbox.update(|claim| match &id {
        Ok(Some(id)) => (claim.id, claim.creating) = (Some(id.clone()), false),
        _ if refused => claim.state = State::Gone { at: SystemTime::now(), rescued: false },
        _ => claim.creating &= !reply.output.success(),
    })?;
    if sandbox.claim().is_gone() {
        sandbox.give_room_back();
    }
    if !sandbox.claim().creating || refused {
        sandbox.context.process.backends.ledgers.discard_create_lock(&sandbox.claim());
    }
    if reply.complains_of(&[&format!("sandbox '{}' already exists", sandbox.name)]) {
        return Err(Error::NameTaken(sandbox.name.clone()));
    }
    let output = reply.checked()?;
    sandbox.locate(&id?.ok_or_else(|| Error::NotFound(sandbox.name.clone()))?)?;
    Ok(output)
}

/// Saves a CLI call: a create succeeds only once the gateway says Ready, and a resource with a generated
/// name is ours and carries the id.
fn id_from_watch(sandbox: &TrackedSandbox, reply: &Reply) -> Option<String> {
    let mut claim = sandbox.claim();
    sandbox.context.observer.place(&mut claim);
    claim.id.filter(|_| reply.output.success() && claim.proof == Proof::Generated && claim.resource.is_some())
}

fn was_refused_outright(reply: &Reply) -> bool {
    let usage_error = reply.output.status() == Some(2);
    !reply.output.stdout().contains("Created sandbox") && (usage_error || reply.complains_of(OUTRIGHT_REFUSALS))
}
