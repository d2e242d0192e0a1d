//! Answers each of the CLI's requests.

use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Gateway, Sandbox, validate};
use crate::policy::Policy;
use crate::protocol::{Action, Deletion, Location, Operation, Request, Status};
use crate::server::NODE_FILE;
use crate::{Behaviour, Ready};

impl Gateway {
    pub(super) async fn handle(self: &Arc<Self>, request: Request) -> Result<Value> {
        let Request { behaviour, workspace, operation } = request;
        let workspace = if workspace.is_empty() { "default".into() } else { workspace };
        let namespace = &behaviour.namespace;
        if !matches!(operation, Operation::Workspace(_)) {
            self.store().catalog.workspace(namespace, &workspace)?;
        }
        match operation {
            Operation::Workspace(operation) => self.on_workspace(&behaviour, operation).await,
            Operation::Provider(operation) => self.store().on_provider(&behaviour, &workspace, operation),
            Operation::Profile { global, operation } => {
                self.store().catalog.on_profile(&behaviour, (!global).then_some(&workspace), operation)
            }
            Operation::Create(spec) => Ok(json!(self.create(behaviour, workspace, spec).await?.record())),
            Operation::List { selector, all_workspaces } => {
                let selected = validate::selector(&selector)?;
                let mut found = self.store().sandboxes_of(namespace);
                found.retain(|sandbox| all_workspaces || sandbox.workspace == workspace);
                found.retain(|sandbox| selected(&sandbox.spec.labels));
                Ok(found.iter().map(|sandbox| json!(sandbox.record())).collect())
            }
            Operation::On { name, action } => {
                let found = self.store().find(namespace, &workspace, &name);
                match (found, action) {
                    (Some(sandbox), action) => self.act(&sandbox, action, &behaviour).await,
                    (None, Action::Delete) if behaviour.modern => Ok(json!(Deletion::AlreadyAbsent)),
                    (None, _) => Err(Status::NotFound.error("sandbox not found")),
                }
            }
        }
    }

    async fn act(&self, sandbox: &Sandbox, action: Action, behaviour: &Behaviour) -> Result<Value> {
        match action {
            Action::Get => {}
            Action::AwaitProvisioned(limit) => sandbox.await_provisioned(limit).await?,
            Action::Stop => self.stop(sandbox).await?,
            Action::Start => self.start(sandbox).await?,
            Action::Delete => return Ok(json!(self.delete(sandbox, behaviour).await?)),
            Action::SetPolicy(document) => {
                let Policy { version, document: old } = Policy::of(&sandbox.files)?;
                if document != old {
                    sandbox.set_policy(&Policy { version: version + 1, document })?;
                }
            }
            Action::Locate => {
                return Ok(json!(Location {
                    record: sandbox.record(),
                    files: sandbox.files.clone(),
                    pod: (sandbox.namespace.clone(), sandbox.resource.clone()),
                    node: Ready::read_file(&self.scratch.join(NODE_FILE)),
                }));
            }
        }
        Ok(json!(sandbox.record()))
    }
}
