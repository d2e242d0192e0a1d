//! The methods that the gateway serves, and where each request has its workspace.

use anyhow::Result;
use prost::Message;
use serde::Deserialize;

use super::Fields;
use super::messages::{Empty, WorkspaceSelector};
use crate::Behaviour;

/// Each variant has the name of its method.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub(crate) enum Method {
    Health,
    CreateSandbox,
    GetSandbox,
    ListSandboxes,
    StopSandbox,
    StartSandbox,
    DeleteSandbox,
    ExecSandbox,
    CreateWorkspace,
    GetWorkspace,
    ListWorkspaces,
    DeleteWorkspace,
    CreateProvider,
    GetProvider,
    ListProviders,
    DeleteProvider,
    ImportProviderProfiles,
    GetProviderProfile,
    ListProviderProfiles,
    DeleteProviderProfile,
    CreateSandboxTemplate,
    GetSandboxTemplate,
    DeleteSandboxTemplate,
    CreateSecret,
    GetSecret,
    DeleteSecret,
    // The rest belong to the simulator's own service.
    Locate,
    AwaitProvisioned,
    SetPolicy,
}

/// The workspaces that a request is about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    /// For a provider profile this means a global one. For all else it means the default workspace.
    Unset,
    Workspace(String),
    AllWorkspaces,
}

impl Method {
    pub(crate) fn path(self) -> String {
        match self {
            Self::Locate | Self::AwaitProvisioned | Self::SetPolicy => format!("/sandbox_sim.Simulator/{self:?}"),
            _ => format!("/openshell.v1.OpenShell/{self:?}"),
        }
    }

    /// The method at `path`, if the version has it.
    pub(crate) fn at(path: &str, behaviour: &Behaviour) -> Option<Self> {
        let method: Self = serde_json::from_value(path.rsplit('/').next()?.into()).ok()?;
        let is_modern = method.is_about_secret()
            || matches!(method, Self::CreateSandboxTemplate | Self::GetSandboxTemplate | Self::DeleteSandboxTemplate);
        (method.path() == path && (behaviour.modern || !is_modern)).then_some(method)
    }

    fn is_about_secret(self) -> bool {
        matches!(self, Self::CreateSecret | Self::GetSecret | Self::DeleteSecret)
    }

    /// Where a request about one thing has that thing's name, or a profile's id.
    pub(crate) fn name_field(self) -> u32 {
        if self.is_about_secret() { 2 } else { 1 }
    }

    /// The field is the workspace's name in 0.0, and a [`WorkspaceSelector`] in 0.1.
    fn workspace_field(self, behaviour: &Behaviour) -> Option<u32> {
        match self {
            Self::Health
            | Self::CreateWorkspace
            | Self::GetWorkspace
            | Self::ListWorkspaces
            | Self::DeleteWorkspace => None,
            Self::CreateSandbox if behaviour.modern => Some(7),
            Self::CreateSandbox => Some(5),
            Self::ExecSandbox => behaviour.modern.then_some(12),
            Self::ListSandboxes => Some(4),
            Self::ListProviders | Self::ListProviderProfiles => Some(3),
            Self::DeleteProvider if behaviour.modern => Some(3),
            _ if self.is_about_secret() => Some(1),
            _ => Some(2),
        }
    }

    /// Only 0.0 has this flag. In 0.1 it is part of the selector.
    fn all_workspaces_field(self) -> Option<u32> {
        match self {
            Self::ListSandboxes => Some(5),
            Self::ListProviders => Some(4),
            _ => None,
        }
    }

    /// Only 0.1 has this flag, which lets a delete succeed if there is nothing to delete.
    pub(crate) fn allow_missing_field(self, behaviour: &Behaviour) -> Option<u32> {
        match self {
            _ if !behaviour.modern => None,
            Self::DeleteWorkspace => Some(2),
            Self::DeleteSandbox | Self::DeleteProviderProfile | Self::DeleteSandboxTemplate | Self::DeleteSecret => {
                Some(3)
            }
            Self::DeleteProvider => Some(4),
            _ => None,
        }
    }

    pub(crate) fn write_scope(self, behaviour: &Behaviour, scope: Scope) -> Fields {
        let mut fields = Fields::default();
        let Some(field) = self.workspace_field(behaviour) else { return fields };
        match scope {
            Scope::Unset => {}
            Scope::Workspace(workspace) if behaviour.modern => {
                fields.set_bytes(field, WorkspaceSelector { workspace, all_workspaces: None }.encode_to_vec());
            }
            Scope::Workspace(workspace) => fields.set_bytes(field, workspace),
            Scope::AllWorkspaces if behaviour.modern => {
                let selector = WorkspaceSelector { workspace: String::new(), all_workspaces: Some(Empty {}) };
                fields.set_bytes(field, selector.encode_to_vec());
            }
            Scope::AllWorkspaces => {
                if let Some(flag) = self.all_workspaces_field() {
                    fields.set_number(flag, 1);
                }
            }
        }
        fields
    }

    pub(crate) fn read_scope(self, behaviour: &Behaviour, fields: &Fields) -> Result<Scope> {
        let Some(field) = self.workspace_field(behaviour) else { return Ok(Scope::Unset) };
        let selector = if behaviour.modern {
            WorkspaceSelector::decode(fields.bytes(field))?
        } else {
            let is_all = self.all_workspaces_field().is_some_and(|flag| fields.number(flag) != 0);
            WorkspaceSelector { workspace: fields.text(field)?.into(), all_workspaces: is_all.then_some(Empty {}) }
        };
        Ok(match selector {
            WorkspaceSelector { all_workspaces: Some(_), .. } => Scope::AllWorkspaces,
            WorkspaceSelector { workspace, .. } if workspace.is_empty() => Scope::Unset,
            WorkspaceSelector { workspace, .. } => Scope::Workspace(workspace),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_version_has_the_workspace_where_its_sdk_puts_it() {
        let team = || Scope::Workspace("t".into());
        let cases: [(Method, bool, Scope, &[u8]); 6] = [
            (Method::CreateSandbox, false, team(), b"\x2a\x01t"),
            (Method::CreateSandbox, true, team(), b"\x3a\x03\x0a\x01t"),
            (Method::DeleteProvider, false, team(), b"\x12\x01t"),
            (Method::DeleteProvider, true, team(), b"\x1a\x03\x0a\x01t"),
            (Method::ListSandboxes, false, Scope::AllWorkspaces, b"\x28\x01"),
            (Method::ListSandboxes, true, Scope::AllWorkspaces, b"\x22\x02\x12\x00"),
        ];
        for (method, modern, scope, expected) in cases {
            let behaviour = Behaviour { modern, ..Behaviour::default() };
            let mut written = Vec::new();
            method.write_scope(&behaviour, scope.clone()).encode(&mut written);
            assert_eq!(written, expected, "{method:?}");
            assert_eq!(method.read_scope(&behaviour, &Fields::decode(expected).unwrap()).unwrap(), scope);
        }
    }

    #[test]
    fn a_method_is_found_only_in_its_own_service_and_version() {
        let at = |path, modern| Method::at(path, &Behaviour { modern, ..Behaviour::default() });
        assert_eq!(at("/openshell.v1.OpenShell/GetSecret", true), Some(Method::GetSecret));
        assert_eq!(at("/openshell.v1.OpenShell/GetSecret", false), None);
        assert_eq!(at("/openshell.v1.OpenShell/Locate", true), None);
    }
}
