//! The parts of the gateway's messages that the simulator reads or writes.
//!
//! A request's workspace is not here, because its field depends on the method and the version: see [`super::Method`].

use std::collections::BTreeMap;
use std::fmt::Debug;

use prost::Message;

#[derive(Message)]
pub(crate) struct Empty {}

/// Any message whose first field is all that matters, such as the reply to a get.
#[derive(Message)]
pub(crate) struct One<M: Message + Debug + Default> {
    #[prost(message, required, tag = "1")]
    pub(crate) item: M,
}

/// The reply to a list.
#[derive(Message)]
pub(crate) struct Page<M: Message + Debug + Default> {
    #[prost(message, repeated, tag = "1")]
    pub(crate) items: Vec<M>,
    /// Only 0.1 has it.
    #[prost(string, tag = "2")]
    pub(crate) next_page_token: String,
}

/// A request about one thing. The name of a provider profile is its id.
#[derive(Message)]
pub(crate) struct Named {
    #[prost(string, tag = "1")]
    pub(crate) name: String,
}

/// Only sandboxes and workspaces have their selector in this field.
#[derive(Message)]
pub(crate) struct ListRequest {
    #[prost(uint32, tag = "1")]
    pub(crate) page_size: u32,
    #[prost(string, tag = "3")]
    pub(crate) label_selector: String,
}

#[derive(Message)]
pub(crate) struct WorkspaceSelector {
    #[prost(string, tag = "1")]
    pub(crate) workspace: String,
    #[prost(message, optional, tag = "2")]
    pub(crate) all_workspaces: Option<Empty>,
}

/// A timestamp or a duration, without its fraction.
#[derive(Message)]
pub(crate) struct Seconds {
    #[prost(uint64, tag = "1")]
    pub(crate) seconds: u64,
}

#[derive(Message)]
pub(crate) struct HealthResponse {
    #[prost(int32, tag = "1")]
    pub(crate) status: i32,
    #[prost(string, tag = "2")]
    pub(crate) version: String,
}

#[derive(Message)]
pub(crate) struct Metadata {
    #[prost(string, tag = "1")]
    pub(crate) id: String,
    #[prost(string, tag = "2")]
    pub(crate) name: String,
    /// 0.1 has `created_time` instead.
    #[prost(uint64, tag = "3")]
    pub(crate) created_at_ms: u64,
    #[prost(btree_map = "string, string", tag = "4")]
    pub(crate) labels: BTreeMap<String, String>,
    #[prost(uint64, tag = "5")]
    pub(crate) resource_version: u64,
    #[prost(string, tag = "7")]
    pub(crate) workspace: String,
    #[prost(message, optional, tag = "103")]
    pub(crate) created_time: Option<Seconds>,
}

#[derive(Message)]
pub(crate) struct DeleteResponse {
    /// 0.1 has the other two fields instead.
    #[prost(bool, tag = "1")]
    pub(crate) deleted: bool,
    #[prost(int32, tag = "2")]
    pub(crate) outcome: i32,
    #[prost(string, tag = "3")]
    pub(crate) sandbox_id: String,
}

#[derive(Message)]
pub(crate) struct CreateSandboxRequest {
    #[prost(message, required, tag = "1")]
    pub(crate) spec: SandboxSpec,
    #[prost(string, optional, tag = "2")]
    pub(crate) name: Option<String>,
    #[prost(btree_map = "string, string", tag = "3")]
    pub(crate) labels: BTreeMap<String, String>,
}

#[derive(Message)]
pub(crate) struct SandboxSpec {
    #[prost(btree_map = "string, string", tag = "5")]
    pub(crate) environment: BTreeMap<String, String>,
    #[prost(message, optional, tag = "6")]
    pub(crate) template: Option<PodTemplate>,
    #[prost(string, repeated, tag = "8")]
    pub(crate) providers: Vec<String>,
    #[prost(string, repeated, tag = "12")]
    pub(crate) command: Vec<String>,
    #[prost(string, optional, tag = "1000")]
    pub(crate) policy_json: Option<String>,
}

#[derive(Message)]
pub(crate) struct PodTemplate {
    #[prost(string, tag = "1")]
    pub(crate) image: String,
}

#[derive(Message)]
pub(crate) struct SandboxResponse {
    #[prost(message, required, tag = "1")]
    pub(crate) sandbox: Sandbox,
    /// Where the sandbox's files are on this machine.
    #[prost(string, tag = "1000")]
    pub(crate) files_json: String,
}

#[derive(Message)]
pub(crate) struct Sandbox {
    #[prost(message, required, tag = "1")]
    pub(crate) metadata: Metadata,
    #[prost(message, required, tag = "3")]
    pub(crate) status: SandboxStatus,
}

#[derive(Message)]
pub(crate) struct SandboxStatus {
    #[prost(int32, tag = "6")]
    pub(crate) phase: i32,
    #[prost(uint32, tag = "7")]
    pub(crate) current_policy_version: u32,
    #[prost(string, tag = "1000")]
    pub(crate) provisioning_json: String,
    #[prost(message, optional, tag = "1001")]
    pub(crate) admission: Option<crate::protocol::Admission>,
}

#[derive(Message)]
pub(crate) struct ExecRequest {
    /// Its id in 0.0, and its name in 0.1.
    #[prost(string, tag = "1")]
    pub(crate) sandbox: String,
    #[prost(string, repeated, tag = "2")]
    pub(crate) command: Vec<String>,
    #[prost(string, tag = "3")]
    pub(crate) workdir: String,
    #[prost(btree_map = "string, string", tag = "4")]
    pub(crate) environment: BTreeMap<String, String>,
    /// 0.1 has `execution_timeout` instead.
    #[prost(uint64, tag = "5")]
    pub(crate) timeout_seconds: u64,
    #[prost(bytes = "vec", tag = "6")]
    pub(crate) stdin: Vec<u8>,
    #[prost(message, optional, tag = "105")]
    pub(crate) execution_timeout: Option<Seconds>,
}

/// Exactly one field is set.
#[derive(Message)]
pub(crate) struct ExecEvent {
    #[prost(message, optional, tag = "1")]
    pub(crate) stdout: Option<Output>,
    #[prost(message, optional, tag = "2")]
    pub(crate) stderr: Option<Output>,
    #[prost(message, optional, tag = "3")]
    pub(crate) exit: Option<Exit>,
}

#[derive(Message)]
pub(crate) struct Output {
    #[prost(bytes = "vec", tag = "1")]
    pub(crate) data: Vec<u8>,
}

#[derive(Message)]
pub(crate) struct Exit {
    #[prost(int32, tag = "1")]
    pub(crate) code: i32,
}

#[derive(Message)]
pub(crate) struct CreateWorkspaceRequest {
    #[prost(string, tag = "1")]
    pub(crate) name: String,
    #[prost(btree_map = "string, string", tag = "2")]
    pub(crate) labels: BTreeMap<String, String>,
}

#[derive(Message)]
pub(crate) struct Workspace {
    #[prost(message, required, tag = "1")]
    pub(crate) metadata: Metadata,
    #[prost(message, required, tag = "2")]
    pub(crate) status: WorkspaceStatus,
}

#[derive(Message)]
pub(crate) struct WorkspaceStatus {
    #[prost(int32, tag = "1")]
    pub(crate) phase: i32,
}

#[derive(Message)]
pub(crate) struct Provider {
    #[prost(message, required, tag = "1")]
    pub(crate) metadata: Metadata,
    #[prost(string, tag = "2")]
    pub(crate) kind: String,
    #[prost(btree_map = "string, string", tag = "3")]
    pub(crate) credentials: BTreeMap<String, String>,
    #[prost(btree_map = "string, string", tag = "4")]
    pub(crate) config: BTreeMap<String, String>,
}

#[derive(Message)]
pub(crate) struct Profile {
    #[prost(string, tag = "1")]
    pub(crate) id: String,
    #[prost(string, tag = "12")]
    pub(crate) source: String,
    #[prost(string, tag = "13")]
    pub(crate) scope: String,
    #[prost(string, optional, tag = "1000")]
    pub(crate) document_json: Option<String>,
}

#[derive(Message)]
pub(crate) struct ImportProfilesRequest {
    #[prost(message, repeated, tag = "1")]
    pub(crate) profiles: Vec<One<Profile>>,
}

#[derive(Message)]
pub(crate) struct ImportProfilesResponse {
    #[prost(message, repeated, tag = "1")]
    pub(crate) diagnostics: Vec<Diagnostic>,
    #[prost(message, repeated, tag = "2")]
    pub(crate) profiles: Vec<Profile>,
    #[prost(bool, tag = "3")]
    pub(crate) imported: bool,
}

#[derive(Message)]
pub(crate) struct Diagnostic {
    #[prost(string, tag = "2")]
    pub(crate) profile_id: String,
    #[prost(string, tag = "4")]
    pub(crate) message: String,
    #[prost(string, tag = "5")]
    pub(crate) severity: String,
}

#[derive(Message)]
pub(crate) struct CreateSecretRequest {
    #[prost(string, tag = "2")]
    pub(crate) name: String,
    #[prost(btree_map = "string, string", tag = "6")]
    pub(crate) labels: BTreeMap<String, String>,
}

#[derive(Message)]
pub(crate) struct DeleteSecretResponse {
    #[prost(int32, tag = "1")]
    pub(crate) outcome: i32,
}

/// A request to the simulator's own service, about the sandbox with this name.
#[derive(Message)]
pub(crate) struct SimulatorRequest {
    #[prost(string, tag = "1")]
    pub(crate) name: String,
    #[prost(string, tag = "3")]
    pub(crate) argument_json: String,
}

#[derive(Message)]
pub(crate) struct SimulatorResponse {
    #[prost(string, tag = "1")]
    pub(crate) json: String,
}
