//! `openshell sandbox`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;

use super::arguments::{Create, Format, List, Page, SandboxVerb};
use super::client::{Client, reworded};
use super::{pairs, policy};
use crate::behaviour::variable;
use crate::grpc::messages::{self, CreateSandboxRequest, SandboxResponse};
use crate::grpc::{Method, Status};
use crate::policy::Policy;
use crate::protocol::{AssetKind, Record, Spec};
use crate::scratch::{Ending, SandboxFiles};

const NAME_TAKEN_HINT: &str =
    "\n\nhint: delete it first with: openshell sandbox delete <name>\n      or use a different name";

impl Client {
    pub(super) fn sandbox(&self, verb: SandboxVerb) -> Result<ExitCode> {
        let tick = self.style.tick();
        match verb {
            SandboxVerb::Exec(exec) => return self.exec(exec),
            SandboxVerb::Create(create) => self.create(create)?,
            SandboxVerb::Template(verb) => self.asset(AssetKind::Template, verb)?,
            SandboxVerb::List(list) => self.list(list)?,
            SandboxVerb::Get { name, output } => self.get(&name, output)?,
            SandboxVerb::Stop { name } => {
                self.on_sandbox(Method::StopSandbox, &name)?;
                println!("{tick} Stopped sandbox {name}");
            }
            SandboxVerb::Start { name } => {
                self.on_sandbox(Method::StartSandbox, &name)?;
                println!("{tick} Started sandbox {name}");
            }
            SandboxVerb::Delete { names } => self.delete_each("sandbox", &names, |name| self.delete(name))?,
            SandboxVerb::Connect { name } => return self.connect(&name),
            SandboxVerb::Upload { name, local, destination, .. } => {
                eprintln!("Uploading {} -> sandbox:{}", local.display(), destination.as_deref().unwrap_or("~"));
                self.upload(&name, &local, destination.as_deref())?;
                eprintln!("{tick} Upload complete");
            }
            SandboxVerb::Download { name, remote, destination } => {
                eprintln!("Downloading sandbox:{remote} -> {}", destination.display());
                self.download(&name, &remote, &destination)?;
                eprintln!("{tick} Download complete");
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    fn create(&self, create: Create) -> Result<()> {
        self.check_providers(&create.provider)?;
        let spec = Spec {
            name: create.name,
            labels: pairs("--label", &create.label)?,
            env: pairs("--env", &create.env)?,
            image: create.from,
            command: create.command,
            providers: create.provider,
            policy: create.policy.as_deref().map(policy::read).transpose()?,
        };
        let created = self.call::<SandboxResponse>(Method::CreateSandbox, CreateSandboxRequest::from(spec));
        let name =
            created.map_err(|error| reworded(error, Status::AlreadyExists, NAME_TAKEN_HINT))?.sandbox.metadata.name;
        match create.output {
            Format::Json => eprintln!("Provisioning sandbox (structured output on stdout)..."),
            Format::Table => {
                let (heading, elapsed) = (self.style.heading("Created sandbox:"), self.style.dim("[0.0s]"));
                println!("\n{heading} {}\n\n  {elapsed} Requesting compute...", self.style.bold(&name));
            }
        }
        let limit = variable("OPENSHELL_PROVISION_TIMEOUT").and_then(|seconds| seconds.parse().ok()).unwrap_or(300);
        let provisioned = self.ask_simulator(Method::AwaitProvisioned, &name, Duration::from_secs(limit));
        let uploaded = provisioned.and_then(|record: Record| {
            for upload in &create.upload {
                let (local, destination) =
                    upload.split_once(':').map_or((upload.as_str(), None), |(local, to)| (local, Some(to)));
                self.upload(&name, local.as_ref(), destination)?;
            }
            Ok(record)
        });
        if create.no_keep && create.output == Format::Table {
            let session = uploaded.and_then(|_| self.connect(&name));
            return session.and(self.delete(&name));
        }
        let record = uploaded?;
        if create.output == Format::Json {
            println!("{:#}", json!(record));
        }
        Ok(())
    }

    fn get(&self, name: &str, output: Format) -> Result<()> {
        let found = self.on_sandbox(Method::GetSandbox, name)?;
        let record = Record::try_from(found.sandbox)?;
        let files: SandboxFiles = serde_json::from_str(&found.files_json)?;
        if output == Format::Table {
            let phase = format!("{:?}", record.phase);
            self.style.print_fields("Sandbox:", &[("Id:", &record.id), ("Name:", name), ("Phase:", &phase)]);
            return Ok(());
        }
        let (mut details, policy) = (json!(record), Policy::of(&files)?);
        details["policy"] = policy.document;
        details["policy_source"] = "sandbox".into();
        details["revision"] = policy.version.into();
        if self.behaviour.modern {
            details["exit_code"] = match files.current_pod().map_or(Ok(None), |pod| pod.ending())? {
                Some(Ending::Exited(status)) => status.into(),
                _ => json!(null),
            };
        }
        println!("{details:#}");
        Ok(())
    }

    fn list(&self, list: List) -> Result<()> {
        let (old, new) = ((list.page.limit, list.page.offset), (list.page_size, list.page_token));
        let ((limit, offset), other) = if self.behaviour.modern { (new, old) } else { (old, new) };
        ensure!(other == (None, None), "those paging flags belong to another version");
        let all: Vec<messages::Sandbox> = self.list_all(Method::ListSandboxes, list.selector, list.all_workspaces)?;
        let all: Vec<Record> = all.into_iter().map(Record::try_from).collect::<Result<_>>()?;
        let page = Page { limit, offset, ..list.page }.of(&all);
        match list.page.output {
            Format::Json if self.behaviour.modern => {
                let end = offset.unwrap_or(0) + page.len();
                let token = if end < all.len() { end.to_string() } else { String::new() };
                println!("{:#}", json!({ "sandboxes": page, "next_page_token": token }));
            }
            Format::Json => println!("{:#}", json!(page)),
            Format::Table if list.names && list.all_workspaces => {
                page.iter().for_each(|record| println!("{}/{}", record.workspace, record.name));
            }
            Format::Table if list.names => page.iter().for_each(|record| println!("{}", record.name)),
            Format::Table if page.is_empty() => println!("No sandboxes found."),
            Format::Table => {
                let row = |found: &Record| [found.name.clone(), found.created_at.clone(), format!("{:?}", found.phase)];
                let rows = Vec::from_iter(page.iter().map(row));
                self.style.print_table([("NAME", 0), ("CREATED", 0), ("PHASE", 0)], &rows);
            }
        }
        Ok(())
    }

    fn delete(&self, name: &str) -> Result<()> {
        let tick = self.style.tick();
        match (self.delete_if_present(Method::DeleteSandbox, name)?, self.behaviour.modern) {
            (true, true) => println!("{tick} Sandbox {name} deletion accepted; cleanup is pending"),
            (true, false) => println!("{tick} Deleted sandbox {name}"),
            (false, true) => println!("{tick} Sandbox {name} already deleted"),
            (false, false) => println!("{} Sandbox {name} not found", self.style.warning()),
        }
        Ok(())
    }
}
