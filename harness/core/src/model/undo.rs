//! An undo is a cleanup step for something other than a sandbox. It is stored in the ledger before
//! the thing is made, so that the watchdog can carry it out if the test cannot.

use std::fmt;
use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::claim::{Claim, Proof, State};
use super::command_line::CommandLine;
use super::item::{Item, Noun};
use super::names::RunId;
use crate::util::process::shell_line;
use crate::util::redact::{holds_secret, redact_arguments};
use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Undo {
    /// Identifies the undo in its ledger.
    pub(crate) token: String,
    pub test: String,
    pub attempt: String,
    pub action: Action,
    /// Whether a create may be in flight, so that the thing could still appear.
    pub(crate) creating: bool,
    pub state: State,
    /// The id of what it deletes, once that has been seen.
    #[serde(default)]
    pub(crate) id: Option<String>,
    /// As [`Claim::expires`].
    #[serde(default, with = "humantime_serde")]
    pub expires: Option<SystemTime>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "do", rename_all = "snake_case")]
pub enum Action {
    DeleteWorkspace {
        name: String,
    },
    DeleteProvider {
        workspace: String,
        name: String,
    },
    DeleteProfile {
        workspace: String,
        name: String,
        global: bool,
    },
    /// Any other CLI command, with the working folder of the test that deferred it.
    Run {
        workspace: String,
        arguments: Vec<String>,
        folder: Option<PathBuf>,
    },
}

impl Undo {
    /// An open undo that belongs to no test yet.
    pub(crate) fn new(action: Action) -> Self {
        let (token, test, attempt) = Default::default();
        Self { token, test, attempt, action, creating: false, state: State::Open, id: None, expires: None }
    }

    /// The claim that a delete amounts to, so that its ownership is judged as a sandbox's is.
    pub fn as_claim(&self) -> Option<Claim> {
        let Item { name, workspace, .. } = self.action.target()?;
        let Self { token, test, attempt, creating, state, id, expires, .. } = self.clone();
        let proof = if RunId::of(&name).is_some() { Proof::Generated } else { Proof::Vouched };
        Some(Claim { token, test, attempt, creating, state, id, expires, ..Claim::new(&name, &workspace, proof) })
    }

    /// Whether it still has to be carried out.
    pub(crate) fn is_open(&self) -> bool {
        matches!(self.state, State::Open | State::Stuck { .. })
    }

    /// The message for an undo that failed because of `cause`.
    pub fn leak(&self, cause: impl fmt::Display) -> String {
        let what = match &self.action {
            Action::Run { .. } => format!("{} failed", self.action),
            _ => format!("{} was not removed", self.action),
        };
        let cause = cause.to_string().replace('\n', "\n  ");
        format!("{what} (test {})\n  {cause}\n  by hand: {}", self.test, self.action.command_line())
    }
}

impl Action {
    /// What the CLI's `arguments` would do. A delete becomes one action for each thing that it names,
    /// so that each can be checked for ownership and confirmed.
    pub(crate) fn parse(arguments: Vec<String>, default_workspace: &str) -> Result<Vec<Self>> {
        let refuse = |why: &str| {
            let line = shell_line(redact_arguments(arguments.iter()));
            Err(Error::Invalid(format!("cannot defer `openshell {line}`: {why}")))
        };
        let line = CommandLine::parse(&arguments);
        let workspace = line.workspace.unwrap_or(default_workspace);
        match line.subject() {
            _ if line.names_a_gateway() => refuse("choose the gateway in the environment"),
            _ if line.words.is_empty() => refuse("it names no command"),
            Some((Noun::Sandbox, "delete", _)) => refuse("guard the sandbox with `reserve` or `adopt` instead"),
            Some((noun, "delete", names)) => {
                let is_understood = |flag: &&str| noun == Noun::GlobalProfile && *flag == "--global";
                if names.is_empty() || line.name.is_some() || !line.flags.iter().all(is_understood) {
                    return refuse("name what it deletes, with no flag but --workspace");
                }
                Ok(names.iter().map(|name| Self::delete(noun, workspace, name)).collect())
            }
            _ if holds_secret(&arguments) => refuse("it holds a secret, and a deferred command is written to disk"),
            _ => {
                let (workspace, folder) = (workspace.into(), std::env::current_dir().ok());
                Ok(vec![Self::Run { workspace, folder, arguments }])
            }
        }
    }

    /// The delete of anything but a sandbox, which has a claim instead.
    pub(crate) fn delete(noun: Noun, workspace: &str, name: &str) -> Self {
        let (workspace, name) = (workspace.into(), name.into());
        match noun {
            Noun::Workspace => Self::DeleteWorkspace { name },
            Noun::Provider => Self::DeleteProvider { workspace, name },
            _ => Self::DeleteProfile { workspace, name, global: noun == Noun::GlobalProfile },
        }
    }

    /// What it deletes.
    pub(crate) fn target(&self) -> Option<Item> {
        let (noun, name) = match self {
            Self::DeleteWorkspace { name } => (Noun::Workspace, name),
            Self::DeleteProvider { name, .. } => (Noun::Provider, name),
            Self::DeleteProfile { name, global: false, .. } => (Noun::Profile, name),
            Self::DeleteProfile { name, global: true, .. } => (Noun::GlobalProfile, name),
            Self::Run { .. } => return None,
        };
        Some(Item::named(noun, self.workspace(), name))
    }

    /// The workspace that it deletes, or in which it acts.
    pub(crate) fn workspace(&self) -> &str {
        match self {
            Self::DeleteWorkspace { name } => name,
            Self::DeleteProvider { workspace, .. }
            | Self::DeleteProfile { workspace, .. }
            | Self::Run { workspace, .. } => workspace,
        }
    }

    pub(crate) fn command_line(&self) -> String {
        match self {
            Self::Run { arguments, .. } => format!("openshell {}", shell_line(arguments)),
            _ => self.target().map(|item| item.command_line("delete")).unwrap_or_default(),
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.target() {
            Some(item) => item.fmt(f),
            None => write!(f, "the deferred command `{}`", self.command_line()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deferred_command_is_understood_or_refused() {
        let lines = [
            "workspace delete a b",
            "--workspace team provider delete p",
            "provider delete p --workspace=team",
            "provider profile delete mine --global",
            "settings delete --global --key k",
            "sandbox delete --all",
            "provider delete --all",
            "-g prod workspace delete a",
            "provider update p --credential KEY=value",
        ];
        let parse = |line: &str| match Action::parse(line.split(' ').map(String::from).collect(), "default") {
            Ok(actions) => actions.iter().map(|action| format!("{action} in {}", action.workspace())).collect(),
            Err(error) => vec![error.to_string()],
        };
        insta::assert_snapshot!(lines.map(|line| parse(line).join(", ")).join("\n"), @r"
        workspace a in a, workspace b in b
        provider p in team
        provider p in team
        provider profile mine in default
        the deferred command `openshell settings delete --global --key k` in default
        cannot defer `openshell sandbox delete --all`: guard the sandbox with `reserve` or `adopt` instead
        cannot defer `openshell provider delete --all`: name what it deletes, with no flag but --workspace
        cannot defer `openshell -g prod workspace delete a`: choose the gateway in the environment
        cannot defer `openshell provider update p --credential 'KEY=[redacted]'`: it holds a secret, and a deferred command is written to disk
        ");
    }
}
