//! Stands in for `openshell`. Its statuses, errors and JSON are those of 0.0.111, or of 0.1.
//!
//! It prints no policy, and never reads `.gitignore`.

mod arguments;
mod client;
mod files;

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{CommandFactory, FromArgMatches};
use serde_json::json;

use self::arguments::{Arguments, Create, Format, List, Noun, Verb, WorkspaceVerb};
use self::client::{Client, Unreachable};
use crate::Behaviour;
use crate::protocol::{Action, Deletion, Executed, Operation, Record, Spec};

const WRAP_AT: usize = 74;

/// Runs the CLI on this process's arguments.
pub fn main() -> ExitCode {
    let result = Behaviour::from_environment().and_then(|behaviour| {
        let version = if behaviour.modern { "0.1.7" } else { "0.0.111" };
        let arguments = Arguments::from_arg_matches(&Arguments::command().version(version).get_matches())?;
        Client { endpoint: arguments.gateway_endpoint, workspace: arguments.workspace, behaviour }.run(arguments.noun)
    });
    result.unwrap_or_else(|error| {
        let text = format!("{error:#}");
        let wrapped = || text.lines().flat_map(|line| textwrap::wrap(line, WRAP_AT)).collect::<Vec<_>>().join("\n  │ ");
        eprintln!("Error:   × {}\n", if error.is::<Unreachable>() { text.clone() } else { wrapped() });
        ExitCode::FAILURE
    })
}

impl Client {
    fn run(&self, noun: Noun) -> Result<ExitCode> {
        match noun {
            Noun::Workspace(WorkspaceVerb::Create { name }) => self.ask(Operation::CreateWorkspace(name))?,
            Noun::Workspace(WorkspaceVerb::Delete { name }) => self.ask(Operation::DeleteWorkspace(name))?,
            Noun::Sandbox(Verb::Create(create)) => self.create(create)?,
            Noun::Sandbox(Verb::List(list)) => self.list(list)?,
            Noun::Sandbox(Verb::Get { name, output }) => match (self.on::<Record>(&name, Action::Get)?, output) {
                (record, Some(Format::Json)) => println!("{:#}", json!(record)),
                (record, None) => {
                    println!("Sandbox:\n\n  Id: {}\n  Name: {name}\n  Phase: {:?}", record.id, record.phase)
                }
            },
            Noun::Sandbox(Verb::Stop { name }) => {
                self.on::<Record>(&name, Action::Stop)?;
                println!("{} Stopped sandbox {name}", self.tick());
            }
            Noun::Sandbox(Verb::Start { name }) => {
                self.on::<Record>(&name, Action::Start)?;
                println!("{} Started sandbox {name}", self.tick());
            }
            Noun::Sandbox(Verb::Delete { names }) => names.iter().try_for_each(|name| self.delete(name))?,
            Noun::Sandbox(Verb::Exec { name, timeout, command, .. }) => {
                let Executed { status, stdout, stderr } =
                    self.on(&name, Action::Exec { command, timeout_seconds: timeout })?;
                print!("{stdout}");
                eprint!("{stderr}");
                return Ok(u8::try_from(status)?.into());
            }
            Noun::Sandbox(Verb::Connect { name }) => self.connect(&name)?,
            Noun::Sandbox(Verb::Upload { name, local, destination, .. }) => {
                eprintln!("Uploading {} -> sandbox:{}", local.display(), destination.as_deref().unwrap_or("~"));
                self.upload(&name, &local, destination.as_deref())?;
                eprintln!("{} Upload complete", self.tick());
            }
            Noun::Sandbox(Verb::Download { name, remote, destination }) => {
                eprintln!("Downloading sandbox:{remote} -> {}", destination.display());
                self.download(&name, &remote, &destination)?;
                eprintln!("{} Download complete", self.tick());
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    fn create(&self, create: Create) -> Result<()> {
        let spec = Spec {
            name: create.name,
            labels: pairs("label", &create.label)?,
            env: pairs("env", &create.env)?,
            command: create.command,
        };
        let Record { name, .. } = self.ask(Operation::Create(spec))?;
        match create.output {
            Some(Format::Json) => eprintln!("Provisioning sandbox (structured output on stdout)..."),
            None => println!(
                "\n{} {}\n\n  {} Requesting compute...",
                self.styled("\x1b[1m\x1b[36m", "Created sandbox:", "\x1b[39m\x1b[0m"),
                self.styled("\x1b[1m", &name, "\x1b[0m"),
                self.styled("\x1b[2m", "[0.0s]", "\x1b[0m"),
            ),
        }
        let record: Record = self.on(&name, Action::AwaitProvisioned)?;
        for upload in &create.upload {
            let (local, destination) =
                upload.split_once(':').map_or((upload.as_str(), None), |(local, to)| (local, Some(to)));
            self.upload(&name, local.as_ref(), destination)?;
        }
        create.output.inspect(|_| println!("{:#}", json!(record)));
        Ok(())
    }

    fn list(&self, list: List) -> Result<()> {
        let (old, new) = ((list.limit, list.offset), (list.page_size, list.page_token));
        let ((size, start), other) = if self.behaviour.modern { (new, old) } else { (old, new) };
        ensure!(other == (None, None), "those paging flags belong to another version");
        let all: Vec<Record> = self.ask(Operation::List { selector: list.selector })?;
        let start = start.unwrap_or(0).min(all.len());
        let end = all.len().min(start + size.unwrap_or(100).min(1000));
        let (page, token) = (&all[start..end], if end < all.len() { end.to_string() } else { String::new() });
        match list.output {
            Some(Format::Json) if self.behaviour.modern => {
                println!("{:#}", json!({ "sandboxes": page, "next_page_token": token }))
            }
            Some(Format::Json) => println!("{:#}", json!(page)),
            None if list.names => page.iter().for_each(|record| println!("{}", record.name)),
            None if page.is_empty() => println!("No sandboxes found."),
            None => {
                let width = page.iter().map(|record| record.name.len()).fold(4, usize::max);
                println!("{:width$}  {:19}  PHASE", "NAME", "CREATED");
                page.iter()
                    .for_each(|record| println!("{:width$}  {}  {:?}", record.name, record.created_at, record.phase));
            }
        }
        Ok(())
    }

    fn delete(&self, name: &str) -> Result<()> {
        match (self.on(name, Action::Delete)?, self.behaviour.modern) {
            (Deletion::Accepted, true) => {
                println!("{} Sandbox {name} deletion accepted; cleanup is pending", self.tick())
            }
            (Deletion::Accepted, false) => println!("{} Deleted sandbox {name}", self.tick()),
            (_, true) => println!("{} Sandbox {name} already deleted", self.tick()),
            (_, false) => println!("{} Sandbox {name} not found", self.styled("\x1b[33m", "!", "\x1b[39m")),
        }
        Ok(())
    }

    fn tick(&self) -> String {
        self.styled("\x1b[1m\x1b[32m", "✓", "\x1b[39m\x1b[0m")
    }

    /// 0.0.111 prints colours even into a pipe.
    fn styled(&self, on: &str, text: &str, off: &str) -> String {
        if self.behaviour.modern { text.into() } else { [on, text, off].concat() }
    }
}

fn pairs(what: &str, pairs: &[String]) -> Result<BTreeMap<String, String>> {
    let split = |pair: &String| {
        let (key, value) =
            pair.split_once('=').with_context(|| format!("invalid {what} format '{pair}', expected key=value"))?;
        Ok((key.into(), value.into()))
    };
    pairs.iter().map(split).collect()
}
