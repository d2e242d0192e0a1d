//! Stands in for `openshell`. Its exit statuses, errors and JSON are those of 0.0.111, or of 0.1.
//!
//! Its text output has the lines that scripts read, but not every line. It never reads `.gitignore`.

mod arguments;
mod assets;
mod catalog;
mod client;
mod connection;
mod files;
mod gateways;
mod policy;
mod sandboxes;
mod sessions;
mod style;

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, FromArgMatches};

use self::arguments::{Arguments, ForwardVerb, Noun};
use self::client::Client;
use self::connection::Unreachable;
use self::gateways::Gateways;
use self::style::Style;
use crate::Behaviour;
use crate::protocol::AssetKind;

const WRAP_AT: usize = 74;

/// Runs the CLI on this process's arguments.
pub fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        let text = format!("{error:#}");
        let wrapped = || text.lines().flat_map(|line| textwrap::wrap(line, WRAP_AT)).collect::<Vec<_>>().join("\n  │ ");
        eprintln!("Error:   × {}\n", if error.is::<Unreachable>() { text.clone() } else { wrapped() });
        ExitCode::FAILURE
    })
}

fn run() -> Result<ExitCode> {
    let behaviour = Behaviour::from_environment()?;
    let version = behaviour.version();
    let Arguments { gateway, gateway_endpoint, workspace, noun } =
        Arguments::from_arg_matches(&Arguments::command().version(version).get_matches())?;
    let style = Style::of(&behaviour);
    let gateways = Gateways { chosen: gateway, style };
    let client = || -> Result<Client> {
        let endpoint = gateway_endpoint.map_or_else(|| gateways.active_endpoint(), Ok)?;
        Ok(Client::new(&endpoint, workspace, behaviour))
    };
    match noun {
        Noun::Gateway(verb) => gateways.run(verb)?,
        Noun::Sandbox(verb) => return client()?.sandbox(verb),
        Noun::Workspace(verb) => client()?.workspace(verb)?,
        Noun::Provider(verb) => client()?.provider(verb)?,
        Noun::Secret(verb) => client()?.asset(AssetKind::Secret, verb)?,
        Noun::Policy(verb) => client()?.policy(verb)?,
        Noun::Logs(logs) => client()?.logs(logs)?,
        Noun::Forward(ForwardVerb::Service { name, target_port, local }) => {
            client()?.forward(&name, target_port, local)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Parses the `KEY=VALUE` values of `flag`.
fn pairs(flag: &str, pairs: &[String]) -> Result<BTreeMap<String, String>> {
    let split = |pair: &String| {
        let (key, value) = pair.split_once('=').with_context(|| match flag {
            "--label" => format!("invalid label format '{pair}', expected key=value"),
            _ => format!("{flag} expects KEY=VALUE, got '{pair}'"),
        })?;
        Ok((key.into(), value.into()))
    };
    pairs.iter().map(split).collect()
}
