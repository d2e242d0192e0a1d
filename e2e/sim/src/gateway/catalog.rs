//! The gateway's workspaces and providers.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::profiles::Profiles;
use super::{Gateway, Store, validate};
use crate::Behaviour;
use crate::credential::Credential;
use crate::grpc::Status;
use crate::grpc::messages::{self, CreateWorkspaceRequest};
use crate::protocol::{Asset, AssetKind, Deletion, Labels, Provider, Variables, Workspace, WorkspaceStatus, timestamp};
use crate::scratch::{Scratch, load, save};

pub(super) struct Catalog {
    file: PathBuf,
    /// By the gateway's namespace.
    gateways: BTreeMap<String, Entries>,
}

/// The lists are oldest first.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Entries {
    workspaces: Vec<Workspace>,
    providers: Vec<Provider>,
    profiles: Profiles,
    assets: Vec<Asset>,
    /// The values of each provider's credentials, by its id.
    values: BTreeMap<String, Variables>,
}

impl Catalog {
    pub(super) fn load(scratch: &Scratch) -> Result<Self> {
        let file = scratch.join("catalog.json");
        Ok(Self { gateways: load(&file)?.unwrap_or_default(), file })
    }

    pub(super) fn save(&self) -> Result<()> {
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

    pub(super) fn workspaces(&mut self, namespace: &str) -> Vec<Workspace> {
        self.of(namespace).workspaces.clone()
    }

    pub(super) fn providers(&mut self, namespace: &str) -> Vec<Provider> {
        self.of(namespace).providers.clone()
    }

    /// Whoever changes these must then call [`Self::save`].
    pub(super) fn assets(&mut self, namespace: &str) -> &mut Vec<Asset> {
        &mut self.of(namespace).assets
    }

    pub(super) fn profiles(&mut self, namespace: &str) -> &Profiles {
        &self.of(namespace).profiles
    }

    pub(super) fn change_profiles<T>(
        &mut self,
        namespace: &str,
        change: impl FnOnce(&mut Profiles) -> Result<T>,
    ) -> Result<T> {
        let answer = change(&mut self.of(namespace).profiles)?;
        self.save().map(|()| answer)
    }

    pub(super) fn create_workspace(&mut self, namespace: &str, request: CreateWorkspaceRequest) -> Result<Workspace> {
        let CreateWorkspaceRequest { name, labels } = request;
        validate::name("workspace name", &name)?;
        labels.iter().try_for_each(|(key, value)| validate::label(key, value))?;
        if self.workspace(namespace, &name).is_ok() {
            return Err(Status::AlreadyExists.error("workspace already exists"));
        }
        let workspace = new_workspace(&name, labels);
        self.of(namespace).workspaces.push(workspace.clone());
        self.save().map(|()| workspace)
    }

    pub(super) fn create_provider(
        &mut self,
        behaviour: &Behaviour,
        workspace: &str,
        request: messages::Provider,
    ) -> Result<Provider> {
        let namespace = &behaviour.namespace;
        self.profiles(namespace).of_type(behaviour, workspace, &request.kind)?;
        self.check_active(namespace, workspace)?;
        if self.provider(namespace, workspace, &request.metadata.name).is_some() {
            return Err(Status::AlreadyExists.error("provider already exists"));
        }
        let id = uuid::Uuid::new_v4().to_string();
        self.of(namespace).values.insert(id.clone(), request.credentials.clone());
        let provider = Provider { id, resource_version: 1, workspace: workspace.into(), ..request.into() };
        self.of(namespace).providers.push(provider.clone());
        self.save().map(|()| provider)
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
    pub(super) async fn delete_workspace(&self, behaviour: &Behaviour, name: &str) -> Result<Deletion> {
        let namespace = &behaviour.namespace;
        self.store().begin_deleting_workspace(namespace, name)?;
        if behaviour.managed {
            self.delete_managed_namespace(behaviour, name).await?;
        }
        let catalog = &mut self.store().catalog;
        catalog.of(namespace).workspaces.retain(|workspace| workspace.name != name);
        catalog.save().map(|()| Deletion::Completed)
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
            contents.push("sandbox".into());
        }
        if self.catalog.of(namespace).providers.iter().any(|provider| provider.workspace == name) {
            contents.push("provider".into());
        }
        if self.catalog.of(namespace).profiles.any_in(name) {
            contents.push("provider profile".into());
        }
        for kind in [AssetKind::Template, AssetKind::Secret] {
            if self.catalog.assets(namespace).iter().any(|asset| asset.kind == kind && asset.workspace == name) {
                contents.push(kind.to_string());
            }
        }
        if contents.is_empty() {
            return Ok(());
        }
        let contents = contents.join(", ");
        Err(Status::FailedPrecondition.error(format_args!("workspace '{name}' still contains resources: {contents}")))
    }

    pub(super) fn delete_provider(&mut self, behaviour: &Behaviour, workspace: &str, name: &str) -> Result<Deletion> {
        let namespace = &behaviour.namespace;
        let Some(Provider { id, .. }) = self.catalog.provider(namespace, workspace, name).cloned() else {
            if behaviour.modern {
                return Err(Status::NotFound.error("provider not found"));
            }
            return Ok(Deletion::NothingDeleted);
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
        self.catalog.save().map(|()| Deletion::Completed)
    }
}
