//! Reading a CLI command that a test wants run at its end.

use super::claim::{Claim, DeferredCommand};
use super::command_line::CommandLine;
use super::error::Error;
use super::item::{Item, Noun};
use crate::Result;
use crate::util::process::shell_line;
use crate::util::redact::{holds_secret, redact_arguments};

/// The claims that the CLI's `arguments` amount to. A delete becomes one for each thing that it names, so that each
/// can be checked for ownership and confirmed.
pub(crate) fn parse_deferred(arguments: Vec<String>, default_workspace: &str) -> Result<Vec<Claim>> {
    let refuse = |why: &str| {
        let line = shell_line(redact_arguments(arguments.iter()));
        Err(Error::Invalid(format!("cannot defer `openshell {line}`: {why}")))
    };
    let line = CommandLine::parse(&arguments);
    let workspace = line.workspace.unwrap_or(default_workspace).to_owned();
    match line.subject() {
        _ if line.names_a_gateway() => refuse("choose the gateway in the environment"),
        _ if line.words.is_empty() => refuse("it names no command"),
        Some((Noun::Sandbox, "delete", _)) => refuse("guard the sandbox with `reserve` or `adopt` instead"),
        Some((noun, "delete", names)) => {
            let is_understood = |flag: &&str| noun == Noun::GlobalProfile && *flag == "--global";
            if names.is_empty() || line.name.is_some() || !line.flags.iter().all(is_understood) {
                return refuse("name what it deletes, with no flag but --workspace");
            }
            Ok(names.iter().map(|name| Claim::to(&Item::named(noun, &workspace, name))).collect())
        }
        _ if holds_secret(&arguments) => refuse("it holds a secret, and a deferred command is written to disk"),
        _ => {
            let command = DeferredCommand { arguments, folder: std::env::current_dir().ok() };
            Ok(vec![Claim::deferring(command, &workspace)])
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
        let parse = |line: &str| match parse_deferred(line.split(' ').map(String::from).collect(), "default") {
            Ok(claims) => claims.iter().map(|claim| format!("{claim} in {}", claim.workspace)).collect(),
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
