//! Checking a delete that a test has worded itself, so that it takes nothing of anybody else's.

use std::ffi::OsString;

use crate::attempt::context::TestContext;
use crate::attempt::process_state::run;
use crate::clients::cli::{Launch, items, lossy};
use crate::model::command_line::CommandLine;
use crate::model::error::Complaint;
use crate::model::item::{Item, Noun};
use crate::model::names::{self, RunId};
use crate::model::timeline::{Verb, What};
use crate::policy::Permit;
use crate::policy::test_command::{self, ALL, Ruling, Taken, TestCommand, Victim};
use crate::store::run_folder::recording_cli::RecordingCli;
use crate::util::deadline::Deadline;
use crate::util::redact::remember_name;
use crate::util::threads::lock;
use crate::{Error, Record, Result};

impl TestContext {
    /// The permit to run `arguments` in `workspace`, or an error if they would delete what is not the test's.
    pub(crate) fn vet(&self, arguments: &[OsString], workspace: &str, launch: &Launch) -> Result<Permit<TestCommand>> {
        // What another gateway has, the harness cannot see.
        let words = lossy(arguments);
        let line = CommandLine::parse(&words);
        if launch.names_a_gateway() || line.names_a_gateway() {
            return test_command::permit(arguments, &[]).map_err(Error::Invalid);
        }
        let victims = self.victims(&line, workspace)?;
        if line.deletes_all() && victims.is_empty() {
            return Ok(test_command::permit_for_nothing(arguments));
        }
        test_command::permit(arguments, &victims).map_err(Error::Invalid)
    }

    fn victims(&self, line: &CommandLine<'_>, workspace: &str) -> Result<Vec<Victim>> {
        let Some((noun, "delete", names)) = line.subject() else {
            return Ok(Vec::new());
        };
        let cli = self.cli.unrecorded().in_workspace(line.workspace.unwrap_or(workspace));
        let cli = cli.by(Deadline::after(self.settings().delete_timeout));
        match noun {
            Noun::Sandbox if line.deletes_all() => {
                or_none(cli.list(&[]))?.iter().map(|record| self.sandbox_victim(record, false)).collect()
            }
            Noun::Sandbox => {
                // The CLI has its own words for a name that is not valid.
                let names = names.iter().filter(|name| names::check(name).is_ok() && !is_this_runs(name));
                let records = names.filter_map(|name| or_none(cli.get(name)).transpose());
                records.map(|record| self.sandbox_victim(&record?, true)).collect()
            }
            Noun::Provider | Noun::Workspace => self.other_victims(&cli, noun, names),
            // A profile shows neither its age nor its maker.
            _ => Ok(Vec::new()),
        }
    }

    fn sandbox_victim(&self, record: &Record, is_named: bool) -> Result<Victim> {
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
        Ok(Victim { item: record.into(), objection })
    }

    /// A provider or a workspace carries no mark, so only its name and its age tell whose it is. 0.0.111 does not give
    /// a provider's age.
    fn other_victims(&self, cli: &RecordingCli, noun: Noun, names: &[&str]) -> Result<Vec<Victim>> {
        let mut made = lock(&self.unguarded).clone();
        for claim in lock(&self.others).clone() {
            let claim = lock(&claim);
            made.extend(claim.item().zip(claim.id.clone()).map(|(item, id)| Item { id, ..item }));
        }
        if names.iter().all(|name| is_this_runs(name)) {
            return Ok(Vec::new());
        }
        let is_made = |name: &&str| is_this_runs(name) || made.iter().any(|own| own.noun == noun && own.name == *name);
        let listed = match items::list(noun, &[], |arguments| cli.call(arguments)) {
            Ok(None) if !names.iter().all(is_made) => {
                let why = format!("you may not list each {noun}, so nothing shows whose {} is", names.join(" or "));
                return Err(Error::Invalid(format!("the delete was refused: {why}")));
            }
            listed => or_none(listed)?.unwrap_or_default(),
        };
        // The gateway itself refuses to delete its default workspace.
        let is_meant =
            |item: &&Item| names.contains(&&*item.name) && (noun, &*item.name) != (Noun::Workspace, "default");
        let mut victims = Vec::new();
        for item in listed.iter().filter(is_meant).filter(|item| made.iter().all(|own| own.id != item.id)) {
            let objection = match (RunId::of(&item.name), item.created) {
                (Some(other), _) if other != *run() => format!("belongs to run {other}"),
                (None, Some(second)) if !self.may_be_new(second)? => "was there before the test began".into(),
                (None, None) => {
                    "is not known to be this test's; if it is, call `defer_openshell` before it is created".into()
                }
                _ => continue,
            };
            victims.push(Victim { item: item.clone(), objection: Some(objection) });
        }
        Ok(victims)
    }
}

fn is_this_runs(name: &str) -> bool {
    RunId::of(name).as_ref() == Some(run())
}

/// A workspace that does not exist has nothing to lose, and the test's own call will say so.
fn or_none<T: Default>(found: Result<T>) -> Result<T> {
    found.or_else(|error| if error.is(Complaint::NoWorkspace) { Ok(T::default()) } else { Err(error) })
}
