//! Following what a test's own CLI calls do to providers, profiles and workspaces.
//!
//! A deferred delete has only a name. Looking before and after each call that concerns that name
//! tells the test's own thing from one that somebody else makes earlier or later. A call that would
//! stop or delete a shared sandbox is refused.

use std::sync::{Arc, Mutex};

use crate::attempt::context::TestContext;
use crate::attempt::process_state::run;
use crate::clients::cli::Reply;
use crate::model::claim::{Claim, State};
use crate::model::command_line::CommandLine;
use crate::model::item::{Item, Noun};
use crate::model::names::RunId;
use crate::util::deadline::Deadline;
use crate::util::threads::lock;
use crate::{Error, Result};

/// The verbs that change nothing.
const READS: [&str; 5] = ["get", "list", "list-profiles", "export", "lint"];

/// A call that is under way.
pub(crate) struct RawCall {
    context: Arc<TestContext>,
    /// The claims whose thing is the test's, or will be if the call makes it.
    concerned: Vec<Arc<Mutex<Claim>>>,
    /// What it creates with no claim.
    unguarded: Option<Item>,
}

impl RawCall {
    /// Looks at whatever the call with these `arguments`, in `workspace`, may change.
    pub(crate) fn begin(context: &Arc<TestContext>, arguments: &[String], workspace: &str) -> Result<Self> {
        let mut call = Self { context: Arc::clone(context), concerned: Vec::new(), unguarded: None };
        let line = CommandLine::parse(arguments);
        let Some((noun, verb, operands)) = line.subject().filter(|_| !line.names_a_gateway()) else { return Ok(call) };
        let workspace = line.workspace.unwrap_or(workspace);
        if noun == Noun::Sandbox && matches!(verb, "stop" | "delete") {
            // With no name, the CLI takes every sandbox, or the one that was used last.
            let may_be_taken = |claim: &Claim| operands.is_empty() && RunId::of(&claim.name).as_ref() == Some(run());
            context.spare_shared(verb, |claim| {
                claim.workspace == workspace && (line.mentions(&claim.name) || may_be_taken(claim))
            })?;
        }
        if noun == Noun::Sandbox || READS.contains(&verb) {
            return Ok(call);
        }
        call.unguarded = line.created_name().map(|name| Item::named(noun, workspace, name));

        for slot in lock(&context.others).clone() {
            let mut claim = lock(&slot);
            // A profile's name may be in the file that is imported.
            let is_concerned = |item: &Item| {
                let is_here = item.workspace == workspace || matches!(noun, Noun::Workspace | Noun::GlobalProfile);
                item.noun == noun && is_here && (verb == "import" || line.mentions(&item.name))
            };
            let Some(item) = claim.item().filter(is_concerned) else { continue };
            call.unguarded = None;
            let is_ours = note_before(&mut claim, context.look_for(&item)?, matches!(verb, "create" | "import"));
            context.cleaner().save(&claim)?;
            call.concerned.extend(is_ours.then(|| Arc::clone(&slot)));
        }
        Ok(call)
    }

    /// Notes what the call has made or deleted, and passes its `reply` on.
    pub(crate) fn end(self, reply: Result<Reply>) -> Result<Reply> {
        let (reply, context) = (reply?, &self.context);
        for slot in &self.concerned {
            let mut claim = lock(slot);
            // If the gateway cannot be asked, the removal will ask again.
            let Some(Ok(found)) = claim.item().map(|item| context.look_for(&item)) else { continue };
            note_after(&mut claim, found, &reply);
            context.cleaner().save(&claim)?;
        }
        if let Some(item) = self.unguarded.filter(|_| reply.output.success()) {
            let made = context.look_for(&item)?;
            lock(&context.unguarded).extend(made);
        }
        Ok(reply)
    }
}

/// Updates `claim` with what has its name before a call, and says whether that call's result is the test's.
fn note_before(claim: &mut Claim, found: Option<Item>, creates: bool) -> bool {
    match found {
        None if creates => (claim.state, claim.id, claim.creating) = (State::Open, None, true),
        None if claim.id.is_some() => claim.state = State::gone(),
        None => {}
        Some(found) if claim.is_open() && claim.id.as_ref().map_or(!creates, |id| *id == found.id) => {
            claim.id = Some(found.id)
        }
        Some(_) => claim.state = State::gone(),
    }
    claim.is_open()
}

pub(crate) fn note_after(claim: &mut Claim, found: Option<Item>, reply: &Reply) {
    let has_tried = claim.creating;
    // Only a CLI that lost its connection leaves a create in doubt.
    claim.creating &= found.is_none() && reply.complains_of(&["transport error"]);
    match found {
        Some(_) if claim.id.is_none() && reply.complains_of(&["already exists"]) => claim.state = State::gone(),
        // A profile has no id but its contents, which the call may have changed.
        Some(found) if claim.id.as_ref().is_none_or(|id| *id == found.id) || found.noun.is_profile() => {
            claim.id = Some(found.id)
        }
        // After a create that made nothing, the name is free for others until the test tries again.
        None if claim.id.is_none() && (!has_tried || claim.creating) => {}
        _ => claim.state = State::gone(),
    }
}

impl TestContext {
    /// Whatever has the name of `item` now. The call is not recorded, because it is not the test's.
    pub(crate) fn look_for(&self, item: &Item) -> Result<Option<Item>> {
        self.cli.unrecorded().by(Deadline::after(self.settings().delete_timeout)).get_item(item)
    }

    /// An error for each thing that `test` made by a call of its own, and has left.
    pub(crate) fn unguarded_leaks(&self, test: &str) -> Vec<Error> {
        let leak = |made: Item| match self.look_for(&made) {
            Ok(found) if found.as_ref().is_none_or(|found| found.id != made.id) => None,
            Ok(_) => Some(Error::Failed(format!(
                "{made} was created by the test, and is still there (test {test})\n  it was not removed, because \
                 nothing guards it; create it through the fixture, or call `defer_openshell` first\n  by hand: {}",
                made.command_line("delete")
            ))),
            Err(error) => Some(error),
        };
        std::mem::take(&mut *lock(&self.unguarded)).into_iter().filter_map(leak).collect()
    }
}
