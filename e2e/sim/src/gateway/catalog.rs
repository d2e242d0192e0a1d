//! The gateway's workspaces and providers.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::profiles::Profiles;
use super::{Gateway, Store, validate};
use crate::Behaviour;
use crate::credential::Credential;
use crate::protocol::{
    Labels, ProfileOperation, Provider, ProviderOperation, Status, Variables, Workspace, WorkspaceOperation,
    WorkspaceStatus, timestamp,
};
use crate::scratch::{Scratch, load, save};

pub(super) struct Catalog {
    file: PathBuf,
    /// By the gateway's namespace.
    gateways: BTreeMap<String, Entries>,
}

/// Both lists are oldest first.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Entries {
    workspaces: Vec<Workspace>,
    providers: Vec<Provider>,
    profiles: Profiles,
    /// The values of each provider's credentials, by its id.
    values: BTreeMap<String, Variables>,
}

impl Catalog {
    pub(super) fn load(scratch: &Scratch) -> Result<Self> {
        let file = scratch.join("catalog.json");
        Ok(Self { gateways: load(&file)?.unwrap_or_default(), file })
    }

    fn save(&self) -> Result<()> {
        save(&self.file, &self.gateways)
    }

    fn of(&mut self, namespace: &str) -> &mut Entries {
        let fresh = || Entries { workspaces: vec![new_workspace("default", Labels::new())], ..Entries::default() };
        self.gateways.entry(namespace.into()).or_insert_with(fresh)
    }

    pub(super) fn workspace(&mut self, namespace: &str, name: &str) -> Result<&mut Workspace> {
        let found = self.of(namespace).workspaces.iter_mut().find(|workspace| workspace.name == name);
        found.ok_or_else(|| Status::NotFound.error(format_args!("workspace '{name}' not found")))
    }

    /// Fails unless something new can be made in the workspace.
    pub(super) fn check_active(&mut self, namespace: &str, name: &str) -> Result<()> {
        match self.workspace(namespace, name)?.status {
            WorkspaceStatus::Active => Ok(()),
            WorkspaceStatus::Terminating => {
                Err(Status::FailedPrecondition.error(format_args!("workspace '{name}' is being deleted")))
            }
        }
    }

    pub(super) fn provider(&mut self, namespace: &str, workspace: &str, name: &str) -> Option<&Provider> {
        self.of(namespace).providers.iter().find(|provider| provider.workspace == workspace && provider.name == name)
    }

    /// What the provider with this name gives a sandbox.
    pub(super) fn credentials(
        &mut self,
        behaviour: &Behaviour,
        workspace: &str,
        name: &str,
    ) -> Result<Vec<Credential>> {
        let Some(Provider { id, r#type, .. }) = self.provider(&behaviour.namespace, workspace, name).cloned() else {
            return Err(Status::FailedPrecondition.error(format_args!("provider '{name}' not found")));
        };
        let entries = self.of(&behaviour.namespace);
        let profile = entries.profiles.of_type(behaviour, workspace, &r#type)?;
        let values = entries.values.get(&id).cloned().unwrap_or_default();
        Ok(values.into_iter().map(|(key, value)| Credential { key, value, profile: profile.clone() }).collect())
    }

    /// `scope` is the workspace, or `None` for a global profile.
    pub(super) fn on_profile(
        &mut self,
        behaviour: &Behaviour,
        scope: Option<&str>,
        operation: ProfileOperation,
    ) -> Result<Value> {
        let answer = self.of(&behaviour.namespace).profiles.apply(behaviour, scope, operation)?;
        self.save().map(|()| answer)
    }
}

fn new_workspace(name: &str, labels: Labels) -> Workspace {
    Workspace {
        created_at: timestamp(SystemTime::now()),
        id: uuid::Uuid::new_v4().to_string(),
        labels,
        name: name.into(),
        resource_version: 1,
        status: WorkspaceStatus::Active,
    }
}

impl Gateway {
    pub(super) async fn on_workspace(&self, behaviour: &Behaviour, operation: WorkspaceOperation) -> Result<Value> {
        let namespace = &behaviour.namespace;
        match operation {
            WorkspaceOperation::Create { name, labels } => {
                validate::name("workspace name", &name)?;
                labels.iter().try_for_each(|(key, value)| validate::label(key, value))?;
                let catalog = &mut self.store().catalog;
                if catalog.workspace(namespace, &name).is_ok() {
                    return Err(Status::AlreadyExists.error("workspace already exists"));
                }
                catalog.of(namespace).workspaces.push(new_workspace(&name, labels));
                catalog.save().map(|()| Value::Null)
            }
            WorkspaceOperation::Get(name) => match self.store().catalog.workspace(namespace, &name) {
                Ok(workspace) => Ok(json!(workspace)),
                Err(_) => Err(Status::NotFound.error("workspace not found")),
            },
            WorkspaceOperation::List { selector } => {
                let (selected, catalog) = (validate::selector(&selector)?, &mut self.store().catalog);
                let all = catalog.of(namespace).workspaces.iter();
                Ok(all.filter(|workspace| selected(&workspace.labels)).map(|workspace| json!(workspace)).collect())
            }
            WorkspaceOperation::Delete(name) => {
                self.store().begin_deleting_workspace(namespace, &name)?;
                if behaviour.managed {
                    self.delete_managed_namespace(behaviour, &name).await?;
                }
                let catalog = &mut self.store().catalog;
                catalog.of(namespace).workspaces.retain(|workspace| workspace.name != name);
                catalog.save().map(|()| Value::Null)
            }
        }
    }
}

impl Store {
    /// Fails if the workspace is not empty. As on the real gateway, it stays `Terminating` even then.
    fn begin_deleting_workspace(&mut self, namespace: &str, name: &str) -> Result<()> {
        if name == "default" {
            return Err(Status::FailedPrecondition.error("the default workspace cannot be deleted"));
        }
        self.catalog.workspace(namespace, name)?.status = WorkspaceStatus::Terminating;
        self.catalog.save()?;

        let mut contents = Vec::new();
        if self.sandboxes_of(namespace).iter().any(|sandbox| sandbox.workspace == name) {
            contents.push("sandbox");
        }
        if self.catalog.of(namespace).providers.iter().any(|provider| provider.workspace == name) {
            contents.push("provider");
        }
        if self.catalog.of(namespace).profiles.any_in(name) {
            contents.push("provider profile");
        }
        if contents.is_empty() {
            return Ok(());
        }
        let contents = contents.join(", ");
        Err(Status::FailedPrecondition.error(format_args!("workspace '{name}' still contains resources: {contents}")))
    }

    pub(super) fn on_provider(
        &mut self,
        behaviour: &Behaviour,
        workspace: &str,
        operation: ProviderOperation,
    ) -> Result<Value> {
        let namespace = &behaviour.namespace;
        match operation {
            ProviderOperation::Create(provider, values) => {
                self.catalog.of(namespace).profiles.of_type(behaviour, workspace, &provider.r#type)?;
                self.catalog.check_active(namespace, workspace)?;
                if self.catalog.provider(namespace, workspace, &provider.name).is_some() {
                    return Err(Status::AlreadyExists.error("provider already exists"));
                }
                let id = uuid::Uuid::new_v4().to_string();
                self.catalog.of(namespace).values.insert(id.clone(), values);
                self.catalog.of(namespace).providers.push(Provider {
                    id,
                    resource_version: 1,
                    workspace: workspace.into(),
                    ..provider
                });
                self.catalog.save().map(|()| Value::Null)
            }
            ProviderOperation::Get(name) => match self.catalog.provider(namespace, workspace, &name) {
                Some(provider) => Ok(json!(provider)),
                None => Err(Status::NotFound.error("provider not found")),
            },
            ProviderOperation::List { all_workspaces } => {
                let all = self.catalog.of(namespace).providers.iter();
                Ok(all
                    .filter(|found| all_workspaces || found.workspace == workspace)
                    .map(|found| json!(found))
                    .collect())
            }
            ProviderOperation::Delete(name) => self.delete_provider(namespace, workspace, &name).map(Value::Bool),
        }
    }

    /// Says whether there was such a provider.
    fn delete_provider(&mut self, namespace: &str, workspace: &str, name: &str) -> Result<bool> {
        let Some(Provider { id, .. }) = self.catalog.provider(namespace, workspace, name).cloned() else {
            return Ok(false);
        };
        let mut users = self.sandboxes_of(namespace);
        users
            .retain(|sandbox| sandbox.workspace == workspace && sandbox.spec.providers.iter().any(|used| used == name));
        if !users.is_empty() {
            let users = Vec::from_iter(users.iter().map(|sandbox| sandbox.name.as_str())).join(", ");
            let message = format!("provider '{name}' is attached to sandbox(es): {users}");
            return Err(Status::FailedPrecondition.error(message));
        }
        let entries = self.catalog.of(namespace);
        entries.providers.retain(|provider| provider.id != id);
        entries.values.remove(&id);
        self.catalog.save().map(|()| true)
    }
}
