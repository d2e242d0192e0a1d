//! An undo is a cleanup step for something other than a sandbox. It is stored in the ledger before
//! the thing is made, so that the watchdog can carry it out if the test cannot.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::claim::State;
use crate::util::process::shell_line;
use crate::util::redact::redact_arguments;
use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Undo {
    /// Identifies the undo in its ledger.
    pub(crate) token: String,
    pub(crate) test: String,
    pub(crate) attempt: String,
    pub(crate) action: Action,
    /// Whether a create may be in flight, so that the thing could still appear.
    pub(crate) creating: bool,
    pub(crate) state: State,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "do", rename_all = "snake_case")]
pub(crate) enum Action {
    DeleteWorkspace {
        name: String,
    },
    DeleteProvider {
        workspace: String,
        name: String,
    },
    /// Any other CLI command, with the working folder of the test that deferred it.
    Run {
        workspace: String,
        arguments: Vec<String>,
        folder: Option<PathBuf>,
    },
}

impl Undo {
    /// Whether it still has to be carried out.
    pub(crate) fn is_open(&self) -> bool {
        matches!(self.state, State::Open | State::Stuck { .. })
    }

    /// The message for an undo that failed because of `cause`.
    pub(crate) fn leak(&self, cause: impl fmt::Display) -> String {
        let what = match &self.action {
            Action::Run { .. } => format!("{} failed", self.action),
            _ => format!("{} was not removed", self.action),
        };
        let cause = cause.to_string().replace('\n', "\n  ");
        format!("{what} (test {})\n  {cause}\n  by hand: {}", self.test, self.action.command_line())
    }
}

impl Action {
    /// What the CLI's `arguments` would do. A delete of workspaces or providers becomes one action
    /// for each, so that it can be checked for ownership and confirmed.
    pub(crate) fn parse(arguments: Vec<String>, default_workspace: &str) -> Result<Vec<Self>> {
        let masked = redact_arguments(arguments.iter());
        let refuse =
            |why: &str| Err(Error::Invalid(format!("cannot defer `openshell {}`: {why}", shell_line(&masked))));
        if masked != arguments {
            return refuse("it holds a secret, and a deferred command is written to disk");
        }
        let (mut workspace, mut flags, mut words) = (default_workspace, Vec::new(), Vec::new());
        let mut rest = arguments.iter().map(String::as_str).take_while(|word| *word != "--");
        while let Some(word) = rest.next() {
            match (word, word.strip_prefix("--workspace=")) {
                ("--workspace", _) => workspace = rest.next().unwrap_or(workspace),
                (_, Some(name)) => workspace = name,
                _ if word.starts_with('-') => flags.push(word),
                _ => words.push(word),
            }
        }
        if flags.iter().any(|flag| flag.starts_with("--gateway") || flag.starts_with("-g")) {
            return refuse("choose the gateway in the environment");
        }
        let workspace = workspace.to_owned();
        match words.as_slice() {
            [] => refuse("it names no command"),
            ["sandbox" | "sb", "delete", ..] => refuse("guard the sandbox with `reserve` or `adopt` instead"),
            ["workspace" | "ws" | "provider", "delete", names @ ..] if names.is_empty() || !flags.is_empty() => {
                refuse("name what it deletes, with no flag but --workspace")
            }
            ["workspace" | "ws", "delete", names @ ..] => {
                Ok(names.iter().map(|name| Self::DeleteWorkspace { name: name.to_string() }).collect())
            }
            ["provider", "delete", names @ ..] => {
                let delete =
                    |name: &&str| Self::DeleteProvider { workspace: workspace.clone(), name: name.to_string() };
                Ok(names.iter().map(delete).collect())
            }
            _ => Ok(vec![Self::Run { workspace, folder: std::env::current_dir().ok(), arguments }]),
        }
    }

    /// The CLI's noun for what it deletes, and that thing's name.
    pub(crate) fn target(&self) -> Option<(&'static str, &str)> {
        match self {
            Self::DeleteWorkspace { name } => Some(("workspace", name)),
            Self::DeleteProvider { name, .. } => Some(("provider", name)),
            Self::Run { .. } => None,
        }
    }

    /// The workspace that it deletes, or in which it acts.
    pub(crate) fn workspace(&self) -> &str {
        match self {
            Self::DeleteWorkspace { name } => name,
            Self::DeleteProvider { workspace, .. } | Self::Run { workspace, .. } => workspace,
        }
    }

    pub(crate) fn command_line(&self) -> String {
        match self {
            Self::DeleteWorkspace { name } => shell_line(["openshell", "workspace", "delete", name]),
            Self::DeleteProvider { workspace, name } => {
                shell_line(["openshell", "--workspace", workspace, "provider", "delete", name])
            }
            Self::Run { arguments, .. } => format!("openshell {}", shell_line(arguments)),
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.target() {
            Some((noun, name)) => write!(f, "{noun} {name}"),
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
        the deferred command `openshell settings delete --global --key k` in default
        cannot defer `openshell sandbox delete --all`: guard the sandbox with `reserve` or `adopt` instead
        cannot defer `openshell provider delete --all`: name what it deletes, with no flag but --workspace
        cannot defer `openshell -g prod workspace delete a`: choose the gateway in the environment
        cannot defer `openshell provider update p --credential 'KEY=[redacted]'`: it holds a secret, and a deferred command is written to disk
        ");
    }
}
