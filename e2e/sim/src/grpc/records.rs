//! Converts between the simulator's records and their messages.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::messages::{
    self, CreateSandboxRequest, DeleteResponse, DeleteSecretResponse, Metadata, PodTemplate, SandboxSpec, Seconds,
};
use crate::Behaviour;
use crate::protocol::{Asset, Deletion, Phase, Provider, Record, Spec, Workspace, WorkspaceStatus, timestamp};

const ACTIVE: i32 = 1;
const TERMINATING: i32 = 2;

const COMPLETED: i32 = 1;
const ACCEPTED: i32 = 2;
const ALREADY_ABSENT: i32 = 3;

impl Metadata {
    /// Sets the time in the field of each version. An SDK skips the field that it does not know.
    fn created(self, timestamp: &str) -> Self {
        let time = humantime::parse_rfc3339_weak(timestamp).unwrap_or(UNIX_EPOCH);
        let seconds = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        Self { created_at_ms: seconds * 1000, created_time: Some(Seconds { seconds }), ..self }
    }

    fn created_at(&self) -> String {
        timestamp(UNIX_EPOCH + Duration::from_millis(self.created_at_ms))
    }
}

impl From<Spec> for CreateSandboxRequest {
    fn from(Spec { name, labels, env, image, command, providers, policy }: Spec) -> Self {
        let template = image.map(|image| PodTemplate { image });
        let policy_json = policy.as_ref().map(Value::to_string);
        Self { name, labels, spec: SandboxSpec { environment: env, template, providers, command, policy_json } }
    }
}

impl TryFrom<CreateSandboxRequest> for Spec {
    type Error = anyhow::Error;

    fn try_from(CreateSandboxRequest { spec, name, labels }: CreateSandboxRequest) -> Result<Self> {
        Ok(Self {
            name,
            labels,
            env: spec.environment,
            image: spec.template.map(|template| template.image).filter(|image| !image.is_empty()),
            command: spec.command,
            providers: spec.providers,
            policy: spec.policy_json.as_deref().map(serde_json::from_str).transpose()?,
        })
    }
}

impl From<Record> for messages::Sandbox {
    fn from(record: Record) -> Self {
        let Record { id, name, labels, resource_version, workspace, .. } = record;
        let metadata = Metadata { id, name, labels, resource_version, workspace, ..Metadata::default() };
        let status = messages::SandboxStatus {
            phase: record.phase.into(),
            current_policy_version: record.current_policy_version,
            provisioning_json: record.provisioning.to_string(),
            admission: record.configuration_admission,
        };
        Self { metadata: metadata.created(&record.created_at), status }
    }
}

impl TryFrom<messages::Sandbox> for Record {
    type Error = anyhow::Error;

    fn try_from(messages::Sandbox { metadata, status }: messages::Sandbox) -> Result<Self> {
        Ok(Self {
            annotations: BTreeMap::new(),
            configuration_admission: status.admission,
            created_at: metadata.created_at(),
            current_policy_version: status.current_policy_version,
            id: metadata.id,
            labels: metadata.labels,
            name: metadata.name,
            phase: Phase::try_from(status.phase)?,
            provisioning: serde_json::from_str(&status.provisioning_json).context("the gateway is not a simulator")?,
            resource_version: metadata.resource_version,
            workspace: metadata.workspace,
        })
    }
}

impl From<Workspace> for messages::Workspace {
    fn from(Workspace { created_at, id, labels, name, resource_version, status }: Workspace) -> Self {
        let metadata = Metadata { id, name, labels, resource_version, ..Metadata::default() };
        let phase = match status {
            WorkspaceStatus::Active => ACTIVE,
            WorkspaceStatus::Terminating => TERMINATING,
        };
        Self { metadata: metadata.created(&created_at), status: messages::WorkspaceStatus { phase } }
    }
}

impl From<messages::Workspace> for Workspace {
    fn from(messages::Workspace { metadata, status }: messages::Workspace) -> Self {
        Self {
            created_at: metadata.created_at(),
            id: metadata.id,
            labels: metadata.labels,
            name: metadata.name,
            resource_version: metadata.resource_version,
            status: if status.phase == TERMINATING { WorkspaceStatus::Terminating } else { WorkspaceStatus::Active },
        }
    }
}

impl From<Provider> for messages::Provider {
    fn from(provider: Provider) -> Self {
        let Provider { id, name, resource_version, workspace, .. } = provider;
        let redacted = |keys: Vec<String>| keys.into_iter().map(|key| (key, "REDACTED".into())).collect();
        Self {
            metadata: Metadata { id, name, resource_version, workspace, ..Metadata::default() },
            kind: provider.r#type,
            credentials: redacted(provider.credential_keys),
            config: redacted(provider.config_keys),
        }
    }
}

impl From<messages::Provider> for Provider {
    fn from(messages::Provider { metadata, kind, credentials, config }: messages::Provider) -> Self {
        Self {
            config_keys: config.into_keys().collect(),
            credential_keys: credentials.into_keys().collect(),
            id: metadata.id,
            name: metadata.name,
            resource_version: metadata.resource_version,
            r#type: kind,
            workspace: metadata.workspace,
        }
    }
}

impl From<Asset> for Metadata {
    fn from(Asset { id, name, workspace, labels, created_at, .. }: Asset) -> Self {
        Self { id, name, workspace, labels, resource_version: 1, ..Self::default() }.created(&created_at)
    }
}

impl messages::Profile {
    pub(crate) fn of(document: &Value) -> Result<Self> {
        let id = document["id"].as_str().context("missing field `id`")?;
        Ok(Self { id: id.into(), document_json: Some(document.to_string()), ..Self::default() })
    }

    /// Of a profile that an SDK sends, the simulator keeps only the id.
    pub(crate) fn document(&self) -> Result<Value> {
        match &self.document_json {
            Some(document) => Ok(serde_json::from_str(document)?),
            None => Ok(json!({ "id": self.id })),
        }
    }
}

impl From<DeleteSecretResponse> for DeleteResponse {
    fn from(DeleteSecretResponse { outcome }: DeleteSecretResponse) -> Self {
        Self { outcome, ..Self::default() }
    }
}

impl DeleteResponse {
    pub(crate) fn of(deletion: Deletion, behaviour: &Behaviour) -> Self {
        let (outcome, sandbox_id) = match deletion {
            Deletion::Completed => (COMPLETED, String::new()),
            Deletion::Accepted { id } => (ACCEPTED, id),
            Deletion::NothingDeleted => (ALREADY_ABSENT, String::new()),
        };
        if behaviour.modern {
            Self { deleted: false, outcome, sandbox_id }
        } else {
            Self { deleted: outcome != ALREADY_ABSENT, ..Self::default() }
        }
    }

    pub(crate) fn has_deleted(&self) -> bool {
        self.deleted || matches!(self.outcome, COMPLETED | ACCEPTED)
    }
}
