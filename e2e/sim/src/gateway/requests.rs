//! Answers each method.

use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;

use super::call::{Call, reply};
use super::{Gateway, Sandbox, validate};
use crate::Ready;
use crate::grpc::messages::{
    self, CreateSandboxRequest, HealthResponse, ListRequest, One, SandboxResponse, SimulatorRequest, SimulatorResponse,
};
use crate::grpc::{Body, Method, Status};
use crate::policy::Policy;
use crate::protocol::{AssetKind, Location, Provider, Workspace};
use crate::server::NODE_FILE;

const HEALTHY: i32 = 1;

impl Gateway {
    pub(super) async fn handle(self: &Arc<Self>, call: &Call<'_>) -> Result<Body> {
        let (behaviour, namespace, workspace) = (&call.behaviour, call.namespace(), call.workspace());
        self.store().catalog.workspace(namespace, workspace)?;
        match call.method {
            Method::Health => Ok(reply(HealthResponse { status: HEALTHY, version: behaviour.version().into() })),

            Method::CreateSandbox => {
                let spec = call.request::<CreateSandboxRequest>()?.try_into()?;
                sandbox_reply(&*self.create(behaviour.clone(), workspace.into(), spec).await?)
            }
            Method::GetSandbox => sandbox_reply(&*self.named(call)?),
            Method::ListSandboxes => {
                let selector = call.request::<ListRequest>()?.label_selector;
                let selected = validate::selector(&selector)?;
                let mut found = self.store().sandboxes_of(namespace);
                found.retain(|sandbox| call.covers(&sandbox.workspace) && selected(&sandbox.spec.labels));
                call.page(found.iter().map(|sandbox| messages::Sandbox::from(sandbox.record())))
            }
            Method::StopSandbox => {
                let sandbox = self.named(call)?;
                self.stop(&sandbox).await?;
                sandbox_reply(&sandbox)
            }
            Method::StartSandbox => {
                let sandbox = self.named(call)?;
                self.start(&sandbox).await?;
                sandbox_reply(&sandbox)
            }
            Method::DeleteSandbox => call.deleted(async { self.delete(&*self.named(call)?, behaviour).await }.await),
            Method::ExecSandbox => self.exec(call).await,

            Method::CreateWorkspace => {
                self.store().catalog.create_workspace(namespace, call.request()?).map(workspace_reply)
            }
            Method::GetWorkspace => match self.store().catalog.workspace(namespace, call.name()?) {
                Ok(found) => Ok(workspace_reply(found.clone())),
                Err(_) => Err(Status::NotFound.error("workspace not found")),
            },
            Method::ListWorkspaces => {
                let selector = call.request::<ListRequest>()?.label_selector;
                let selected = validate::selector(&selector)?;
                let all = self.store().catalog.workspaces(namespace).into_iter();
                call.page(all.filter(|found| selected(&found.labels)).map(messages::Workspace::from))
            }
            Method::DeleteWorkspace => call.deleted(self.delete_workspace(behaviour, call.name()?).await),

            Method::CreateProvider => {
                let provider = call.request::<One<messages::Provider>>()?.item;
                self.store().catalog.create_provider(behaviour, workspace, provider).map(provider_reply)
            }
            Method::GetProvider => match self.store().catalog.provider(namespace, workspace, call.name()?) {
                Some(found) => Ok(provider_reply(found.clone())),
                None => Err(Status::NotFound.error("provider not found")),
            },
            Method::ListProviders => {
                let all = self.store().catalog.providers(namespace).into_iter();
                call.page(all.filter(|found| call.covers(&found.workspace)).map(messages::Provider::from))
            }
            Method::DeleteProvider => call.deleted(self.store().delete_provider(behaviour, workspace, call.name()?)),

            Method::ImportProviderProfiles => {
                let (scope, request) = (call.named_workspace(), call.request()?);
                let catalog = &mut self.store().catalog;
                catalog.change_profiles(namespace, |profiles| profiles.import(behaviour, scope, request)).map(reply)
            }
            Method::GetProviderProfile => {
                let item =
                    self.store().catalog.profiles(namespace).get(behaviour, call.named_workspace(), call.name()?)?;
                Ok(reply(One { item }))
            }
            Method::ListProviderProfiles => {
                call.page(self.store().catalog.profiles(namespace).list(call.named_workspace())?)
            }
            Method::DeleteProviderProfile => {
                let (scope, id) = (call.named_workspace(), call.name()?);
                call.deleted(self.store().catalog.change_profiles(namespace, |profiles| profiles.delete(scope, id)))
            }

            Method::CreateSandboxTemplate => self.create_asset(AssetKind::Template, call),
            Method::GetSandboxTemplate => self.get_asset(AssetKind::Template, call),
            Method::DeleteSandboxTemplate => self.delete_asset(AssetKind::Template, call),
            Method::CreateSecret => self.create_asset(AssetKind::Secret, call),
            Method::GetSecret => self.get_asset(AssetKind::Secret, call),
            Method::DeleteSecret => self.delete_asset(AssetKind::Secret, call),

            Method::Locate => json_reply(self.locate(&*self.named(call)?)),
            Method::AwaitProvisioned => {
                let sandbox = self.named(call)?;
                sandbox
                    .await_provisioned(serde_json::from_str(&call.request::<SimulatorRequest>()?.argument_json)?)
                    .await?;
                json_reply(sandbox.record())
            }
            Method::SetPolicy => {
                let sandbox = self.named(call)?;
                let document: serde_json::Value =
                    serde_json::from_str(&call.request::<SimulatorRequest>()?.argument_json)?;
                let current = Policy::of(&sandbox.files)?;
                if current.document != document {
                    sandbox.set_policy(&Policy { version: current.version + 1, document })?;
                }
                json_reply(())
            }
        }
    }

    /// The sandbox that `call` names.
    pub(super) fn named(&self, call: &Call) -> Result<Arc<Sandbox>> {
        let found = self.store().find(call.namespace(), call.workspace(), call.name()?);
        found.ok_or_else(|| Status::NotFound.error("sandbox not found"))
    }

    pub(super) fn locate(&self, sandbox: &Sandbox) -> Location {
        Location {
            record: sandbox.record(),
            files: sandbox.files.clone(),
            pod: (sandbox.namespace.clone(), sandbox.resource.clone()),
            node: Ready::read_file(&self.scratch.join(NODE_FILE)),
        }
    }
}

fn sandbox_reply(sandbox: &Sandbox) -> Result<Body> {
    Ok(reply(SandboxResponse { sandbox: sandbox.record().into(), files_json: serde_json::to_string(&sandbox.files)? }))
}

fn workspace_reply(workspace: Workspace) -> Body {
    reply(One { item: messages::Workspace::from(workspace) })
}

fn provider_reply(provider: Provider) -> Body {
    reply(One { item: messages::Provider::from(provider) })
}

fn json_reply(answer: impl Serialize) -> Result<Body> {
    Ok(reply(SimulatorResponse { json: serde_json::to_string(&answer)? }))
}
