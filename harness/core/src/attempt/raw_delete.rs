//! Checking a delete that a test has worded itself, so that it takes nothing of anybody else's.

use std::ffi::OsString;

use super::process_state::run;
use super::shared::TestContext;
use crate::clients::cli::{items, lossy};
use crate::model::command_line::CommandLine;
use crate::model::error::Complaint;
use crate::model::item::{Item, Noun};
use crate::model::names::{self, RunId};
use crate::model::timeline::{Verb, What};
use crate::policy::raw_delete::{Ruling, Taken};
use crate::store::run_folder::recording_cli::RecordingCli;
use crate::util::deadline::Deadline;
use crate::util::redact::remember_name;
use crate::util::threads::lock;
use crate::{Error, Record, Result};

const ALL: &str = "--all";

impl TestContext {
    /// The `arguments` to run in `workspace`, or an error if they would delete what is not the test's.
    ///
    /// `--all` becomes the names that were checked, so that it cannot take a sandbox that appears meanwhile.
    pub(super) fn vet_delete(&self, arguments: &[OsString], workspace: &str) -> Result<Vec<OsString>> {
        let words = lossy(arguments);
        let line = CommandLine::parse(&words);
        let Some((noun, "delete", names)) = line.subject().filter(|_| !line.names_a_gateway()) else {
            return Ok(arguments.into());
        };
        let cli = self.cli.unrecorded().in_workspace(line.workspace.unwrap_or(workspace));
        let cli = cli.by(Deadline::after(self.settings().delete_timeout));
        match noun {
            Noun::Sandbox if names.is_empty() && line.flags.contains(&ALL) => {
                let records = or_none(cli.list(&[]))?;
                records.iter().try_for_each(|record| self.vet_sandbox(record, false))?;
                let replace = |word: &OsString| match word == ALL && !records.is_empty() {
                    true => records.iter().map(|record| record.name.clone().into()).collect(),
                    false => vec![word.clone()],
                };
                return Ok(arguments.iter().flat_map(replace).collect());
            }
            // The CLI has its own words for a name that is not valid.
            Noun::Sandbox => {
                for name in names.iter().filter(|name| names::check(name).is_ok() && !is_this_runs(name)) {
                    or_none(cli.get(name))?.map_or(Ok(()), |record| self.vet_sandbox(&record, true))?;
                }
            }
            Noun::Provider | Noun::Workspace => self.vet_others(&cli, noun, names)?,
            // A profile shows neither its age nor its maker.
            Noun::Profile | Noun::GlobalProfile => {}
        }
        Ok(arguments.into())
    }

    fn vet_sandbox(&self, record: &Record, is_named: bool) -> Result<()> {
        let Record { name, workspace, .. } = record;
        let is_created = |what: &What| matches!(what, What::Returned { verb: Verb::Create, status: Some(0), .. });
        let has_created = self.cli.recorder.history(name).events().iter().any(|event| is_created(&event.what));
        let taken = Taken {
            is_named,
            is_the_tests: has_created || self.process.ledger.is_claimed_by(&self.attempt, record),
            is_in_own_workspace: is_this_runs(workspace),
        };
        remember_name(name);
        let objection = match taken.ruling() {
            Ruling::Allowed => None,
            Ruling::IfAdoptable => self.objection_to_adopting(name, workspace, Some(record), false)?,
            Ruling::Refused => Some(format!(
                "is not this test's; name the sandboxes, or use {ALL} in a workspace from `fixture.workspace()`"
            )),
        };
        objection.map_or(Ok(()), |objection| {
            Err(Error::Invalid(format!("the delete was refused: sandbox {name} {objection}")))
        })
    }

    /// A provider or a workspace carries no mark, so only its name and its age tell whose it is. 0.0.111 does not give
    /// a provider's age.
    fn vet_others(&self, cli: &RecordingCli, noun: Noun, names: &[&str]) -> Result<()> {
        let mut made = lock(&self.unguarded).clone();
        for undo in lock(&self.undos).clone() {
            let undo = lock(&undo);
            made.extend(undo.action.target().zip(undo.id.clone()).map(|(item, id)| Item { id, ..item }));
        }
        if names.iter().all(|name| is_this_runs(name)) {
            return Ok(());
        }
        let listed = or_none(items::list(noun, &[], |arguments| cli.call(arguments)))?.unwrap_or_default();
        // The gateway itself refuses to delete its default workspace.
        let is_meant =
            |item: &&Item| names.contains(&&*item.name) && (noun, &*item.name) != (Noun::Workspace, "default");
        for item in listed.iter().filter(is_meant).filter(|item| made.iter().all(|own| own.id != item.id)) {
            let objection = match (RunId::of(&item.name), item.created) {
                (Some(other), _) if other != *run() => format!("belongs to run {other}"),
                (None, Some(second)) if !self.may_be_new(second)? => "was there before the test began".into(),
                (None, None) => {
                    "is not known to be this test's; if it is, call `defer_openshell` before it is created".into()
                }
                _ => continue,
            };
            return Err(Error::Invalid(format!("the delete was refused: {item} {objection}")));
        }
        Ok(())
    }
}

fn is_this_runs(name: &str) -> bool {
    RunId::of(name).as_ref() == Some(run())
}

/// A workspace that does not exist has nothing to lose, and the test's own call will say so.
fn or_none<T: Default>(found: Result<T>) -> Result<T> {
    found.or_else(|error| if error.is(Complaint::NoWorkspace) { Ok(T::default()) } else { Err(error) })
}
